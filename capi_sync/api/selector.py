"""Kubernetes' label selectors."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from capi_sync.api.schema import LabelKey, Labels, LabelValue, Spec, rules

_MOST_SHOWN = 16
"""A message is made for each Node that a selector leaves out, so it must be short."""
_VALUES_RULE = "In and NotIn need values, and Exists and DoesNotExist take none"


class Expression(Spec):
    """A requirement on one label."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                _VALUES_RULE,
            )
        )
    )

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values. NotIn also matches where the label is absent."""
    values: Annotated[tuple[LabelValue, ...], Field(max_length=1024, validate_default=True)] = ()
    """The values for In and NotIn."""

    @field_validator("values")
    @classmethod
    def _fit_operator(cls, values: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if "operator" in info.data and bool(values) != (info.data["operator"] in ("In", "NotIn")):
            raise ValueError(_VALUES_RULE)
        return values


class Requirement(NamedTuple):
    key: str
    values: frozenset[str] | None
    """None stands for any value."""
    wanted: bool

    def __str__(self) -> str:
        if self.values is None:
            return self.key if self.wanted else f"!{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'=' if self.wanted else '!='}{min(self.values)}"
        many = len(self.values) > _MOST_SHOWN
        values = f"{len(self.values):,} values" if many else ",".join(sorted(self.values))
        return f"{self.key} {'in' if self.wanted else 'notin'} ({values})"


class LabelSelector(Spec):
    match_labels: Labels = Field(default_factory=dict)
    """Labels that must all be there, with these values."""
    match_expressions: Annotated[tuple[Expression, ...], Field(max_length=32)] = ()
    """Requirements that must all be met."""

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return (
            *(
                Requirement(key, frozenset([value]), True)
                for key, value in self.match_labels.items()
            ),
            *(
                Requirement(
                    each.key, frozenset(each.values) or None, each.operator in ("In", "Exists")
                )
                for each in self.match_expressions
            ),
        )

    def unmet(self, labels: Mapping[str, str]) -> Requirement | None:
        """Return the first requirement that the labels fail, or None if they match."""
        for requirement in self.requirements:
            key, values, wanted = requirement
            if (key in labels if values is None else labels.get(key) in values) != wanted:
                return requirement
        return None


_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[^\s,=!()]+)|(?P<key>[^\s,=!()]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>[^\s,=!()]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,(?!\s*$)|$)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", None: "Exists"}


def parse_selector(text: str) -> LabelSelector:
    """Read a selector as kubectl's `-l` does, or raise ValueError."""
    if "<" in text or ">" in text:
        raise ValueError("< and > are not supported, so list the values that you mean")
    expressions, position = [], 0
    while text[position:].strip():
        if (term := _TERM.match(text, position)) is None:
            raise ValueError(f"cannot read {text[position:][:100]!r}")
        position, sign = term.end(), term["sign"] or term["word"]
        values = (term["value"] or term["values"] or "").split(",") if sign else []
        expressions.append(
            {
                "key": term["absent"] or term["key"],
                "operator": "DoesNotExist" if term["absent"] else _OPERATORS[sign],
                "values": [each.strip() for each in values],
            }
        )
    try:
        return LabelSelector.model_validate({"matchExpressions": expressions})
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
