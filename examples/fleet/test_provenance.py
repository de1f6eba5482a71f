from provenance import add_provenance

from capi_sync import Manager
from envtest import eventually


async def test_clusters_that_come_before_or_after_the_manager_are_served(envtest_fleet):
    def cluster_label(workload):
        labels = workload.api.get("Namespace", "default")["metadata"]["labels"]
        return labels.get("example.com/cluster")

    east = envtest_fleet.add_cluster("east")
    async with add_provenance(Manager("provenance", envtest_fleet.management.kubeconfig)).running():
        west = envtest_fleet.add_cluster("west")
        await eventually(lambda: (cluster_label(east), cluster_label(west)) == ("east", "west"))
