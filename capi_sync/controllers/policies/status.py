"""Writing a policy's status: only on change, at a bounded rate, and never ahead of the work."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import Condition, PolicyStatus
from capi_sync.planning.keys import MANAGER
from capi_sync.planning.limiter import Limiter
from capi_sync.planning.summary import Summary
from capi_sync.runtime.cache import ClusterCache

INTERVAL = 1.0
"""The least time between two writes of one policy's status."""
PATIENCE = 5.0
"""How long a new generation's Nodes may be undecided before status says so."""
RESTART_PATIENCE = 60.0
"""The same for a generation that status has seen, so that a restart does not flap Ready."""


@dataclass
class _Clock:
    written: float = -INTERVAL
    undecided_since: float | None = None


class StatusWriter:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._clocks: dict[ObjectKey, _Clock] = {}

    def forget(self, key: ObjectKey) -> None:
        self._clocks.pop(key, None)

    async def write(
        self, obj: NodeLabelPolicy, summary: Summary, limiter: Limiter, *, decided: bool
    ) -> NodeLabelPolicy | float | None:
        """Return the written policy, or the seconds until a write is due, or None if none is."""
        now = asyncio.get_running_loop().time()
        clock = self._clocks.setdefault(obj.key, _Clock())
        old = obj.status or PolicyStatus()
        if decided:
            clock.undecided_since = None
        else:
            clock.undecided_since = clock.undecided_since or now
            seen = old.observed_generation == obj.metadata.generation
            patience = RESTART_PATIENCE if seen else PATIENCE
            if now - clock.undecided_since < patience and limiter.hold == old.hold:
                return INTERVAL
        new = _status(obj, old, summary, limiter, decided)
        # Other controllers may keep conditions of their own.
        if new == old.model_copy(update={"conditions": (old.ready,)}):
            return None
        if now - clock.written < INTERVAL:
            return clock.written + INTERVAL - now

        clock.written = now
        body = {
            "metadata": {**obj.key._asdict(), "uid": obj.metadata.uid},
            "status": new.model_dump(mode="json", by_alias=True, exclude_none=True),
        }
        written = await self._cache.client.apply(
            NodeLabelPolicy, body, manager=MANAGER, force=True, subresource="status"
        )
        if summary.reason not in ("Progressing", old.ready and old.ready.reason):
            events = self._cache.events
            (events.normal if summary.ready else events.warning)(
                obj, summary.reason, summary.message
            )
            log = structlog.get_logger()
            log.info(
                "policy status", policy=str(obj.key), reason=summary.reason, message=summary.message
            )
        return written


def _status(
    obj: NodeLabelPolicy, old: PolicyStatus, summary: Summary, limiter: Limiter, decided: bool
) -> PolicyStatus:
    since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if old.ready and (old.ready.status == "True") == summary.ready:
        since = old.ready.last_transition_time or since
    ready = Condition(
        type="Ready",
        status="True" if summary.ready else "False",
        reason=summary.reason,
        message=summary.message,
        observed_generation=obj.metadata.generation,
        last_transition_time=since,
    )
    return PolicyStatus(
        observed_generation=obj.metadata.generation if decided else old.observed_generation,
        matched_nodes=summary.matched,
        synced_nodes=summary.synced,
        conflicted_nodes=summary.conflicted,
        unreachable_clusters=summary.unreachable,
        hold=limiter.hold,
        approval=limiter.approval,
        conditions=(ready,),
    )
