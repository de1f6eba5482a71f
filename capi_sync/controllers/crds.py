"""Keeps a manager from starting on an earlier release's CRDs, which would refuse what it writes.

A CRD is out of date if it lacks a field that the models have. The server's OpenAPI document shows
that, and anyone may read it. The document follows a CRD by a few seconds, so the manager looks for
a while before it gives up. A kind that is not served at all is left to its watch.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import structlog

from capi_sync import Client, Forbidden, KubeError, NotServed
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.cluster_secret import CLUSTER_LABEL, ClusterSecret
from capi_sync.api.crd_schema import Schema, schema_of
from capi_sync.api.meta import Object
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.text import some
from capi_sync.runtime.failures import StartupError
from capi_sync.settings import Settings

PATIENCE = 10.0
INTERVAL = 0.5


async def require_current_crds(client: Client) -> None:
    log, now = structlog.get_logger(), asyncio.get_running_loop().time
    deadline, missing = now() + PATIENCE, list[str]()
    while True:
        try:
            known, missing = missing, await _missing_on_server(client)
            if not missing:
                return
            if not known:
                log.info("waiting for the CRDs to be upgraded", missing=some(missing))
        except KubeError as error:
            # A server that does not show its schemas is no reason to leave the Nodes alone.
            if not missing and (isinstance(error, Forbidden) or now() >= deadline):
                log.warning("cannot tell whether the CRDs are up to date", error=str(error))
                return
        if missing and now() >= deadline:
            raise StartupError(
                f"the CRDs are from an earlier release, and lack {some(missing)}. Upgrade them "
                "with `capi-sync crds | kubectl apply -f -`, or with Helm or kustomize if that "
                "installed them"
            )
        await asyncio.sleep(INTERVAL)


async def require_a_fleet(client: Client, settings: Settings) -> None:
    """With no Cluster API, no CRD of ours and no labelled Secret, the context is the wrong one."""
    with suppress(NotServed):
        await client.discover(NodeLabelPolicy.resource.group, NodeLabelPolicy.resource.plural)
        return
    if not await client.list(
        ClusterSecret, namespace=settings.namespace, selector=CLUSTER_LABEL, metadata_only=True
    ):
        await client.api_version(Cluster.resource)


@cache
def wanted_schema(model: type[Object]) -> Schema:
    return schema_of(model, partial=False)


async def _missing_on_server(client: Client) -> list[str]:
    missing: list[str] = []
    for model in (NodeLabelPolicy, NodeChangeBudget):
        with suppress(NotServed):
            served = await client.schema(model.resource)
            missing += missing_fields(wanted_schema(model), served, model.resource.kind)
    return missing


def missing_fields(wanted: Schema, served: Schema, path: str) -> Iterator[str]:
    for name, field in wanted.get("properties", {}).items():
        if name in served.get("properties", {}):
            yield from missing_fields(field, served["properties"][name], f"{path}.{name}")
        elif not served.get("x-kubernetes-preserve-unknown-fields"):
            yield f"{path}.{name}"
    for inner in ("items", "additionalProperties"):
        if isinstance(wanted.get(inner), dict) and isinstance(served.get(inner), dict):
            yield from missing_fields(wanted[inner], served[inner], path)
