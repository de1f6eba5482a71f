"""Finds the Pods that a NoExecute taint would evict in spite of a PodDisruptionBudget, and evicts
them through the API, which honours that budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from capi_sync import ApiError, Client, Conflict, Forbidden, KubeError, NotFound
from capi_sync.api.health import NodeHealth
from capi_sync.api.meta import ObjectKey, ObjectT
from capi_sync.api.pods import Pod, PodDisruptionBudget
from capi_sync.api.text import some
from capi_sync.decision.keys import EVICTING, OUT_OF_SERVICE, Key
from capi_sync.disruption.evictions import Found, Look
from capi_sync.fleet.pods import on_node, read_all
from capi_sync.impact.fit import NodeTaint, tolerates
from capi_sync.impact.judge import evicted_by
from capi_sync.kube.errors import Unreachable

MOST_OBJECTS = 20_000
"""Of a cluster's PodDisruptionBudgets, and of one Node's Pods."""


class _TooMany(KubeError):
    pass


@dataclass
class Evictor:
    """It serves one pass over a cluster's Nodes, so the budgets are read once."""

    client: Client
    budgets: dict[str, list[PodDisruptionBudget]] = field(default_factory=dict)
    """By namespace."""
    unread: str = ""

    @classmethod
    async def start(cls, client: Client) -> Self:
        found, unread = list[PodDisruptionBudget](), ""
        try:
            unread = "".join(await read_all(client, PodDisruptionBudget, _adding_to(found)))
        except (Unreachable, _TooMany) as error:
            unread = str(error)
        evictor = cls(client, unread=unread)
        for each in found:
            evictor.budgets.setdefault(each.metadata.namespace, []).append(each)
        return evictor

    async def look(self, look: Look, may_evict: Callable[[], bool]) -> Found:
        """`may_evict` is asked before each eviction, since a pause or a revert may have come."""
        try:
            if not (self.budgets or self.unread) or await self._is_out_of_service(look):
                return Found(pods_left=False)
            pods = list[Pod]()
            why = await read_all(self.client, Pod, _adding_to(pods), on_node(look.node, live=True))
        except KubeError as error:
            return Found(None, str(error))
        threatened = [each for each in pods if _is_threatened(each, look.taints)]
        if why or (threatened and self.unread):
            return Found(None, f"it is not known what protects the Pods: {[*why, self.unread][0]}")
        covered = [each for each in threatened if self._covering(each)]
        if not look.evicts:
            return Found(pods_left=bool(covered))

        refusals, progressed = [], False
        for pod in covered:
            if not may_evict():
                return Found(pods_left=True, progressed=progressed)
            if refusal := await self._evict(pod):
                refusals.append(refusal)
            else:
                # One that tolerates our taint may come back, and be evicted again for ever.
                progressed |= not any(tolerates(e, _taint(EVICTING)) for e in pod.spec.tolerations)
        return Found(bool(refusals), min(refusals, default=""), progressed)

    async def _is_out_of_service(self, look: Look) -> bool:
        """That taint frees the volumes of a Node that is down, whose Pods can never end."""
        if OUT_OF_SERVICE not in look.taints:
            return False
        return not (await self.client.get(NodeHealth, ObjectKey("", look.node))).ready

    def _covering(self, pod: Pod) -> list[str]:
        found = self.budgets.get(pod.metadata.namespace, ())
        return sorted(str(each.key) for each in found if each.covers(pod.labels))

    async def _evict(self, pod: Pod) -> str:
        """Return why it is refused."""
        budgets = f"PodDisruptionBudget {some(self._covering(pod), 2)}"
        try:
            await self.client.evict(Pod, pod.key, uid=pod.metadata.uid)
        except NotFound:
            pass
        except Conflict:
            return f"a Pod of {budgets} has changed meanwhile"
        except ApiError as error:
            if isinstance(error, Forbidden) and not error.by_admission:
                return f"its kubeconfig may not create pods/eviction, which {budgets} needs"
            if error.code == 429 and not error.by_admission:
                return f"{budgets} allows no eviction"
            return f"a Pod of {budgets} cannot be evicted: {error.message}"
        except KubeError as error:
            return str(error)
        return ""


def _adding_to(found: list[ObjectT]) -> Callable[[ObjectT], None]:
    def add(each: ObjectT) -> None:
        if len(found) >= MOST_OBJECTS:
            raise _TooMany(f"a list has more than {MOST_OBJECTS:,} Pods or PodDisruptionBudgets")
        found.append(each)

    return add


def _taint(key: Key, value: str = "") -> NodeTaint:
    name, _, effect = key.name.rpartition(":")
    return NodeTaint(name, value, effect)


def _is_threatened(pod: Pod, taints: Mapping[Key, str]) -> bool:
    if pod.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp:
        return False
    wanted = [_taint(key, value) for key, value in taints.items()]
    return pod.mirror is None and bool(evicted_by(wanted, pod.spec.tolerations))
