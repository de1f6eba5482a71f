"""What some files cause by themselves: the plan with them, less the plan without them.

Both plans are made from the same lists, so a rollout under way cannot pass for a difference.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from capi_sync.api.budget import APPROVED_CHANGE, NodeChangeBudget
from capi_sync.api.cluster_api import Cluster, ClusterApiObject, Machine, MachineGroup
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import APPROVED_ANNOTATION, NodeLabelPolicy
from capi_sync.api.text import count
from capi_sync.decision.intent import source_name
from capi_sync.disruption.rule import rule_of
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.reader import FleetReader, Visit, Wanted
from capi_sync.operations.records import KeyChange
from capi_sync.operations.survey import Preview, Survey
from capi_sync.sources.policy.values.providers import TABLES


class Baseline:
    """The fleet without the files."""

    def __init__(self, reader: FleetReader, fleet: Fleet) -> None:
        fleet.load()
        self._reader, self._survey = reader, Survey(reader, fleet, reader.budgets_of(fleet))
        self.rules_differ = False
        """In some cluster, the files' feature rules are not the live ones."""

    async def look(self, visit: Visit) -> set[KeyChange]:
        """Call this before the files' feature rules are put into the cluster."""
        survey = self._survey
        if (cluster := survey.fleet.cluster(visit.cluster.key)) is None:
            return set()
        own = replace(visit, fleet=survey.fleet, budgets=survey.budgets, cluster=cluster)
        return set(await survey.look(own))

    async def subtract(
        self,
        survey: Survey,
        whole: Preview,
        wanted: Wanted,
        about: Collection[ObjectKey] | None,
        *,
        has_rules: bool,
    ) -> Preview:
        without = self._survey.result(whole.unreachable, wanted, about)
        # Files that approve a held change, or lift its limit, are what lets it happen.
        released = self._survey.forecast.held_changes() - survey.forecast.held_changes()
        others = set(without.changes) - released
        changes = [each for each in whole.changes if each not in others]
        if again := {each.cluster for each in changes if each in released}:
            await whole.impact.judge_again(self._reader, [e for e in changes if e.cluster in again])

        # Feature rules are the same in every cluster, so those that were read speak for the rest.
        everywhere = has_rules and (self.rules_differ or not whole.clusters)
        reached = set(_reach(self._survey.fleet, survey.fleet))

        def matters(cluster: ObjectKey | None) -> bool:
            return everywhere or (cluster in reached if cluster else bool(reached))

        nodes, pending = {each[:2] for each in changes}, set(whole.changes)
        conflicts, warnings = set(without.conflicts), set(without.warnings)
        unreachable = [each for each in whole.unreachable if matters(each.cluster)]
        return replace(
            whole,
            changes=changes,
            conflicts=[each for each in whole.conflicts if each not in conflicts],
            warnings=[each for each in whole.warnings if each not in warnings],
            held=sorted(survey.forecast.held(set(changes))),
            holds_unknown=whole.holds_unknown and bool(changes),
            unreachable=unreachable,
            unread=[each for each in whole.unread if matters(each.cluster)],
            paused=[each for each in whole.paused if each[:2] in nodes],
            others=_others(
                len(pending) - len(changes),
                len({each[:4] for each in without.changes} - {each[:4] for each in pending}),
                len(whole.unreachable) - len(unreachable),
            ),
        )


def _others(pending: int, withdrawn: int, unreachable: int) -> str:
    parts = [f"{count(pending, 'change')} that the files do not cause"] * bool(pending)
    parts += [f"{count(unreachable, 'unreachable cluster')} that they cannot affect"] * bool(
        unreachable
    )
    lines = [f"Left out: {', and '.join(parts)}."] * bool(parts)
    lines += [f"The files withdraw {count(withdrawn, 'pending change')}."] * bool(withdrawn)
    return " ".join(lines)


def _reach(before: Fleet, after: Fleet) -> Iterator[ObjectKey]:
    """Yield the clusters that could be affected by the objects in which two fleets differ."""
    for fleet, other in ((before, after), (after, before)):
        clusters = list(fleet.clusters())
        for model, store in list(fleet.inventory.stores.items()):
            for obj in store:
                twin = other.inventory.of(model).get(obj.key)
                if twin is not obj and (twin is None or _meaning(twin) != _meaning(obj)):
                    yield from _reach_of(obj, fleet, clusters)
        mine, theirs = (each.providers.listings.get(TABLES) for each in (fleet, other))
        for table in mine.store if mine else ():
            twin = theirs.store.get(table.key) if theirs else None
            if twin is None or twin.data != table.data:
                for policy in fleet.policies:
                    named = table.metadata.name in (each.config_map for _, each in policy.lookups)
                    yield from _reach_of(policy.object, fleet, clusters) if named else ()


def _meaning(obj: Object) -> object:
    if isinstance(obj, NodeLabelPolicy | NodeChangeBudget):
        approvals = map(obj.metadata.annotations.get, (APPROVED_CHANGE, APPROVED_ANNOTATION))
        return obj.spec.model_dump(), obj.metadata.deletion_timestamp, *approvals
    return obj.model_dump() if isinstance(obj, ClusterApiObject) else obj


def _reach_of(obj: Object, fleet: Fleet, clusters: list[Cluster]) -> Iterator[ObjectKey]:
    if isinstance(obj, Cluster):
        yield obj.key
    elif isinstance(obj, Machine | MachineGroup):
        yield obj.cluster
    elif isinstance(obj, NodeChangeBudget):
        scope = rule_of(obj, fleet.settings.system_namespace).scope
        yield from (each.key for each in clusters if scope and scope.selects(each))
    elif policy := fleet.policies.get(source_name(obj)):
        yield from (each.key for each in clusters if not policy.cluster_mismatch(each))
    else:
        yield from (each.key for each in clusters)
