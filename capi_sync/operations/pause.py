"""Pausing the whole fleet, by an annotation on the built-in budget."""

import time
from contextlib import suppress

from capi_sync import Client, Conflict, NotFound
from capi_sync.api.budget import BUILT_IN, NodeChangeBudget, built_in_manifest
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import header_of
from capi_sync.decision.evidence import timestamp
from capi_sync.decision.keys import MANAGER, PAUSED_ANNOTATION
from capi_sync.operations.user import user_name

_BUDGET = header_of(NodeChangeBudget.resource)
"""A budget whose spec cannot be parsed can be paused too."""


async def set_paused(client: Client, system_namespace: str, *, paused: bool) -> bool:
    """Return whether that changed anything."""
    key = ObjectKey(system_namespace, BUILT_IN)
    try:
        live = await client.get(_BUDGET, key)
    except NotFound:
        live = None
    if paused == (live is not None and PAUSED_ANNOTATION in live.metadata.annotations):
        return False
    annotations = {PAUSED_ANNOTATION: await _signature(client) if paused else None}
    if live is None:
        manifest = built_in_manifest(system_namespace)
        manifest["metadata"]["annotations"] = annotations
        with suppress(Conflict):  # A manager may have just created it.
            await client.create(_BUDGET, manifest)
            return True
    patch = {"metadata": {"annotations": annotations}}
    await client.patch(_BUDGET, key, patch, manager=f"{MANAGER}-pause")
    return True


async def _signature(client: Client) -> str:
    user = await user_name(client)
    return f"since {timestamp(time.time())}" + (f", by {user}" if user else "")
