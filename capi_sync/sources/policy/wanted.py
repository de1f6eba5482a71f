"""Which kinds the policies read beside Cluster API's own, and which Nodes their objects affect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from capi_sync.api.cluster_api import Cluster, Machine
from capi_sync.api.infrastructure import InventoryMap, ProviderObject
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import LabelFrom, Lookup
from capi_sync.api.store import Index
from capi_sync.decision.context import NodeContext, NodeKey
from capi_sync.decision.intent import Keep
from capi_sync.decision.inventory import Inventory
from capi_sync.decision.ledger import read_ledger
from capi_sync.sources.policy.fields import field_of
from capi_sync.sources.policy.prepared import GOING, Policy, PolicySet
from capi_sync.sources.policy.values.fields import Fields
from capi_sync.sources.policy.values.providers import (
    TABLES,
    Providers,
    ReadKind,
    columns_in,
    host_key,
    host_kind,
    link_fields,
    machine_kind,
)
from capi_sync.sources.policy.values.tables import Columns, Table, TableError
from capi_sync.sources.settings import HostLink

MAX_KINDS = 16
"""Of infrastructure machines in one namespace, since whoever makes a Machine can name any."""
METAL3_CLUSTER = ReadKind(
    "InfrastructureCluster", "infrastructure.cluster.x-k8s.io", "Metal3Cluster"
)
METAL3_DOMAINS = "metadata.annotations['metal3.io/metal3-label-sync-prefixes']"

_BY_REFERENCE = Index[Machine](
    lambda each: [(each.metadata.namespace, each.spec.infrastructure_ref)]
)


@dataclass
class Wanted:
    fields: dict[ReadKind, Fields] = field(default_factory=dict)
    users: dict[ReadKind, set[ObjectKey]] = field(default_factory=dict)
    """The clusters whose Nodes depend on each kind."""
    too_many: set[ReadKind] = field(default_factory=set)

    def add(self, kind: ReadKind, fields: Fields, cluster: ObjectKey) -> None:
        self.fields[kind] = self.fields.get(kind, fields) | fields
        self.users.setdefault(kind, set()).add(cluster)


class Readers:
    def __init__(self, inventory: Inventory, policies: PolicySet, providers: Providers) -> None:
        self._inventory, self._policies, self._providers = inventory, policies, providers
        self._by_host: dict[HostLink, Index[ProviderObject]] = {}
        self.before_edits: Callable[[Cluster], PolicySet] = lambda _: policies
        """Gives the policies as a cluster follows them while their edits are held."""

    def wanted(self, clusters: Iterable[Cluster], *, everything: bool = False) -> Wanted:
        """With `everything`, also all that a new policy could read."""
        wanted, reads = Wanted(), dict[ObjectKey, dict[str, Fields]]()
        switched_on = self._providers.settings.infrastructure
        for cluster in clusters:
            policies, key = self._acting(cluster), cluster.key
            if everything or any(each.lookups for each in policies):
                wanted.add(TABLES, Fields(), key)
            reference = cluster.spec.infrastructure_ref
            metal3 = reference is not None and reference[:2] == METAL3_CLUSTER[1:]
            if switched_on and metal3 and (everything or policies):
                wanted.add(METAL3_CLUSTER, Fields(frozenset([METAL3_DOMAINS])), key)
            every = dict.fromkeys(("InfrastructureMachine", "Host"), Fields(all_open=True))
            for read in [every] * everything + [each.reads for each in policies]:
                for role, fields in read.items() if switched_on else ():
                    roles = reads.setdefault(key, {})
                    roles[role] = roles.get(role, fields) | fields
        self._add_providers(wanted, reads)
        return wanted

    def _add_providers(self, wanted: Wanted, reads: dict[ObjectKey, dict[str, Fields]]) -> None:
        used = {
            (machine.cluster, machine_kind(reference))
            for machine in (self._inventory.of(Machine) if reads else ())
            if (reference := machine.spec.infrastructure_ref) and all(reference)
        }
        kinds: dict[str, set[ReadKind]] = {}
        for cluster, kind in sorted(each for each in used if each[0] in reads):
            known, link = kinds.setdefault(cluster.namespace, set()), self._providers.link(kind)
            if len(known | {kind}) > MAX_KINDS:
                wanted.too_many.add(kind)
                continue
            known.add(kind)
            if fields := reads[cluster].get("InfrastructureMachine"):
                wanted.add(kind, fields, cluster)
            if link and (fields := reads[cluster].get("Host")):
                of_machine, of_host = link_fields(link)
                wanted.add(kind, of_machine, cluster)
                wanted.add(host_kind(link), fields | of_host, cluster)
        wanted.too_many -= wanted.fields.keys()

    def affected_by(self, kind: ReadKind, versions: Sequence[ProviderObject]) -> Iterator[NodeKey]:
        inventory = self._inventory
        for obj in versions:
            for own_kind, key in self._machines(kind, obj):
                reference = key.namespace, (own_kind.group, own_kind.kind, key.name)
                for machine in inventory.of(Machine).find(_BY_REFERENCE, reference):
                    for node in inventory.nodes_of(machine, inventory.nodes(machine.cluster)):
                        yield NodeKey(machine.cluster, node.metadata.name)

    def _machines(
        self, kind: ReadKind, obj: ProviderObject
    ) -> Iterator[tuple[ReadKind, ObjectKey]]:
        """Yield the infrastructure machines that are this object, or that it stands behind."""
        if kind.role == "InfrastructureMachine":
            yield kind, obj.key
        for own_kind, listing in self._providers.listings.items() if kind.role == "Host" else ():
            if (link := self._providers.link(own_kind)) is None or host_kind(link) != kind:
                continue
            if link.name_path:
                index = self._by_host.setdefault(link, _by_host_name(link))
                yield from ((own_kind, e.key) for e in listing.store.find(index, obj.metadata.name))
            for owner_kind, name in obj.owners:
                if owner_kind == own_kind.kind:
                    yield own_kind, ObjectKey(obj.metadata.namespace, name)

    def affected_by_table(
        self, old: InventoryMap | None, new: InventoryMap | None
    ) -> Iterator[NodeKey]:
        """Yield the Nodes for which the table now gives something else."""
        if (either := new or old) is None:
            return
        before = self._providers.parsed_tables(old) if old else {}
        after: dict[str, Table] = {}
        for cluster_key, workload in self._inventory.workloads.items():
            if (cluster := self._inventory.cluster(cluster_key)) is None:
                continue
            labels = [
                (policy, label, _columns(old, lookup, before), _columns(new, lookup, after))
                for policy in self._acting(cluster)
                for label, lookup in policy.lookups
                if either.key == (policy.object.metadata.namespace, lookup.config_map)
            ]
            for node in workload.nodes if labels else ():
                context = self._inventory.context(cluster, workload, node)
                if isinstance(context, NodeContext) and any(
                    _differs(context, *each) for each in labels
                ):
                    yield NodeKey(cluster_key, node.metadata.name)

    def rival_syncs(self, clusters: Iterable[Cluster]) -> Iterator[tuple[Policy, Cluster, str]]:
        """Yield a warning for each policy that shares a label domain with Metal3's own sync."""
        listing = self._providers.listings.get(METAL3_CLUSTER)
        for cluster in clusters if listing else ():
            reference = cluster.spec.infrastructure_ref
            if not (listing and reference and reference[:2] == METAL3_CLUSTER[1:]):
                continue
            key = ObjectKey(cluster.metadata.namespace, reference.name)
            listed = (obj.kept.get(METAL3_DOMAINS) if (obj := listing.store.get(key)) else "") or ""
            for policy in self._acting(cluster):
                for domain in sorted({each.strip() for each in listed.split(",")}):
                    if domain and _may_write(policy, f"{domain}/"):
                        message = (
                            f"writes labels in {domain}, which Metal3Cluster {key} syncs too. "
                            "Metal3 deletes other writers' labels there. Use another domain, or "
                            "take it out of metal3.io/metal3-label-sync-prefixes"
                        )
                        yield policy, cluster, message

    def _acting(self, cluster: Cluster) -> list[Policy]:
        either = *self._policies.selecting(cluster), *self.before_edits(cluster).selecting(cluster)
        return [each for each in dict.fromkeys(either) if each.mode not in GOING]


def _by_host_name(link: HostLink) -> Index[ProviderObject]:
    return Index(lambda machine: [host_key(link, machine).name])


def _columns(obj: InventoryMap | None, lookup: Lookup, parsed: dict[str, Table]) -> Columns | str:
    try:
        return columns_in(obj, lookup, parsed) if obj else "gone"
    except TableError as error:
        return str(error)


def _differs(
    context: NodeContext, policy: Policy, label: LabelFrom, *tables: Columns | str
) -> bool:
    old, new = tables
    if isinstance(old, str) or isinstance(new, str):
        return old != new
    # Only a local Node's ledger can change what its field is.
    ledger = read_ledger(context.node) if context.local else None
    if isinstance(read := field_of(policy, label, context, ledger), Keep) or not read.text:
        return False

    def answer(columns: Columns, value: str) -> object:
        try:
            return cell.text if (cell := columns.find(value)) else None
        except TableError as error:
            return error.args

    return answer(old, read.text) != answer(new, read.text)


def _may_write(policy: Policy, domain: str) -> bool:
    spec = policy.spec
    prefixes = spec.propagate.label_prefixes if spec.propagate else ()
    keys = *spec.labels, *(each.key for each in spec.labels_from), *prefixes
    return any(key.startswith(domain) for key in keys) or domain.startswith(prefixes)
