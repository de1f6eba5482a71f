"""What is wrong with an object, said the same way by `validate` and by admission."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Literal

Path = tuple[str | int, ...]
Check = Literal["schema", "guardrail"]

_MAPS = ("labels", "annotations", "matchLabels")


class Reason(StrEnum):
    """The API server's words for the cause of a refusal."""

    INVALID = "FieldValueInvalid"
    REQUIRED = "FieldValueRequired"
    NOT_SUPPORTED = "FieldValueNotSupported"
    TYPE_INVALID = "FieldValueTypeInvalid"
    DUPLICATE = "FieldValueDuplicate"
    FORBIDDEN = "FieldValueForbidden"
    TOO_LONG = "FieldValueTooLong"
    TOO_MANY = "FieldValueTooMany"


@dataclass(frozen=True, slots=True)
class Finding:
    path: Path
    reason: Reason
    message: str
    """The cause, then the fix."""
    check: Check = "schema"
    """`schema` is what the API server itself refuses, and `guardrail` is a rule of ours."""
    severity: Literal["error", "warning"] = "error"

    @property
    def field(self) -> str:
        return _known_path(self.path)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


def field_path(path: Sequence[str | int]) -> str:
    """Return a path as Kubernetes writes it: `spec.taints[0].key`, `spec.labels[a.io/b]`."""
    return "".join(
        f"[{part}]" if isinstance(part, int) or parent in _MAPS else f".{part}"
        for parent, part in zip(("", *path), path, strict=False)
    ).removeprefix(".")


# A denial words the same few paths several times over.
_known_path = lru_cache(maxsize=64)(field_path)
