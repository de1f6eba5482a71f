"""Follows the open changes through their records, stage by stage, until all have ended."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from typing import NamedTuple, get_args

from capi_sync import Client, Forbidden, KubeError, NotFound
from capi_sync.api.change import OPEN, ClusterProgress, NodeChange, Phase
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import header_of
from capi_sync.kube.errors import NotServed, Unauthorized

INTERVAL = 0.5
FIRST_PATIENCE = 3.0
"""Seconds for the manager to record a change that has only just been made."""


class StageProgress(NamedTuple):
    change: str
    stage: str
    """Empty if no budget has stages."""
    phase: Phase
    done: int
    nodes: int
    why: str


class Progress(NamedTuple):
    records: list[NodeChange]
    """All that have been open at some time since the start."""
    failure: str = ""
    """Why these may be out of date."""


def stages_of(record: NodeChange, wanted: Callable[[str], bool]) -> list[StageProgress]:
    stages = defaultdict[tuple[int, str], list[ClusterProgress]](list)
    for each in record.status.clusters:
        if wanted(each.name):
            stages[each.place, each.stage].append(each)
    found = []
    for (_, stage), own in sorted(stages.items()):
        phase: Phase = min((each.phase for each in own), key=get_args(Phase).index)
        why = max(each.why for each in own if each.phase == phase)
        done, waiting = sum(each.done for each in own), sum(each.waiting for each in own)
        found.append(StageProgress(record.metadata.name, stage, phase, done, done + waiting, why))
    return found


async def follow(
    client: Client, namespace: str, wanted: Callable[[str], bool]
) -> AsyncIterator[Progress]:
    """It only lists and gets, as the other commands do, and outlasts an outage."""
    versions, shown, began = dict[ObjectKey, str](), dict[ObjectKey, NodeChange](), time.time()
    while True:
        try:
            changed = await _changed(client, namespace, versions)
        except (Forbidden, Unauthorized, NotServed):
            raise
        except KubeError as error:
            yield Progress(list(shown.values()), str(error))
        else:
            shown = {key: each for key, each in shown.items() if key in versions}
            shown |= {e.key: e for e in changed if e.key in shown or _is_open(e, wanted)}
            yield Progress(list(shown.values()))
            patient = not shown and time.time() < began + FIRST_PATIENCE
            if not (patient or any(_is_open(each, wanted) for each in shown.values())):
                return
        await asyncio.sleep(INTERVAL)


def _is_open(record: NodeChange, wanted: Callable[[str], bool]) -> bool:
    return any(each.phase in OPEN and wanted(each.name) for each in record.status.clusters)


async def _changed(
    client: Client, namespace: str, versions: dict[ObjectKey, str]
) -> Collection[NodeChange]:
    """Return the records whose version is new, and bring `versions` up to date."""
    if versions:
        model = header_of(NodeChange.resource)
        headers = await client.list(model, namespace=namespace, metadata_only=True)
        latest = {each.key: each.metadata.resource_version for each in headers}
        changed = []
        for key in (key for key, version in latest.items() if versions.get(key) != version):
            with suppress(NotFound):
                changed.append(await client.get(NodeChange, key))
    else:
        changed = list(await client.list(NodeChange, namespace=namespace))
        latest = {each.key: each.metadata.resource_version for each in changed}
    versions.clear()
    versions.update(latest)
    return changed
