"""All that the manager remembers about each policy, kept in step with the Fleet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capi_sync import Change, Objects
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.state import NodeState, moment, now, young
from capi_sync.controllers.watches import Watches
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.limits.limiter import Limiter
from capi_sync.planning.sources.policy.prepared import Policy, policy_name


@dataclass
class PolicyState:
    policy: Policy
    limiter: Limiter
    first_seen: int
    generation_seen: int = 0
    observed: bool = False
    """An earlier manager had acted on this generation already."""
    status_written: float = -math.inf
    undecided_since: float | None = None


class PolicyStates(Collector):
    def __init__(self, watches: Watches) -> None:
        self.informer: Objects[NodeLabelPolicy] = watches.informers[NodeLabelPolicy]
        self.on_change: list[Callable[[], None]] = []
        """Each is called when a spec or an effective mode changes."""
        self.wake: Callable[[str], None] = lambda _: None
        """Called with a policy's name when its status on a Node changes."""
        self._watches, self._fleet = watches, watches.fleet
        self._states: dict[str, PolicyState] = {}

    async def start(self) -> None:
        """Begin as the leader, so that holds are resumed from the last leader's status."""
        self.informer.subscribe(lambda change: self._update(change.key))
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

    def is_new(self, state: NodeState, node: Node, ledger: Ledger, name: str) -> bool:
        """A Node that is new to a policy has no Pods to lose, so it never waits."""
        if state.arrival is None or not young(node):
            return False
        seen = self._states[name]
        if state.arrival.moment is not None:
            return state.arrival.moment > seen.generation_seen
        # It was there when the cluster connected, so it may have joined while nobody watched.
        born, made = (
            node.metadata.creation_timestamp,
            seen.policy.object.metadata.creation_timestamp,
        )
        return seen.observed and not ledger.sources and bool(born and made and born > made)

    def collect(self) -> Iterator[Metric]:
        about = "Nodes whose change waits for `capi-sync approve`"
        held = GaugeMetricFamily("capi_sync_held_nodes", about, labels=["policy"])
        for state in self._states.values():
            hold = state.limiter.hold
            held.add_metric([str(state.policy.object.key)], hold.nodes if hold else 0)
        yield held

    def _update(self, key: ObjectKey) -> None:
        """The Fleet has heard of the change already, since its handler was subscribed first."""
        name = policy_name(key)
        old, new = self._states.get(name), self._fleet.policies.get(name)
        if (old and old.policy) is new:
            return
        if new is None:
            del self._states[name]
        else:
            self._states[name] = self._next_state(old, new)
        for cluster in self._watches.served.states.values():
            for node in list(cluster.policies.statuses(name)):
                cluster.enqueue(node)
            (cluster.policies.wait_for_queued if new else cluster.policies.forget)(name)
        for handler in self.on_change:
            handler()

    def _next_state(self, state: PolicyState | None, new: Policy) -> PolicyState:
        obj, old = new.object, state.policy if state else None
        if state is None or state.policy.object.metadata.uid != obj.metadata.uid:
            state = PolicyState(new, Limiter(obj, now(), self._fleet.settings.shard), moment())
        # What was let through for one spec says nothing about the next.
        state.limiter.revoke()
        state.policy = new
        if old is None or (old.version, old.spec) != (new.version, new.spec):
            state.generation_seen = moment()
            observed = obj.status.observed_generation if obj.status else None
            state.observed = observed == obj.metadata.generation
        return state
