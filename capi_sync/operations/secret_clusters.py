"""The clusters that are only a labelled Secret, for the commands."""

from capi_sync import Client, Forbidden, NotServed, Store
from capi_sync.api.cluster_secret import ClusterName, ClusterSecret, secret_selector
from capi_sync.cluster_api import Cluster
from capi_sync.decision.source import Kind
from capi_sync.operations.served import list_kind
from capi_sync.settings import Settings


async def add_secret_clusters(
    client: Client, settings: Settings, clusters: Store[Cluster]
) -> list[str]:
    """Add those that no Cluster wins over, and return warnings about what is left out."""
    namespace, selector = settings.namespace, secret_selector(settings.selector)
    try:
        secrets = await client.list(
            ClusterSecret, namespace=namespace, selector=selector, metadata_only=True
        )
        warnings = [warning for each in secrets if (warning := each.warning)]
    except Forbidden:
        if not (clusters.keys() or settings.local_cluster):
            raise
        secrets = Store()
        warnings = ["any cluster that is only a Secret is left out: this user may not list Secrets"]
    taken = clusters.keys()
    # A Cluster that --watch-filter leaves out wins too.
    if (secrets and settings.selector) or not (taken or secrets or settings.local_cluster):
        try:
            taken |= (
                await list_kind(client, Kind(ClusterName), namespace, metadata_only=True)
            ).keys()
        except NotServed:
            # With nothing here at all, the context is probably the wrong one.
            if not secrets:
                raise
    for secret in secrets:
        if (cluster := secret.as_cluster()) and cluster.key not in taken:
            clusters.put(cluster)
    return warnings
