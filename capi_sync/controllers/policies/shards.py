"""Which shard this process is, and which Clusters the other shards have."""

from collections.abc import Iterable
from dataclasses import dataclass

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import PolicyStatus
from capi_sync.planning.limits.limiter import OtherShardsUsage
from capi_sync.planning.shards import MAIN, OtherShards, fingerprint, shard_of
from capi_sync.planning.sources.policy.prepared import Policy


@dataclass(frozen=True)
class Shards:
    name: str
    system_namespace: str
    fleet: Iterable[Cluster]
    """The Clusters of all shards."""

    @property
    def main(self) -> bool:
        return self.name == MAIN

    def fingerprint(self, policy: Policy) -> str:
        own = (cluster for cluster in self.fleet if shard_of(cluster) == self.name)
        return fingerprint(policy, own, self.system_namespace)

    def others(self, policy: Policy, obj: NodeLabelPolicy) -> OtherShards:
        by_shard: dict[str, list[Cluster]] = {}
        for cluster in self.fleet:
            if (shard := shard_of(cluster)) != self.name:
                by_shard.setdefault(shard, []).append(cluster)
        prints = {
            name: found
            for name, clusters in by_shard.items()
            if (found := fingerprint(policy, clusters, self.system_namespace))
        }
        return OtherShards.of(obj.status or PolicyStatus(), obj.metadata.generation, prints)

    def usage(self, others: OtherShards, obj: NodeLabelPolicy) -> OtherShardsUsage:
        status = obj.status or PolicyStatus()
        usage = others.usage(status, obj.metadata.generation)
        if self.main:
            return usage
        # Only the main process ends an approval, and it alone knows of a hold that is moving.
        held_in = status.hold.clusters if status.hold else usage.held_in
        return usage._replace(held_in=held_in, finished=False)
