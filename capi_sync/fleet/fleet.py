"""The one model of a fleet, which the manager and the commands share.

It holds the objects and answers every question about them, and does no I/O. Watches feed it in the
manager (`controllers/watches.py`), and lists in the commands (`lists.py`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey, OwnedMeta
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cluster_api import Cluster
from capi_sync.decision.context import NodeKey, Workload
from capi_sync.decision.intent import Problem, State
from capi_sync.decision.inventory import Inventory
from capi_sync.decision.source import NO_HISTORY, History, Kind, Source, Sources
from capi_sync.disruption.rule import Guard
from capi_sync.disruption.stored import mentions
from capi_sync.fleet.assessment import Assessment, assess
from capi_sync.settings import Settings
from capi_sync.sources.order import SOURCES
from capi_sync.sources.policy.prepared import Policy
from capi_sync.sources.policy.source import PolicySource
from capi_sync.sources.policy.wanted import Wanted

KUBE_SYSTEM = ObjectKey("", "kube-system")
"""The UID of this Namespace identifies a cluster."""


class Fleet:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        local = Cluster(metadata=OwnedMeta(name="local", namespace=settings.system_namespace))
        self.inventory = Inventory(local if settings.local_cluster else None)
        self.sources = Sources(source(settings, self.inventory) for source in SOURCES)
        [self.policy_source] = (each for each in self.sources if isinstance(each, PolicySource))
        self.policies, self.providers = self.policy_source.policies, self.policy_source.providers
        clusters = Kind(Cluster, optional=True, selector=settings.selector)
        self.kinds: dict[type[Object], Kind] = {Cluster: clusters}
        """What a feeder must read, beside Nodes."""
        self._readers: dict[type[Object], list[Source]] = {}
        for source in self.sources:
            for kind in source.kinds():
                self.kinds.setdefault(kind.model, kind)
                self._readers.setdefault(kind.model, []).append(source)
        self.listing_for: set[ObjectKey] = set()
        """The clusters whose policies read a kind that is still being listed."""
        self.twins: set[ObjectKey] = set()
        """The Clusters that turned out to be the local cluster."""

    def copy(self) -> "Fleet":
        """Return a fleet with the same objects in stores of its own. Call `load` on it."""
        other = Fleet(self.settings)
        other.inventory.stores |= {m: store.copy() for m, store in self.inventory.stores.items()}
        other.policy_source.uninstalling, other.twins = self.policy_source.uninstalling, self.twins
        other.providers.failures = dict(self.providers.failures)
        for kind, listing in self.providers.listings.items():
            other.providers.listings[kind] = replace(listing, store=listing.store.copy())
        return other

    @property
    def management_kinds(self) -> list[type[Object]]:
        return [*(m for m, kind in self.kinds.items() if not kind.in_workload), NodeChangeBudget]

    @property
    def local(self) -> Cluster | None:
        """The local cluster, unless it is not served or is served as a Cluster."""
        local = self.inventory.local
        if local is None or self.twins or self.inventory.of(Cluster).get(local.key):
            return None
        return local

    def clusters(self) -> Iterator[Cluster]:
        """Yield the clusters that are served."""
        listed = self.inventory.of(Cluster)
        yield from (each for each in listed if each.metadata.deletion_timestamp is None)
        if local := self.local:
            yield local

    def cluster(self, key: ObjectKey) -> Cluster | None:
        found = self.inventory.cluster(key)
        return self.local if found is self.inventory.local else found

    def never_started(self, cluster: Cluster) -> bool:
        """Whether no object shows that the Cluster has had a control plane, and so may have keys.

        `clusterctl move` drops status, so this is no reason to stop trying to connect.
        """
        if (
            cluster is self.inventory.local
            or cluster.from_secret
            or cluster.control_plane_initialized
        ):
            return False
        guards: list[Guard] = [
            *self.inventory.of(NodeLabelPolicy),
            *self.inventory.of(NodeChangeBudget),
        ]
        held_there = any(mentions(each, str(cluster.key)) for each in guards)
        return not held_there and not self.inventory.has_had_nodes(cluster.key)

    def identify(self, cluster: ObjectKey, uid: str | None, local_uid: str | None) -> None:
        """Take note of the UIDs of `kube-system` in a Cluster and in the local cluster."""
        (self.twins.add if uid and uid == local_uid else self.twins.discard)(cluster)

    def changed(
        self, versions: Sequence[Object], cluster: ObjectKey | None = None
    ) -> list[NodeKey]:
        """Tell the sources of a change in a store, and return the Nodes that it can affect."""
        readers = self._readers.get(type(versions[0]), ())
        found = (key for source in readers for key in source.affected(versions, cluster))
        return list(dict.fromkeys(found))

    def load(self) -> None:
        """Tell the sources of all that the management cluster's stores hold."""
        for store in list(self.inventory.stores.values()):
            for obj in store:
                self.changed([obj])

    def assess(
        self, cluster: Cluster, workload: Workload, node: Node, history: History = NO_HISTORY
    ) -> Assessment:
        return assess(self.sources, self.inventory, cluster, workload, node, history)

    def sees_all_changes(self, cluster: Cluster, workload: Workload) -> bool:
        """Whether no source is still to say what it wants in this cluster."""
        if cluster.key in self.listing_for:
            return False
        keeps = (source.unavailable(workload) for source in self.sources)
        return not any(keep and keep.state == State.PAUSED for keep in keeps) and not any(
            self.policy_source.undecided(policy)
            for policy in self.policies
            if policy.may_reach(cluster)
        )

    def wanted(self, *, everything: bool = False) -> Wanted:
        """Return the kinds of providers and of tables that the policies read."""
        return self.policy_source.readers.wanted(self.clusters(), everything=everything)

    def rival_syncs(self) -> Iterator[tuple[Policy, Cluster, str]]:
        return self.policy_source.readers.rival_syncs(self.clusters())

    def cluster_problems(self, workload: Workload) -> list[Problem]:
        return [problem for source in self.sources for problem in source.cluster_problems(workload)]
