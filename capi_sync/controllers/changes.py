"""Keeps a NodeChange for each change, and deletes the old ones.

The limits only note each change's progress, and never wait for this controller. So if records
cannot be written, nothing else is any different. One record is written at most once a second.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import structlog

from capi_sync import Client, Conflict, Index, KubeError, Manager, NotFound, Requeue
from capi_sync.api.authors import latest
from capi_sync.api.change import OPEN, NodeChange
from capi_sync.api.cluster_api import Machine, MachineDeployment, MachinePool
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.objects import Metadata
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.limits import LimitsController
from capi_sync.controllers.supervisor import keep_watching
from capi_sync.decision.intent import split_source_name
from capi_sync.disruption.budgets import rule_object
from capi_sync.disruption.changes import DELETED, Change
from capi_sync.disruption.queue import Progress, WaitingNode
from capi_sync.disruption.stored import cluster_key
from capi_sync.fleet import records
from capi_sync.kube.errors import ServerError, TooManyRequests, Unreachable

FIRST_DELAY, INTERVAL, OUTAGE_DELAY, FAILURE_DELAY = 0.2, 1.0, 3.0, 15.0
SWEEP_INTERVAL = 60.0
_BY_CHANGE = Index[NodeChange](lambda record: [record.identity])
_AUTHORED: dict[str, type[Object]] = {
    each.resource.kind: each for each in (NodeLabelPolicy, Machine, MachineDeployment, MachinePool)
}


class ChangeRecorder:
    def __init__(self, manager: Manager, runner: LimitsController) -> None:
        self._runner, self._limits, self._client = runner, runner.limits, manager.cache.client
        self._namespace = runner.fleet.settings.system_namespace
        self._informer = manager.cache.detached(
            NodeChange, namespace=self._namespace, optional=True
        )
        self._written_at: dict[Change, float] = {}
        self._reported = ""
        self._controller = manager.controller("changes", self._reconcile)
        self._limits.budgets.name_of = self._name_of
        runner.on_review.append(self._reviewed)
        self._informer.subscribe(lambda event: self._wake(Change(*event.versions[0].identity)))
        manager.add_task(partial(keep_watching, self._informer))
        if self._limits.main:
            manager.add_task(self._sweep)

    @property
    def _interval(self) -> float:
        return INTERVAL + 2 * self._runner.lag

    def _reviewed(self, cluster: ObjectKey, *, first: bool) -> None:
        queue = self._limits.queues[cluster]
        steps = (
            e for budget in self._limits.budgets for e in budget.entries.of(str(cluster)).steps
        )
        for change in {*queue.progress, *queue.last_review.nodes, *(e.change for e in steps)}:
            self._wake(change)
        for record in self._informer if first else ():  # It may have ended while nobody looked.
            if record.is_open:
                self._wake(Change(*record.identity))

    def _wake(self, change: Change) -> None:
        due = self._written_at.get(change, 0) + self._interval - time.time()
        self._controller.enqueue(change, after=max(due, FIRST_DELAY + self._runner.lag))

    def _seen(self, change: Change) -> list[Progress]:
        return [e for queue in self._limits.queues.values() if (e := queue.progress.get(change))]

    def _current(self, change: Change) -> NodeChange | None:
        known = self._informer.find(_BY_CHANGE, change)
        return records.current_record(known, self._seen(change), time.time())

    def _name_of(self, change: Change) -> str:
        if record := self._current(change):
            return record.metadata.name
        return records.unused_name(change, {key.name for key in self._informer.store.keys()})  # noqa: SIM118

    async def _reconcile(self, change: Change) -> Requeue | None:
        if not self._informer.synced.is_set() and self._informer.failure is None:
            return Requeue(FIRST_DELAY)
        if (wait := self._written_at.get(change, 0) + self._interval - time.time()) > 0:
            return Requeue(wait)
        self._written_at.pop(change, None)
        try:
            waiting = await self._record(change)
        except Conflict:
            await self._informer.refresh(ObjectKey(self._namespace, self._name_of(change)))
            return Requeue()
        except KubeError as error:
            if self._reported != type(error).__name__:
                structlog.get_logger().warning("cannot record a change", error=str(error))
            self._reported = type(error).__name__
            if isinstance(error, Unreachable | ServerError | TooManyRequests):
                return Requeue(OUTAGE_DELAY)  # The record is still to learn what is done meanwhile.
            for progress in self._seen(change):
                progress.done.clear()
            self._forget(change, {})
            return Requeue(FAILURE_DELAY) if self._seen(change) else None
        return Requeue(self._interval) if waiting else None

    async def _record(self, change: Change) -> bool:
        """Return whether to look again soon, as while Nodes are being written."""
        record, standings = self._current(change), self._standings(change)
        if record is None:
            if not any(each.has_news for each in standings.values()):
                self._forget(change, {})
                return False
            record = await self._new_record(change)
            standings = self._standings(change)
        impact = {name: self._runner.impact(cluster_key(name), change) for name in standings}
        budgets, unseen = self._limits.budgets, self._unseen(change)
        status = records.updated(record, budgets, standings, impact, time.time(), unseen)
        # A Node that asks again is not counted yet, and may finish during the write.
        counted = {n: e.progress.done - {*e.waiting} for n, e in standings.items() if e.progress}
        if status != record.status if record.metadata.uid else status.clusters:
            self._written_at[change] = time.time()
            body = _body(record.model_copy(update={"status": status}))
            write = self._client.update if record.metadata.uid else self._client.create
            self._informer.remember(await write(NodeChange, body))
            self._reported = ""
        self._forget(change, counted)
        waiting = [name for name, each in standings.items() if each.waiting]
        if not waiting:
            return status.phase in OPEN  # No review need tell of what ends it.
        return any(self._limits.queues[cluster_key(name)].places for name in waiting)

    def _unseen(self, change: Change) -> list[str]:
        """Return the clusters that lack a policy's edit, and are down or in another shard."""
        policy = self._limits.budgets.get(change.subject)
        if policy is None or policy.rule.version != change.version:
            return []
        return [
            str(each.key)
            for each in self._limits.clusters()
            if each.key not in self._runner.served.states and policy.is_edited_in(each)
            if not self._runner.never_started(each)
        ]

    def _standings(self, change: Change) -> dict[str, records.Standing]:
        budgets, found = self._limits.budgets, {}
        for key, queue in self._limits.queues.items():
            review = queue.last_review
            asked = change in review.nodes or change in queue.progress
            # Until its verdict is in, a change could only be said to be under way, which it is not.
            if (review.complete or asked) and change not in review.unjudged and review.at > 0:
                standing = records.standing_in(
                    budgets, self._runner.fleet.cluster(key), queue, change
                )
                if standing.waiting or not _is_asked(queue.waiting.values(), change, asked=asked):
                    found[str(key)] = standing
        record = self._current(change) if self._limits.main else None
        for each in record.status.clusters if record else ():
            key = cluster_key(each.name)
            if each.phase in OPEN and not (
                budgets.clusters.get(key) or self._runner.fleet.cluster(key)
            ):
                found[each.name] = records.Standing((), Progress(withdrawn=True))
        return found

    def _forget(self, change: Change, counted: dict[str, set[str]]) -> None:
        """Drop what the record now has, and all of a change that no Node asks for any more."""
        for key, queue in self._limits.queues.items():
            if progress := queue.progress.get(change):
                progress.done -= counted.get(str(key), set())
                if not (progress.done or _is_asked(queue.waiting.values(), change, asked=True)):
                    del queue.progress[change]
                    self._runner.forget_impact(key, change)

    async def _new_record(self, change: Change) -> NodeChange:
        spec = records.new_spec(change, self._seen(change), time.time())
        with suppress(KubeError):
            spec = spec.model_copy(
                update={"author": await self._author(change, spec.source, spec.earlier_spec)}
            )
        metadata = Metadata(name=self._name_of(change), namespace=self._namespace)
        return NodeChange(metadata=metadata, spec=spec)

    async def _author(self, change: Change, source: str, earlier_spec: str) -> str:
        kind, key = split_source_name(source)
        if change.version == DELETED or (
            kind == NodeLabelPolicy.resource.kind and not earlier_spec
        ):
            return ""
        if kind in _AUTHORED:
            return await _last_editor(
                self._client, _AUTHORED[kind], key, of_spec=bool(change.version)
            )
        for cluster, state in self._runner.served.states.items():
            if (rule := rule_object(source)) and change in self._limits.queues[cluster].progress:
                return await _last_editor(state.cache.client, NodeFeatureRule, rule, of_spec=True)
        return ""

    async def _sweep(self) -> NoReturn:
        while True:
            await self._informer.synced.wait()
            with suppress(KubeError):  # The next sweep tries again.
                for record in records.expired(self._informer, time.time()):
                    with suppress(NotFound):
                        await self._informer.delete(record)
            await asyncio.sleep(SWEEP_INTERVAL)


def _is_asked(waiting: Iterable[WaitingNode], change: Change, *, asked: bool) -> bool:
    return asked and any(
        each.part_of == change and each.cause != "repair"
        for known in waiting
        for each in known.asking.changes
    )


def _body(record: NodeChange) -> dict[str, Any]:
    metadata = record.metadata.model_dump(
        include={"name", "namespace", "resource_version", "labels", "annotations"},
        exclude_defaults=True,
    )
    fields = record.model_dump(mode="json", include={"spec", "status"}, exclude_defaults=True)
    fields.setdefault("status", {})["phase"] = record.status.phase
    return {"metadata": metadata, **fields}


async def _last_editor(
    client: Client, model: type[Object], key: ObjectKey, *, of_spec: bool
) -> str:
    entries: Sequence[dict[str, Any]]
    entries = (await client.get_json(model.resource, key))["metadata"].get("managedFields", ())
    edits = [
        each
        for each in entries
        if not each.get("subresource") and ("f:spec" in each.get("fieldsV1", ()) or not of_spec)
    ]
    return str(entry["manager"]) if (entry := latest(edits)) else ""
