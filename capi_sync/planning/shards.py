"""A policy that spans shards: what each process tells the others, and the sum of it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import Hold, PolicyStatus, ShardStatus
from capi_sync.planning.limits.limiter import OtherShardsUsage
from capi_sync.planning.sources.policy.prepared import Policy
from capi_sync.planning.summary import Summary, held_message
from capi_sync.planning.words import count

SHARD_LABEL = "capi-sync.io/shard"
MAIN = ""
"""The name of the process that has no `--shard`."""

_REASONS = ("ApprovalRequired", "Conflict", "InvalidValue", "Unreachable", "Progressing", "Synced")


def shard_of(cluster: Cluster) -> str:
    return cluster.metadata.labels.get(SHARD_LABEL, MAIN)


def lease_name(shard: str) -> str:
    return f"capi-sync-shard-{shard}" if shard else "capi-sync"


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

    def usage(self, status: PolicyStatus, generation: int) -> OtherShardsUsage:
        # A hold outlasts the moment in which its Cluster belongs to no shard's entry.
        holds = [each.hold for each in self.entries] + [status.hold if self.behind else None]
        current = [each for each in self.entries if each.observed_generation == generation]
        return OtherShardsUsage(
            _held_in(holds),
            tuple(each.approval for each in current if each.approval),
            sum(each.waiting_nodes for each in current),
            finished=not self.behind and not any(each.waiting_nodes for each in current),
        )


def merge_holds(own: Hold | None, others: OtherShards, known: Hold | None) -> Hold | None:
    holds = [hold for hold in (own, *(entry.hold for entry in others.entries)) if hold]
    if not holds:
        return known if others.behind else None
    return Hold(nodes=sum(hold.nodes for hold in holds), clusters=_held_in(holds) or ())


def merge_summaries(
    policy: Policy, own: Summary, others: OtherShards, hold: Hold | None
) -> Summary:
    parts = [own, *(summary_of(entry) for entry in others.entries)]
    columns = zip(*(part[:4] for part in parts), strict=True)
    matched, synced, conflicted, unreachable = map(sum, columns)
    verdicts = [(own.reason, own.message)]
    verdicts += [(e.reason, e.message) for e in others.entries if e.name not in others.behind]
    if others.behind:
        verdicts.append(("Progressing", f"waiting for shard {', '.join(others.behind[:5])}"))
    reason, message = min(verdicts, key=lambda verdict: _rank(verdict[0]))
    if hold is not None:
        reason, message = "ApprovalRequired", held_message(policy, hold)
    elif reason == "Synced" and matched != own.matched:
        message = f"on {count(matched, 'Node')}"
    return Summary(matched, synced, conflicted, unreachable, reason, message)


def summary_of(entry: ShardStatus) -> Summary:
    counts = entry.matched_nodes, entry.synced_nodes, entry.conflicted_nodes
    return Summary(*counts, entry.unreachable_clusters, entry.reason, entry.message)


def _rank(reason: str) -> int:
    return _REASONS.index(reason if reason in _REASONS else "Progressing")


def _held_in(holds: Iterable[Hold | None]) -> tuple[str, ...] | None:
    present = [hold for hold in holds if hold]
    return tuple(sorted({name for hold in present for name in hold.clusters})) if present else None


@dataclass(frozen=True)
class Shards:
    """Which shard this process is, and which Clusters the other shards have."""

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
