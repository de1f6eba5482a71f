"""Follows the NodeChangeBudgets, says when they are not known, and keeps their objects.

Their watch is not among the manager's own. If it is refused, everything but disruptions goes on.
The main process also creates the built-in budget, and keeps a deleted budget until it is released.
"""

import asyncio
import math
import time
from functools import partial
from typing import NoReturn
from weakref import WeakKeyDictionary

import structlog
from prometheus_client import Gauge

from capi_sync import (
    Conflict,
    Forbidden,
    KubeError,
    Manager,
    NotFound,
    Objects,
    Requeue,
    Store,
    condition,
)
from capi_sync.api.budget import (
    BUDGET_FINALIZER,
    BudgetHold,
    BudgetStatus,
    NodeChangeBudget,
    built_in_manifest,
)
from capi_sync.api.cluster_api import DELETE_FOR_MOVE_ANNOTATION
from capi_sync.api.meta import ObjectKey
from capi_sync.controllers.limits import LimitsController
from capi_sync.controllers.state import ClusterState, now
from capi_sync.controllers.supervisor import keep_watching
from capi_sync.decision.intent import source_name
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.disruption.upkeep import upkeep
from capi_sync.fleet.budgets import budget_selections, stage_flaw, unknown_budgets, why_unlisted
from capi_sync.fleet.uninstall import is_uninstalling

STATUS_DELAY = 0.2
CREATE_RETRY = 5.0
NOT_LISTED = "the NodeChangeBudgets are not listed yet"

_Informer = Objects[NodeChangeBudget]


class BudgetController:
    def __init__(self, manager: Manager, runner: LimitsController) -> None:
        self._runner, self._limits, self._client = runner, runner.limits, manager.cache.client
        self._settings = settings = runner.fleet.settings
        self._informers = [
            manager.cache.detached(
                NodeChangeBudget, namespace=namespace, selector=selector, optional=True
            )
            for namespace, selector in budget_selections(settings)
        ]
        self._unlisted, self._unknown = dict.fromkeys(self._informers, NOT_LISTED), dict[str, str]()
        self._wake, self._uncreated = asyncio.Event(), ""
        self._written_at = WeakKeyDictionary[Budget, float]()
        self._publish()
        about = (
            "1 while budgets cannot be listed or parsed, so that nothing disruptive goes through"
        )
        unreadable = Gauge("capi_sync_budgets_unreadable", about, registry=manager.metrics.registry)
        unreadable.set_function(lambda: any(why != NOT_LISTED for why in self._unknown.values()))

        self._controller = controller = manager.controller("budgets", self._reconcile)
        runner.wake[NodeChangeBudget] = lambda key: controller.enqueue(
            key, after=STATUS_DELAY + runner.lag
        )
        for informer in self._informers:
            controller.watches(informer)
            runner.follow(informer, partial(self._is_of, informer))
            informer.subscribe(lambda _: self._changed())
            informer.on_health(partial(self._health_changed, informer))
            manager.add_task(partial(keep_watching, informer))
        runner.served.on_connect.append(self._connected)
        manager.add_task(self._run)

    def _informer(self, key: ObjectKey) -> _Informer:
        return self._informers[-1 if key.namespace == self._settings.system_namespace else 0]

    def _is_of(self, informer: _Informer, key: ObjectKey) -> bool:
        return informer is self._informer(key)

    def _health_changed(self, informer: _Informer) -> None:
        if informer.synced.is_set() and informer.failure is None:
            self._unlisted[informer] = ""
            self._controller.enqueue(self._limits.budgets.stand_in.key)
        self._changed()

    def _changed(self) -> None:
        self._publish()
        self._wake.set()

    def _connected(self, state: ClusterState) -> None:
        state.on_cluster_change.append(self._wake.set)
        self._wake.set()

    async def _run(self) -> NoReturn:
        explained: dict[_Informer, KubeError] = {}
        while True:
            await self._wake.wait()
            self._wake.clear()
            for informer in self._informers:
                # A watch that is refused never catches up. Any other keeps its last complete list.
                failure = informer.failure
                lasts = isinstance(failure, Forbidden) or not informer.synced.is_set()
                if failure and lasts and failure is not explained.get(informer):
                    explained[informer], why = failure, await why_unlisted(self._client, failure)
                    if informer.failure:  # It may have ended meanwhile.
                        self._unlisted[informer] = why
                        self._publish()
            self._say_which_clusters_have_none()

    def _publish(self) -> None:
        stores = [each.store for each in self._informers]
        store = Store(item for each in stores for item in (*each, *each.quarantined.values()))
        self._runner.fleet.inventory.stores[NodeChangeBudget] = store
        reasons = self._unlisted.values()
        known, self._unknown = self._unknown, unknown_budgets(self._settings, store, max(reasons))
        self._runner.do(self._limits.close(self._unknown, listed=NOT_LISTED not in reasons))
        for why in set(self._unknown.values()).difference(known.values(), [NOT_LISTED]):
            structlog.get_logger().warning(
                f"nothing disruptive is written, because {why}", reason="BudgetsUnknown"
            )

    def _say_which_clusters_have_none(self) -> None:
        budgets = self._limits.budgets
        for key, state in self._runner.served.states.items():
            if (cluster := self._runner.fleet.cluster(key)) and not budgets.closed(key):
                before, state.guarded = state.guarded, bool(budgets.guarding(cluster))
                if not state.guarded and before is not False:
                    structlog.get_logger().warning(
                        "no NodeChangeBudget guards this cluster", cluster=str(key)
                    )

    async def _reconcile(self, key: ObjectKey) -> Requeue | None:
        informer = self._informer(key)
        if key in informer.store.quarantined:
            return None
        if (obj := informer.get(key)) is None:
            return (
                await self._create(informer) if key == self._limits.budgets.stand_in.key else None
            )
        budget = self._limits.budgets[source_name(obj)]
        try:
            if (kept := await self._runner.store(informer, budget)) is None:
                return None
            if self._limits.main and not await self._set_finalizer(
                obj, budget, released=kept.released
            ):
                await self._write_status(obj, budget)
        except (Conflict, NotFound):
            await informer.refresh(key)
            return Requeue()
        return None if kept.wait == math.inf else Requeue(kept.wait)

    async def _create(self, informer: _Informer) -> Requeue | None:
        """Until this works, the stand-in holds changes as the stored budget would."""
        self._runner.do(upkeep(self._limits, self._limits.budgets.built_in, time.time()).effects)
        if not self._limits.main or self._unlisted[informer]:
            return None
        try:
            await self._client.create(
                NodeChangeBudget, built_in_manifest(self._settings.system_namespace)
            )
        except Conflict:
            pass
        except KubeError as error:
            if self._uncreated != str(error):
                message = (
                    "cannot store the built-in budget, so what it holds cannot be approved yet"
                )
                structlog.get_logger().warning(message, error=str(error))
            self._uncreated = str(error)
            return Requeue(CREATE_RETRY)
        return None

    async def _set_finalizer(
        self, obj: NodeChangeBudget, budget: Budget, *, released: bool
    ) -> bool:
        """Return whether that took a write."""
        present, rule = BUDGET_FINALIZER in obj.metadata.finalizers, budget.rule
        # While the built-in budget is what would take its place, it need hold up no uninstall.
        plain = rule.built_in and obj.spec == self._limits.budgets.stand_in.spec
        wanted = not (plain and not (budget.held or rule.paused))
        wanted &= DELETE_FOR_MOVE_ANNOTATION not in obj.metadata.annotations
        if rule.deleted:
            wanted &= present and not (released or await is_uninstalling(self._client, obj))
        if wanted != present:
            await self._informer(obj.key).set_finalizer(obj, BUDGET_FINALIZER, present=wanted)
        return wanted != present

    async def _write_status(self, obj: NodeChangeBudget, budget: Budget) -> None:
        hold = None
        if budget.held:
            keys = {each for each in budget.held if isinstance(each, str)}
            changes = () if EVERYTHING in keys else tuple(sorted(keys))
            hold = BudgetHold(
                nodes=budget.held_nodes + budget.held_by_other_shards,
                clusters=budget.held_in,
                changes=changes,
            )
        reason, message = budget.verdict(self._limits.budgets.name_of)
        used, shown = budget.used_status()
        blind = [(key, queue.blind) for key, queue in self._limits.reached(budget) if queue.blind]
        if blind and budget.rule.judges_pods and not budget.held:
            message += ". In {}, every change counts as harm, because {}".format(*min(blind))
        if reason == "Enforced" and budget.rule.stages:
            flaw = stage_flaw(self._limits.budgets, budget, list(self._limits.clusters()))
            message += flaw and f", but {flaw}"
        ready = condition(obj, "Ready", reason == "Enforced", reason, message)
        status = BudgetStatus(
            observed_generation=obj.metadata.generation,
            hold=hold,
            used_approvals=used,
            conditions=(ready, *shown),
        )
        if status == obj.status:
            return
        # In a large fleet there is always news, so each write would lead straight to the next.
        if (wait := self._written_at.get(budget, -math.inf) + self._runner.lag - now()) > 0:
            self._controller.enqueue(obj.key, after=wait)
        else:
            self._written_at[budget] = now()
            await self._informer(obj.key).apply_status(obj, status)
