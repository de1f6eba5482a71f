"""The limiter of each policy, kept in step with the catalog."""

import asyncio
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync.planning.limits.limiter import Limiter
from capi_sync.planning.sources.policy.prepared import Policy


class Limits(Collector):
    def __init__(self, shard: str) -> None:
        self._shard = shard
        self._limiters: dict[str, Limiter] = {}

    def get(self, policy: str) -> Limiter | None:
        return self._limiters.get(policy)

    def collect(self) -> Iterator[Metric]:
        about = "Nodes whose change waits for `capi-sync approve`"
        held = GaugeMetricFamily("capi_sync_held_nodes", about, labels=["policy"])
        for name, limiter in self._limiters.items():
            held.add_metric([name.partition("/")[2]], limiter.hold.nodes if limiter.hold else 0)
        yield held

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        if old and new and old.object.metadata.uid == new.object.metadata.uid:
            # What was let through for one spec says nothing about the next.
            self._limiters[new.name].revoke()
        elif new:
            now = asyncio.get_running_loop().time()
            self._limiters[new.name] = Limiter(new.object, now, self._shard)
        elif old:
            del self._limiters[old.name]
