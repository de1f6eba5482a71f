"""Field types for our own kinds. Each states one rule twice: for Pydantic, and for the CRD."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, PlainValidator, WithJsonSchema
from pydantic.alias_generators import to_camel

from capi_sync.api.duration import DURATION_PATTERN, parse_duration
from capi_sync.api.findings import Reason
from capi_sync.api.meta import Model
from capi_sync.api.syntax import (
    NAME_PATTERN,
    SUBDOMAIN_PATTERN,
    annotation_key_error,
    label_key_error,
    label_value_error,
)

MAX_KEYS = 256
MAX_INT32 = 2**31 - 1


class Spec(Model):
    """Our own configuration, in which an unknown field is a mistake."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        validate_by_name=False,
        use_attribute_docstrings=True,
    )


class Refusal(ValueError):
    """A validator's error, where the API server has a more exact word than invalid."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def rules(*pairs: tuple[str, str]) -> dict[str, Any]:
    """Return the schema for CEL rules, each given with its message."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in pairs]}


def refusing(check: Callable[[str], str | None], max_length: int | None = None) -> AfterValidator:
    def validate(value: str) -> str:
        if error := check(value):
            too_long = max_length is not None and len(value) > max_length
            raise Refusal(Reason.TOO_LONG if too_long else Reason.INVALID, error)
        return value

    return AfterValidator(validate)


# RE2 has no lookahead, so the lengths of a key's two parts are a second pattern.
_KEY = f"^({SUBDOMAIN_PATTERN}/)?{NAME_PATTERN}$"
# (?i) would also let in the few characters outside ASCII that fold to a letter in it.
_ANY_CASE_KEY = f"^({SUBDOMAIN_PATTERN.replace('a-z', 'A-Za-z')}/)?{NAME_PATTERN}$"
_KEY_LENGTHS = "^([^/]{1,253}/)?[^/]{1,63}$"
_VALUE = {"type": "string", "maxLength": 63, "pattern": f"^({NAME_PATTERN})?$"}

LabelKey = Annotated[
    str,
    refusing(label_key_error, 317),
    WithJsonSchema(
        {"type": "string", "maxLength": 317, "pattern": _KEY, "allOf": [{"pattern": _KEY_LENGTHS}]}
    ),
]
LabelValue = Annotated[str, refusing(label_value_error, 63), WithJsonSchema(_VALUE)]


def _map(values: Mapping[str, Any], key_pattern: str) -> WithJsonSchema:
    valid_keys = f"self.all(k, k.matches(r'{key_pattern}') && k.matches(r'{_KEY_LENGTHS}'))"
    return WithJsonSchema(
        {
            "type": "object",
            "maxProperties": MAX_KEYS,
            # The server drops a null in silence unless it is nullable. Then a rule can refuse it.
            "additionalProperties": {**values, "nullable": True},
            **rules(
                (valid_keys, "each key must be a name of at most 63 characters, with an optional "
                 "DNS prefix, such as example.com/my-key"),
                ("self.all(k, type(self[k]) == string)", 'a value is null: write "" for empty'),
            ),
        }
    )  # fmt: skip


def _few(values: Mapping[str, str]) -> Mapping[str, str]:
    if len(values) > MAX_KEYS:
        raise Refusal(Reason.TOO_MANY, f"there are {len(values)} keys, and the limit is {MAX_KEYS}")
    return values


Labels = Annotated[Mapping[LabelKey, LabelValue], AfterValidator(_few), _map(_VALUE, _KEY)]
Annotations = Annotated[
    Mapping[Annotated[str, refusing(annotation_key_error)], str],
    AfterValidator(_few),
    _map({"type": "string"}, _ANY_CASE_KEY),
]


def _at_least(shortest: str) -> tuple[AfterValidator, WithJsonSchema]:
    rule = f"must be {shortest} or longer, such as 2m"

    def error(text: str) -> str | None:
        return None if parse_duration(text) >= parse_duration(shortest) else rule

    schema = {"type": "string", "maxLength": 128, "pattern": f"^{DURATION_PATTERN}$"}
    cel = rules((f"duration(self) >= duration('{shortest}')", rule))
    return refusing(error), WithJsonSchema(schema | cel)


# Not "above zero": the server would then store 1ns, which Python rounds to zero and refuses.
Duration = Annotated[str, *_at_least("1ms")]
DurationOrZero = Annotated[str, *_at_least("0s")]


def count_or_percentage(minimum: int) -> tuple[PlainValidator, WithJsonSchema]:
    percentages = {f"{number}%" for number in range(minimum, 101)}

    def validate(value: object) -> object:
        number = type(value) is int and minimum <= value <= MAX_INT32
        if not number and not (isinstance(value, str) and value in percentages):
            raise Refusal(
                Reason.INVALID if type(value) in (int, str) else Reason.TYPE_INVALID,
                f"must be a whole number from {minimum} without quotes, "
                f"or a percentage from {minimum}% to 100%",
            )
        return value

    schema = {
        "x-kubernetes-int-or-string": True,
        "minimum": minimum,
        "maximum": MAX_INT32,
        "pattern": f"^({'0|' if minimum == 0 else ''}[1-9][0-9]?|100)%$",
    }
    return PlainValidator(validate), WithJsonSchema(schema)
