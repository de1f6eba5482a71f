"""Finding a provider's kind on the server, in the version that Cluster API itself would read."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from capi_sync import Client, Forbidden, KubeError, NotFound, NotServed
from capi_sync.api.cluster_api import GROUP, VERSIONS
from capi_sync.api.core import CustomResourceDefinition
from capi_sync.api.infrastructure import INVENTORY_LABEL, InventoryMap
from capi_sync.api.meta import Object, ObjectKey, Resource
from capi_sync.api.syntax import object_name_error
from capi_sync.cluster_api import Machine
from capi_sync.sources.policy.values.fields import Fields, keeping
from capi_sync.sources.policy.values.providers import TABLES, Failure, Listing, Providers, ReadKind
from capi_sync.sources.policy.wanted import MAX_KINDS, Wanted

PAGE_SIZE = 100
"""These objects are parsed whole before most of each is dropped."""
TOO_MANY_KINDS = Failure(f"the Machines of its namespace name more than {MAX_KINDS} kinds")

_VERSION = re.compile(r"v([0-9]{1,9})(?:(alpha|beta)([0-9]{1,9}))?")


class NoContract(KubeError):
    """The CRD does not say which of its versions Cluster API is to read."""


class LocatedKind(NamedTuple):
    model: type[Object]
    namespace: str | tuple[str, ...]
    selector: str = ""


async def locate(
    client: Client, providers: Providers, kind: ReadKind, fields: Fields
) -> LocatedKind:
    settings = providers.settings
    if kind == TABLES:
        return LocatedKind(InventoryMap, settings.namespace, INVENTORY_LABEL)
    resource = await _resource(client, kind)
    model = keeping(resource, fields, settings.allow_field_paths)
    return LocatedKind(model, settings.namespace if resource.namespaced else "")


async def _resource(client: Client, kind: ReadKind) -> Resource:
    # The group comes from a Machine, and goes into a request's path.
    if object_name_error(kind.group) or "." not in kind.group:
        raise NotServed(f"{kind} is no custom resource")
    resource = await client.discover(kind.group, kind.kind)
    key = ObjectKey("", str(resource))
    crd = await client.get(CustomResourceDefinition, key, metadata_only=True)
    contract = (await client.api_version(Machine.resource)).rpartition("/")[2]
    if version := contract_version(crd.metadata.labels, contract):
        return replace(resource, versions=(version,))
    if kind.role == "InfrastructureMachine":
        raise NoContract(f"the CRD {key} lacks Cluster API's contract label, {GROUP}/{contract}")
    return resource


def contract_version(labels: Mapping[str, str], contract: str) -> str | None:
    """Cluster API takes the label of its contract or an earlier one, and its highest version."""

    def rank(version: str) -> tuple[int, ...]:
        if (parts := _VERSION.fullmatch(version)) is None:
            return (-1,)
        return ("alpha", "beta", None).index(parts[2]), int(parts[1]), int(parts[3] or 0)

    for each in VERSIONS[VERSIONS.index(contract) :]:
        if listed := labels.get(f"{GROUP}/{each}"):
            return max(listed.split("_"), key=rank)
    return None


def failure_of(kind: ReadKind, error: KubeError) -> Failure:
    """Its words stay the same from one attempt to the next, since status repeats them."""
    if isinstance(error, NoContract):
        return Failure(str(error))
    if isinstance(error, NotServed | NotFound):
        return Failure(f"{kind} is not served, in the version that is to be read. Install its CRD")
    if isinstance(error, Forbidden):
        what = "ConfigMaps" if kind == TABLES else f"{kind} or its CRD"
        return Failure(f"reading {what} is forbidden. Grant get, list and watch with RBAC", True)
    return Failure(f"{kind} cannot be listed", True)


async def list_wanted(client: Client, providers: Providers, wanted: Wanted) -> None:
    """For a command: list each kind once, unless it has been listed with these fields."""
    providers.failures |= dict.fromkeys(wanted.too_many, TOO_MANY_KINDS)
    for kind, fields in wanted.fields.items():
        known = providers.listings.get(kind)
        if kind in providers.failures or (known and known.fields | fields == known.fields):
            continue
        try:
            model, namespace, selector = await locate(client, providers, kind, fields)
            store = await client.list(
                model, namespace=namespace, selector=selector, page_size=PAGE_SIZE
            )
        except KubeError as error:
            providers.failures[kind] = failure_of(kind, error)
        else:
            providers.listings[kind] = Listing(store, fields, model.resource.namespaced)
