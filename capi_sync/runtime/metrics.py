"""The metrics registry. Names are controller-runtime's, so that its dashboards work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_RESULTS = ("success", "error", "requeue", "requeue_after")


@dataclass(frozen=True)
class QueueMetrics:
    depth: Callable[[int], Gauge]
    adds: Counter
    retries: Counter
    waited: Histogram
    worked: Histogram
    unfinished: Gauge
    longest: Gauge

    def track(self, running_times: Callable[[], list[float]]) -> None:
        self.unfinished.set_function(lambda: sum(running_times()))
        self.longest.set_function(lambda: max(running_times(), default=0))


@dataclass(frozen=True)
class ControllerMetrics:
    results: dict[str, Counter]
    errors: Counter
    terminal_errors: Counter
    panics: Counter
    timeouts: Counter
    time: Histogram
    active_workers: Gauge
    max_workers: Gauge
    queue: QueueMetrics


_Samples = Callable[[], Iterable[Sequence[Any]]]


@dataclass(frozen=True, eq=False)
class _Sampled(Collector):
    """A gauge that is read at each scrape. Each sample is its labels, then its value."""

    name: str
    about: str
    labels: Sequence[str]
    read: _Samples

    def collect(self) -> Iterable[Metric]:
        family = GaugeMetricFamily(self.name, self.about, labels=self.labels)
        for *labels, value in self.read():
            family.add_metric(labels, value)
        return [family]


class Metrics:
    """One manager's metrics. Register others in `registry`, and never label them by Node."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._counters: dict[str, Counter] = {}
        self._gauges: dict[str, Gauge] = {}
        self._histograms: dict[str, Histogram] = {}
        requests = self.counter(
            "rest_client_requests_total", "API requests", "code", "method", "host"
        )
        self._requests = cache(requests.labels)

    def counter(self, name: str, about: str, *labels: str) -> Counter:
        if name not in self._counters:
            self._counters[name] = Counter(name, about, labels, registry=self.registry)
        return self._counters[name]

    def gauge(self, name: str, about: str, *labels: str) -> Gauge:
        if name not in self._gauges:
            self._gauges[name] = Gauge(name, about, labels, registry=self.registry)
        return self._gauges[name]

    def histogram(self, name: str, about: str, *labels: str) -> Histogram:
        if name not in self._histograms:
            self._histograms[name] = Histogram(
                name, about, labels, registry=self.registry, buckets=_SECONDS
            )
        return self._histograms[name]

    def observe_request(self, code: str, method: str, host: str) -> None:
        self._requests(code, method, host).inc()

    def observe_watches(self, ages: _Samples) -> None:
        about = "Time since a watch last delivered anything. No cluster is the manager's own"
        self.registry.register(
            _Sampled("capi_sync_watch_age_seconds", about, ("cluster", "resource"), ages)
        )

    def controller(self, name: str) -> ControllerMetrics:
        def counter(suffix: str, about: str) -> Counter:
            return self.counter(f"controller_runtime_{suffix}", about, "controller").labels(name)

        def gauge(suffix: str, about: str) -> Gauge:
            return self.gauge(f"controller_runtime_{suffix}", about, "controller").labels(name)

        results = self.counter(
            "controller_runtime_reconcile_total", "Reconciles by result", "controller", "result"
        )
        time = self.histogram(
            "controller_runtime_reconcile_time_seconds", "Time in one reconcile", "controller"
        )
        return ControllerMetrics(
            results={result: results.labels(name, result) for result in _RESULTS},
            errors=counter("reconcile_errors_total", "Failed reconciles"),
            terminal_errors=counter("terminal_reconcile_errors_total", "Failures not retried"),
            panics=counter("reconcile_panics_total", "Reconciles ended by an unexpected error"),
            timeouts=counter("reconcile_timeouts_total", "Reconciles that ran out of time"),
            time=time.labels(name),
            active_workers=gauge("active_workers", "Reconciles running now"),
            max_workers=gauge("max_concurrent_reconciles", "Reconciles allowed at once per group"),
            queue=self.queue(name),
        )

    def queue(self, name: str) -> QueueMetrics:
        labels = ("name", "controller")

        def counter(suffix: str, about: str) -> Counter:
            return self.counter(f"workqueue_{suffix}", about, *labels).labels(name, name)

        def gauge(suffix: str, about: str) -> Gauge:
            return self.gauge(f"workqueue_{suffix}", about, *labels).labels(name, name)

        def histogram(suffix: str, about: str) -> Histogram:
            return self.histogram(f"workqueue_{suffix}", about, *labels).labels(name, name)

        depth = self.gauge("workqueue_depth", "Keys ready to run", *labels, "priority")
        return QueueMetrics(
            depth=cache(lambda priority: depth.labels(name, name, priority)),
            adds=counter("adds_total", "Keys that became ready"),
            retries=counter("retries_total", "Keys queued again after a failure"),
            waited=histogram("queue_duration_seconds", "Time from ready to running"),
            worked=histogram("work_duration_seconds", "Time that a key was held"),
            unfinished=gauge("unfinished_work_seconds", "Time so far in all running reconciles"),
            longest=gauge("longest_running_processor_seconds", "Age of the oldest reconcile"),
        )
