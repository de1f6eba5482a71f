"""Guards priority levels and flow schemas, and audits what got past admission."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, NoReturn

import structlog
from prometheus_client import Gauge

from capi_sync import Objects, Review, Store
from capi_sync.apf.guardrails import Violation, audit, review_level, review_schema
from capi_sync.apf.models import FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.api.findings import Finding
from capi_sync.runtime.backoff import wait_at_most

API_SERVER = "system:apiserver"
"""Its repairs of the stock objects must pass, or it never becomes ready."""
AUDIT_INTERVAL = 60.0
AUDIT_PAUSE = 1.0
"""The least time between two audits, however many objects change."""


@dataclass(frozen=True)
class FlowControlWebhook:
    levels: Objects[PriorityLevelConfiguration]
    settings: FlowControlSettings

    async def validate_level(self, review: Review[PriorityLevelConfiguration]) -> list[Finding]:
        if _is_repair(review):
            return []
        return review_level(review.old_object, review.object, self._cached(), self.settings)

    async def validate_schema(self, review: Review[FlowSchema]) -> list[Finding]:
        if _is_repair(review):
            return []
        return review_schema(review.old_object, review.object, self._cached(), self.settings)

    def _cached(self) -> Store[PriorityLevelConfiguration] | None:
        return self.levels.store if self.levels.synced.is_set() else None


def _is_repair(review: Review[Any]) -> bool:
    return review.user_info.username == API_SERVER


@dataclass(frozen=True)
class FlowControlAudit:
    """Concurrent writes, and writes made while the webhook was down, are not reviewed."""

    levels: Objects[PriorityLevelConfiguration]
    schemas: Objects[FlowSchema]
    settings: FlowControlSettings
    gauge: Gauge
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self) -> NoReturn:
        await self.levels.synced.wait()
        await self.schemas.synced.wait()
        log, known = structlog.get_logger(), set[Violation]()
        while True:
            self.changed.clear()
            found = set(audit(self.levels.store, self.schemas.store, self.settings))
            self.gauge.clear()
            for each in found:
                self.gauge.labels(each.kind, each.name, each.rule, each.severity).set(1)
            for each in sorted(found - known):
                log.warning("flow control guardrail violated", **each._asdict())
            for kind, name, rule in sorted({e[:3] for e in known} - {e[:3] for e in found}):
                log.info("flow control guardrail met again", kind=kind, name=name, rule=rule)
            known = found
            await asyncio.sleep(AUDIT_PAUSE)
            await wait_at_most(self.changed, AUDIT_INTERVAL - AUDIT_PAUSE)
