"""Judging a change to API Priority and Fairness, and auditing what is already there.

An error denies the change. Only what a change makes worse counts, so a repair always passes.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from capi_sync.apf.breach import Breach, Severity
from capi_sync.apf.models import MANDATORY, FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.object_rules import (
    autoupdate_breaches,
    deletion_breaches,
    level_breaches,
    missing_level,
)
from capi_sync.apf.routing_rules import routing_breaches
from capi_sync.apf.seat_rules import SeatRules
from capi_sync.apf.seats import claim_of, divide, stock_division
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.apf.stock import stock_levels, stock_schema_specs
from capi_sync.api.findings import Finding, Reason

Levels = Iterable[PriorityLevelConfiguration]

_LEVEL = PriorityLevelConfiguration.resource.kind
_SCHEMA = FlowSchema.resource.kind


class Violation(NamedTuple):
    kind: str
    name: str
    rule: str
    """A fixed slug, fit for a metric's label."""
    severity: Severity
    message: str


def review_level(
    old: PriorityLevelConfiguration | None,
    new: PriorityLevelConfiguration | None,
    levels: Levels | None,
    settings: FlowControlSettings,
) -> list[Finding]:
    """`old` is None on create and `new` on delete. Without `levels`, the stock ones stand in."""
    if (level := new or old) is None:
        return []
    name = level.metadata.name
    if new is None:
        breaches = list(deletion_breaches(name, stock=name in stock_levels()))
    elif _is_stock(new):
        return []
    else:
        breaches = list(_own_level_breaches(old, new, settings))
    had, asked = (claim_of(each.spec) if each else None for each in (old, new))
    if had != asked:
        seats = settings.server_seats
        cached = stock_division(seats) if levels is None else divide(levels, seats)
        # The cache may lag, so the request has the last word on the level itself.
        before, after = cached.replacing(name, had), cached.replacing(name, asked)
        breaches += SeatRules(settings).worsened(before, after, name)
    return _findings(breaches, settings)


def review_schema(
    old: FlowSchema | None,
    new: FlowSchema | None,
    levels: Levels | None,
    settings: FlowControlSettings,
) -> list[Finding]:
    """Takes the same as `review_level`."""
    if new is not None:
        return _findings(_schema_breaches(old, new, levels, settings), settings)
    name = old.metadata.name if old else ""
    return _findings(deletion_breaches(name, stock=name in stock_schema_specs()), settings)


def audit(
    levels: Levels, schemas: Iterable[FlowSchema], settings: FlowControlSettings
) -> list[Violation]:
    """Return every rule that is broken now. Warn-only mode does not soften these."""
    levels, schemas = list(levels), list(schemas)
    division = divide(levels, settings.server_seats)
    found = [(_LEVEL, name, breach) for name, breach in SeatRules(settings).standing(division)]
    found += [
        (_LEVEL, level.metadata.name, breach)
        for level in levels
        if not _is_stock(level)
        for breach in _own_level_breaches(None, level, settings)
    ]
    found += [
        (_SCHEMA, schema.metadata.name, breach)
        for schema in schemas
        for breach in _schema_breaches(None, schema, levels, settings)
    ]
    absent = Breach("deletion", "error", (), "is mandatory, and missing")
    present = {_LEVEL: set(division.claims), _SCHEMA: {each.metadata.name for each in schemas}}
    found += [
        (kind, name, absent) for kind in present for name in MANDATORY if name not in present[kind]
    ]
    return sorted(
        Violation(kind, name, breach.rule, breach.severity, str(_finding(breach, breach.severity)))
        for kind, name, breach in found
    )


def _is_stock(level: PriorityLevelConfiguration) -> bool:
    stock = stock_levels().get(level.metadata.name)
    return stock is not None and stock.spec == level.spec


def _own_level_breaches(
    old: PriorityLevelConfiguration | None,
    new: PriorityLevelConfiguration,
    settings: FlowControlSettings,
) -> Iterator[Breach]:
    yield from level_breaches(old.spec if old else None, new.spec, settings)
    yield from autoupdate_breaches(old, new, stock=new.metadata.name in stock_levels())


def _schema_breaches(
    old: FlowSchema | None, new: FlowSchema, levels: Levels | None, settings: FlowControlSettings
) -> Iterator[Breach]:
    stock = stock_schema_specs().get(new.metadata.name, ())
    if new.spec not in stock:
        if old is None or old.spec != new.spec:
            yield from routing_breaches(new.spec, (*stock, old.spec) if old else stock, settings)
        yield from autoupdate_breaches(old, new, stock=bool(stock))
    target, known = new.spec.level, stock_levels().values() if levels is None else levels
    if not any(level.metadata.name == target for level in known):
        yield missing_level(target, certain=levels is not None)


def _findings(breaches: Iterable[Breach], settings: FlowControlSettings) -> list[Finding]:
    lenient = settings.apf_warn_only
    return [_finding(each, "warning" if lenient else each.severity) for each in breaches]


def _finding(breach: Breach, severity: Severity) -> Finding:
    return Finding(breach.path, Reason.FORBIDDEN, breach.message, "guardrail", severity)
