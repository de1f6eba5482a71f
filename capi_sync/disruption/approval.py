"""Approvals as they are written on a policy or a budget, and the IDs of changes.

An ID is `DIGEST-N`. The digest has eight characters for each kind of change to each key with each
new value, made from these, from the budget and from the edit. What is no edit has eight for each
pool in which it happens. So any process can tell whether an ID covers a change without knowing the
rest: a shard sees only its own clusters, and a change shrinks as it is made.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from capi_sync.api.budget import APPROVED_CHANGE, CHANGE_ID
from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.decision.evidence import digest
from capi_sync.disruption.changes import Change, Disruption
from capi_sync.disruption.rule import Rule
from capi_sync.disruption.steps import Step

MOST_VALUES = MOST_PLACES = 1000
"""An ID must fit in an annotation. Past so many pairs of a value and a pool, it covers each of its
values in each of its pools. Past so many of either, it covers any value of the keys that have most,
or any pool."""


def change_id(
    rule: Rule,
    changes: Iterable[tuple[str, Disruption]],
    nodes: int,
    unseen: Iterable[Change] = (),
    unhealthy: Iterable[Step] = (),
) -> str:
    """`changes` has each with its cluster. The `unseen` are covered whole, wherever they are."""
    values: dict[tuple[str, ...], set[str | None]] = {}
    places, changes = set(), list(changes)
    parts: list[tuple[str, ...]] = [*unseen, *map(_hold_of, unhealthy)]
    exact = {_in_its_pool(cluster, each) for cluster, each in changes if each.cause != "edit"}
    if len(exact) <= MOST_PLACES:
        parts += exact
        changes = [(cluster, each) for cluster, each in changes if each.cause == "edit"]
    for cluster, each in changes:
        values.setdefault((*each.part_of, each.change), set()).add(each.value)
        places.update([] if each.cause == "edit" else [(cluster, each.group)])
    room = MOST_VALUES
    for what, found in sorted(values.items(), key=lambda each: (len(each[1]), each[0])):
        room -= len(found) - 1
        parts += (_with(what, value) for value in (found if room > 0 else [None]))
    parts += (("in", *each) for each in places) if len(places) <= MOST_PLACES else [("anywhere",)]
    return "".join(sorted({digest(rule.name, rule.spec, *each) for each in parts})) + f"-{nodes}"


def _in_its_pool(cluster: str, each: Disruption) -> tuple[str, ...]:
    """A Machine that is in no pool stands for itself."""
    pool = each.group or each.source
    return _with(("in", cluster, pool, *each.part_of, each.change), each.value)


def _hold_of(step: Step) -> tuple[str, ...]:
    return "unhealthy", *step.change, str(step.holds)


def _with(what: tuple[str, ...], value: str | None) -> tuple[str, ...]:
    return what if value is None else (*what, value)


def approval_text(
    generation: int,
    nodes: int,
    change: str = "",
    *,
    now: bool = False,
    at: str = "",
    by: str = "",
    shown: str = "",
    policies: Mapping[str, int] = {},
) -> str:
    """`at` tells it from an earlier approval in the same words, which Nodes may still name.

    The count of ended approvals does that too, but `kubectl replace` drops the count.
    """
    fields = {"generation": generation, "nodes": nodes, "change": change, "now": now, "at": at}
    fields |= {"by": by, "shown": shown, "policies": dict(sorted(policies.items()))}
    return json.dumps(
        {name: value for name, value in fields.items() if value}, separators=(",", ":")
    )


class _Approved(BaseModel):
    generation: int
    nodes: int = Field(ge=0)
    change: str | None = Field(default=None, pattern=f"^{CHANGE_ID}$")
    now: bool = False
    by: str = ""
    shown: str | None = Field(default=None, pattern=f"^{CHANGE_ID}$")
    policies: dict[str, int] = {}


class Approved(NamedTuple):
    id: str
    """What Nodes and the object's annotations call it."""
    nodes: int
    digests: frozenset[str] | None
    """None covers every change."""
    generation: int | None = None
    """None if it comes from Git, which knows no generations."""
    now: bool = False
    by: str = "Git"
    shown: frozenset[str] | None = None
    """The digests for which `now` and `by` count, if it also carries on an earlier approval."""
    policies: tuple[tuple[str, int], ...] = ()
    """Those whose edits it covers, each with its generation at the time."""

    @property
    def from_git(self) -> bool:
        return self.generation is None

    def releases(self, rule: Rule, step: Step) -> bool:
        return digest(rule.name, rule.spec, *_hold_of(step)) in (self.digests or ())

    def was_shown(self, rule: Rule, cluster: str, each: Disruption) -> bool:
        return self._replace(digests=self.shown or self.digests).covers(rule, cluster, each)

    def covers(self, rule: Rule, cluster: str, each: Disruption) -> bool:
        def has(*parts: str) -> bool:
            return self.digests is None or digest(*parts) in self.digests

        own, values = (rule.name, rule.spec), (each.value, None)
        # An ID that release 507a6e2 printed names neither the budget, the edit nor the pool.
        if has(*own, *each.part_of) or any(
            has(*_with((rule.spec, each.change), v)) for v in values
        ):
            return True
        if each.cause != "edit" and has(*own, *_in_its_pool(cluster, each)):
            return True
        here = each.cause == "edit" or has(*own, "in", cluster, each.group) or has(*own, "anywhere")
        return here and any(has(*own, *_with((*each.part_of, each.change), v)) for v in values)


def parse_approved(text: str, ended: int) -> Approved:
    """`ended` counts the object's earlier approvals: the same words, given anew, are a new one."""
    try:
        given = _Approved.model_validate_json(text)
    except ValidationError:
        raise ValueError(
            f"the annotation {APPROVED_ANNOTATION} is malformed, so it approves nothing and is "
            "removed. Let `capi-sync approve` write it"
        ) from None
    digests, shown = (parse_change(e).digests if e else None for e in (given.change, given.shown))
    terms = given.generation, given.now, given.by, shown, tuple(given.policies.items())
    return Approved(digest(text, str(ended)), given.nodes, digests, *terms)


def parse_change(text: str) -> Approved:
    if not (found := re.fullmatch(CHANGE_ID, text)):
        raise ValueError(
            f"the annotation {APPROVED_CHANGE} is malformed, so it approves nothing. "
            "Give it the ID that `capi-sync plan` prints, such as 3f2a9c1d-140"
        )
    return Approved(digest(text), int(found[2]), frozenset(re.findall(".{8}", found[1])))
