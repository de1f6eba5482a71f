"""All that the manager remembers about each policy, kept in step with the Fleet.

A state begins when the leader first sees a policy's UID, and lasts through edits until the policy
is gone. Each new version queues the Nodes that the policy had a status on, and the policy then
waits until the queued Nodes are decided.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from capi_sync import Change, Objects
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.state import NodeState, moment
from capi_sync.controllers.watches import Watches
from capi_sync.disruption.stored import LET_THROUGH
from capi_sync.sources.policy.prepared import Policy, policy_name


@dataclass
class PolicyState:
    policy: Policy
    first_seen: int
    unfinished: int | None
    """The generation, if an earlier manager left work. It may be in clusters no longer selected."""
    status_written: float = -math.inf
    undecided_since: float | None = None

    def resumes(self, obj: NodeLabelPolicy) -> bool:
        if _unfinished(obj) is None:
            self.unfinished = None
        return obj.metadata.generation == self.unfinished


class PolicyStates:
    def __init__(self, watches: Watches) -> None:
        self.informer: Objects[NodeLabelPolicy] = watches.informers[NodeLabelPolicy]
        self.on_change: list[Callable[[], None]] = []
        """Each is called when a spec, an effective mode or a table changes, or an edit is done."""
        self.wake: Callable[[str], None] = lambda _: None
        """Called with a policy's name when its status on a Node changes."""
        self._watches, self._fleet = watches, watches.fleet
        self._states: dict[str, PolicyState] = {}

    async def start(self) -> None:
        """Begin as the leader, so that work is resumed from the last leader's status."""
        self.informer.subscribe(self._changed)
        for obj in self.informer:
            self._update(obj.key)

    def get(self, name: str) -> PolicyState | None:
        return self._states.get(name)

    def set_uninstalling(self, obj: NodeLabelPolicy, uninstalling: bool) -> None:
        self._fleet.policy_source.uninstalling[obj.metadata.uid] = uninstalling
        self._watches.changed(Change(obj, obj))
        self._update(obj.key)

    def joined_after(self, node: NodeState, name: str) -> bool:
        joined = node.arrival.moment if node.arrival else None
        return joined is not None and joined > self._states[name].first_seen

    def _changed(self, change: Change[NodeLabelPolicy]) -> None:
        self._update(change.key)
        if len({each.metadata.annotations.get(LET_THROUGH) for each in change.versions}) > 1:
            self.notify()

    def _update(self, key: ObjectKey) -> None:
        """The Fleet has heard of the change already, since its handler was subscribed first."""
        name = policy_name(key)
        old, new = self._states.get(name), self._fleet.policies.get(name)
        if (old and old.policy) is new:
            return
        if new is None:
            del self._states[name]
        elif old and old.policy.object.metadata.uid == new.object.metadata.uid:
            old.policy = new
        else:
            self._states[name] = PolicyState(new, moment(), _unfinished(new.object))
        for cluster in self._watches.served.states.values():
            for node in list(cluster.policies.statuses(name)):
                cluster.enqueue(node)
            if new and new.spec.node_selector:
                cluster.enqueue_changing()
            (cluster.policies.wait_for_queued if new else cluster.policies.forget)(name)
        self.notify()

    def notify(self) -> None:
        for handler in self.on_change:
            handler()


def _unfinished(obj: NodeLabelPolicy) -> int | None:
    if (status := obj.status) is None:
        return None
    ready = status.ready is not None and status.ready.status == "True"
    done = ready and status.observed_generation == obj.metadata.generation
    return None if done else obj.metadata.generation
