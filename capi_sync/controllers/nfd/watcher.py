"""Decides whether one connected cluster's features may be acted on, and tells its Nodes when.

Its informers are not among the cluster's own, so that the other sources never wait for them.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any, NoReturn

import structlog

from capi_sync import Change, ClusterCache, Forbidden, KubeError, Objects
from capi_sync.api.core import Node
from capi_sync.api.meta import Object
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.fleet.nfd import NO_RULE_CRD, rule_crd_problem, sign_of_master
from capi_sync.planning.context import Workload
from capi_sync.planning.intent import Problem, source_name
from capi_sync.planning.ledger import read_ledger
from capi_sync.planning.sources.nfd.cluster import ClusterFeatures, master_running, unreadable
from capi_sync.planning.sources.nfd.names import is_feature
from capi_sync.planning.sources.nfd.source import PAGE_SIZE
from capi_sync.planning.sources.nfd.takeover import tracking_on
from capi_sync.runtime.backoff import Backoff, wait_at_most
from capi_sync.settings import Settings

PATIENCE = 3.0
"""Seconds that a new connection's Nodes wait for the features, to be written once, not twice."""
TICK = 2.0
"""An informer does not announce that it fails, that its CRD came or went, or a broken object."""
PERMISSION_CHECK = 30.0
MASTER_CHECK = 60.0
MASTER_RECHECK = 5.0
MASTER_QUIET = 600.0
"""Seconds for which a write by nfd-master counts as a sign that it runs."""


class FeatureWatcher:
    def __init__(
        self,
        cache: ClusterCache,
        cluster: str,
        settings: Settings,
        workload: Workload,
        enqueue: Callable[[str | None], None],
        on_obstacle: Callable[[Problem], None],
    ) -> None:
        """`enqueue` takes a Node's name, or None for all."""
        self.cache = cache
        self.starting = True
        self._enqueue, self._on_obstacle = enqueue, on_obstacle
        self._log = structlog.get_logger().bind(cluster=cluster)
        self.objects = cache.detached(NodeFeature, optional=True, page_size=PAGE_SIZE)
        self.rules = cache.detached(NodeFeatureRule, optional=True)
        self._informers: tuple[Objects[Any], ...] = (self.objects, self.rules)
        workload.stores |= {NodeFeature: self.objects.store, NodeFeatureRule: self.rules.store}
        self.features = workload.features = ClusterFeatures(settings, workload, self.objects)
        self._namespace = settings.feature_namespace[0]
        self._missing_since: dict[str, dict[str, float]] = {}
        self._wake = asyncio.Event()
        self._rules_served = True
        self._broken_rules: dict[str, str] = {}
        self._no_features = True
        self._down = False
        self._sign: str | None = None
        self._next_master_check = -math.inf
        self._next_crd_check = -math.inf
        self._master_wrote = -math.inf, ""
        self._reported: dict[str, set[str]] = {}
        """By source, the problems that have an Event."""

        self.objects.subscribe(self._object_changed)
        self.rules.subscribe(self._rule_changed)

    def missing_for(self, node: str, name: str) -> float:
        return _now() - self._missing_since.setdefault(node, {}).setdefault(name, _now())

    def node_changed(self, change: Change[Node]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._missing_since.pop(change.versions[0].metadata.name, None)
        elif (
            old is not None
            and tracking_on(new).items() - tracking_on(old).items()
            and any(map(is_feature, read_ledger(old).sources))
        ):
            self._master_wrote = _now(), f"it wrote to Node {new.metadata.name}"
            # At once, or this very change would be answered with another takeover.
            self._set_obstacle(self.features.obstacle or master_running(self._master_wrote[1]))

    def report(self, node: str, problem: Problem, obj: Object | None) -> None:
        """A broken rule is broken on every Node, and gets one Event."""
        reported = self._reported.setdefault(source_name(obj), set()) if obj else set()
        if obj is not None and problem.message not in reported and len(reported) < 10:
            reported.add(problem.message)
            self.cache.event(obj, problem.reason, f"Node {node}: {problem.message}", warning=True)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(self._follow(informer))
                tasks.create_task(self._wake_when_synced(informer))
            tasks.create_task(self._lose_patience())
            while True:
                self._wake.clear()
                await self._refresh()
                await wait_at_most(self._wake, TICK)
        raise AssertionError("unreachable")

    async def _follow(self, informer: Objects[Any]) -> NoReturn:
        backoff = Backoff()
        while True:
            try:
                await informer.run()
            except KubeError:
                self._wake.set()  # To report its `failure`.
            await asyncio.sleep(backoff.next())

    async def _wake_when_synced(self, informer: Objects[Any]) -> None:
        await informer.synced.wait()
        self._wake.set()

    async def _lose_patience(self) -> None:
        await asyncio.sleep(PATIENCE)
        self._started()

    def _started(self) -> None:
        if self.starting:
            self.starting = False
            self._enqueue(None)

    async def _refresh(self) -> None:
        features = self.features
        features.served &= self.objects.served
        was_down, self._down = self._down, self.objects.failure is not None
        if was_down and not self._down and features.listed:
            self._enqueue(None)  # No grace could end meanwhile.
        for informer in self._informers:
            # A watch that is refused never catches up. Any other keeps its last complete list.
            if isinstance(informer.failure, Forbidden) or not informer.synced.is_set():
                if failure := next(
                    (each.failure for each in self._informers if each.failure), None
                ):
                    self._set_obstacle(unreadable(failure))
                    self._started()
                return
        try:
            # A CRD that has just appeared is acted on only after a look for its nfd-master.
            if served := self.objects.served:
                await self._look_for_master(at_once=not features.served)
            rules_changed = await self._check_rules()
        except KubeError as error:
            self._set_obstacle(unreadable(error))
            self._started()
            return
        wrote_at, wrote = self._master_wrote
        sign = self._sign or (wrote if _now() - wrote_at < MASTER_QUIET else None)
        self._set_obstacle(master_running(sign) if sign else None)
        if not features.listed:
            self._no_features = features.no_features
            self._log.info("features listed", nodeFeatures=len(features.objects))
        if rules_changed or served != features.served:
            features.listed, features.served = True, served
            self._enqueue(None)
        self._started()

    async def _look_for_master(self, *, at_once: bool) -> None:
        if at_once or _now() >= self._next_master_check:
            self._sign = await sign_of_master(self.cache.client, self._namespace)
            self._next_master_check = _now() + (MASTER_RECHECK if self._sign else MASTER_CHECK)

    async def _check_rules(self) -> bool:
        """Read the CRD of rules that have gone. Return whether the rules in force have changed."""
        features, served = self.features, self.rules.served
        # These are taken before the CRD is read, so that its state covers each deletion.
        gone, broken = dict(features.unchecked), features.unparsable
        changed = bool(gone) or not features.listed
        changed |= (served, broken) != (self._rules_served, self._broken_rules)
        # A problem with a CRD that is served can end without any change to a rule.
        if not (changed or (served and features.crd_problem and _now() >= self._next_crd_check)):
            return False
        problem = await rule_crd_problem(self.cache.client) if served else NO_RULE_CRD
        self._next_crd_check = _now() + (0 if problem == NO_RULE_CRD else PERMISSION_CHECK)
        self._rules_served, self._broken_rules = served, broken
        if not changed and problem == features.crd_problem:
            return False
        features.unchecked = {
            k: rule for k, rule in features.unchecked.items() if gone.get(k) is not rule
        }
        features.crd_problem, features.rules_changed = problem, True
        return True

    def _set_obstacle(self, obstacle: Problem | None) -> None:
        before, self.features.obstacle = self.features.obstacle, obstacle
        if (before and before.reason) == (obstacle and obstacle.reason):
            return
        if obstacle is None:
            self._log.info("features are acted on again")
            self._missing_since.clear()
            self._enqueue(None)
        else:
            self._log.warning(obstacle.message, reason=obstacle.reason)
            self._on_obstacle(obstacle)

    def _rule_changed(self, change: Change[NodeFeatureRule]) -> None:
        self._reported.pop(source_name(change.versions[0]), None)
        self._wake.set()

    def _object_changed(self, change: Change[NodeFeature]) -> None:
        if not self.features.listed or not self.features.trusts(change.versions[0]):
            return
        source = source_name(change.versions[0])
        self._reported.pop(source, None)
        for obj in change.versions:
            self._missing_since.get(obj.node_name, {}).pop(source, None)
        if self._no_features != (no_features := self.features.no_features):
            # When the agents are back, the first to report must not expire all the others.
            self._no_features = no_features
            self._missing_since.clear()
            self._enqueue(None)


def _now() -> float:
    return asyncio.get_running_loop().time()
