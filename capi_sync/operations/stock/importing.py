"""Reads a fleet's keys, has policies written for them, and checks those with a plan."""

import difflib
import itertools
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
from capi_sync.decision.intent import State, source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import read_ledger
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.proposal import Proposal
from capi_sync.operations.reader import FleetReader, Unreached, Visit, Wanted
from capi_sync.operations.stock.census import shared_name, sources_of
from capi_sync.operations.stock.nodes import (
    HOSTNAME,
    POOL_LABELS,
    bare_name,
    keys_on,
    owners_in,
    pool_of,
    selectable_by,
)
from capi_sync.operations.stock.policies import (
    CannotImport,
    Drafts,
    Json,
    about_fragile,
    manifests,
)
from capi_sync.operations.stock.selectors import Member, Namespace
from capi_sync.operations.stock.unseen import about_no_clusters, whole_namespaces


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
        self.clusters: set[ObjectKey] = set()
        self.seen: set[Key] = set()
        self.managed = defaultdict[Key, set[str]](set)
        self.unread: list[Unreached] = []

    def _is_chosen(self, key: Key) -> bool:
        return key.type in ("label", "taint") and any(_matches(key, e) for e in self.patterns)

    async def add(self, visit: Visit) -> None:
        namespace, cluster = visit.cluster.key
        self.clusters.add(visit.cluster.key)
        if flawed := len(visit.workload.nodes.quarantined):
            self.unread.append(
                Unreached(visit.cluster.key, f"{count(flawed, 'Node')} cannot be parsed")
            )
        for node in visit.workload.nodes:
            values, (machine, group) = dict(keys_on(node)), owners_in(visit, node)
            self.seen.update(values)
            values = {key: value for key, value in values.items() if self.is_chosen(key)}
            ledger = read_ledger(node)
            for key in values:
                self.managed[key].update(sources_of(node, ledger, key))
            pool, groups = pool_of(node, machine, group), list(selectable_by(machine, node))
            self.members[namespace].append(
                Member(cluster, node.metadata.name, groups, pool, values)
            )


def _matches(key: Key, pattern: str) -> bool:
    return fnmatchcase(key.name, pattern) or fnmatchcase(bare_name(key), pattern)


async def import_keys(reader: FleetReader, patterns: Sequence[str], wanted: Wanted) -> Imported:
    """Raises CannotImport."""
    fleet, reading = reader.fleet, _Reading(patterns)
    _need_all(await reader.visit(reading.add, wanted) + reading.unread)
    warnings = [*reader.left_out_warnings, *about_no_clusters(fleet)]
    if not reading.clusters:
        raise CannotImport(some(warnings, 20, ". ") or "there is no Cluster to read")
    keys = sorted(filter(reading.is_chosen, reading.seen))
    if refusals := [*_unknown(reading), *_refused(reading, keys, fleet)]:
        raise CannotImport(some(refusals, 20, ". "))

    result, fragile = Imported(warnings=warnings, keys=len(keys)), Counter[tuple[Key, str]]()
    whole = whole_namespaces(reader, reading.clusters)
    policies = fleet.inventory.of(NodeLabelPolicy)
    taken: list[ObjectKey] = [*(each.key for each in policies), *policies.quarantined]
    for name, members in sorted(reading.members.items()):
        drafts = Drafts(Namespace(members, whole=name in whole))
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
    result.warnings += [about_fragile(*each, nodes) for each, nodes in sorted(fragile.items())]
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


def _refused(reading: _Reading, keys: Sequence[Key], fleet: Fleet) -> Iterator[str]:
    protected, selecting = ProtectedKeys(fleet.settings.allow_keys), defaultdict[str, set[str]](set)
    for policy in fleet.inventory.of(NodeLabelPolicy):
        spec = policy.spec
        if spec.node_selector and (spec.all_namespaces or policy.key.namespace in reading.members):
            for each in spec.node_selector.requirements:
                selecting[each.key].add(source_name(policy))
    hidden = "A nodeSelector does not see a label that a policy writes. Leave it out of --key"
    for key in keys:
        if why := protected.refusal(key):
            yield f"{key} is protected: {why}"
        elif sources := reading.managed.get(key):
            yield _already_managed(key, sources)
        elif key.type == "label" and key.name in selecting:
            yield f"{key} is in the nodeSelector of {some(sorted(selecting[key.name]))}. {hidden}"
        elif key.type == "label" and key.name in (*POOL_LABELS, HOSTNAME):
            # The file of an earlier import may select by it, and not be applied yet.
            yield f"{key} is one that imported policies select Nodes by. {hidden}"


async def _check(reader: FleetReader, objects: Sequence[Json], wanted: Wanted) -> None:
    """Decide each Node as `plan` does. What would change without the policies too is not theirs."""
    tables = [InventoryMap.model_validate(each) for each in objects if each["kind"] == "ConfigMap"]
    policies = [NodeLabelPolicy.model_validate(e) for e in objects if e["kind"] != "ConfigMap"]
    ours, without = set(map(source_name, policies)), reader.fleet.copy()
    without.load()
    await Proposal(policies, tables=tables).apply(reader)
    managed, wrong = defaultdict[Key, set[str]](set), list[str]()

    async def look(visit: Visit) -> None:
        for node in visit.workload.nodes:
            plan, where = visit.assess(node).plan, f"{visit.cluster.key}/{node.metadata.name}"
            imported = {key for each in plan.intents if each.name in ours for key in each.wants}
            for intent in (each for each in plan.intents if each.name not in ours):
                for key in imported.intersection(intent.wants):
                    managed[key].add(shared_name(intent.name))
            changes = {(each.key, each.new) for each in plan.decision.changes}
            if changes and (cluster := without.cluster(visit.cluster.key)):
                anyway = without.assess(cluster, visit.workload, node).plan.decision.changes
                changes -= {(each.key, each.new) for each in anyway}
            wrong.extend(f"{key} on {where} would change" for key, _ in changes)
            for each in plan.decision.outcomes:
                if each.source in ours and each.old is not None and each.state != State.SYNCED:
                    wrong.append(f"{each.key} on {where} would not be adopted: {each.reason}")

    _need_all(await reader.visit(look, wanted))
    if problems := [*itertools.starmap(_already_managed, sorted(managed.items()))]:
        raise CannotImport(some(problems, 20, ". "))
    if wrong:
        raise CannotImport(
            f"the policies do not fit the fleet, since {some(sorted(wrong), 3, ', and ')}. "
            "If someone has just changed that, try again"
        )


def _already_managed(key: Key, sources: set[str]) -> str:
    return f"{key} is already managed, by {some(sorted(sources))}. Leave it out of --key"
