"""Keeps the set of prepared policies equal to the informer's, and says when one really changed."""

from collections.abc import Callable

from capi_sync import Objects
from capi_sync.api.cluster_api import DELETE_FOR_MOVE_ANNOTATION
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import generation_of
from capi_sync.api.policy import FINALIZER, NodeLabelPolicy
from capi_sync.planning.protected import ProtectedKeys
from capi_sync.planning.sources.policy.prepared import (
    EffectiveMode,
    Policy,
    PolicySet,
    effective_mode,
    prepare,
)
from capi_sync.settings import Settings

Handler = Callable[[Policy | None, Policy | None], None]


def policy_name(key: ObjectKey) -> str:
    return f"{NodeLabelPolicy.resource.kind}/{key}"


class Catalog:
    def __init__(self, informer: Objects[NodeLabelPolicy], settings: Settings) -> None:
        self.informer = informer
        self.policies = PolicySet()
        self._settings = settings
        self._protected = ProtectedKeys(settings.allow_keys)
        self._uninstalling: dict[str, bool] = {}
        """By UID, what the last live read showed about each policy that is being deleted."""
        self._subscribers: list[Handler] = []

    async def start(self) -> None:
        """Begin as the leader, so that holds are resumed from the last leader's status."""
        self.informer.subscribe(lambda change: self._update(change.key))
        for obj in list(self.informer.store):
            self._update(obj.key)

    def subscribe(self, handler: Handler) -> None:
        """Call `handler` with the old and new version when a spec or an effective mode changes."""
        self._subscribers.append(handler)

    def uninstalling(self, obj: NodeLabelPolicy) -> bool | None:
        if DELETE_FOR_MOVE_ANNOTATION in obj.metadata.annotations:
            return True
        return False if self._settings.dry_run else self._uninstalling.get(obj.metadata.uid)

    def set_uninstalling(self, obj: NodeLabelPolicy, uninstalling: bool) -> None:
        self._uninstalling[obj.metadata.uid] = uninstalling
        self._update(obj.key)

    def _update(self, key: ObjectKey) -> None:
        name, obj = policy_name(key), self.informer.store.get(key)
        old, new = self.policies.get(name), None
        if old and (obj is None or obj.metadata.uid != old.object.metadata.uid):
            self._uninstalling.pop(old.object.metadata.uid, None)
        if obj is not None:
            mode = self._mode(obj)
            # After a restore, a generation can come round again with another spec.
            if old and (old.mode, old.version, old.spec) == (
                mode,
                generation_of(obj),
                obj.spec,
            ):
                return
            new = prepare(obj, mode, self._settings.system_namespace, self._protected)
            self.policies.put(new)
        else:
            self.policies.remove(name)
        if old or new:
            for handler in self._subscribers:
                handler(old, new)

    def _mode(self, obj: NodeLabelPolicy) -> EffectiveMode:
        if obj.key in self.informer.store.quarantined:
            return EffectiveMode.PAUSED
        mode = effective_mode(obj, uninstalling=self.uninstalling(obj))
        guarded = FINALIZER in obj.metadata.finalizers or self._settings.dry_run
        return EffectiveMode.STARTING if mode is EffectiveMode.ENFORCE and not guarded else mode
