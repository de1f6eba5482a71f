"""The listed policies, prepared as a manager has them once it has caught up."""

from collections.abc import Set
from contextlib import suppress

from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.policies.finalizer import is_uninstalling
from capi_sync.kube.client import Client
from capi_sync.kube.errors import Forbidden
from capi_sync.planning.protected import ProtectedKeys
from capi_sync.planning.sources.policy.prepared import PolicySet, effective_mode, prepare
from capi_sync.settings import Settings
from capi_sync.store import Store


async def read_uninstalling(
    client: Client, policies: Store[NodeLabelPolicy]
) -> frozenset[ObjectKey]:
    uninstalling = set()
    for policy in policies:
        # A reader who may not see the CRD is shown the worse case: that the keys go.
        with suppress(Forbidden):
            if policy.metadata.deletion_timestamp and await is_uninstalling(client, policy.key):
                uninstalling.add(policy.key)
    return frozenset(uninstalling)


def prepare_all(
    policies: Store[NodeLabelPolicy], uninstalling: Set[ObjectKey], settings: Settings
) -> PolicySet:
    protected, prepared = ProtectedKeys(settings.allow_keys), PolicySet()
    for policy in policies:
        mode = effective_mode(policy, uninstalling=policy.key in uninstalling)
        prepared.put(prepare(policy, mode, settings.system_namespace, protected))
    return prepared
