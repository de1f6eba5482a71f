"""Decides whether each connected cluster's features may be acted on, and tells its Nodes when.

They may once both of NFD's kinds are listed, and live reads show no nfd-master at work. One loop
for each cluster works that out, and sets or lifts the `obstacle` that the source reads. The watches
wake it, and so does a timer for the live reads.
"""

import asyncio
import math
from collections.abc import Iterator
from typing import NoReturn

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync import Change, ClusterCache, Forbidden, KubeError
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.controllers.state import BULK, ClusterState, now
from capi_sync.decision.intent import Problem, source_name
from capi_sync.decision.ledger import read_ledger
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.nfd import NO_RULE_CRD, rule_crd_problem, sign_of_master
from capi_sync.kube.errors import TooLarge
from capi_sync.runtime.backoff import wait_at_most
from capi_sync.sources.nfd.cluster import ClusterFeatures, master_running, unreadable
from capi_sync.sources.nfd.names import is_feature
from capi_sync.sources.nfd.takeover import tracking_on

PATIENCE = 3.0
"""Seconds that a new connection's Nodes wait for the features, to be written once, not twice."""
RECHECK = 2.0
"""Seconds between looks at an obstacle or a CRD's problem, whose end no watch may show."""
PERMISSION_CHECK = 30.0
MASTER_CHECK = 60.0
MASTER_RECHECK = 5.0
MASTER_QUIET = 600.0
"""Seconds for which a write by nfd-master counts as a sign that it runs."""


class FeatureMetrics(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._workloads = fleet.inventory.workloads

    def collect(self) -> Iterator[Metric]:
        about = "1 if the features are listed and acted on"
        active = GaugeMetricFamily("capi_sync_features_active", about, labels=["cluster"])
        about = "NodeFeatures outside the trusted namespaces"
        ignored = GaugeMetricFamily("capi_sync_features_ignored", about, labels=["cluster"])
        for key, workload in self._workloads.items():
            if features := workload.kept(ClusterFeatures):
                active.add_metric([str(key)], features.listed and features.obstacle is None)
                ignored.add_metric([str(key)], len(features.ignored))
        yield from (active, ignored)


def watch_features(fleet: Fleet, management: ClusterCache, cluster: ClusterState) -> None:
    watcher = FeatureWatcher(fleet, management, cluster)
    cluster.starting = True
    cluster.on_node_change.append(watcher.node_changed)
    cluster.start(("features",), watcher.run)


class FeatureWatcher:
    def __init__(self, fleet: Fleet, management: ClusterCache, cluster: ClusterState) -> None:
        self._fleet, self._management, self._cluster = fleet, management, cluster
        self._log = structlog.get_logger().bind(cluster=str(cluster.key))
        self.objects, self.rules = (
            cluster.informers[NodeFeature],
            cluster.informers[NodeFeatureRule],
        )
        self._informers = self.objects, self.rules
        self.features = ClusterFeatures(fleet.settings, cluster.workload, self.objects)
        cluster.workload.keep(self.features)
        self._wake = asyncio.Event()
        self._rules_served = True
        self._broken_rules: dict[str, str] = {}
        self._gone_rules = cluster.cache.client.allowance.loan()
        """They stay in memory until their CRD has been read."""
        self._no_features = True
        self._down = False
        self._sign: str | None = None
        self._next_master_check = -math.inf
        self._next_crd_check = -math.inf
        self._master_wrote = -math.inf, ""
        self.objects.subscribe(self._object_changed)
        self.rules.subscribe(self._rule_changed)
        for informer in self._informers:
            informer.on_health(self._health_changed)

    def _rule_changed(self, change: Change[NodeFeatureRule]) -> None:
        if change.new is None:
            self._gone_rules.hold(change.old)
        self._wake.set()

    def _health_changed(self) -> None:
        was_down, self._down = self._down, self.objects.failure is not None
        if was_down and not self._down and self.features.listed:
            self._cluster.enqueue_all()  # No grace could end meanwhile.
        self.features.served &= self.objects.served
        self._wake.set()

    def node_changed(self, change: Change[Node]) -> None:
        old, new = change.old, change.new
        if new is None or not (tracking := tracking_on(new)):
            return
        if old is not None and tracking.items() <= tracking_on(old).items():
            return
        if old is None or not any(map(is_feature, read_ledger(old).sources)):
            self._suspect(new)
        else:
            self._master_wrote = now(), f"it wrote to Node {new.metadata.name}"
            # At once, or this very change would be answered with another takeover.
            self._set_obstacle(self.features.obstacle or master_running(self._master_wrote[1]))

    def _suspect(self, node: Node) -> None:
        """Look for nfd-master again before this Node is taken over from it."""
        if self.features.listed and self.features.obstacle is None:
            self.features.suspects.add(node.metadata.name)
            self._wake.set()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._lose_patience())
            while True:
                self._wake.clear()
                await self._refresh()
                troubled = self.features.obstacle or self.features.crd_problem
                wait = 0 if troubled else self._next_master_check - now()
                await wait_at_most(self._wake, max(wait, RECHECK))
        raise AssertionError("unreachable")

    async def _lose_patience(self) -> None:
        await asyncio.sleep(PATIENCE)
        self._started()

    def _started(self) -> None:
        if self._cluster.starting:
            self._cluster.starting = False
            self._cluster.enqueue_all()

    async def _refresh(self) -> None:
        features = self.features
        for informer in self._informers:
            # A watch that is refused or too large never catches up. Any other keeps its last list.
            if isinstance(informer.failure, Forbidden | TooLarge) or not informer.synced.is_set():
                if failure := next(
                    (each.failure for each in self._informers if each.failure), None
                ):
                    self._set_obstacle(unreadable(failure))
                    self._started()
                return
        suspects = set(features.suspects)
        try:
            # A CRD that has just appeared is acted on only after a look for its nfd-master.
            if served := self.objects.served:
                await self._look_for_master(at_once=bool(suspects) or not features.served)
            rules_changed = await self._check_rules()
        except KubeError as error:
            self._set_obstacle(unreadable(error))
            self._started()
            return
        wrote_at, wrote = self._master_wrote
        sign = self._sign or (wrote if now() - wrote_at < MASTER_QUIET else None)
        self._set_obstacle(master_running(sign) if sign else None)
        features.suspects -= suspects
        for name in suspects:
            self._cluster.enqueue(name, BULK)
        if not features.listed:
            self._no_features = features.no_features
            self._log.info("features listed", nodeFeatures=len(features.objects))
        if rules_changed or served != features.served:
            features.listed, features.served = True, served
            self._cluster.enqueue_all()
        self._started()

    async def _look_for_master(self, *, at_once: bool) -> None:
        if at_once or now() >= self._next_master_check:
            namespaces = self._fleet.settings.feature_namespace
            self._sign = await sign_of_master(self._cluster.cache.client, namespaces)
            self._next_master_check = now() + (MASTER_RECHECK if self._sign else MASTER_CHECK)

    async def _check_rules(self) -> bool:
        """Read the CRD of rules that have gone. Return whether the rules in force have changed."""
        features, served = self.features, self.rules.served
        # These are taken before the CRD is read, so that its state covers each deletion.
        gone, broken = dict(features.unchecked), features.unparsable
        changed = bool(gone) or not features.listed
        changed |= (served, broken) != (self._rules_served, self._broken_rules)
        # A problem with a CRD that is served can end without any change to a rule.
        if not (changed or (served and features.crd_problem and now() >= self._next_crd_check)):
            return False
        problem = await rule_crd_problem(self._cluster.cache.client) if served else NO_RULE_CRD
        self._next_crd_check = now() + (0 if problem == NO_RULE_CRD else PERMISSION_CHECK)
        self._rules_served, self._broken_rules = served, broken
        if not changed and problem == features.crd_problem:
            return False
        features.unchecked = {
            k: rule for k, rule in features.unchecked.items() if gone.get(k) is not rule
        }
        self._gone_rules.release()
        for rule in features.unchecked.values():
            self._gone_rules.hold(rule)
        features.crd_problem, features.rules_changed = problem, True
        return True

    def _set_obstacle(self, obstacle: Problem | None) -> None:
        before, self.features.obstacle = self.features.obstacle, obstacle
        if (before and before.reason) == (obstacle and obstacle.reason):
            return
        if obstacle is None:
            self._log.info("features are acted on again")
            self._restart_graces()
        else:
            self._log.warning(obstacle.message, reason=obstacle.reason)
            # The local cluster is no object, and has no UID.
            if (cluster := self._fleet.cluster(self._cluster.key)) and cluster.metadata.uid:
                self._management.event(cluster, obstacle.reason, obstacle.message, warning=True)

    def _restart_graces(self) -> None:
        for node in self._cluster.node_states.values():
            node.missing_since = None
        self._cluster.enqueue_all()

    def _object_changed(self, change: Change[NodeFeature]) -> None:
        if not self.features.listed or not self.features.trusts(change.versions[0]):
            return
        for obj in change.versions:
            if (node := self._cluster.node_states.get(obj.node_name)) and node.missing_since:
                node.missing_since.pop(source_name(obj), None)
            if (tracked := self._cluster.nodes.get(ObjectKey("", obj.node_name))) and tracking_on(
                tracked
            ):
                self._suspect(tracked)
        if self._no_features != (no_features := self.features.no_features):
            # When the agents are back, the first to report must not expire all the others.
            self._no_features = no_features
            self._restart_graces()
