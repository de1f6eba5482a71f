"""Lists a workload cluster's Pods in pages, with their workloads and all that these name."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from itertools import chain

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
from capi_sync.kube.client import EVERYTHING, Selection
from capi_sync.kube.errors import TooLarge, Unreachable

PAGE_SIZE = 250
_ONE_BY_ONE = 40
"""Of so many Nodes the Pods are asked for by name. For more, one list of all is quicker."""
_List = Callable[[], Awaitable[list[str]]]


async def read_pods(
    client: Client, nodes: Collection[str] | None = None, *, hurry: bool = False
) -> ClusterPods:
    """With `nodes`, keep only the Pods of those. A failure does not raise: the result says why.

    With `hurry`, lists that do not depend on each other are made at once, in no fixed order.
    """
    grouping = Grouping()
    budgets, workloads, evictions = list[str](), list[str](), list[str]()
    failures: list[str] = []
    read = partial(read_all, client, on_failure=failures.append)
    run = _at_once if hurry else _in_turn

    def add_pod(pod: Pod) -> None:
        if nodes is None or pod.spec.node_name in nodes:
            grouping.add_pod(pod)

    try:
        if nodes is None:
            budgets += await read(PodDisruptionBudget, grouping.add_budget)
        few = nodes is not None and len(nodes) <= _ONE_BY_ONE
        selectors = list(map(on_node, nodes or ())) if few else [EVERYTHING]
        of_pods = await run(partial(read, Pod, add_pod, each) for each in selectors)
        evictions += dict.fromkeys(chain(*of_pods))
        # Pods lead to their owners, and those to theirs. Without Pods, the order does not matter.
        steps = (WORKLOAD_KINDS[:3], WORKLOAD_KINDS[3:]) if selectors else (WORKLOAD_KINDS,)
        for models in steps:
            found = await run(partial(read, each, grouping.add_workload) for each in models)
            for model, why in zip(models, found, strict=True):
                (evictions if model is DaemonSet else workloads).extend(why)
        of_classes = grouping.runtime_classes or nodes is None
        classes = await read(RuntimeClass, grouping.add_runtime_class) if of_classes else []
        workloads += classes if grouping.runtime_classes else []
        if grouping.claims:
            workloads += await read(PersistentVolumeClaim, grouping.add_claim)
        of_volumes = grouping.volumes or nodes is None
        volumes = await read(PersistentVolume, grouping.add_volume) if of_volumes else []
        workloads += volumes if grouping.volumes else []
        pods = grouping.result()
        pods.volume_labels = None if volumes else pods.volume_labels
        pods.runtime_classes = None if classes else pods.runtime_classes
    except (Unreachable, TooManyPods) as error:
        pods, evictions = ClusterPods(), [*evictions, str(error)]
        failures += [str(error)] if isinstance(error, Unreachable) else []
    pods.unread, pods.of_every_node = evictions + workloads + budgets, nodes is None
    pods.evictions_unread, pods.fit_unread = bool(evictions), bool(evictions or workloads)
    pods.failure = next((each for each in evictions + workloads if each in failures), "")
    return pods


def on_node(name: str, *, live: bool = False) -> Selection:
    # Only the watch cache has Pods by Node. An older server would go through every Pod in etcd,
    # for each Node. The scheduler and the kubelet learn of Pods from the same cache.
    return Selection(field_selector=f"spec.nodeName={name}", from_watch_cache=not live)


async def _in_turn(reads: Iterable[_List]) -> list[list[str]]:
    return [await each() for each in reads]


async def _at_once(reads: Iterable[_List]) -> list[list[str]]:
    results = []
    for found in await asyncio.gather(*(each() for each in reads), return_exceptions=True):
        if isinstance(found, BaseException):
            raise found
        results.append(found)
    return results


async def read_all(
    client: Client,
    model: type[ObjectT],
    add: Callable[[ObjectT], None],
    selection: Selection = EVERYTHING,
    *,
    on_failure: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Return why not all could be read. It raises only if the cluster is unreachable.

    A reason that may pass by itself is also given to `on_failure`.
    """
    kind, unparsable = model.resource.kind, 0
    kinds = kind + model.resource.plural[len(kind) :]
    try:
        async for page in client.pages(model, selection, size=PAGE_SIZE):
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
        if not isinstance(error, TooLarge):
            on_failure(str(error))
        return [str(error)]
    return [f"{count(unparsable, kind, kinds)} cannot be parsed"] if unparsable else []
