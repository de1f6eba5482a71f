"""Lists a workload cluster's Pods in pages, with the owners and volumes that they name."""

from collections.abc import Callable

from capi_sync import Client, Forbidden, KubeError
from capi_sync.api.meta import ObjectT
from capi_sync.api.pods import DaemonSet, PersistentVolume, PersistentVolumeClaim, Pod
from capi_sync.api.store import Unparsable
from capi_sync.api.text import count
from capi_sync.impact.grouping import Grouping, TooManyPods
from capi_sync.impact.pods import ClusterPods
from capi_sync.kube.errors import Unreachable

PAGE_SIZE = 250


async def read_pods(client: Client, *, only_daemon_sets: bool = False) -> ClusterPods:
    """A failure does not raise. The result says what is missing, since the plan itself stands."""
    grouping, unread = Grouping(), list[str]()

    async def read(model: type[ObjectT], add: Callable[[ObjectT], None]) -> list[str]:
        kind, unparsable = model.resource.kind, 0
        try:
            async for page in client.pages(model, size=PAGE_SIZE):
                for item in page.items:
                    if isinstance(item, Unparsable):
                        unparsable += 1
                    else:
                        add(item)
                if unparsable > PAGE_SIZE:
                    return [f"more than {PAGE_SIZE} {kind}s cannot be parsed"]
        except Forbidden:
            return [f"its kubeconfig may not list {kind}s"]
        except Unreachable:
            raise  # Each further list would take as long.
        except KubeError as error:
            return [str(error)]
        return [f"{count(unparsable, kind)} cannot be parsed"] if unparsable else []

    try:
        if not only_daemon_sets:
            unread += await read(Pod, grouping.add_pod)
        unread += await read(DaemonSet, grouping.add_daemon_set)
        if grouping.claims:
            unread += await read(PersistentVolumeClaim, grouping.add_claim)
        if grouping.volumes:
            unread += await read(PersistentVolume, grouping.add_volume)
        for model in grouping.owner_kinds():
            # Without these, the impact is the same and is named after a nearer owner.
            await read(model, grouping.add_owner)
        return grouping.result(unread)
    except (Unreachable, TooManyPods) as error:
        return ClusterPods(unread=[*unread, str(error)])
