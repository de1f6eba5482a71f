"""The live reads that say whether features may be acted on."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from capi_sync import Client, Forbidden, KubeError, NotFound
from capi_sync.api.core import CustomResourceDefinition
from capi_sync.api.lease import Lease
from capi_sync.api.meta import ObjectKey
from capi_sync.api.nfd import MasterDeployment, NodeFeature, NodeFeatureRule
from capi_sync.decision.context import Workload
from capi_sync.kube.errors import TimedOut
from capi_sync.settings import Settings
from capi_sync.sources.nfd.cluster import ClusterFeatures, master_running, unreadable

NO_RULE_CRD = "the NodeFeatureRule CRD is gone or going"


async def rule_crd_problem(client: Client) -> str | None:
    """Return why an absent rule may not have been deleted. Deleting a CRD deletes its objects."""
    key = ObjectKey("", str(NodeFeatureRule.resource))
    try:
        crd = await client.get(CustomResourceDefinition, key, metadata_only=True)
    except NotFound:
        return NO_RULE_CRD
    except Forbidden:
        return f"only a user who may get the CRD {key} can tell a deleted rule from an uninstall"
    return NO_RULE_CRD if crd.metadata.deletion_timestamp else None


async def sign_of_master(client: Client, namespaces: Sequence[str]) -> str | None:
    """Return what shows that nfd-master is running. What may not be read shows nothing."""
    for namespace in namespaces:
        with suppress(Forbidden):
            for deployment in await client.list(MasterDeployment, namespace=namespace):
                if deployment.runs_master:
                    return f"Deployment {deployment.key} has replicas"
        with suppress(Forbidden, NotFound):
            lease = await client.get(Lease, ObjectKey(namespace, "nfd-master.nfd.kubernetes.io"))
            if lease.spec.held_at(datetime.now(UTC)):
                return f"Lease {lease.key} is held"
    return None


async def read_features(client: Client, settings: Settings, workload: Workload) -> ClusterFeatures:
    """Make both reads once, for a command. A manager's FeatureWatcher repeats them."""
    features = ClusterFeatures(settings, workload)
    features.listed, features.served = True, NodeFeature in workload.stores
    if why := workload.unread.get(NodeFeature) or workload.unread.get(NodeFeatureRule):
        features.obstacle = unreadable(why)
    elif features.served:
        try:
            features.crd_problem = await rule_crd_problem(client)
            sign = await sign_of_master(client, settings.feature_namespace)
            features.obstacle = master_running(sign) if sign else None
        except TimedOut:
            raise
        except KubeError as error:
            features.obstacle = unreadable(error)
    return features
