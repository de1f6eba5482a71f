"""A cluster's Pods, reduced to who owns them, where they run and what they ask of a Node.

A snapshot stores these models, so their fields are a stored format.
"""

from dataclasses import dataclass, field

from capi_sync.api.meta import Model
from capi_sync.api.pods import NodeTerms, Toleration


class Constraints(Model):
    """What a Pod asks of a Node. Pods that ask the same share one."""

    node_selector: tuple[tuple[str, str], ...] = ()
    node_affinity: NodeTerms | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_keys: tuple[str, ...] = ()
    """The labels by which it must be spread, or be near other Pods. A Node needs them all."""
    volumes: tuple[NodeTerms, ...] = ()
    """The node affinity of each volume that has one."""
    resources: tuple[str, ...] = ()
    """The extended resources that it requests. A Node without one is of no use to it."""
    other_labels: tuple[str, ...] = ()
    """Those that it prefers, or by which it is placed near other Pods or apart from them."""


Requests = tuple[tuple[str, int], ...]
"""What one Pod requests of each resource, in thousandths."""


class PodGroup(Model):
    """The Pods of one top owner that have the same constraints, requests and budgets."""

    namespace: str
    kind: str
    name: str
    constraints: int
    """A place in the cluster's list of them."""
    nodes: tuple[str, ...]
    """Each Pod's Node, which is empty if it has none yet."""
    daemon_set: str = ""
    """Set if each Pod belongs to its Node, and can run on no other."""
    requests: Requests = ()
    disruption_budgets: tuple[str, ...] = ()
    static: bool = False
    """The kubelet runs them whatever the Node's keys are, so they only take room."""


class Template(Model):
    """The Pods that a workload would make next."""

    namespace: str
    kind: str = "DaemonSet"
    name: str
    """Of the top owner."""
    constraints: int
    daemon_set: str = ""
    requests: Requests = ()
    suspended: bool = False


@dataclass
class ClusterPods:
    constraints: list[Constraints] = field(default_factory=list)
    groups: list[PodGroup] = field(default_factory=list)
    templates: list[Template] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Why something is missing here. The impact may then be larger than it looks."""
    evictions_unread: bool = False
    """What is missing could also hide an eviction."""
    fit_unread: bool = False
    """It could hide a workload that a Node no longer fits."""
    failure: str = ""
    """Why that is so, if asking again may help. A missing right is no such reason."""
    of_every_node: bool = True
    """Only then is it known how much room the Nodes have left."""
    volume_labels: dict[str, str] | None = None
    """The labels that volumes without a Pod need, each with one such volume. None if not known."""
    runtime_classes: dict[str, Constraints] | None = field(default_factory=dict)
    """What each adds to a Pod, even if no Pod names it now. None if they could not be listed."""
