"""Approvals as they are written on a policy or a budget, and the IDs of changes.

An ID is `DIGEST-N`. The digest has eight characters for each kind of change to each key with each
new value, made from these and the object's spec. So any process can tell whether an ID covers a
change without knowing the rest: a shard sees only its own clusters, and a change shrinks as it is
made.
"""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from capi_sync.api.budget import APPROVED_CHANGE, CHANGE_ID
from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.decision.evidence import digest
from capi_sync.disruption.changes import Disruption

MOST_VALUES = 16
"""An ID covers any value of a key that gets more, or it would grow with the number of Nodes."""


def change_id(spec: str, changes: Iterable[Disruption], nodes: int) -> str:
    values: dict[str, set[str | None]] = {}
    for each in changes:
        values.setdefault(each.change, set()).add(each.value)
    digests = {
        _digest(spec, change, value)
        for change, found in values.items()
        for value in (found if len(found) <= MOST_VALUES else [None])
    }
    return "".join(sorted(digests)) + f"-{nodes}"


def _digest(spec: str, change: str, value: str | None) -> str:
    return digest(spec, change) if value is None else digest(spec, change, value)


def approval_text(
    generation: int, nodes: int, change: str = "", *, now: bool = False, at: str = ""
) -> str:
    """`at` tells it from an earlier approval in the same words, which Nodes may still name.

    The count of ended approvals does that too, but `kubectl replace` drops the count.
    """
    fields = {"generation": generation, "nodes": nodes, "change": change, "now": now, "at": at}
    return json.dumps(
        {name: value for name, value in fields.items() if value}, separators=(",", ":")
    )


class _Approved(BaseModel):
    generation: int
    nodes: int = Field(ge=0)
    change: str | None = Field(default=None, pattern=f"^{CHANGE_ID}$")
    now: bool = False


class Approved(NamedTuple):
    id: str
    """What Nodes and the object's annotations call it."""
    nodes: int
    digests: frozenset[str] | None
    """None covers every change."""
    generation: int | None = None
    """None if it comes from Git, which knows no generations."""
    now: bool = False

    @property
    def from_git(self) -> bool:
        return self.generation is None

    def covers(self, spec: str, each: Disruption) -> bool:
        return self.digests is None or any(
            _digest(spec, each.change, value) in self.digests for value in (each.value, None)
        )


def parse_approved(text: str, ended: int) -> Approved:
    """`ended` counts the object's earlier approvals: the same words, given anew, are a new one."""
    try:
        given = _Approved.model_validate_json(text)
    except ValidationError:
        raise ValueError(
            f"the annotation {APPROVED_ANNOTATION} is malformed, so it approves nothing and is "
            "removed. Let `capi-sync approve` write it"
        ) from None
    digests = parse_change(given.change).digests if given.change else None
    return Approved(digest(text, str(ended)), given.nodes, digests, given.generation, given.now)


def parse_change(text: str) -> Approved:
    if not (found := re.fullmatch(CHANGE_ID, text)):
        raise ValueError(
            f"the annotation {APPROVED_CHANGE} is malformed, so it approves nothing. "
            "Give it the ID that `capi-sync plan` prints, such as 3f2a9c1d-140"
        )
    return Approved(digest(text), int(found[2]), frozenset(re.findall(".{8}", found[1])))
