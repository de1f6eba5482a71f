"""One reading of a cluster's features, for the commands."""

from collections.abc import Sequence

from capi_sync.api.meta import ObjectT
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.controllers.features.probes import doubt_about_rules, sign_of_master
from capi_sync.controllers.features.state import (
    PAGE_SIZE,
    ClusterFeatures,
    master_running,
    rule_set,
    unreadable,
)
from capi_sync.kube.client import Client
from capi_sync.kube.errors import KubeError, NotServed
from capi_sync.planning.features.filtering import KeyFilter
from capi_sync.runtime.store import Store


async def read_features(
    client: Client, keys: KeyFilter, proposed: Sequence[NodeFeatureRule] = ()
) -> ClusterFeatures:
    try:
        if (objects := await _list(client, NodeFeature)) is None:
            return ClusterFeatures(keys, rules=rule_set(Store(), None), served=False)
        rules = await _list(client, NodeFeatureRule)
        rules = Store() if rules is None else rules
        doubt = await doubt_about_rules(client)
        sign = await sign_of_master(client, keys.settings.feature_namespace[0])
    except KubeError as error:
        return ClusterFeatures(keys, obstacle=unreadable(error))
    obstacle = master_running(sign) if sign else None
    return ClusterFeatures(keys, objects, rule_set(rules, doubt, None, proposed), obstacle=obstacle)


async def _list(client: Client, model: type[ObjectT]) -> Store[ObjectT] | None:
    pages = client.pages(model, size=PAGE_SIZE)
    try:
        return Store([item async for page in pages for item in page.items])
    except NotServed:
        return None
