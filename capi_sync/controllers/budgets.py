"""Follows the NodeChangeBudgets, says when they are not known, and writes their status.

Their watch is not among the manager's own. If it is refused, everything but disruptions goes on.
"""

import asyncio
import math
from contextlib import suppress
from typing import NoReturn

import structlog
from prometheus_client import Gauge

from capi_sync import Conflict, Forbidden, KubeError, Manager, NotFound, Requeue, condition
from capi_sync.api.budget import BudgetHold, BudgetStatus, NodeChangeBudget
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.limits import LimitsController
from capi_sync.controllers.state import ClusterState
from capi_sync.decision.intent import source_name
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.fleet.budgets import unknown_budgets, why_unlisted
from capi_sync.runtime.backoff import Backoff

STATUS_DELAY = 0.2
NOT_LISTED = "the NodeChangeBudgets are not listed yet"


class BudgetController:
    def __init__(self, manager: Manager, runner: LimitsController) -> None:
        self._runner, self._limits, self._client = runner, runner.limits, manager.cache.client
        self._settings = settings = runner.fleet.settings
        self._informer = manager.cache.detached(
            NodeChangeBudget,
            namespace=settings.namespace,
            selector=settings.selector,
            optional=True,
        )
        runner.fleet.inventory.stores[NodeChangeBudget] = self._informer.store
        self._unlisted, self._unknown = NOT_LISTED, dict[str, str]()
        self._wake = asyncio.Event()
        self._publish()
        about = (
            "1 while budgets cannot be listed or parsed, so that nothing disruptive goes through"
        )
        unreadable = Gauge("capi_sync_budgets_unreadable", about, registry=manager.metrics.registry)
        unreadable.set_function(lambda: any(why != NOT_LISTED for why in self._unknown.values()))

        controller = manager.controller("budgets", self._reconcile).watches(self._informer)
        runner.wake[NodeChangeBudget] = lambda key: controller.enqueue(key, after=STATUS_DELAY)
        runner.follow(self._informer)
        self._informer.subscribe(lambda _: self._wake.set())
        self._informer.on_health(self._health_changed)
        runner.served.on_connect.append(self._connected)
        manager.add_task(self._run)

    def _health_changed(self) -> None:
        if self._informer.synced.is_set() and self._informer.failure is None:
            self._unlisted = ""
        self._publish()
        self._wake.set()

    def _lasting_failure(self) -> KubeError | None:
        """A watch that is refused never catches up. Any other keeps its last complete list."""
        failure, synced = self._informer.failure, self._informer.synced.is_set()
        return failure if isinstance(failure, Forbidden) or not synced else None

    def _connected(self, state: ClusterState) -> None:
        state.on_cluster_change.append(self._wake.set)
        self._wake.set()

    async def _run(self) -> NoReturn:
        explained = None
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            while True:
                await self._wake.wait()
                self._wake.clear()
                if (failure := self._lasting_failure()) and failure is not explained:
                    explained, why = failure, await why_unlisted(self._client, failure)
                    if self._informer.failure:  # It may have ended meanwhile.
                        self._unlisted = why
                        self._publish()
                self._say_which_clusters_have_none()
        raise AssertionError("unreachable")

    async def _watch(self) -> NoReturn:
        backoff = Backoff()
        while True:
            with suppress(KubeError):  # The informer has announced it.
                await self._informer.run()
            await asyncio.sleep(backoff.next())

    def _publish(self) -> None:
        known, self._unknown = (
            self._unknown,
            unknown_budgets(self._settings, self._informer.store, self._unlisted),
        )
        self._runner.do(self._limits.close(self._unknown))
        for why in set(self._unknown.values()).difference(known.values(), [NOT_LISTED]):
            structlog.get_logger().warning(
                f"nothing disruptive is written, because {why}", reason="BudgetsUnknown"
            )

    def _say_which_clusters_have_none(self) -> None:
        for key, state in self._runner.served.states.items():
            if (cluster := self._runner.fleet.cluster(key)) and not self._limits.budgets.closed(
                key
            ):
                before, state.guarded = state.guarded, bool(self._limits.budgets.guarding(cluster))
                if not state.guarded and before is not False:
                    structlog.get_logger().warning(
                        "no NodeChangeBudget guards this cluster", cluster=str(key)
                    )

    async def _reconcile(self, key: ObjectKey) -> Requeue | None:
        obj = self._informer.get(key)
        if obj is None or key in self._informer.store.quarantined:
            return None
        budget = self._limits.budgets[source_name(obj)]
        try:
            wait = await self._runner.store(self._informer, budget)
            if wait is not None and self._limits.main:
                await self._write_status(obj, budget)
        except (Conflict, NotFound):
            await self._informer.refresh(key)
            return Requeue()
        return None if wait in (None, math.inf) else Requeue(wait)

    async def _write_status(self, obj: NodeChangeBudget, budget: Budget) -> None:
        hold = None
        if budget.held:
            changes = () if EVERYTHING in budget.held else tuple(sorted(budget.held))
            hold = BudgetHold(
                nodes=budget.held_nodes + budget.held_by_other_shards,
                clusters=budget.held_in,
                changes=changes,
            )
        (reason, message), (used, shown) = budget.verdict(), budget.used_status()
        ready = condition(obj, "Ready", reason == "Enforced", reason, message)
        status = BudgetStatus(
            observed_generation=obj.metadata.generation,
            hold=hold,
            used_approvals=used,
            conditions=(ready, *shown),
        )
        if status != obj.status:
            await self._informer.apply_status(obj, status)
