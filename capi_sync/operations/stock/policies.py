"""Writes the policies and tables that give one namespace's Nodes the keys that they have."""

import csv
import hashlib
import io
import itertools
import json
import re
from collections import Counter, defaultdict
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
    fragile: Counter[tuple[Key, str]] = field(default_factory=Counter)
    """By key and reason, the Nodes whose replacement will not get it."""
    warnings: list[str] = field(default_factory=list)

    def add(self, key: Key) -> None:
        having = {each for each in self.namespace.members if key in each.values}
        left = self._add_lasting(key, having)
        self.fragile.update((key, self._why_fragile(key, each)) for each in left)

        by_value, stray = grouped(left, lambda each: each.values[key]), set[Member]()
        several = len(by_value.keys() - {""}) > 1
        for value, wanted in by_value.items():
            # A table's empty cell gives no value, and a default would reach every later Node.
            if not (key.type == "label" and value and several):
                stray |= self._fix(key, value, wanted, self.namespace.by_hostname(wanted))
                left -= wanted
        for select in (self.namespace.lasting, self.namespace.by_hostname):
            if left:
                left = self._look_up(key, left, select(left))
        if stray := stray | left:
            self._add_stray(key, stray, having - stray)

    def _add_lasting(self, key: Key, having: Set[Member]) -> set[Member]:
        """Give the key to whole Clusters and pools, and return the Nodes that are left.

        One Node does not show whether a key is meant for its pool. A taint is not taken to be, as
        one that was set for a repair would keep Pods off every later Node.
        """
        left, guessed, namespace = set[Member](), set[Member](), self.namespace
        for value, wanted in grouped(having, lambda each: each.values[key]).items():
            found = namespace.lasting(wanted, least=2 if key.type == "taint" else 1)
            left |= self._fix(key, value, wanted, found)
            if alone := {e for own in found.values() for e in own if namespace.is_alone(e)}:
                guessed |= alone.difference(*namespace.lasting(wanted, least=2).values())
        if guessed:
            self.warnings.append(
                f"{key} will go to every later Node of a pool, Cluster or namespace that now has "
                f"only one: {_names(guessed)}. If it is meant for that Node alone, select the Node "
                f"by its {HOSTNAME}"
            )
        return left

    def _why_fragile(self, key: Key, member: Member) -> str:
        if key.type == "taint" and self.namespace.is_alone(member):
            return "a pool or Cluster of one Node does not show that a taint is meant for others"
        if member.pool is None:
            return "there is no pool to select"
        if not member.pool.selector:
            return "no selector can name the MachinePool, since it has no Machines"
        return "it differs within a pool"

    def _add_stray(self, key: Key, stray: Set[Member], others: Set[Member]) -> None:
        """Select their whole Clusters, with a table that has a row for these Nodes only."""
        why = (
            f"no selector tells {_names(stray)} from the other Nodes, "
            f"since its {HOSTNAME} is missing or is another Node's too"
        )
        # That policy would also select the Cluster's other Nodes that have the key, and fail there.
        overlaps = {each.cluster for each in stray} & {each.cluster for each in others}
        if key.type == "taint" or overlaps or not all(each.values[key] for each in stray):
            raise CannotImport(f"{key} cannot be imported: {why}. Give each Node its own")
        self._look_up(key, stray, self.namespace.of_clusters(stray))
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


def _names(members: Set[Member]) -> str:
    return some(sorted(f"{each.cluster}/{each.name}" for each in members))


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
            words = _words(selector, draft, own)
            digest = next(e for e in _digests(selector, own) if f"{words}-{e}" not in taken)
            taken.add(name := f"{words}-{digest}")
            fixed = {key: draft.fixed[key] for key in own if key in draft.fixed}
            labels_from = []
            for number, columns in enumerate(_tables(draft, [k for k in own if k not in fixed])):
                table = f"{words}-nodes{number + 1 if number else ''}-{digest}"
                yield _config_map(metadata | {"name": table}, columns)
                labels_from += [_label_from(key, table) for key in columns]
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


def _words(selector: Selector, draft: _Draft, keys: Sequence[Key]) -> str:
    """Name it after its one key and value, or else after what it selects."""
    where = selector.values if selector.field and selector.lasts else selector.clusters
    words = [bare_name(keys[0]).rpartition("/")[2], draft.fixed.get(keys[0], "")]
    if keys[1:] and len(where) == 1:
        words = [where[0] or "control-plane"]
    elif keys[1:] and selector == Selector():
        words = ["all-nodes"]
    words += [] if selector.lasts else ["by-hostname"]
    return re.sub("[^a-z0-9]+", "-", " ".join(words).lower())[:50].strip("-")


def _digests(selector: Selector, keys: Sequence[Key]) -> Iterator[str]:
    """Yield ends for a name, so that applying one import never overwrites another's objects."""
    for attempt in itertools.count():
        yield hashlib.sha256(json.dumps([selector, keys, attempt]).encode()).hexdigest()[:8]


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


def _label_from(key: Key, table: str) -> Json:
    lookup = {"configMap": table, "key": _TABLE, "match": _MATCH, "take": key.name}
    return {"key": key.name, "kind": "Node", "fieldPath": "metadata.name", "lookup": lookup}


def _taint(key: Key, value: str) -> Json:
    effect = key.name.rpartition(":")[2]
    return {"key": bare_name(key), **({"value": value} if value else {}), "effect": effect}


def about_fragile(key: Key, why: str, nodes: int) -> str:
    return (
        f"{key} goes by the Node's name on {count(nodes, 'Node')}, where {why}. "
        "It will not survive the replacement of their Machines, unless the names stay"
    )
