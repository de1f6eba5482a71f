"""What a review of one cluster needs to know from the fleet, beside what its Nodes have asked."""

from capi_sync.api.cluster_api import Cluster
from capi_sync.decision.context import Workload
from capi_sync.disruption.budgets import rules_version
from capi_sync.disruption.changes import Change, Disruption
from capi_sync.disruption.limits import Limits, Sources
from capi_sync.disruption.review import Asking
from capi_sync.fleet.fleet import Fleet
from capi_sync.fleet.verdicts import asked_by_pools


def prepare_review(limits: Limits, fleet: Fleet, cluster: Cluster, workload: Workload) -> Sources:
    """Queue the empty pools whose hints an edit would change, and say which sources have spoken."""
    queue, edits = limits.queues[cluster.key], limits.edits
    undone = [
        each
        for each in limits.budgets.edited_in(cluster)
        if not edits.is_through(cluster.key, Change(each.name, each.rule.version))
    ]
    pools = dict.fromkeys(
        (n for n, e in queue.waiting.items() if e.asking.pool), frozenset[Disruption]()
    )
    for name, changes in {**pools, **asked_by_pools(fleet, cluster, workload, undone)}.items():
        queue.ask(name, Asking(changes, paused=cluster.paused, pool=True))

    def is_known(name: str) -> bool:
        return (
            policy := fleet.policies.get(name)
        ) is not None and not fleet.policy_source.undecided(policy)

    return Sources(fleet.sees_all_changes(cluster, workload), is_known, rules_version(workload))
