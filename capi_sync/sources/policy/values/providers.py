"""The providers' objects and the tables that policies read, and the way to them from a Machine.

Nothing here is read from a server. `wanted.py` says which kinds are needed, and a feeder then puts
a `Listing` or a `Failure` here for each. Until it has, the kind counts as still being listed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from capi_sync.api.cluster_api import Machine, Reference
from capi_sync.api.infrastructure import INVENTORY_LABEL, InventoryMap, ProviderObject
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.policy import Lookup
from capi_sync.api.store import Index, Store
from capi_sync.decision.intent import Keep, State
from capi_sync.sources.policy.values.fields import STATUS, Fields, has_reported
from capi_sync.sources.policy.values.paths import AllowedPaths
from capi_sync.sources.policy.values.tables import Columns, Table, TableError
from capi_sync.sources.settings import FleetSettings, HostLink

Role = Literal["InfrastructureMachine", "Host", "InfrastructureCluster", "Table"]


class ReadKind(NamedTuple):
    role: Role
    group: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind


TABLES = ReadKind("Table", "", "ConfigMap")


@dataclass(frozen=True, eq=False)
class Listing:
    store: Store[Any]
    fields: Fields = field(default_factory=Fields)
    namespaced: bool = True
    model: type[Object] | None = None
    """Is set if a watch feeds it, so that it may be behind."""


class Failure(NamedTuple):
    why: str
    unreadable: bool = False
    """The objects may well be there, and it is we who cannot read them."""


class FoundObject(NamedTuple):
    kind: str
    object: ProviderObject

    def __str__(self) -> str:
        return f"{self.kind} {self.object.key}"


NO_HOSTS = Keep(State.STALE, "its provider has no known kind of host: see --infrastructure-host")
_SWITCHED_OFF = Keep(State.REJECTED, "the manager runs without --infrastructure")
_BY_OWNER = Index[ProviderObject](
    lambda host: [(host.metadata.namespace, *owner) for owner in host.owners]
)


def machine_kind(reference: Reference) -> ReadKind:
    return ReadKind("InfrastructureMachine", reference.group, reference.kind)


def host_kind(link: HostLink) -> ReadKind:
    return ReadKind("Host", link.group, link.kind)


def link_fields(link: HostLink) -> tuple[Fields, Fields]:
    """Return what the link needs of the infrastructure machine, and of the host."""
    paths = frozenset(filter(None, (link.name_path, link.namespace_path)))
    return Fields(paths), Fields(owners=not link.name_path)


def host_key(link: HostLink, machine: ProviderObject) -> ObjectKey:
    """A namespace before the name is dropped, since whoever can annotate could name any."""
    name = (machine.kept.get(link.name_path) or "").rpartition("/")[2]
    return ObjectKey(machine.kept.get(link.namespace_path) or machine.metadata.namespace, name)


class Providers:
    def __init__(self, settings: FleetSettings) -> None:
        self.settings, self.links = settings, settings.host_links
        self.allowed = AllowedPaths(settings.allow_field_paths)
        self.listings: dict[ReadKind, Listing] = {}
        self.failures: dict[ReadKind, Failure] = {}
        """A failure counts before a listing, which may be from an earlier time."""
        self._link_fields = {kind: link_fields(link) for kind, link in self.links.items()}
        self._tables: dict[ObjectKey, tuple[InventoryMap, dict[str, Table]]] = {}

    def find(self, role: str, machine: Machine | None, needs: Fields) -> FoundObject | Keep:
        """Return a Machine's infrastructure machine or host, or what to do without it."""
        if not self.settings.infrastructure:
            return _SWITCHED_OFF
        if machine is None:
            return Keep(State.STALE, "the Node has no Machine")
        reference = machine.spec.infrastructure_ref
        if reference is None or not all(reference):
            return Keep(State.STALE, "its Machine names no infrastructure machine")
        link = self.link(machine_kind(reference)) if role == "Host" else None
        if role == "Host" and link is None:
            return NO_HOSTS
        own, of_host = self._link_fields[reference.kind] if link else (needs, needs)
        if isinstance(listing := self.listing(machine_kind(reference), own), Keep):
            return listing
        key = ObjectKey(machine.metadata.namespace, reference.name)
        if isinstance(found := _get(reference.kind, listing, key), Keep) or link is None:
            return found
        if isinstance(hosts := self.listing(host_kind(link), needs, of_host), Keep):
            return hosts
        return _host_of(found, link, hosts)

    def link(self, kind: ReadKind) -> HostLink | None:
        link = self.links.get(kind.kind) if kind.role == "InfrastructureMachine" else None
        # vSphere's supervisor mode has a kind of the same name, with no VSphereVM behind it.
        supervised = link and link.kind == "VSphereVM" and kind.group.startswith("vmware.")
        return None if supervised else link

    def behind(
        self, role: str, machine: Machine | None
    ) -> Iterator[tuple[type[Object], ObjectKey | None]]:
        """Yield the watched objects on the way from a Machine. A missing one has no key."""
        if not (machine and (reference := machine.spec.infrastructure_ref)):
            return
        kinds = [machine_kind(reference)]
        kinds += [host_kind(link)] if role == "Host" and (link := self.link(kinds[0])) else []
        for kind in kinds:
            listing = self.listings.get(kind)
            if listing is None or listing.model is None or kind in self.failures:
                return
            found = self.find(kind.role, machine, Fields())
            yield listing.model, found.object.key if isinstance(found, FoundObject) else None

    def listing(self, kind: ReadKind, *needs: Fields) -> Listing | Keep:
        if failure := self.failures.get(kind):
            return Keep(State.REJECTED, failure.why)
        listing = self.listings.get(kind)
        if listing is None or not all(map(listing.fields.covers, needs)):
            return Keep(State.HELD, f"{kind} is still being listed")
        return listing

    def columns(self, namespace: str, lookup: Lookup) -> Columns | Keep:
        if isinstance(listing := self.listing(TABLES), Keep):
            return listing
        key = ObjectKey(namespace, lookup.config_map)
        if (obj := listing.store.get(key)) is None or key in listing.store.quarantined:
            why = f"there is no ConfigMap {key} with the label {INVENTORY_LABEL}"
            return Keep(State.REJECTED, why)
        if key not in self._tables or self._tables[key][0] is not obj:
            self._tables[key] = obj, self.parsed_tables(obj)
        try:
            return columns_in(obj, lookup, self._tables[key][1])
        except TableError as error:
            return table_problem(namespace, lookup, error)

    def parsed_tables(self, obj: InventoryMap) -> dict[str, Table]:
        """Give up the tables that were parsed from this version of a ConfigMap."""
        known = self._tables.get(obj.key)
        return self._tables.pop(obj.key)[1] if known and known[0].data == obj.data else {}

    def forget(self, kind: ReadKind) -> None:
        self.listings.pop(kind, None)
        self.failures.pop(kind, None)
        if kind == TABLES:
            self._tables.clear()

    def unreadable(self, kinds: Iterable[ReadKind]) -> list[ReadKind]:
        return sorted(
            each for each in kinds if each in self.failures and self.failures[each].unreadable
        )


def columns_in(obj: InventoryMap, lookup: Lookup, parsed: dict[str, Table]) -> Columns:
    if lookup.key in obj.binary_data:
        raise TableError('it is not text in UTF-8. Export it as "CSV UTF-8"')
    if lookup.key not in obj.data:
        raise TableError("the ConfigMap has no such key")
    if lookup.key not in parsed:
        parsed[lookup.key] = Table(obj.data[lookup.key])
    return parsed[lookup.key].columns(lookup.match, lookup.take)


def table_name(namespace: str, lookup: Lookup) -> str:
    return f"{lookup.key} in ConfigMap {namespace}/{lookup.config_map}"


def table_problem(namespace: str, lookup: Lookup, error: TableError) -> Keep:
    return Keep(State.REJECTED, f"{table_name(namespace, lookup)}: {error}")


def _get(kind: str, listing: Listing, key: ObjectKey) -> FoundObject | Keep:
    key = key if listing.namespaced else ObjectKey("", key.name)
    if key in listing.store.quarantined:
        return Keep(State.REJECTED, f"{kind} {key} cannot be parsed")
    obj = listing.store.get(key)
    return FoundObject(kind, obj) if obj else Keep(State.STALE, f"there is no {kind} {key}")


def _host_of(machine: FoundObject, link: HostLink, hosts: Listing) -> FoundObject | Keep:
    metadata, path = machine.object.metadata, link.namespace_path
    unsaid = path.startswith(STATUS) and not machine.object.kept.get(path)
    if unsaid and not has_reported(machine.object):
        # A host of the same name in the machine's own namespace would be another one.
        return Keep(State.STALE, f"{machine} has not reported {path} yet")
    if link.name_path:
        keys = [key] if (key := host_key(link, machine.object)).name else []
    else:
        owned = hosts.store.find(_BY_OWNER, (metadata.namespace, machine.kind, metadata.name))
        keys = [each.key for each in owned]
    if keys[1:]:
        return Keep(State.REJECTED, f"{machine} owns more than one {link.kind}")
    return _get(link.kind, hosts, keys[0]) if keys else Keep(State.STALE, f"{machine} has no host")
