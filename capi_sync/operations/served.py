"""Listing a kind that may not be installed, for which a user then needs no right."""

from typing import Any

from capi_sync import Client, Forbidden, NotServed, Store
from capi_sync.decision.source import Kind
from capi_sync.kube.client import Namespaces


async def list_kind(
    client: Client, kind: Kind, namespace: Namespaces = "", *, metadata_only: bool = False
) -> Store[Any]:
    """Unless the kind is optional, it raises NotServed if the server has no such kind."""
    try:
        return await client.list(
            kind.model,
            namespace=namespace,
            selector=kind.selector,
            optional=kind.optional,
            metadata_only=metadata_only,
            page_size=kind.page_size,
        )
    except Forbidden:
        # Authorisation comes before the server looks for the kind, but anyone may discover it.
        try:
            await client.discover(kind.model.resource.group, kind.model.resource.plural)
        except NotServed:
            if kind.optional:
                return Store()
            raise
        except Forbidden:
            pass  # The refusal of the list names the right that is missing.
        raise
