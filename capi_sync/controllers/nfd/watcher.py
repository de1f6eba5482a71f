"""Follows one connected cluster's features.

Its informers are not among the cluster's own, so that the other sources never wait for them.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any, NoReturn

import structlog

from capi_sync import Change, ClusterCache, Forbidden, KubeError, Objects
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.controllers.nfd.grace import Grace
from capi_sync.controllers.nfd.probes import NO_RULE_CRD, rule_crd_problem, sign_of_master
from capi_sync.controllers.nfd.state import (
    PAGE_SIZE,
    ClusterFeatures,
    master_running,
    rule_set,
    unreadable,
)
from capi_sync.planning.intent import Keep, source_name
from capi_sync.planning.ledger import read_ledger
from capi_sync.planning.problems import Problem
from capi_sync.planning.sources.nfd.filtering import KeyFilter
from capi_sync.planning.sources.nfd.names import is_feature
from capi_sync.planning.sources.nfd.rules import RuleSet
from capi_sync.planning.sources.nfd.sources import FeatureView
from capi_sync.planning.sources.nfd.takeover import tracking_on
from capi_sync.runtime.backoff import Backoff, wait_at_most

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
        keys: KeyFilter,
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
        self.features = ClusterFeatures(keys, self.objects.store)
        self._grace = Grace(keys.settings.feature_grace)
        self._wake = asyncio.Event()
        self._rules_changed = True
        self._rules_served = True
        self._broken_rules: dict[ObjectKey, str] = {}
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

    def view(self, node: str, now: float) -> FeatureView | Keep:
        self.features.served &= self.objects.served

        def expired(source: str) -> bool:
            # A watch that is down may be hiding the object's return.
            return self.objects.failure is None and self._grace.expired(node, source, now)

        return self.features.view(node, expired)

    def next_deadline(self, node: str, after: float) -> float | None:
        return self._grace.next_deadline(node, after)

    def node_changed(self, change: Change[Node]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._grace.forget(change.versions[0].metadata.name)
        elif (
            old is not None
            and tracking_on(new).items() - tracking_on(old).items()
            and any(map(is_feature, read_ledger(old).sources))
        ):
            self._master_wrote = _now(), f"it wrote to Node {new.metadata.name}"
            # At once, or this very change would be answered with another takeover.
            self._set_obstacle(self.features.obstacle or master_running(self._master_wrote[1]))

    def report(self, node: str, problem: Problem) -> None:
        """A broken rule is broken on every Node, and gets one Event."""
        obj = self.features.source(problem.source)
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
        was_down, self._down = self._down, self.objects.failure is not None
        if was_down and not self._down and features.rules is not None:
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
            rules = await self._read_rules()
        except KubeError as error:
            self._set_obstacle(unreadable(error))
            self._started()
            return
        wrote_at, wrote = self._master_wrote
        sign = self._sign or (wrote if _now() - wrote_at < MASTER_QUIET else None)
        self._set_obstacle(master_running(sign) if sign else None)
        if rules is not None:
            if features.rules is None:
                self._no_features = features.no_features
                self._log.info("features listed", nodeFeatures=len(features.objects))
            features.rules = rules
        if rules is not None or served != features.served:
            features.served = served
            self._enqueue(None)
        self._started()

    async def _look_for_master(self, *, at_once: bool) -> None:
        if at_once or _now() >= self._next_master_check:
            namespace = self.features.keys.settings.feature_namespace[0]
            self._sign = await sign_of_master(self.cache.client, namespace)
            self._next_master_check = _now() + (MASTER_RECHECK if self._sign else MASTER_CHECK)

    async def _read_rules(self) -> RuleSet | None:
        """Return the rules if they have changed."""
        known, served = self.features.rules, self.rules.served
        # A problem with a CRD that is served can end without any change to a rule.
        recheck = served and known is not None and known.crd_problem is not None
        recheck &= _now() >= self._next_crd_check
        broken = {key: each.reason for key, each in self.rules.store.quarantined.items()}
        changed = self._rules_changed or (served, broken) != (
            self._rules_served,
            self._broken_rules,
        )
        if not changed and not recheck:
            return None
        # The rules are taken before the CRD is read, so that its state covers each deletion.
        rules = rule_set(self.rules.store, NO_RULE_CRD, known)
        self._rules_changed, self._rules_served, self._broken_rules = False, served, broken
        try:
            if served:
                rules.crd_problem = await rule_crd_problem(self.cache.client)
        except KubeError:
            self._rules_changed = True
            raise
        self._next_crd_check = _now() + (
            0 if rules.crd_problem == NO_RULE_CRD else PERMISSION_CHECK
        )
        return rules if changed or known is None or rules.crd_problem != known.crd_problem else None

    def _set_obstacle(self, obstacle: Problem | None) -> None:
        before, self.features.obstacle = self.features.obstacle, obstacle
        if (before and before.reason) == (obstacle and obstacle.reason):
            return
        if obstacle is None:
            self._log.info("features are acted on again")
            self._grace.restart()
            self._enqueue(None)
        else:
            self._log.warning(obstacle.message, reason=obstacle.reason)
            self._on_obstacle(obstacle)

    def _rule_changed(self, change: Change[NodeFeatureRule]) -> None:
        self._reported.pop(source_name(change.versions[0]), None)
        self._rules_changed = True
        self._wake.set()

    def _object_changed(self, change: Change[NodeFeature]) -> None:
        if self.features.rules is None or not self.features.trusts(change.versions[0]):
            return
        source = source_name(change.versions[0])
        self._reported.pop(source, None)
        for obj in change.versions:
            self._grace.returned(obj.node_name, source)
            self._enqueue(obj.node_name)
        if self._no_features != (no_features := self.features.no_features):
            # When the agents are back, the first to report must not expire all the others.
            self._no_features = no_features
            self._grace.restart()
            self._enqueue(None)


def _now() -> float:
    return asyncio.get_running_loop().time()
