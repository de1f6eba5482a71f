"""Writes the policies and tables that give one namespace's Nodes the keys that they have."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from capi_sync.api.infrastructure import INVENTORY_LABEL
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count, some
from capi_sync.decision.keys import Key
from capi_sync.operations.stock.nodes import HOSTNAME, bare_name
from capi_sync.operations.stock.selectors import Member, Namespace, Selector, grouped

Json = dict[str, Any]

_MATCH, _TABLE = "Node name", "nodes.csv"
"""With its space, that column cannot have a key's name."""
_MOST_KEYS = 64
_LARGEST_TABLE = 200_000
"""`kubectl apply` copies a ConfigMap into an annotation, and those may have 256 KiB."""


class CannotImport(Exception):
    pass


@dataclass
class _Draft:
    """All that goes to the Nodes of one selector."""

    fixed: dict[Key, str] = field(default_factory=dict)
    looked_up: dict[Key, set[Member]] = field(default_factory=dict)


@dataclass
class Drafts:
    namespace: Namespace
    by_selector: defaultdict[Selector, _Draft] = field(default_factory=lambda: defaultdict(_Draft))
    fragile: dict[Key, int] = field(default_factory=dict)
    """By key, the Nodes whose replacement will not get it."""
    warnings: list[str] = field(default_factory=list)

    def add(self, key: Key) -> None:
        left = set[Member]()
        having = (each for each in self.namespace.members if key in each.values)
        for value, wanted in grouped(having, lambda each: each.values[key]).items():
            left |= self._fix(key, value, wanted, self.namespace.lasting(wanted))
        if left:
            self.fragile[key] = len(left)
        by_value = grouped(left, lambda each: each.values[key])
        if key.type == "taint" or len(by_value) == 1:
            left = set()
            for value, wanted in by_value.items():
                left |= self._fix(key, value, wanted, self.namespace.by_hostname(wanted))
        for select in (self.namespace.lasting, self.namespace.by_hostname):
            if left and key.type == "label":
                left = self._look_up(key, left, select(left))
        if not left:
            return
        names = some(sorted(f"{each.cluster}/{each.name}" for each in left))
        why = f"no selector tells {names} from the other Nodes, for want of its own {HOSTNAME}"
        if key.type == "taint":
            raise CannotImport(f"{key} cannot be imported: {why}. Give each Node that label")
        self._look_up(key, left, self.namespace.of_clusters(left))
        self.warnings.append(
            f"the policy for {key} will say InvalidValue of Nodes without it: {why}"
        )

    def _fix(
        self, key: Key, value: str, wanted: Set[Member], found: Mapping[Selector, set[Member]]
    ) -> set[Member]:
        """Return the Nodes that are left."""
        for selector in found:
            self.by_selector[selector].fixed[key] = value
        return set(wanted).difference(*found.values())

    def _look_up(
        self, key: Key, wanted: Set[Member], found: Mapping[Selector, set[Member]]
    ) -> set[Member]:
        for selector, members in found.items():
            # A table knows a Node only by its name, which another cluster may use too.
            fits = len({each.name for each in members}) == len(members)
            if fits and _size(key, members) + _names_size(members) <= _LARGEST_TABLE:
                self.by_selector[selector].looked_up[key] = members
                continue
            for cluster, own in grouped(members, lambda each: each.cluster).items():
                parts = {selector._replace(clusters=(cluster,)): own}
                if _size(key, own) + _names_size(own) > _LARGEST_TABLE:
                    named = self.namespace.by_hostname(own)
                    parts = named if sum(map(len, named.values())) == len(own) else parts
                for part, nodes in parts.items():
                    self.by_selector[part].looked_up[key] = nodes
        return set(wanted).difference(*found.values())


def _size(key: Key, members: Set[Member]) -> int:
    return sum(len(each.values[key]) + 1 for each in members)


def _names_size(members: Set[Member]) -> int:
    return sum(len(each.name) + 2 for each in members)


def manifests(drafts: Drafts, metadata: Json, taken: set[str]) -> Iterator[Json]:
    """Yield each policy after its tables. `taken` has the names in use, and gets the new ones."""
    for selector, draft in sorted(drafts.by_selector.items(), key=lambda e: (e[0][1:], e[0])):
        keys = sorted([*draft.fixed, *draft.looked_up])
        for start in range(0, len(keys), _MOST_KEYS):
            own = keys[start : start + _MOST_KEYS]
            name = _unused(_name(selector, draft, own), taken)
            fixed = {key: draft.fixed[key] for key in own if key in draft.fixed}
            labels_from = []
            for number, columns in enumerate(_tables(draft, [k for k in own if k not in fixed])):
                table = f"{name}-nodes" + (f"-{number + 1}" if number else "")
                yield _config_map(metadata | {"name": table}, columns)
                labels_from += [_label_from(key, table, each) for key, each in columns.items()]
            spec = {
                "labels": {key.name: value for key, value in fixed.items() if key.type == "label"},
                "labelsFrom": labels_from,
                "taints": [_taint(*each) for each in fixed.items() if each[0].type == "taint"],
                "conflictPolicy": "Adopt",
            }
            yield {
                "apiVersion": NodeLabelPolicy.resource.api_version(),
                "kind": NodeLabelPolicy.resource.kind,
                "metadata": {"name": name, **metadata},
                "spec": selector.fields() | {part: each for part, each in spec.items() if each},
            }


def _name(selector: Selector, draft: _Draft, keys: Sequence[Key]) -> str:
    """Name it after its one key and value, or else after what it selects."""
    where = selector.values if selector.field and selector.lasts else selector.clusters
    words = [bare_name(keys[0]).rpartition("/")[2], draft.fixed.get(keys[0], "")]
    if keys[1:] and len(where) == 1:
        words = [where[0] or "control-plane"]
    elif keys[1:] and selector == Selector():
        words = ["all-nodes"]
    words += [] if selector.lasts else ["by-hostname"]
    return re.sub("[^a-z0-9]+", "-", " ".join(words).lower())[:50].strip("-")


def _unused(name: str, taken: set[str]) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    taken.add(found := next(each for each in names if each not in taken))
    return found


def _tables(draft: _Draft, keys: Sequence[Key]) -> list[dict[Key, set[Member]]]:
    tables: list[dict[Key, set[Member]]] = []
    for key in keys:
        joined = (tables[-1] if tables else {}) | {key: draft.looked_up[key]}
        size = sum(itertools.starmap(_size, joined.items()))
        size += _names_size(set[Member]().union(*joined.values()))
        # A table ignores the case of its columns' names.
        fits = size <= _LARGEST_TABLE and len({each.name.lower() for each in joined}) == len(joined)
        tables[-1:] = [joined] if fits else [*tables[-1:], {key: joined[key]}]
    return tables


def _config_map(metadata: Json, columns: Mapping[Key, set[Member]]) -> Json:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([_MATCH, *(key.name for key in columns)])
    for each in sorted(set[Member]().union(*columns.values()), key=lambda each: each.name):
        writer.writerow([each.name, *(each.values.get(key, "") for key in columns)])
    labels = metadata.get("labels", {}) | {INVENTORY_LABEL: "true"}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": metadata["name"], **metadata, "labels": labels},
        "data": {_TABLE: text.getvalue()},
    }


def _label_from(key: Key, table: str, members: Set[Member]) -> Json:
    lookup = {"configMap": table, "key": _TABLE, "match": _MATCH, "take": key.name}
    label = {"key": key.name, "kind": "Node", "fieldPath": "metadata.name", "lookup": lookup}
    # An empty cell gives no value but the default.
    return label | ({} if all(each.values[key] for each in members) else {"default": ""})


def _taint(key: Key, value: str) -> Json:
    effect = key.name.rpartition(":")[2]
    return {"key": bare_name(key), **({"value": value} if value else {}), "effect": effect}


def about_fragile(key: Key, nodes: int) -> str:
    return (
        f"{key} goes by the Node's name on {count(nodes, 'Node')}, where it differs within a pool. "
        "It will not survive the replacement of their Machines, unless the names stay"
    )
