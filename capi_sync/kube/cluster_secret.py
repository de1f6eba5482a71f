"""The Secrets that hold a workload cluster's kubeconfig: Cluster API's, and one of our own."""

import base64
from contextlib import suppress

from capi_sync.api.cluster_api import CLUSTER_NAME_LABEL
from capi_sync.api.cluster_secret import CLUSTER_LABEL, ClusterName, secret_key
from capi_sync.api.core import Secret
from capi_sync.api.meta import ObjectKey, ObjectMeta
from capi_sync.kube.client import Client
from capi_sync.kube.config.kubeconfig import Kubeconfig, parse_kubeconfig
from capi_sync.kube.errors import KubeconfigError, NotFound, NotServed

OWN = "-capi-sync"
"""Follows the cluster's name in that of our own Secret."""


class NoKubeconfig(KubeconfigError):
    """The Secret does not exist, which is normal while a cluster is being created."""


class _LabelledSecret(Secret):
    metadata: ObjectMeta


async def read_cluster_kubeconfig(
    client: Client, cluster: ObjectKey, *, allow_exec: bool, prefer_own: bool
) -> Kubeconfig:
    """If our own Secret is broken or cannot be read, that is an error and the other is not used."""
    secret = await _own_secret(client, cluster) if prefer_own else None
    try:
        secret = secret or await client.get(Secret, secret_key(cluster))
    except NotFound:
        raise NoKubeconfig(
            f"Secret {secret_key(cluster)} does not exist. The control plane provider creates it; "
            "without one, store the cluster's kubeconfig there under the key 'value'"
        ) from None
    origin = f"Secret {secret.key}"
    if "value" not in secret.data:
        raise KubeconfigError(f"{origin} has no key 'value'. Store the kubeconfig under that key")
    return parse_kubeconfig(base64.b64decode(secret.data["value"]), origin, trusted=allow_exec)


async def cluster_exists(client: Client, key: ObjectKey) -> bool:
    with suppress(NotFound, NotServed):
        return bool(await client.get(ClusterName, key, metadata_only=True))
    return False


async def _own_secret(client: Client, cluster: ObjectKey) -> Secret | None:
    """A cluster that is named NAME-capi-sync has a Secret of the same name, and keeps it."""
    namesake = ObjectKey(cluster.namespace, cluster.name + OWN)
    try:
        secret = await client.get(_LabelledSecret, secret_key(namesake))
    except NotFound:
        return None
    # Cluster API's label also tells while the Secret exists without its Cluster, as in a move.
    labels = secret.metadata.labels
    marked = labels.get(CLUSTER_LABEL) == "true" or labels.get(CLUSTER_NAME_LABEL) == namesake.name
    return None if marked or await cluster_exists(client, namesake) else secret
