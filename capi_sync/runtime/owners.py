"""Owner references: the one that a child gets, and the checks that keep it from harm."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from capi_sync.api.meta import Object, ObjectKey, OwnerReference, refers_to
from capi_sync.kube.client import Client
from capi_sync.kube.errors import AlreadyOwned, NotFound

Json = dict[str, Any]


def check_owner(owner: Object, child: ObjectKey) -> None:
    if not getattr(getattr(owner, "metadata", None), "uid", ""):
        raise TypeError("owner= takes an object from the server: pass `owners.get(key)`")
    if owner.resource.namespaced and owner.metadata.namespace != child.namespace:
        raise ValueError(
            f"{owner.resource.kind} {owner.key} cannot own {child}, which is outside its "
            "namespace: Kubernetes does not follow such a reference. Leave out owner=, and "
            "delete the object under a finalizer"
        )


async def with_owner(client: Client, given: list[Json], owner: Object) -> list[Json]:
    """Return the `given` references, and one that makes `owner` the controller."""
    reference = {
        "apiVersion": await client.api_version(owner.resource),
        "kind": owner.resource.kind,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
    }
    same = [each for each in given if each.get("uid") == owner.metadata.uid]
    others = [each for each in given if each not in same]
    if any(each.get("controller") for each in others):
        raise ValueError("an object has one controller: leave it out of ownerReferences or owner=")
    return [*others, (same[0] if same else {}) | reference]


def controller_of(live: Mapping[str, Any]) -> Json | None:
    references = live["metadata"].get("ownerReferences") or ()
    return next((each for each in references if each.get("controller")), None)


async def is_live(client: Client, owner: Object) -> bool:
    with suppress(NotFound):
        live = await client.get_json(owner.resource, owner.key)
        return bool(live["metadata"]["uid"] == owner.metadata.uid)
    return False


async def refuse_to_take(
    client: Client, live: Mapping[str, Any], owner: Object, manager: str, *, adopts: bool
) -> None:
    """Without `adopts`, an object that has no controller must be one that `manager` wrote."""
    if (theirs := controller_of(live)) is None:
        writers = [each.get("manager") for each in live["metadata"].get("managedFields") or ()]
        if adopts or manager in writers:
            return
        why = "was made by someone else"
    else:
        same = refers_to(OwnerReference.model_validate(theirs), owner.resource)
        same = same and theirs["name"] == owner.metadata.name
        # An owner that was made again under its name may take what its predecessor left.
        if theirs["uid"] == owner.metadata.uid or (same and await is_live(client, owner)):
            return
        why = f"belongs to {'a later ' * same}{theirs['kind']} {theirs['name']}"
    raise AlreadyOwned(
        f"{live['kind']} {live['metadata']['name']} {why}, so {owner.resource.kind} {owner.key} "
        "cannot own it. Choose another name"
    )
