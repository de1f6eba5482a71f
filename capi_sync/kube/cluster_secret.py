"""The Secret in which Cluster API keeps a workload cluster's kubeconfig."""

import base64

from capi_sync.api.core import Secret
from capi_sync.api.meta import ObjectKey
from capi_sync.kube.client import Client
from capi_sync.kube.config.kubeconfig import Kubeconfig, parse_kubeconfig
from capi_sync.kube.errors import KubeconfigError, NotFound

SUFFIX = "-kubeconfig"


class NoKubeconfig(KubeconfigError):
    """The Secret does not exist, which is normal while a cluster is being created."""


async def read_cluster_kubeconfig(
    client: Client, cluster: ObjectKey, *, allow_exec: bool
) -> Kubeconfig:
    key = ObjectKey(cluster.namespace, cluster.name + SUFFIX)
    origin = f"Secret {key}"
    try:
        secret = await client.get(Secret, key)
    except NotFound:
        raise NoKubeconfig(
            f"{origin} does not exist. The control plane provider creates it; "
            "without one, store the cluster's kubeconfig there under the key 'value'"
        ) from None
    if "value" not in secret.data:
        raise KubeconfigError(f"{origin} has no key 'value'. Store the kubeconfig under that key")
    return parse_kubeconfig(base64.b64decode(secret.data["value"]), origin, trusted=allow_exec)
