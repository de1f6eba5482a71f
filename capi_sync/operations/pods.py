"""Lists a workload cluster's Pods in pages, with their workloads and all that these name."""

from collections.abc import Callable

from capi_sync import Client, Forbidden, KubeError
from capi_sync.api.meta import ObjectT
from capi_sync.api.pods import (
    DaemonSet,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    RuntimeClass,
)
from capi_sync.api.store import Unparsable
from capi_sync.api.text import count
from capi_sync.impact.grouping import WORKLOAD_KINDS, Grouping, TooManyPods
from capi_sync.impact.pods import ClusterPods
from capi_sync.kube.errors import Unreachable

PAGE_SIZE = 250


async def read_pods(client: Client, *, only_daemon_sets: bool = False) -> ClusterPods:
    """A failure does not raise. The result says what is missing, since the plan itself stands."""
    grouping, unread, about_evictions = Grouping(), list[str](), list[str]()

    async def read(model: type[ObjectT], add: Callable[[ObjectT], None]) -> list[str]:
        kind, unparsable = model.resource.kind, 0
        kinds = kind + model.resource.plural[len(kind) :]
        try:
            async for page in client.pages(model, size=PAGE_SIZE):
                for item in page.items:
                    if isinstance(item, Unparsable):
                        unparsable += 1
                    else:
                        add(item)
                if unparsable > PAGE_SIZE:
                    return [f"more than {PAGE_SIZE} {kinds} cannot be parsed"]
        except Forbidden:
            return [f"its kubeconfig may not list {kinds}"]
        except Unreachable:
            raise  # Each further list would take as long.
        except KubeError as error:
            return [str(error)]
        return [f"{count(unparsable, kind, kinds)} cannot be parsed"] if unparsable else []

    try:
        if not only_daemon_sets:
            unread += await read(PodDisruptionBudget, grouping.add_budget)
            about_evictions += await read(Pod, grouping.add_pod)
        about_evictions += await read(DaemonSet, grouping.add_workload)
        for model in () if only_daemon_sets else WORKLOAD_KINDS[1:]:
            unread += await read(model, grouping.add_workload)
        if grouping.runtime_classes:
            unread += await read(RuntimeClass, grouping.add_runtime_class)
        if grouping.claims:
            unread += await read(PersistentVolumeClaim, grouping.add_claim)
        if grouping.volumes:
            unread += await read(PersistentVolume, grouping.add_volume)
        pods = grouping.result()
    except (Unreachable, TooManyPods) as error:
        pods, about_evictions = ClusterPods(), [*about_evictions, str(error)]
    pods.unread, pods.evictions_unread = about_evictions + unread, bool(about_evictions)
    return pods
