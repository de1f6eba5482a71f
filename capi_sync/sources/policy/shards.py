"""A policy that spans shards: what each process tells the others, and the sum of it."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.lease import MAIN, shard_of
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import PolicyStatus, ShardStatus
from capi_sync.api.text import count
from capi_sync.sources.policy.prepared import Policy
from capi_sync.sources.policy.summary import PolicySummary

HOLDS = "Unhealthy", "ApprovalRequired"
_REASONS = (*HOLDS, "Conflict", "InvalidValue", "Unreachable", "Progressing", "Synced")


def fingerprint(policy: Policy, clusters: Iterable[Cluster], system_namespace: str) -> str:
    """Identify the Clusters on which the policy may have keys. Empty if there is none.

    An entry with another fingerprint is from before a Cluster came, went or moved.
    """
    namespace = policy.object.metadata.namespace
    names = sorted(
        f"{cluster.key}:{policy.cluster_mismatch(cluster) is None}"
        for cluster in clusters
        if namespace in (cluster.metadata.namespace, system_namespace)
        and cluster.metadata.deletion_timestamp is None
    )
    return hashlib.sha256(" ".join(names).encode()).hexdigest()[:12] if names else ""


@dataclass(frozen=True)
class OtherShards:
    """The other shards that have Clusters within a policy's reach."""

    entries: Sequence[ShardStatus]
    """Those that are about the Clusters that their shard has now."""
    behind: Sequence[str]
    """The shards that have not decided this generation for those Clusters."""

    @classmethod
    def of(
        cls, status: PolicyStatus, generation: int, fingerprints: Mapping[str, str]
    ) -> "OtherShards":
        entries = [each for each in status.shards if fingerprints.get(each.name) == each.clusters]
        current = {each.name for each in entries if each.observed_generation == generation}
        return cls(entries, sorted(fingerprints.keys() - current))

    @property
    def released(self) -> bool:
        return not self.behind and all(entry.released for entry in self.entries)


def merge_summaries(own: PolicySummary, others: OtherShards) -> PolicySummary:
    parts = [own, *(summary_of(entry) for entry in others.entries)]
    columns = zip(*(part[:4] for part in parts), strict=True)
    matched, synced, conflicted, unreachable = map(sum, columns)
    verdicts = [(own.reason, own.message)]
    # A shard that still speaks of a hold that has ended is behind too.
    stale = [e.name for e in others.entries if e.reason in HOLDS and e.reason != own.reason]
    behind = sorted({*others.behind, *stale})
    verdicts += [(e.reason, e.message) for e in others.entries if e.name not in behind]
    if behind:
        verdicts.append(("Progressing", f"waiting for shard {', '.join(behind[:5])}"))
    reason, message = min(verdicts, key=lambda verdict: _rank(verdict[0]))
    if own.reason in HOLDS:
        reason, message = own.reason, own.message
    elif reason == "Synced" and matched != own.matched:
        message = f"on {count(matched, 'Node')}"
    return PolicySummary(matched, synced, conflicted, unreachable, reason, message)


def summary_of(entry: ShardStatus) -> PolicySummary:
    counts = entry.matched_nodes, entry.synced_nodes, entry.conflicted_nodes
    return PolicySummary(*counts, entry.unreachable_clusters, entry.reason, entry.message)


def _rank(reason: str) -> int:
    return _REASONS.index(reason if reason in _REASONS else "Progressing")


@dataclass(frozen=True)
class Shards:
    """Which shard this process is, and which Clusters the other shards have."""

    name: str
    system_namespace: str
    fleet: Iterable[Cluster]
    """The Clusters of all shards."""
    never_started: Callable[[Cluster], bool]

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
        status = obj.status or PolicyStatus()
        reported = {each.name for each in status.shards}

        def may_have_keys(shard: str, clusters: list[Cluster]) -> bool:
            # Only a shard knows whether it has connected, so one that has spoken is waited for.
            reached = (each for each in clusters if policy.may_reach(each))
            return shard in reported or not all(map(self.never_started, reached))

        prints = {
            name: found
            for name, clusters in by_shard.items()
            if may_have_keys(name, clusters)
            if (found := fingerprint(policy, clusters, self.system_namespace))
        }
        return OtherShards.of(status, obj.metadata.generation, prints)
