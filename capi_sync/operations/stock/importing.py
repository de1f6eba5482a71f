"""Reads a fleet's keys, has policies written for them, and checks those with a plan."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from capi_sync.api.cluster_api import WATCH_FILTER_LABEL
from capi_sync.api.infrastructure import InventoryMap
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import count, some
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.operations.plan import preview
from capi_sync.operations.proposal import Proposal
from capi_sync.operations.reader import FleetReader, Unreached, Visit, Wanted
from capi_sync.operations.stock.census import sources_of
from capi_sync.operations.stock.nodes import SELECTABLE, Pool, bare_name, keys_on, pool_of
from capi_sync.operations.stock.policies import (
    CannotImport,
    Drafts,
    Json,
    about_fragile,
    manifests,
)
from capi_sync.operations.stock.selectors import Member, Namespace


@dataclass
class Imported:
    objects: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    keys: int = 0
    nodes: int = 0


class _Reading:
    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns, self.is_chosen = patterns, cache(self._is_chosen)
        self.members = defaultdict[str, list[Member]](list)
        """By namespace."""
        self.seen: set[Key] = set()
        self.managed = defaultdict[Key, set[str]](set)
        self.unread: list[Unreached] = []

    def _is_chosen(self, key: Key) -> bool:
        return key.type in ("label", "taint") and any(_matches(key, e) for e in self.patterns)

    async def add(self, visit: Visit) -> None:
        namespace, cluster = visit.cluster.key
        if flawed := len(visit.workload.nodes.quarantined):
            self.unread.append(
                Unreached(visit.cluster.key, f"{count(flawed, 'Node')} cannot be parsed")
            )
        for node in visit.workload.nodes:
            values, plan = dict(keys_on(node)), visit.assess(node).plan
            self.seen.update(values)
            values = {key: value for key, value in values.items() if self.is_chosen(key)}
            for key in values:
                self.managed[key].update(sources_of(node, plan.question.ledger, key))
            for intent in plan.intents:
                for key in filter(self.is_chosen, intent.wants):
                    self.managed[key].add(
                        "Machine" if intent.name.startswith("Machine/") else intent.name
                    )

            # A policy cannot select by a label that is imported too.
            pool, labels = pool_of(visit, node), node.metadata.labels
            if pool and (not pool.selector or self.is_chosen(Key("label", pool.label))):
                pool = None
            context = plan.context
            groups = [
                Pool(selector, label, found[label])
                for selector, found in (
                    ("machineSelector", context.machine.metadata.labels if context.machine else {}),
                    ("nodeSelector", labels),
                )
                for label in SELECTABLE[selector]
                if label in found
            ]
            self.members[namespace].append(
                Member(cluster, node.metadata.name, groups, pool, values)
            )


def _matches(key: Key, pattern: str) -> bool:
    return fnmatchcase(key.name, pattern) or fnmatchcase(bare_name(key), pattern)


async def import_keys(reader: FleetReader, patterns: Sequence[str], wanted: Wanted) -> Imported:
    """Raises CannotImport."""
    fleet, reading = reader.fleet, _Reading(patterns)
    _need_all(await reader.visit(reading.add, wanted) + reading.unread)
    keys = sorted(filter(reading.is_chosen, reading.seen))
    if refusals := [*_unknown(reading), *_refused(reading, keys, fleet.settings.allow_keys)]:
        raise CannotImport(some(refusals, 20, ". "))

    result, fragile = Imported(warnings=reader.pending_warnings, keys=len(keys)), Counter[Key]()
    skipped = {each.key.namespace for each in fleet.clusters() if not wanted(each)}
    policies = fleet.inventory.of(NodeLabelPolicy)
    taken: list[ObjectKey] = [*(each.key for each in policies), *policies.quarantined]
    for name, members in sorted(reading.members.items()):
        drafts = Drafts(Namespace(members, whole=name not in skipped))
        for key in keys:
            drafts.add(key)
        metadata: Json = {"namespace": name}
        if served := fleet.settings.watch_filter:
            metadata["labels"] = {WATCH_FILTER_LABEL: served}
        result.objects += manifests(
            drafts, metadata, {e.name for e in taken if e.namespace == name}
        )
        result.warnings += drafts.warnings
        result.nodes += sum(bool(each.values) for each in members)
        fragile.update(drafts.fragile)
    result.warnings += [about_fragile(*each) for each in sorted(fragile.items())]
    del reading
    await _check(reader, result.objects, wanted)
    return result


def _need_all(unread: Sequence[Unreached]) -> None:
    """A policy for a whole namespace would give its keys to Nodes that were not seen."""
    if unread:
        names = some([f"{cluster} ({why})" for cluster, why in sorted(unread)], 10, "; ")
        raise CannotImport(f"cannot read {names}. Mend that, or name the others with --cluster")


def _unknown(reading: _Reading) -> Iterator[str]:
    for pattern in reading.patterns:
        if not any(_matches(key, pattern) for key in reading.seen):
            close = difflib.get_close_matches(pattern, set(map(bare_name, reading.seen)), n=1)
            hint = f"Did you mean {close[0]}?" if close else "See `capi-sync keys`"
            yield f"no Node has a label or a taint {pattern[:100]!r}. {hint}"


def _refused(reading: _Reading, keys: Sequence[Key], allowed: Sequence[str]) -> Iterator[str]:
    protected = ProtectedKeys(allowed)
    for key in keys:
        if why := protected.refusal(key):
            yield f"{key} is protected: {why}"
        elif sources := reading.managed.get(key):
            yield f"{key} is already managed, by {some(sorted(sources))}. Leave it out of --key"


async def _check(reader: FleetReader, objects: Sequence[Json], wanted: Wanted) -> None:
    tables = [InventoryMap.model_validate(each) for each in objects if each["kind"] == "ConfigMap"]
    policies = [NodeLabelPolicy.model_validate(e) for e in objects if e["kind"] != "ConfigMap"]
    plan = await preview(reader, wanted, Proposal(policies, tables=tables), changed_only=True)
    _need_all(plan.unreachable)
    ours = set(map(source_name, policies))
    wrong = [(*each[:4], each.old, each.new) for each in plan.changes]
    wrong += [
        (*each[:4], each.value, each.wanted) for each in plan.conflicts if each.source in ours
    ]
    if wrong:
        cluster, node, kind, key, old, new = wrong[0]
        raise CannotImport(
            f"the policies would change {count(len(wrong), 'key')}, such as {kind} {key} on "
            f"{cluster}/{node} from {old!r} to {new!r}. If someone has just done that, try again"
        )
    if unread := [each.name for each in plan.unread if each.blinds]:
        raise CannotImport(
            f"the policies cannot be checked without {some(unread)}: {some(plan.warnings, 1)}"
        )
