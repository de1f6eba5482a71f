"""Owner references: the one that a child gets, and the checks that keep it from harm."""

from collections.abc import Mapping
from typing import Any

from capi_sync.api.meta import Object, ObjectKey
from capi_sync.kube.client import Client
from capi_sync.kube.errors import AlreadyOwned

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


def refuse_to_take(live: Mapping[str, Any], key: ObjectKey, owner: Object) -> None:
    # An owner that was made again under its name may take what its predecessor left.
    ours = owner.resource.group, owner.resource.kind, owner.metadata.name
    for each in live["metadata"].get("ownerReferences") or ():
        theirs = each["apiVersion"].rpartition("/")[0], each["kind"], each["name"]
        if each.get("controller") and theirs != ours:
            raise AlreadyOwned(
                f"{live['kind']} {key} belongs to {each['kind']} {each['name']}, so "
                f"{owner.resource.kind} {owner.metadata.name} cannot own it. Choose another name"
            )
