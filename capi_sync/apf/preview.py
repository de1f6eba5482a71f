"""What admission would say to several objects that are applied together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from capi_sync.apf.guardrails import review_level, review_schema
from capi_sync.apf.models import FlowControlObject, FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.seat_rules import SeatRules
from capi_sync.apf.seats import divide
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.apf.stock import stock_levels, stock_schemas
from capi_sync.api.findings import Finding, Reason

_ObjectT = TypeVar("_ObjectT", PriorityLevelConfiguration, FlowSchema)

_TOO_EARLY = Finding(
    ("spec",),
    Reason.FORBIDDEN,
    "passes only once the later levels are applied, and is denied before. Move it after them",
    "guardrail",
    "warning",
)


@dataclass(frozen=True)
class Configuration:
    """A cluster's levels and schemas, by name."""

    levels: Mapping[str, PriorityLevelConfiguration]
    schemas: Mapping[str, FlowSchema]

    @classmethod
    def stock(cls) -> Self:
        return cls(stock_levels(), stock_schemas())


def preview(
    now: Configuration, objects: Sequence[FlowControlObject], settings: FlowControlSettings
) -> tuple[Configuration, list[list[Finding]]]:
    """Return `now` with every object applied, denied or not, and each object's findings."""
    levels, schemas = dict(now.levels), dict(now.schemas)
    for obj in objects:
        if isinstance(obj, FlowSchema):
            _apply(obj, schemas)
        else:
            _apply(obj, levels)
    after = replace(now, levels=levels, schemas=schemas)
    standing = SeatRules(settings).standing(divide(levels.values(), settings.server_seats))
    ends_well = all(breach.severity != "error" for _, breach in standing)
    admitted = dict(now.levels)
    reviews = []
    for obj in objects:
        name = obj.metadata.name
        if isinstance(obj, FlowSchema):
            old = now.schemas.get(name)
            reviews.append(review_schema(old, schemas[name], levels.values(), settings))
            continue
        # In order, as admission sees them. Against the end state alone, two oversized levels
        # would each find the damage already done by the other, and both would pass.
        was, new = now.levels.get(name), levels[name]
        findings = review_level(was, new, admitted.values(), settings)
        if _denies(findings) and ends_well:
            at_the_end = review_level(was, new, levels.values(), settings)
            findings = findings if _denies(at_the_end) else [*at_the_end, _TOO_EARLY]
        if not _denies(findings):
            admitted[name] = new
        reviews.append(findings)
    return after, reviews


def _apply(obj: _ObjectT, objects: dict[str, _ObjectT]) -> None:
    if old := objects.get(obj.metadata.name):
        # An apply leaves the annotations that it does not name, and one of them decides a revert.
        annotations = {**old.metadata.annotations, **obj.metadata.annotations}
        metadata = obj.metadata.model_copy(update={"annotations": annotations})
        obj = obj.model_copy(update={"metadata": metadata})
    objects[obj.metadata.name] = obj


def _denies(findings: Sequence[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
