"""Which DaemonSets would lose Nodes, and with them Pods, to a change of labels."""

from collections.abc import Sequence

from capi_sync.api.core import DaemonSet
from capi_sync.fleet.lists import Visit
from capi_sync.kube.errors import Forbidden
from capi_sync.planning.decision import Decision
from capi_sync.planning.words import count


async def daemon_set_warnings(visit: Visit, decisions: Sequence[Decision]) -> list[str]:
    cluster = visit.cluster.key
    losses = [
        (decision.node.metadata.labels, lost)
        for decision in decisions
        if (
            lost := {
                change.key.name
                for change in decision.changes
                if change.key.type == "label" and change.old is not None
            }
        )
    ]
    if not losses:
        return []
    try:
        daemon_sets = await visit.client.list(DaemonSet)
    except Forbidden:
        return [f"the DaemonSets of {cluster} were not checked: its kubeconfig may not list them"]

    warnings = []
    for daemon_set in daemon_sets:
        selector = daemon_set.spec.template.spec.node_selector
        affected = [(labels, keys) for labels, lost in losses if (keys := lost & selector.keys())]
        if not affected:
            continue
        used = sorted({f"{key}={selector[key]}" for _, keys in affected for key in keys})
        evicted = sum(selector.items() <= labels.items() for labels, _ in affected)
        effect = (
            f"so its Pods would leave {count(evicted, 'Node')}"
            if evicted
            else f"and that key changes on {count(len(affected), 'Node')}"
        )
        warnings.append(
            f"DaemonSet {daemon_set.key} in {cluster} selects Nodes by {', '.join(used)}, {effect}"
        )
    return warnings
