"""The collector's metrics."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter

from capi_sync.api.meta import ObjectKey


class Counts:
    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, labelnames=["cluster", "kind"], registry=registry)
        self._deleted = counter(
            "capi_sync_gc_deleted_total", "Objects deleted because their Node is gone"
        )
        self._failures = counter(
            "capi_sync_gc_failures_total", "Failures to read a kind or collect an object"
        )
        self._kinds: dict[ObjectKey, set[str]] = {}

    def add(self, cluster: ObjectKey, kind: str, *, deleted: int = 0, failures: int = 0) -> None:
        self._kinds.setdefault(cluster, set()).add(kind)
        self._deleted.labels(str(cluster), kind).inc(deleted)
        self._failures.labels(str(cluster), kind).inc(failures)

    def forget(self, cluster: ObjectKey) -> None:
        for kind in self._kinds.pop(cluster, ()):
            self._deleted.remove(str(cluster), kind)
            self._failures.remove(str(cluster), kind)
