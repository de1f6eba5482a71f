"""Running capi-sync's client and runtime inside an async test."""

import asyncio
from contextlib import asynccontextmanager

import yaml

from capi_sync.kube.client import Client
from capi_sync.kube.config.kubeconfig import find_kubeconfig
from capi_sync.kube.transport import ClientOptions

EXEC_VERSION = "client.authentication.k8s.io/v1beta1"


def connect(kubeconfig, **options):
    return Client(find_kubeconfig(kubeconfig, environ={}), ClientOptions(**options))


def edited(kubeconfig, *, user=None, **cluster):
    """A kubeconfig's text, with its user replaced and fields of its cluster changed."""
    config = yaml.safe_load(kubeconfig.read_text())
    if user is not None:
        config["users"][0]["user"] = user
    changes = {name.replace("_", "-"): value for name, value in cluster.items()}
    config["clusters"][0]["cluster"] |= changes
    return yaml.safe_dump(config)


def user_of(kubeconfig):
    return yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]


def a_node(name, **metadata):
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **metadata}}


def issue_token(plane, name):
    """Create a ServiceAccount that may do anything, and return a token for it."""
    plane.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    plane.api.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
    )
    path = f"/api/v1/namespaces/default/serviceaccounts/{name}/token"
    return plane.api.request("POST", path, {"spec": {}})["status"]["token"]


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return result


@asynccontextmanager
async def running(coroutine):
    """Run a coroutine for the length of the block. Its failure fails the test."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(coroutine)
        yield task
        task.cancel()
