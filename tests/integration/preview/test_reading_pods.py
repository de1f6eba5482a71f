"""What it costs an API server to read the Pods of a few Nodes."""

import re

from capi_sync.fleet.pods import read_pods
from envtest import eventually
from tests.support.clients import connect
from tests.support.pods import a_pod


def lists_of_pods_in_etcd(plane):
    metrics = plane.api.request("GET", "/metrics")
    return int(re.search(r'(?m)^apiserver_storage_list_total{.*resource="pods"} (\d+)', metrics)[1])


async def test_the_pods_of_a_few_nodes_are_not_searched_for_in_etcd(workload):
    for node in "abc":
        workload.api.create(a_pod(f"on-{node}", node))
    before = lists_of_pods_in_etcd(workload)

    async with connect(workload.kubeconfig) as client:

        async def finds_both():
            pods = await read_pods(client, {"a", "b"})
            return {each.name for each in pods.groups} == {"on-a", "on-b"}

        await eventually(finds_both)
    assert lists_of_pods_in_etcd(workload) == before
