"""The management cluster's side of many stand-in clusters."""

import yaml

from benchmarks import objects
from benchmarks.fleet import CAPI, MACHINES
from benchmarks.objects import NAMESPACE, Json
from benchmarks.plane import Plane
from benchmarks.session import each, patch


def name_of(number: int) -> str:
    return f"cluster-{number}"


async def populate(plane: Plane, numbers: range, nodes: int) -> None:
    """Create running Clusters, each with a MachineDeployment and so many Machines."""
    clusters, groups = zip(*(objects.cluster(name_of(each)) for each in numbers), strict=True)
    running = {"status": {"initialization": {"controlPlaneInitialized": True}}}
    await plane.create(f"{CAPI}/clusters", (each | running for each in clusters))
    await plane.create(f"{CAPI}/machinedeployments", groups)
    indexes = range(numbers.start * nodes, numbers.stop * nodes)
    await plane.create(MACHINES, (objects.machine(n, name_of(n // nodes)) for n in indexes))


async def connect(plane: Plane, ports: list[int]) -> None:
    kubeconfig = yaml.safe_load(plane.environment.kubeconfig.read_text())
    text = plane.environment.kubeconfig.read_text()

    async def apply(number: int) -> None:
        server = f"https://127.0.0.1:{ports[number]}/{number}"
        own = text.replace(kubeconfig["clusters"][0]["cluster"]["server"], server)
        secret: Json = objects.secret(own, name_of(number))
        path = f"/api/v1/namespaces/{NAMESPACE}/secrets/{secret['metadata']['name']}"
        await patch(plane.session, f"{path}?fieldManager=bench", secret, "apply-patch+yaml")

    await each(range(len(ports)), apply)
