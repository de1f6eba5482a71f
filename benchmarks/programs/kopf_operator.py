"""A kopf operator that applies each Machine's managed labels to its Node in the workload cluster.

It takes the cheapest idiomatic road: an async `on.event` handler, which stores no progress on the
Machine, no Events, and replies that it does not parse. kopf watches one cluster, so unlike
capi-sync it never reads a Node: it repairs no drift, and writes every Node again on a restart.
"""

import asyncio
import base64
from typing import Any

import kopf
import yaml
from kubernetes.aio import client, config

_IN_FLIGHT = 16
_DOMAINS = (".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")


@kopf.on.login()
def login(**arguments: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    settings.posting.enabled = False
    api = await config.new_client_from_config()  # type: ignore[no-untyped-call]
    memo.management = _core(api)
    memo.workloads, memo.writers = {}, asyncio.Semaphore(_IN_FLIGHT)


@kopf.on.event("cluster.x-k8s.io", "v1beta2", "machines")
async def sync_labels(event: kopf.RawEvent, body: kopf.Body, memo: kopf.Memo, **_: Any) -> None:
    node = body.status.get("nodeRef", {}).get("name")
    if event["type"] == "DELETED" or not node:
        return
    cluster = body.metadata["namespace"], body.spec["clusterName"]
    if cluster not in memo.workloads:
        memo.workloads[cluster] = asyncio.create_task(_connect(memo.management, *cluster))
    workload = await memo.workloads[cluster]
    labels = {key: value for key, value in body.metadata.labels.items() if _is_managed(key)}
    async with memo.writers:
        response = await workload.patch_node_without_preload_content(
            node,
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": labels}},
            field_manager="kopf",
            force=True,
            _content_type="application/apply-patch+yaml",
        )
        await response.read()
    response.raise_for_status()


def _is_managed(key: str) -> bool:
    domain = key.partition("/")[0]
    return domain == "node-role.kubernetes.io" or f".{domain}".endswith(_DOMAINS)


async def _connect(management: Any, namespace: str, cluster: str) -> Any:
    secret = await management.read_namespaced_secret(f"{cluster}-kubeconfig", namespace)
    kubeconfig = yaml.safe_load(base64.b64decode(secret.data["value"]))
    api = await config.new_client_from_config_dict(kubeconfig)  # type: ignore[no-untyped-call]
    return _core(api)


def _core(api: client.ApiClient) -> client.CoreV1Api:
    # The default looks up proxy settings for every request, which doubles its cost.
    api.configuration.client_session_kwargs = {"trust_env": False}
    return client.CoreV1Api(api)
