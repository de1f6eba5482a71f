"""What a Node itself says about our past writes, beside its ledger.

`capi-sync.io/disrupted` says when it was last disrupted, against which budgets, what its keys
were before, and how well it and its workloads were.
`capi-sync.io/values` has a digest of each value that we last wrote. Both only ever join a request
that is sent anyway. They are stored formats: see docs/stored-formats.md before changing them.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from capi_sync.api.core import Node
from capi_sync.decision.keys import DOMAIN, Key, value_on
from capi_sync.decision.outcome import Outcome

DISRUPTED = Key("annotation", f"{DOMAIN}/disrupted")
VALUES = Key("annotation", f"{DOMAIN}/values")
EVIDENCE = (DISRUPTED, VALUES)


class Mark(NamedTuple):
    at: float
    approval: str = ""
    """The approval under which the Node was disrupted."""


class Before(NamedTuple):
    """What a key was before a change that may yet be taken back."""

    origin: str
    """A digest of that change."""
    value: str
    """From `value_digest`."""
    at: float


class Baseline(NamedTuple):
    """How well a Node and its workloads were just before a change with batches or stages."""

    subject: str
    origin: str
    at: float
    edit: bool = False
    ready: bool = False
    pods: str | None = ""
    """Each workload's Ready Pods in the whole cluster, as `DIGEST=3,...`. None if not known."""

    def ready_pods(self) -> dict[str, int]:
        pairs = (each.split("=") for each in (self.pods or "").split(",") if each)
        return {workload: int(pods) for workload, pods in pairs}


class _StoredBaseline(BaseModel):
    subject: str
    origin: str
    at: AwareDatetime
    edit: bool
    ready: bool
    pods: Annotated[str, Field(pattern="^([0-9a-f]{8}=[0-9]{1,9}(,|$))*$")] | None


class _StoredBefore(BaseModel):
    origin: str
    value: str
    at: AwareDatetime


class _StoredMark(BaseModel):
    at: AwareDatetime
    approval: str = ""


class _Disrupted(BaseModel):
    version: Literal[1]
    budgets: dict[str, _StoredMark]
    before: dict[str, _StoredBefore] = {}
    health: list[_StoredBaseline] = []


class _Values(BaseModel):
    version: Literal[1]
    keys: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{8}$")]]


def parse_record(text: str) -> dict[str, Mark] | None:
    """Return the marks by budget, or None if the text is damaged."""
    try:
        budgets = _Disrupted.model_validate_json(text).budgets
    except ValidationError:
        return None
    return {name: Mark(each.at.timestamp(), each.approval) for name, each in budgets.items()}


def values_before(node: Node) -> dict[str, Before]:
    """By each key's digest. A damaged record says nothing."""
    if '"before"' not in (text := value_on(node, DISRUPTED) or ""):
        return {}
    try:
        found = _Disrupted.model_validate_json(text).before
    except ValidationError:
        return {}
    return {key: Before(e.origin, e.value, e.at.timestamp()) for key, e in found.items()}


def baselines_on(node: Node) -> tuple[Baseline, ...]:
    if '"health"' not in (text := value_on(node, DISRUPTED) or ""):
        return ()
    try:
        found = _Disrupted.model_validate_json(text).health
    except ValidationError:
        return ()
    return tuple(Baseline(**dict(each))._replace(at=each.at.timestamp()) for each in found)


def value_digest(key: Key, value: str | None) -> str:
    return "" if value is None else digest(*key, value)


def render_record(
    marks: Mapping[str, Mark], before: Mapping[str, Before] = {}, baselines: Sequence[Baseline] = ()
) -> str:
    budgets = {
        name: {"at": timestamp(mark.at)} | ({"approval": mark.approval} if mark.approval else {})
        for name, mark in sorted(marks.items())
    }
    keys = {key: e._asdict() | {"at": timestamp(e.at)} for key, e in sorted(before.items())}
    record = {"version": 1, "budgets": budgets} | ({"before": keys} if keys else {})
    if baselines:
        record["health"] = [each._asdict() | {"at": timestamp(each.at)} for each in baselines]
    return json.dumps(record, separators=(",", ":"))


def timestamp(seconds: float) -> str:
    # Rounded up, so that whatever is counted from it never ends early.
    moment = datetime.fromtimestamp(math.ceil(seconds * 1000) / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@lru_cache(maxsize=4096)
def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:8]


@lru_cache(maxsize=64)
def parse_values(text: str) -> Mapping[str, str] | None:
    """Return each value's digest by its key's, or None if the text is damaged."""
    try:
        return _Values.model_validate_json(text).keys
    except ValidationError:
        return None


def render_values(digests: Mapping[str, str]) -> str | None:
    pairs = ",".join(f'"{key}":"{value}"' for key, value in sorted(digests.items()))
    return f'{{"version":1,"keys":{{{pairs}}}}}' if pairs else None


def last_wrote(node: Node, key: Key, value: str) -> bool | None:
    """Whether this is the value that we last wrote. None if the Node does not say."""
    if (text := value_on(node, VALUES)) is None:
        return None
    if (digests := parse_values(text)) is None:
        return False
    known = digests.get(digest(*key))
    return None if known is None else known == digest(*key, value)


def repairs_drift(node: Node, outcome: Outcome) -> bool:
    """Whether a change only puts back what another writer has changed or removed."""
    if outcome.new is None or outcome.old_claim is None:
        return False
    ours = last_wrote(node, outcome.key, outcome.new)
    return outcome.repair if ours is None else ours


def damaged_evidence(node: Node) -> list[Key]:
    parsers = (DISRUPTED, parse_record), (VALUES, parse_values)
    texts = ((key, parse, value_on(node, key)) for key, parse in parsers)
    return [key for key, parse, text in texts if text is not None and parse(text) is None]
