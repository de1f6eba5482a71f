"""Taking back what capi-sync wrote: one pass to show it, and a fresh one to do it."""

import asyncio
import math
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from capi_sync.api.budget import BUDGET_FINALIZER, NodeChangeBudget
from capi_sync.api.cluster_api import Cluster, MachineDeployment, MachineGroup, MachinePool
from capi_sync.api.core import Node
from capi_sync.api.lease import lease_name
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import ApiObject, header_of
from capi_sync.api.policy import FINALIZER, NodeLabelPolicy
from capi_sync.api.text import some
from capi_sync.decision.context import NodeContext
from capi_sync.decision.decision import Decision
from capi_sync.decision.intent import State, source_name
from capi_sync.decision.keys import MANAGER, PAUSED_ANNOTATION, Key, has_value
from capi_sync.decision.pruning import prune_all, prune_stale
from capi_sync.decision.requests import Apply, Patch, requests_for
from capi_sync.fleet.budgets import budget_selections
from capi_sync.fleet.writer import KeysRefused, Search, StaleNode, write
from capi_sync.kube.errors import ApiError, Forbidden, KubeError, NotFound, Unreachable
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.lists import LiveReader, LiveVisit
from capi_sync.operations.reader import Unreached
from capi_sync.operations.records import KeyChange
from capi_sync.runtime.objects import finalizer_patch
from capi_sync.sources.policy.hints import LEDGER, hint_changes, hint_patch

ATTEMPTS = 8
STOP_GRACE = 10.0
"""Seconds for the writes in flight after a signal. A Pod has 30 by default."""
_UNDONE = "admission undid the change"

_POLICY = header_of(NodeLabelPolicy.resource)
"""A policy whose spec cannot be parsed has a finalizer too."""
_BUDGET = header_of(NodeChangeBudget.resource)


class ManagerRuns(Exception):
    """A manager would put back all that is pruned. The message says which."""


class Skipped(NamedTuple):
    object: str
    reason: str


@dataclass
class Pruning:
    """What would be done, or was."""

    changes: list[KeyChange] = field(default_factory=list)
    nodes: dict[tuple[ObjectKey, str], set[Key]] = field(default_factory=dict)
    """Each Node that is written, with the keys that change or leave its ledger."""
    hints: list[tuple[type[MachineGroup], ObjectKey]] = field(default_factory=list)
    finalizers: list[tuple[str, ObjectKey]] = field(default_factory=list)
    """Each with its object's kind."""
    impact: FleetImpact = field(default_factory=FleetImpact)
    skipped: list[Skipped] = field(default_factory=list)
    unreachable: list[Unreached] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    managers_unknown: bool = False
    """No Lease says whether a manager is running."""
    left: "Pruning | None" = None
    """What a signal kept it from doing, of all that was agreed to."""

    @property
    def empty(self) -> bool:
        return not (self.nodes or self.hints or self.finalizers)

    @property
    def complete(self) -> bool:
        return not (self.skipped or self.unreachable)

    def without(self, done: Collection[object]) -> "Pruning":
        nodes = {node: keys for node, keys in self.nodes.items() if node not in done}
        names = {(str(cluster), name) for cluster, name in nodes}
        return Pruning(
            [each for each in self.changes if (each.cluster, each.node) in names],
            nodes,
            [each for each in self.hints if each not in done],
            [each for each in self.finalizers if each not in done],
        )


@dataclass
class Pruner:
    stale: bool
    keep_keys: bool
    confirmed: Pruning | None = None
    """The preview that was agreed to. Without one nothing is written, and with one nothing else.

    Sources are read before Nodes, so a source made in between looks gone. The second pass sees it.
    """
    reader: LiveReader = field(init=False)
    _result: Pruning = field(default_factory=Pruning)
    _policies: set[str] = field(default_factory=set)
    _unlisted: set[ObjectKey] = field(default_factory=set)
    """The policies that ledgers name, in namespaces that were not read."""
    _clean: set[tuple[ObjectKey, str]] = field(default_factory=set)
    """The Nodes that were found to need nothing."""
    _in_hand: set[asyncio.Future[None]] = field(default_factory=set)
    _stopping: bool = False

    async def finish_early(self) -> Pruning:
        """Start nothing more, and wait for what is under way. The caller then cancels `run`."""
        self._stopping, result = True, self._result
        if self._in_hand:
            await asyncio.wait(self._in_hand, timeout=STOP_GRACE)
        if self._in_hand:
            result.warnings.append("some writes got no answer, and may have taken effect")
        result.changes.sort(key=lambda change: change[:4])
        assert self.confirmed is not None
        done = {*self._clean, *result.nodes, *result.hints, *result.finalizers}
        left = self.confirmed.without(done)
        result.left = None if left.empty else left
        return result

    @asynccontextmanager
    async def _taking(self) -> AsyncIterator[None]:
        if self._stopping:
            await asyncio.Future()  # Until it is cancelled.
        self._in_hand.add(ended := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._in_hand.remove(ended)
            ended.set_result(None)

    async def run(self, reader: LiveReader) -> Pruning:
        self.reader = reader
        fleet, result = reader.fleet, self._result
        if not self.stale:
            await self._check_managers()
        # Without the watch filter: a policy that another manager serves is not gone.
        policies = await self.reader.client.list(
            _POLICY, namespace=fleet.settings.namespace, optional=True, metadata_only=True
        )
        self._policies = {source_name(policy) for policy in policies}
        result.unreachable = await self.reader.visit(self._visit)
        result.warnings += self.reader.left_out_warnings
        result.changes.sort(key=lambda change: change[:4])
        result.impact.sort()
        result.warnings += result.impact.warnings
        if self._unlisted:
            names = some(sorted(map(str, self._unlisted)))
            result.warnings.append(f"the keys of {names} stay, since --namespace leaves that out")
        if self.stale:
            return result
        served = {cluster.key: cluster for cluster in fleet.clusters()}
        groups: list[MachineGroup] = [
            *fleet.inventory.of(MachineDeployment),
            *fleet.inventory.of(MachinePool),
        ]
        for group in groups:
            if LEDGER in group.metadata.annotations and group.cluster in served:
                async with self._taking():
                    await self._prune_hints(group, served[group.cluster])
        guarded = []
        for policy in (each for each in policies if FINALIZER in each.metadata.finalizers):
            if why := fleet.settings.unserved(policy.metadata):
                result.warnings.append(f"policy {policy.key} keeps its finalizer, since {why}")
            else:
                guarded.append((_POLICY, policy.key, FINALIZER))
        guarded += [(_BUDGET, key, BUDGET_FINALIZER) for key in await self._guarded_budgets()]
        if result.complete or self.keep_keys:
            for model, key, finalizer in guarded:
                async with self._taking():
                    await self._prune_finalizer(model, key, finalizer)
        elif guarded:
            result.warnings.append(
                "the policies keep their finalizers until every Node is pruned, as do the budgets"
            )
        return result

    async def _check_managers(self) -> None:
        namespace = self.reader.fleet.settings.system_namespace
        try:
            running = await self.reader.running_managers()
        except Forbidden:
            raise KubeError(
                "cannot tell whether a manager runs, which would put everything back. "
                f"Grant this user `get` on the Leases in {namespace}"
            ) from None
        if leases := sorted(f"{namespace}/{lease_name(e)}" for e, runs in running.items() if runs):
            raise ManagerRuns(f"a manager holds the Lease {some(leases)}")
        self._result.managers_unknown = None in running.values()

    async def _guarded_budgets(self) -> list[ObjectKey]:
        if why := self.reader.budgets_unlisted:
            self._result.warnings.append(f"the budgets keep their finalizers, because {why}")
            return []
        found = set[ObjectKey]()
        for namespace, selector in budget_selections(self.reader.fleet.settings):
            budgets = await self.reader.client.list(
                _BUDGET, namespace=namespace, selector=selector, optional=True, metadata_only=True
            )
            found.update(e.key for e in budgets if BUDGET_FINALIZER in e.metadata.finalizers)
        return sorted(found)

    async def _visit(self, visit: LiveVisit) -> None:
        cluster, result = visit.cluster.key, self._result
        for source in visit.fleet.sources if self.stale else ():
            if (keep := source.unavailable(visit.workload)) and keep.state == State.PAUSED:
                what = "the feature keys" if source.records_features else "some keys"
                result.skipped.append(Skipped(f"{what} of {cluster}", keep.reason))
        done: list[KeyChange] = []
        nodes = iter(sorted(visit.workload.nodes, key=lambda node: node.metadata.name))

        async def work() -> None:
            for node in nodes:
                name = node.metadata.name
                async with self._taking():
                    outcome = await self._prune_node(visit, node)
                if isinstance(outcome, str):
                    result.skipped.append(Skipped(f"Node {cluster}/{name}", outcome))
                elif outcome is None:
                    self._clean.add((cluster, name))
                else:
                    result.nodes[cluster, name] = _touched(outcome)
                    changes = [KeyChange.of(cluster, name, each) for each in outcome.changes]
                    done.extend(changes)
                    result.changes += changes

        async with asyncio.TaskGroup() as workers:
            for _ in range(visit.fleet.settings.workers):
                workers.create_task(work())
        if self.confirmed is None:
            await result.impact.add(visit, done)

    async def _prune_node(self, visit: LiveVisit, node: Node) -> Decision | str | None:
        """Return what was decided, or why the Node is skipped, or None if it needs nothing."""
        refused: set[Key] = set()
        undone: set[Key] = set()
        search = Search(patience=math.inf)
        where = f"on Node {visit.cluster.key}/{node.metadata.name}"

        def written(reply: Node, request: Apply | Patch) -> None:
            for key, value in request.values.items():
                if key not in undone and not has_value(reply, key, value):
                    undone.add(key)
                    self._result.skipped.append(Skipped(f"{key} {where}", _UNDONE))

        for _ in range(ATTEMPTS):
            assessment = visit.assess(node)
            plan, ledger = assessment.plan, assessment.plan.decision.ledger
            if ledger.too_new:
                return assessment.blocked
            if self.stale:
                exists = partial(self._exists, plan.context)
                decision = prune_stale(plan, exists, keep_keys=self.keep_keys)
            else:
                decision = prune_all(plan, keep_keys=self.keep_keys, refused=refused)
            decision = decision.keeping(refused, State.REFUSED, "")
            if not requests_for(decision):
                return None
            # The sources of a Node that cannot be decided are unknown, not gone.
            if plan.context.paused_by() or (self.stale and assessment.blocked):
                return assessment.blocked
            if pause := self._pause_of(visit.cluster, decision):
                return pause
            if self.confirmed is None:
                return decision
            agreed = self.confirmed.nodes.get((visit.cluster.key, node.metadata.name))
            if agreed is None or not _touched(decision) <= agreed:
                return "it changed after the preview"
            try:
                await write(visit.client, node, requests_for(decision), written, search)
                # What stayed is not reported as a change.
                return decision.keeping(undone, State.CONTESTED, _UNDONE)
            except (StaleNode, KeysRefused) as again:
                # The other keys still go. Earlier requests may have changed the Node.
                for (key, _value), keep in (
                    again.kept.items() if isinstance(again, KeysRefused) else ()
                ):
                    refused.add(key)
                    self._result.skipped.append(Skipped(f"{key} {where}", keep.reason))
                try:
                    node = await visit.client.get(type(node), node.key)
                except NotFound:
                    return None
                visit.workload.nodes.put(node)
            except Unreachable:
                raise
            except KubeError as error:
                return str(error)
        return "another writer keeps changing it"

    def _pause_of(self, cluster: Cluster, decision: Decision | None = None) -> str:
        """Say which pause covers the cluster, or a policy whose keys the decision takes."""
        owners = {each.old_claim or "" for each in decision.outcomes} if decision else ()
        paused = self.reader.budgets.pause_on(cluster, () if self.stale else sorted(owners))
        return f"{paused.name} has the annotation {PAUSED_ANNOTATION}" if paused else ""

    def _exists(self, context: NodeContext, name: str) -> bool:
        store, key = self.reader.fleet.sources.locate(name, context.workload)
        # The local cluster may be a Cluster that could not be reached under its own name.
        stored = context.local and store.get(key) is not None
        is_policy = name.startswith(f"{NodeLabelPolicy.resource.kind}/")
        if is_policy and not self.reader.fleet.settings.serves(key.namespace):
            self._unlisted.add(key)
            return True
        return stored or name in self._policies or key in store.quarantined

    async def _prune_hints(self, group: MachineGroup, cluster: Cluster) -> None:
        name = f"{group.resource.kind} {group.key}"
        if not self.reader.fleet.settings.autoscaler_hints:
            self._result.warnings.append(
                f"{name} keeps its hints, since they are turned off. To prune them too, pass "
                "--autoscaler-hints as a user who may patch it"
            )
            return
        if group.paused or cluster.paused or self._pause_of(cluster):
            self._result.skipped.append(Skipped(name, "it or its Cluster is paused"))
            return
        if self.confirmed is not None:
            annotations = group.metadata.annotations
            changes = {LEDGER: None} if self.keep_keys else hint_changes(annotations, {})
            try:
                patch = hint_patch(group, changes)
                await self.reader.client.patch(type(group), group.key, patch, manager=MANAGER)
            except ApiError as error:
                self._result.skipped.append(Skipped(name, str(error)))
                return
        self._result.hints.append((type(group), group.key))

    async def _prune_finalizer(self, model: type[ApiObject], key: ObjectKey, name: str) -> None:
        kind = model.resource.kind
        if self.confirmed is not None:
            client = self.reader.client
            try:
                live = await client.get(model, key, metadata_only=True)
                patch = finalizer_patch(live, name, present=False)
                await client.patch(model, key, patch, manager=MANAGER)
            except NotFound:
                pass
            except ApiError as error:
                self._result.skipped.append(Skipped(f"{kind} {key}", str(error)))
                return
        self._result.finalizers.append((kind, key))


def _touched(decision: Decision) -> set[Key]:
    return {
        each.key for each in decision.outcomes if each.changed or each.old_claim != each.new_claim
    }
