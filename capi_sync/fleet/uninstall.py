"""The live read that tells the deletion of a policy or a budget from an uninstall."""

from capi_sync import Client, NotFound
from capi_sync.api.core import CustomResourceDefinition, Namespace
from capi_sync.api.meta import Object, ObjectKey


async def is_uninstalling(client: Client, obj: Object) -> bool:
    """Whether the object goes only because its CRD or namespace does. A cache could be late."""
    crd = ObjectKey("", str(obj.resource))
    try:
        containers = [
            (await client.get(CustomResourceDefinition, crd, metadata_only=True)).metadata,
            (
                await client.get(
                    Namespace, ObjectKey("", obj.metadata.namespace), metadata_only=True
                )
            ).metadata,
        ]
    except NotFound:
        return True
    return any(metadata.deletion_timestamp for metadata in containers)
