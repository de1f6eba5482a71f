"""The limiter of each policy, kept in step with the catalog."""

import asyncio

from capi_sync.planning.limiter import Limiter
from capi_sync.planning.policies import Policy


class Limits:
    def __init__(self) -> None:
        self._limiters: dict[str, Limiter] = {}

    def get(self, policy: str) -> Limiter | None:
        return self._limiters.get(policy)

    def policy_changed(self, old: Policy | None, new: Policy | None) -> None:
        if old and new and old.object.metadata.uid == new.object.metadata.uid:
            # What was let through for one spec says nothing about the next.
            self._limiters[new.name].revoke()
        elif new:
            self._limiters[new.name] = Limiter(new.object, asyncio.get_running_loop().time())
        elif old:
            del self._limiters[old.name]
