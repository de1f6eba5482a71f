"""The live read that tells a policy's deletion from an uninstall."""

from capi_sync import Client, NotFound
from capi_sync.api.core import CustomResourceDefinition, Namespace
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy


async def is_uninstalling(client: Client, policy: ObjectKey) -> bool:
    """Whether the policy goes only because its CRD or namespace does. A cache could be late."""
    crd = ObjectKey("", str(NodeLabelPolicy.resource))
    try:
        containers = [
            (await client.get(CustomResourceDefinition, crd, metadata_only=True)).metadata,
            (
                await client.get(Namespace, ObjectKey("", policy.namespace), metadata_only=True)
            ).metadata,
        ]
    except NotFound:
        return True
    return any(metadata.deletion_timestamp for metadata in containers)
