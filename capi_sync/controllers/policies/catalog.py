"""Tells the fleet of each change to a policy, and says when one really changed."""

from collections.abc import Callable

from capi_sync import Objects
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.fleet.fleet import Fleet
from capi_sync.planning.context import NodeKey
from capi_sync.planning.sources.policy.prepared import Policy, policy_name

Handler = Callable[[Policy | None, Policy | None], None]


class Catalog:
    def __init__(self, informer: Objects[NodeLabelPolicy], fleet: Fleet) -> None:
        self.informer, self.policies, self._fleet = informer, fleet.policies, fleet
        self.uninstalling = fleet.policy_source.is_uninstalling
        self.enqueue: Callable[[NodeKey], None] = lambda _: None
        self._subscribers: list[Handler] = []

    async def start(self) -> None:
        """Begin as the leader, so that holds are resumed from the last leader's status."""
        self.informer.subscribe(lambda change: self._update(change.versions[0]))
        for obj in self.informer:
            self._update(obj)

    def subscribe(self, handler: Handler) -> None:
        """Call `handler` with the old and new version when a spec or an effective mode changes."""
        self._subscribers.append(handler)

    def set_uninstalling(self, obj: NodeLabelPolicy, uninstalling: bool) -> None:
        self._fleet.policy_source.uninstalling[obj.metadata.uid] = uninstalling
        self._update(obj)

    def _update(self, obj: NodeLabelPolicy) -> None:
        old = self.policies.get(name := policy_name(obj.key))
        for key in self._fleet.changed([obj]):
            self.enqueue(key)
        if (new := self.policies.get(name)) is not old:
            for handler in self._subscribers:
                handler(old, new)
