"""One reading of a cluster's features, for the commands."""

from collections.abc import Sequence

from capi_sync import Client, KubeError, NotServed, Store
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.controllers.nfd.probes import rule_crd_problem, sign_of_master
from capi_sync.controllers.nfd.state import (
    PAGE_SIZE,
    ClusterFeatures,
    master_running,
    rule_set,
    unreadable,
)
from capi_sync.planning.sources.nfd.filtering import KeyFilter


async def read_features(
    client: Client, keys: KeyFilter, proposed: Sequence[NodeFeatureRule] = ()
) -> ClusterFeatures:
    try:
        try:
            objects = await client.list(NodeFeature, page_size=PAGE_SIZE)
        except NotServed:
            return ClusterFeatures(keys, rules=rule_set(Store(), None), served=False)
        rules = await client.list(NodeFeatureRule, optional=True)
        crd_problem = await rule_crd_problem(client)
        sign = await sign_of_master(client, keys.settings.feature_namespace[0])
    except KubeError as error:
        return ClusterFeatures(keys, obstacle=unreadable(error))
    obstacle = master_running(sign) if sign else None
    return ClusterFeatures(
        keys, objects, rule_set(rules, crd_problem, None, proposed), obstacle=obstacle
    )
