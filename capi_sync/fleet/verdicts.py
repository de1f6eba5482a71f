"""What the waiting changes of one cluster do to its Pods, for the manager and `plan` alike.

It asks the preview's judge, but about the cluster as it stands in the long run: cordons and other
passing taints are ignored, Nodes that come or go are left out, and an empty pool with hints stands
for one Node. Each source's changes are judged alone, and again after all others, since either may
be written first.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster, MachineDeployment, MachineGroup, MachinePool
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.store import Index, Store
from capi_sync.decision.context import Workload
from capi_sync.decision.intent import source_name
from capi_sync.decision.keys import GATE, Key, KeyValue, value_on
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import HARMLESS, Change, Disruption, Harm, kind_of
from capi_sync.disruption.limits import Asked
from capi_sync.disruption.queue import Basis
from capi_sync.fleet.fleet import Fleet
from capi_sync.impact.effects import (
    Impact,
    bears_on_pods,
    impact_of,
    in_the_long_run,
    keys_of,
    known_key_impact,
)
from capi_sync.impact.fit import NodeKeys
from capi_sync.impact.judge import Judge, changed
from capi_sync.impact.known_keys import what_follows
from capi_sync.impact.pods import ClusterPods, PodGroup
from capi_sync.sources.policy.hints import hinted_keys, predicted, wants_hints

_STARTING = (
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
)
MAY_HARM = "LabelChanged", "LabelRemoved", "NoExecuteAdded", "NoScheduleAdded", "ResourceReduced"
"""The kinds of change that count as harm wherever the Pods are not known."""
_HINTED = Index[MachineGroup](lambda e: [e.cluster] * wants_hints(e))


class Verdict(NamedTuple):
    """On the changes of one source."""

    harms: dict[str, dict[Disruption, Harm]]
    """By Node."""
    basis: Basis
    impact: Callable[[], list[Impact]]
    unread: set[str]
    """The Nodes whose Pods must be read too, since an added label keeps some workload off them."""


def in_service(fleet: Fleet, cluster: ObjectKey, nodes: Store[Node]) -> Iterator[Node]:
    """Leave out the Nodes that are still gated, or are being deleted."""
    leaving = leaving_nodes(fleet, cluster, nodes)
    for node in nodes:
        goes = node.metadata.deletion_timestamp or node.metadata.name in leaving
        if not goes and value_on(node, GATE) is None:
            yield node


def leaving_nodes(fleet: Fleet, cluster: ObjectKey, nodes: Store[Node]) -> set[str]:
    """Return the Nodes whose Machine is being deleted."""
    deleted = fleet.inventory.deleted_machines(cluster)
    return {node.metadata.name for e in deleted for node in fleet.inventory.nodes_of(e, nodes)}


def able_nodes(fleet: Fleet, cluster: ObjectKey, nodes: Store[Node]) -> set[str]:
    """Return the Nodes of which a percentage is taken: those that can run Pods, if any can."""
    found = list(in_service(fleet, cluster, nodes))
    ready = [node for node in found if not any(t.key in _STARTING for t in node.spec.taints)]
    return {node.metadata.name for node in ready or found}


def empty_pools(fleet: Fleet, cluster: Cluster, workload: Workload) -> Iterator[MachineGroup]:
    models: tuple[type[MachineGroup], ...] = MachineDeployment, MachinePool
    for model in () if cluster.from_secret else models:
        for group in fleet.inventory.of(model).find(_HINTED, cluster.key):
            has_nodes = any(fleet.inventory.nodes_of_group(group, workload.nodes))
            if not (has_nodes or group.metadata.deletion_timestamp):
                yield group


def asked_by_pools(
    fleet: Fleet, cluster: Cluster, workload: Workload, edits: Sequence[Budget]
) -> Asked:
    """Return what the policies' edits would change in the hints of each empty pool."""
    asked: dict[str, frozenset[Disruption]] = {}
    earlier = {each.name: each.as_of(each.version_in(str(cluster.key))) for each in edits}
    for group in (
        empty_pools(fleet, cluster, workload) if edits and fleet.settings.autoscaler_hints else ()
    ):
        before, found = (
            predicted(fleet.sources, fleet.policy_source, cluster, group, earlier),
            set(),
        )
        for policy in edits:
            others = {name: each for name, each in earlier.items() if name != policy.name}
            after = predicted(fleet.sources, fleet.policy_source, cluster, group, others)
            for key in before.keys() | after.keys():
                old, new, edit = (
                    before.get(key),
                    after.get(key),
                    Change(policy.name, policy.rule.version),
                )
                # A hint that is named with no value stays as it is.
                if old != new and not (key in after and new is None):
                    name = f"{kind_of(key, old, new)} {key.name}"
                    found.add(Disruption(name, "Other", key, policy.name, "", new, edit, "edit"))
        asked[source_name(group)] = frozenset(found)
    return asked


def nodes_to_read(asked: Asked) -> set[str] | None:
    """Return the Nodes whose Pods a verdict needs, or None if it needs not even the templates."""
    found = {node: [e for e in changes if bears_on_pods(e.key)] for node, changes in asked.items()}
    if not any(found.values()):
        return None
    # What keeps no running Pod from its Node is judged from the templates alone.
    return {node for node, changes in found.items() if any(e.kind in MAY_HARM for e in changes)}


def judge(
    fleet: Fleet,
    cluster: Cluster,
    workload: Workload,
    asked: Asked,
    others: Asked,
    pods: ClusterPods,
    read: Collection[str],
) -> Iterator[Verdict]:
    """`others` has all that may be written now, asked or not. `read` says whose Pods these are.

    The stores are read before this returns, so the result may be used up in another thread.
    """
    mentioned, avoided, where = _mentioned(pods), _avoided(pods), str(cluster.key)

    def bears(each: Disruption) -> bool:
        return bears_on_pods(each.key) and (each.key.type != "label" or each.key.name in mentioned)

    bearing = any(bears(each) for changes in asked.values() for each in changes)
    nodes = _lasting_keys(fleet, cluster, workload, mentioned) if bearing else []
    real = {name: node for name in asked if (node := workload.nodes.get(ObjectKey("", name)))}
    on_node = partial(_own_harm, pods=pods)

    def verdict(own: Mapping[str, Sequence[Disruption]]) -> Verdict:
        harm, values = _Harm(read), _keyed({n: filter(bears, found) for n, found in own.items()})
        if values:
            harm.add(Judge(nodes, values, pods))
            rest = {n: [e for e in es if e not in own.get(n, ())] for n, es in others.items()}
            first = _keyed({n: filter(bears, found) for n, found in rest.items()})
            # If two changes take the same Node from a workload, each would blame the other.
            elsewhere = {name: keys for name, keys in first.items() if name not in values}
            for done in filter(None, [first] if elsewhere == first else [first, elsewhere]):
                harm.add(Judge([changed(e, done.get(e.name, ())) for e in nodes], values, pods))
        harms = {
            name: {
                e: on_node(e, real.get(name), harm.on(name) if bears(e) else HARMLESS) for e in es
            }
            for name, es in own.items()
        }

        def impact() -> list[Impact]:
            found = impact_of(where, nodes, values, pods) if harm.narrowed or harm.hurt else []
            listed = [real[name] for name in own if name in real]
            return [*found, *known_key_impact(where, listed, _keyed(own))]

        # A Pod may still run on a Node that its template has ceased to fit, as under a new taint.
        shunned = {name for name, found in own.items() if any(e.key.name in avoided for e in found)}
        unread = (harm.unread | shunned.difference(read, harm.hurt)) & real.keys()
        labels = {name: real[name].metadata.labels for name in values if name in real}
        return Verdict(harms, Basis(labels, mentioned), impact, unread)

    return map(verdict, _by_source(asked))


def _by_source(asked: Asked) -> Iterable[dict[str, list[Disruption]]]:
    """The changes of Machines and hosts stay together, since a workload may need several keys."""
    sources = defaultdict[str, dict[str, list[Disruption]]](dict)
    for node, changes in asked.items():
        for each in changes:
            source = each.part_of.subject if each.part_of.version else ""
            sources[source].setdefault(node, []).append(each)
    return sources.values()


class _Harm:
    """What one source's changes do, gathered over the states in which they may be written."""

    def __init__(self, read: Collection[str]) -> None:
        self._read = read
        self.hurt, self.narrowed, self.unread = set[str](), set[str](), set[str]()
        self._stranding, self._stranded = set[str](), frozenset[str]()

    def add(self, judge: Judge) -> None:
        self.hurt |= {
            each.node for each in judge.findings() if each.node and each.effect != "Started"
        }
        narrowed, stranding, daemons, stranded = 0, 0, 0, set[str]()
        for of, fit in judge.losses():
            narrowed |= fit.lost
            daemons |= fit.lost if of.daemon_set else 0
            if isinstance(of, PodGroup) and fit.lost_last_node:
                self.hurt.update(node for node in of.nodes if judge.has(fit.lost, node))
            suspended = not isinstance(of, PodGroup) and of.suspended
            if 2 * fit.lost.bit_count() > fit.before.bit_count() and not suspended:
                stranding |= fit.lost
                stranded.add(f"{of.kind} {of.namespace}/{of.name}")
        self._stranded |= stranded
        self.narrowed |= judge.names(narrowed)
        self._stranding |= judge.names(stranding)
        # A DaemonSet has a Pod on every Node that fits it. Of other workloads, only Pods can tell.
        self.hurt |= judge.names(daemons).difference(self._read)
        self.unread |= self.narrowed.difference(self._read, self.hurt)

    def on(self, node: str) -> Harm:
        strands = self._stranded if node in self._stranding else frozenset()
        return Harm(node in self.hurt, node in self.narrowed, strands)


def _own_harm(each: Disruption, node: Node | None, harm: Harm, *, pods: ClusterPods) -> Harm:
    if pods.failure and bears_on_pods(each.key):
        harm = harm._replace(strands=harm.strands | {f"unknown workloads ({pods.failure})"})
    if node is None:
        return harm._replace(hurts=False)  # A pool has no Pods.
    known = what_follows(each.key, value_on(node, each.key), each.value)
    blind = pods.fit_unread and each.kind in MAY_HARM
    return harm._replace(hurts=True) if known or blind else harm


def _keyed(changes: Mapping[str, Iterable[Disruption]]) -> dict[str, list[KeyValue]]:
    found = {node: [(each.key, each.value) for each in own] for node, own in changes.items()}
    return {node: own for node, own in found.items() if own}


def _mentioned(pods: ClusterPods) -> set[str]:
    """Return the labels that any Pod or template asks about. No other label matters."""
    keys = set[str]()
    for each in pods.constraints:
        keys.update(each.topology_keys, (key for key, _ in each.node_selector))
        for terms in (each.node_affinity or (), *each.volumes):
            keys.update(needed.key for term in terms for needed in term.match_expressions)
    return keys


def _avoided(pods: ClusterPods) -> set[str]:
    """Return the labels whose arrival can keep a Pod from its Node."""
    terms = (term for each in pods.constraints for term in each.node_affinity or ())
    needs = (needed for term in terms for needed in term.match_expressions)
    return {each.key for each in needs if each.operator in ("NotIn", "DoesNotExist")}


def _lasting_keys(
    fleet: Fleet, cluster: Cluster, workload: Workload, labels: set[str]
) -> list[NodeKeys]:
    found = []
    for node in in_service(fleet, cluster.key, workload.nodes):
        keys = in_the_long_run(keys_of(node))
        # Only with features does the manager cache what a Node has to offer.
        offers = keys.allocatable if fleet.settings.features else {}
        asked_about = {name: value for name, value in keys.labels.items() if name in labels}
        found.append(NodeKeys(keys.name, asked_about, keys.taints, offers))
    for group in empty_pools(fleet, cluster, workload):
        # The autoscaler assumes these two of every new Node.
        assumed: list[KeyValue] = [
            (Key("label", f"kubernetes.io/{k}"), v) for k, v in (("os", "linux"), ("arch", "amd64"))
        ]
        hinted = [*assumed, *hinted_keys(group.metadata.annotations).items()]
        found.append(changed(NodeKeys(source_name(group), {}, frozenset(), {}), hinted))
    return found


def of_nodes(pods: ClusterPods, nodes: Collection[str]) -> ClusterPods:
    """Return what the manager would have read of all of a cluster's Pods."""
    kept = ((each, tuple(node for node in each.nodes if node in nodes)) for each in pods.groups)
    groups = [each.model_copy(update={"nodes": own}) for each, own in kept if own]
    return replace(pods, groups=groups, of_every_node=False)
