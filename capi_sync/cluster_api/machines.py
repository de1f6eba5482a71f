"""Gives each Machine exactly one instance, and lets none outlive its Machine.

A cloud may accept a create and not show it yet, and our process may end at any moment. So the
start of each create is recorded on the object first, in the same write as the finalizer. While that
record is younger than `create_within`, an instance that cannot be found may still exist. Nothing
is created then, and the finalizer stays. That lasts even once the instance has been seen, since the
next look may go to a replica that is behind. Only an accepted delete ends it early.

The record's age is counted on our own clock, from when this process first saw it or from when the
call ended. So a clock that is ahead elsewhere can only make the wait longer.
"""

import asyncio
import base64
import inspect
import math
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import structlog

from capi_sync.api.cluster_api import CLUSTER_NAME_LABEL, Cluster, Machine
from capi_sync.api.core import Secret
from capi_sync.api.meta import ObjectKey, OwnedMeta
from capi_sync.api.objects import ApiObject, condition, find_condition
from capi_sync.api.syntax import label_key_error
from capi_sync.cluster_api.helpers import (
    infrastructure_of,
    is_externally_managed,
    is_paused,
    paused_condition,
)
from capi_sync.cluster_api.instance import Cloud, Instance
from capi_sync.cluster_api.redaction import without_data
from capi_sync.kube.errors import Conflict, KubeError, NotFound
from capi_sync.runtime.controller import Controller, Requeue, TerminalError
from capi_sync.runtime.failures import being_cancelled, root_cause

if TYPE_CHECKING:
    from capi_sync.runtime.manager import Manager

RECORD = "capi-sync.io/instance"
_CREATING, _FOUND, _DELETED = "creating since ", "found", "deleted"
SHORTEST_PAUSE, LONGEST_PAUSE, CHECK_EVERY = 0.25, 10.0, 60.0
"""Seconds between two looks at an instance that is coming or going, and at one that is ready."""
CALL_TIMEOUT = 60.0

_ObjectT = TypeVar("_ObjectT", bound=ApiObject)


def reconcile_machines(
    manager: "Manager",
    kind: type[_ObjectT],
    connect: Callable[[_ObjectT, Cluster], Cloud | Awaitable[Cloud]],
    *,
    create_within: float = 600,
    workers: int = 10,
    finalizer: str | None = None,
) -> Controller[ObjectKey]:
    """Keep Cluster API's contract for the machines of `kind`. Return the controller that does."""
    status = _fields_of(kind, "status")
    provider_id = _fields_of(kind, "spec").get("provider_id")
    if provider_id is None or provider_id.serialization_alias != "providerID":
        raise TypeError(f'the spec of {kind.__name__} needs `provider_id: ProviderID = ""`')
    if "conditions" not in status or not status.keys() & {"initialization", "ready"}:
        raise TypeError(f"{kind.__name__} needs `status: MachineStatus = MachineStatus()`")
    if not 0 < create_within < math.inf:
        raise ValueError("create_within is the seconds until `find` surely sees a create")
    finalizer = finalizer or f"{kind.resource.group}/instance"
    if why := label_key_error(finalizer):
        raise ValueError(f"{finalizer!r} is not a finalizer's name, such as example.com/vm: {why}")
    own = _Machines(manager, kind, connect, create_within, finalizer)
    name = kind.resource.plural
    controller = manager.controller(name, own.reconcile, workers=workers, timeout=None)
    controller.watches(own.ours).watches(own.machines, infrastructure_of(kind))
    return controller.watches(own.clusters, infrastructure_of(kind, through=own.machines))


def _fields_of(kind: type[ApiObject], part: str) -> dict[str, Any]:
    annotation: Any = kind.model_fields[part].annotation if part in kind.model_fields else None
    model = getattr(annotation, "__args__", [annotation])[0]
    return dict(getattr(model, "model_fields", {}))


class _Report(NamedTuple):
    """What `Ready` is to say."""

    reason: str
    message: str = ""
    holds: bool | None = False
    instance: Instance | None = None


@dataclass
class _Memory:
    uid: str
    record: str = ""
    seen_at: float = 0
    """Since when the record has counted."""
    unused: str = ""
    """A record that we may have written, and after which we never called the cloud."""
    failure: _Report | None = None
    """Of the last create."""
    refused: object = None
    """What that create was given, if it raised TerminalError. The same is not tried again."""
    reason: str = ""
    reason_since: float = -math.inf
    resting: tuple[object, float] = None, -math.inf
    """After an error, the cloud is left alone until then, unless something changes."""


class _CloudError(Exception):
    def __init__(self, step: str, error: BaseException) -> None:
        self.step, self.error = step, error


class _Machines:
    def __init__(
        self,
        manager: "Manager",
        kind: type[ApiObject],
        connect: Callable[[Any, Cluster], object],
        create_within: float,
        finalizer: str,
    ) -> None:
        self.ours: Any = manager.watch(kind)
        self.clusters, self.machines = manager.watch(Cluster), manager.watch(Machine)
        self._manager, self._client, self._connect = manager, manager.cache.client, connect
        self._create_within, self._finalizer = create_within, finalizer
        self._status_fields = _fields_of(kind, "status")
        self._memories: dict[ObjectKey, _Memory] = {}
        manager.allow(Secret, "get")
        manager.allow(kind, "patch")
        manager.allow(kind, "patch", subresource="status")

    async def reconcile(self, key: ObjectKey) -> Requeue | None:
        if (obj := self.ours.get(key)) is None:
            self._memories.pop(key, None)
            return None
        if (memory := self._memories.get(key)) is None or memory.uid != obj.metadata.uid:
            memory = self._memories[key] = _Memory(obj.metadata.uid)
        try:
            return await self._reconcile(obj, memory)
        except (Conflict, NotFound):
            await self.ours.refresh(key)
            return Requeue()

    async def _reconcile(self, obj: Any, memory: _Memory) -> Requeue | None:
        machine, deleted = self.machines.owner_of(obj), bool(obj.metadata.deletion_timestamp)
        guarded = self._finalizer in obj.metadata.finalizers
        if not guarded and (deleted or machine is None or is_externally_managed(obj)):
            return None
        name = machine.spec.cluster_name if machine else obj.metadata.labels.get(CLUSTER_NAME_LABEL)
        cluster_key = ObjectKey(obj.metadata.namespace, name or "")
        cluster = self.clusters.get(cluster_key)
        if cluster is None and deleted:
            # Without its Cluster the instance must still go, but the cache may only be behind.
            gone = Cluster(metadata=OwnedMeta(name=name or "", namespace=cluster_key.namespace))
            cluster = await self._live(cluster_key) or gone
        if is_paused(obj, cluster):
            await self.ours.set_condition(obj, paused_condition(obj, cluster))
            return Requeue(LONGEST_PAUSE) if deleted else None
        if cluster is None:
            report = _Report("WaitingForCluster", f"there is no Cluster {name}")
            await self._report(obj, memory, report)
            return None

        # Our own write of an error wakes us, and the next error may have other words.
        inputs = obj.metadata.generation, deleted, machine and machine.spec, cluster.spec
        if memory.resting[0] == inputs and (left := memory.resting[1] - time.monotonic()) > 0:
            return Requeue(left)
        try:
            if deleted:
                found = await self._remove(obj, cluster, memory)
            else:
                found = await self._provide(obj, machine, cluster, memory)
        except _CloudError as failed:
            # An outage of the cloud's API says nothing about an instance that was running.
            unknown = obj.spec.provider_id and not deleted
            found = (await self._explain(failed, obj, machine))._replace(
                holds=None if unknown else False
            )
            await self._report(obj, memory, found)
            pause = max(self._pause(memory, CHECK_EVERY), 1)
            memory.resting = inputs, time.monotonic() + pause
            return Requeue(pause)
        if found is None:
            return Requeue(LONGEST_PAUSE) if self.ours.get(obj.key) else None
        await self._report(obj, memory, found)
        lasting = found.holds or found.reason in ("InstanceGone", "CreateRefused")
        pause = self._pause(memory, CHECK_EVERY if lasting else LONGEST_PAUSE)
        pause = max(pause, LONGEST_PAUSE / 2) if lasting else pause
        return Requeue(min(pause, self._doubt(obj, memory) or pause))

    def _pause(self, memory: _Memory, longest: float) -> float:
        """What has just changed may change again soon."""
        return min(max((time.monotonic() - memory.reason_since) / 2, SHORTEST_PAUSE), longest)

    def _doubt(self, obj: Any, memory: _Memory) -> float:
        """Return the seconds for which an instance that `find` does not see may still exist."""
        record = (self.ours.get(obj.key) or obj).metadata.annotations.get(RECORD, "")
        if record != memory.record:
            memory.record, memory.seen_at = record, time.monotonic()
        if record in ("", _DELETED, memory.unused):
            return 0
        return max(memory.seen_at + self._create_within - time.monotonic(), 0)

    async def _provide(
        self, obj: Any, machine: Machine | None, cluster: Cluster, memory: _Memory
    ) -> _Report | None:
        record, provider_id = obj.metadata.annotations.get(RECORD, ""), obj.spec.provider_id
        # After a move the gates are shut for a while, and the instance must be found all the same.
        if (waiting := _gate(machine, cluster)) and not (record or provider_id):
            return waiting
        doubt = self._doubt(obj, memory)  # Before the look, which may take long.
        cloud = await self._connected(obj, cluster)
        if instance := await self._find(cloud):
            return await self._adopt(obj, instance, memory)
        if provider_id or record == _FOUND:
            message = "the instance no longer exists, and is not made again. Delete the Machine"
            return _Report("InstanceGone", message)
        if doubt:
            return memory.failure or _unseen(obj, self._create_within)
        if waiting or machine is None:
            return waiting
        if memory.refused == (given := (obj.spec, machine.spec)):
            return memory.failure
        try:
            data = await self._bootstrap_data(machine)
        except KubeError as error:
            return _Report("WaitingForBootstrapData", str(error))
        if not data:
            secret = machine.spec.bootstrap.data_secret_name
            return _Report(
                "WaitingForBootstrapData", f"Secret {secret} is missing, or has no value"
            )
        if (obj := await self._begin_create(obj, cluster, memory)) is None:
            return None
        try:
            zone, longest = (
                machine.spec.failure_domain or None,
                max(self._create_within, CALL_TIMEOUT),
            )
            # A thread cannot be stopped, so we wait for it, and know when the call has ended.
            limit = longest if inspect.iscoroutinefunction(cloud.create) else None
            await _call("create", limit, cloud.create, data, zone)
        except _CloudError as failed:
            memory.failure = await self._explain(failed, obj, machine, data)
            if isinstance(failed.error, TerminalError):
                memory.failure = memory.failure._replace(reason="CreateRefused")
                memory.unused, memory.refused = memory.record, given
                await self.ours.patch(obj.key, {"metadata": {"annotations": {RECORD: None}}})
            return memory.failure
        finally:
            memory.seen_at = time.monotonic()
        return _unseen(obj, self._create_within)

    async def _begin_create(self, obj: Any, cluster: Cluster, memory: _Memory) -> Any:
        """Record the create, and return the object. Return None if it must not be made now."""
        record = obj.metadata.annotations.get(RECORD)
        if record != memory.unused:
            memory.unused = record = _CREATING + datetime.now(UTC).isoformat()
        memory.failure = memory.refused = None
        obj = await self._write_record(obj, record)
        await self._report(obj, memory, _Report("Creating", "the instance is being created"))
        # `clusterctl move` pauses the Cluster and then copies our object. If it is not paused yet,
        # that copy will have the record.
        if is_paused(obj, await self._live(cluster.key)):
            return None
        self._manager.check_leading("create an instance")
        memory.record, memory.unused = record, ""
        return obj

    async def _adopt(self, obj: Any, instance: Instance, memory: _Memory) -> _Report:
        known, memory.failure = obj.spec.provider_id, None
        if known and instance.provider_id not in ("", known):
            message = f"it was {known}, and {instance.provider_id} has taken its place"
            return _Report("InstanceGone", f"{message}. Delete the Machine")
        # The ID is written only once the instance is ready, so that it also says, after a move has
        # dropped the status, that the machine has been provisioned.
        await self._write_record(obj, _FOUND, instance.provider_id if instance.ready else "")
        if instance.ready:
            return _Report("Ready", holds=True, instance=instance)
        return _Report(
            "InstanceNotReady", "the instance exists, and is not ready", instance=instance
        )

    async def _remove(self, obj: Any, cluster: Cluster, memory: _Memory) -> _Report | None:
        doubt = self._doubt(obj, memory)
        cloud = await self._connected(obj, cluster)
        if instance := await self._find(cloud):
            if obj.metadata.annotations.get(RECORD) != _DELETED:
                obj = await self._write_record(obj, _FOUND)
            if not await self.ours.refresh(obj.key):
                return None
            if is_paused(self.ours.get(obj.key) or obj, await self._live(cluster.key)):
                return None
            self._manager.check_leading("delete an instance")
            await _call("delete", CALL_TIMEOUT, cloud.delete)
            await self._write_record(self.ours.get(obj.key) or obj, _DELETED)
            return _Report("Deleting", "the instance is being deleted", instance=instance)
        if doubt:
            why = (
                f"the instance may still show within {self._create_within:g}s, and is then deleted"
            )
            return _Report("Deleting", why)
        # Another process may have begun a create meanwhile. The write then conflicts.
        await self.ours.set_finalizer(obj, self._finalizer, present=False)
        return None

    async def _write_record(self, obj: Any, record: str, provider_id: str = "") -> Any:
        """Raises Conflict if `obj` is out of date."""
        metadata, spec = obj.metadata, {}
        if provider_id and not obj.spec.provider_id:
            spec = {"spec": {"providerID": provider_id}}
        guarded = self._finalizer in metadata.finalizers
        if guarded and not spec and metadata.annotations.get(RECORD) == record:
            return obj
        changes = {"resourceVersion": metadata.resource_version, "annotations": {RECORD: record}}
        changes |= {} if guarded else {"finalizers": [*metadata.finalizers, self._finalizer]}
        return await self.ours.patch(obj.key, {"metadata": changes, **spec})

    async def _report(self, obj: Any, memory: _Memory, report: _Report) -> None:
        if (latest := self.ours.get(obj.key)) is None or latest.metadata.uid != obj.metadata.uid:
            return
        old, provisioned = find_condition(latest, "Ready"), bool(latest.spec.provider_id)
        if report.reason != memory.reason:
            unchanged = not memory.reason and old is not None and old.reason == report.reason
            memory.reason_since = -math.inf if unchanged else time.monotonic()
            memory.reason = report.reason
        ready = condition(latest, "Ready", report.holds, report.reason, report.message)
        # Without news of the instance, the last that was known of it stays.
        seen = report.instance or latest.status
        status = {
            "initialization": {"provisioned": True} if provisioned else None,
            "ready": provisioned or None,
            "addresses": getattr(seen, "addresses", None),
            "failure_domain": getattr(seen, "failure_domain", None),
            "conditions": [ready, condition(latest, "Paused", False, "NotPaused")],
        }
        fields = self._status_fields
        body = {fields[n].serialization_alias: v for n, v in status.items() if v and n in fields}
        # Its own field manager, so that the author's controllers can apply the rest of the status.
        await self.ours.apply_status(latest, body, field_manager=f"{self._manager.name}-machines")
        if old is None or old.reason != ready.reason:
            trouble = report.reason.endswith(("Failed", "Refused", "Gone"))
            self.ours.event(latest, ready.reason, ready.message or "it is ready", warning=trouble)

    async def _connected(self, obj: Any, cluster: Cluster) -> Any:
        cloud = await _call("connect", CALL_TIMEOUT, self._connect, obj, cluster)
        # An instance must not be made if nothing could delete it.
        if missing := [each for each in ("find", "create", "delete") if not hasattr(cloud, each)]:
            problem = f"it returned a {type(cloud).__name__}, which has no method {missing[0]}"
            raise _CloudError("connect", TypeError(problem))
        return cloud

    async def _find(self, cloud: Any) -> Instance | None:
        found = await _call("find", CALL_TIMEOUT, cloud.find)
        if found is not None and not isinstance(found, Instance):
            problem = f"it returned a {type(found).__name__}: return an Instance or None"
            raise _CloudError("find", TypeError(problem))
        return found

    async def _live(self, key: ObjectKey) -> Cluster | None:
        try:
            return await self._client.get(Cluster, key) if key.name else None
        except NotFound:
            return None

    async def _bootstrap_data(self, machine: Machine) -> bytes | None:
        key = ObjectKey(machine.metadata.namespace, machine.spec.bootstrap.data_secret_name)
        try:
            return base64.b64decode((await self._client.get(Secret, key)).data.get("value", ""))
        except NotFound:
            return None

    async def _explain(
        self, failed: _CloudError, obj: Any, machine: Machine | None, data: bytes | None = None
    ) -> _Report:
        """Log the error, and return it for `Ready`. Any call's error may quote the data."""
        error, memory = failed.error, self._memories.get(obj.key)
        began = RECORD in obj.metadata.annotations or (memory and memory.refused)
        if data is None and machine and machine.spec.bootstrap.data_secret_name:
            try:
                data = await self._bootstrap_data(machine)
            except KubeError:
                data = None
        words = "its text is left out, since the bootstrap data cannot be read to check it"
        if data or not began:
            words = await asyncio.to_thread(without_data, str(error), data or b"")
        message = f"{failed.step} raised {type(error).__name__}" + (f": {words}" if words else "")
        # The frames alone, since the errors in a chain may quote the data too.
        frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
        structlog.get_logger().error(message, object=str(obj.key), traceback=frames)
        return _Report(f"{failed.step.capitalize()}Failed", message)


def _gate(machine: Machine | None, cluster: Cluster) -> _Report | None:
    if machine is None or machine.metadata.deletion_timestamp:
        return _Report("WaitingForMachine", "its Machine is gone, or is being deleted")
    if not cluster.infrastructure_provisioned:
        return _Report("WaitingForClusterInfrastructure", "the Cluster's is not provisioned yet")
    if not machine.spec.bootstrap.data_secret_name:
        return _Report("WaitingForBootstrapData", "the Machine names no Secret yet")
    return None


def _unseen(obj: Any, create_within: float) -> _Report:
    old = find_condition(obj, "Ready")
    if old and old.reason == "CreateFailed":  # An earlier process saw why.
        return _Report(old.reason, old.message)
    again = f"If it does not show in {create_within:g}s, that is tried again"
    return _Report("Creating", f"the instance is being created. {again}")


async def _call(step: str, limit: float | None, function: Any, *args: object) -> Any:
    deadline = asyncio.timeout(limit)
    try:
        async with deadline:
            if inspect.iscoroutinefunction(function):
                return await function(*args)
            result = await asyncio.to_thread(function, *args)
            return await result if inspect.isawaitable(result) else result
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and being_cancelled():
            raise
        late = TimeoutError(f"it took more than {limit:g}s") if deadline.expired() else None
        raise _CloudError(step, late or root_cause(error)) from None
