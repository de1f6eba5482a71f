"""Keys that name a workload cluster, and objects that are reconciled once for each they select."""

from collections.abc import Callable
from typing import Generic, NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey, ObjectT
from capi_sync.api.selector import LabelSelector
from capi_sync.runtime.objects import Objects
from capi_sync.runtime.queue import BACKGROUND
from capi_sync.runtime.replica import Change


class ClusterKey(NamedTuple):
    """Names a workload cluster, and an object that is in it or selects it."""

    cluster: ObjectKey
    namespace: str
    name: str

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.cluster}/{self.key}"


class Selected(Generic[ObjectT]):
    """A controller that watches this gets a `ClusterKey` for each object and selected Cluster.

    An object reaches only the Clusters of its own namespace, if it has one.
    """

    def __init__(
        self,
        clusters: Objects[Cluster],
        source: Objects[ObjectT],
        selector: Callable[[ObjectT], LabelSelector],
    ) -> None:
        if not isinstance(source, Objects) or not callable(selector):
            raise TypeError("write selected_by(manager.watch(Kind), lambda obj: obj.spec.selector)")
        self._clusters, self._source, self._selector = clusters, source, selector
        self._handlers: list[Callable[[ClusterKey, ObjectT, int], None]] = []
        source.subscribe(self._object_changed)
        clusters.subscribe(self._cluster_changed)

    def get(self, key: ClusterKey) -> ObjectT | None:
        """Return the object, or None if it is gone or no longer selects that Cluster."""
        obj, cluster = self._source.get(key.key), self._clusters.get(key.cluster)
        return obj if obj and cluster and self._selects(obj, cluster) else None

    def on_change(self, handler: Callable[[ClusterKey, ObjectT, int], None]) -> None:
        self._handlers.append(handler)

    def _selects(self, obj: ObjectT, cluster: Cluster) -> bool:
        if obj.metadata.namespace not in ("", cluster.metadata.namespace):
            return False
        if not isinstance(selector := self._selector(obj), LabelSelector):
            raise TypeError(f"it returned a {type(selector).__name__}: return a LabelSelector")
        return selector.unmet(cluster.metadata.labels) is None

    def _announce(self, objects: list[ObjectT], clusters: list[Cluster], priority: int) -> None:
        for obj in objects:
            try:
                selected = [each.key for each in clusters if self._selects(obj, each)]
            except Exception as error:
                self._source._skipped("a selector", obj, error)
                continue
            for cluster in selected:
                for handler in self._handlers:
                    handler(ClusterKey(cluster, *obj.key), obj, priority)

    def _object_changed(self, change: Change[ObjectT]) -> None:
        self._announce(change.versions, list(self._clusters), change.priority)

    def _cluster_changed(self, change: Change[Cluster]) -> None:
        self._announce(list(self._source), change.versions, change.priority)

    def _replay(self, key: ObjectKey) -> None:
        """Announce the objects that select a Cluster, which has connected or is resumed."""
        if cluster := self._clusters.get(key):
            self._announce(list(self._source), [cluster], BACKGROUND)
