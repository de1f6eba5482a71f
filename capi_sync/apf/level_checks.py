"""The API server's rules for the spec of a PriorityLevelConfiguration."""

import math
from collections.abc import Iterator

from capi_sync.apf.models import CATCH_ALL, EXEMPT, Exempt, LevelSpec, Limited, Queuing
from capi_sync.apf.stock import stock_levels
from capi_sync.api.findings import Finding, Path, Reason

_MAX_QUEUES = 10_000_000
_HASH_BITS = 60
"""A flow's hand of queues is dealt from one hash of this size."""

_TYPE = ("spec", "type")
_EXEMPT = ("spec", "exempt")
_LIMITED = ("spec", "limited")
_RESPONSE = (*_LIMITED, "limitResponse")
_QUEUING = (*_RESPONSE, "queuing")


def level_findings(name: str, spec: LevelSpec) -> Iterator[Finding]:
    if (name == EXEMPT) != (spec.type == "Exempt"):
        fix = "Exempt" if name == EXEMPT else "Limited"
        message = f"the level named {EXEMPT}, and no other, has the type Exempt. Use {fix}"
        yield Finding(_TYPE, Reason.INVALID, message)
    if spec.type == "Exempt":
        if spec.limited:
            yield Finding(_LIMITED, Reason.FORBIDDEN, "not for the type Exempt. Remove it")
        if spec.exempt:
            yield from _claim(spec.exempt, _EXEMPT)
    elif spec.type == "Limited":
        if spec.exempt:
            yield Finding(_EXEMPT, Reason.FORBIDDEN, "not for the type Limited. Remove it")
        if spec.limited:
            yield from _limited(spec.limited)
        else:
            yield Finding(_LIMITED, Reason.REQUIRED, "the type Limited needs it. Add it")
    else:
        message = f"{spec.type!r} is not supported. Use Limited or Exempt"
        yield Finding(_TYPE, Reason.NOT_SUPPORTED, message)
    if name == EXEMPT and (spec.type != "Exempt" or spec.limited):
        message = "of this level, only the two fields of spec.exempt may change"
        yield Finding(("spec",), Reason.INVALID, message)
    if name == CATCH_ALL and spec != stock_levels()[CATCH_ALL].spec:
        message = "this level is fixed: Limited, with 5 shares, nothing to lend, and Reject"
        yield Finding(("spec",), Reason.INVALID, message)


def _claim(block: Exempt | Limited, path: Path) -> Iterator[Finding]:
    yield from _not_negative(block.nominal_concurrency_shares, (*path, "nominalConcurrencyShares"))
    if not 0 <= block.lendable_percent <= 100:
        message = f"must be from 0 to 100, not {block.lendable_percent}"
        yield Finding((*path, "lendablePercent"), Reason.INVALID, message)


def _limited(limited: Limited) -> Iterator[Finding]:
    yield from _claim(limited, _LIMITED)
    borrowing = limited.borrowing_limit_percent or 0
    yield from _not_negative(borrowing, (*_LIMITED, "borrowingLimitPercent"))
    response = limited.limit_response
    if response.type == "Reject":
        if response.queuing:
            yield Finding(_QUEUING, Reason.FORBIDDEN, "not for the type Reject. Remove it")
    elif response.type != "Queue":
        message = f"{response.type!r} is not supported. Use Queue or Reject"
        yield Finding((*_RESPONSE, "type"), Reason.NOT_SUPPORTED, message)
    elif response.queuing:
        yield from _queuing(response.queuing)
    else:
        message = "the type Queue needs it. Write `queuing: {}` for the defaults"
        yield Finding(_QUEUING, Reason.REQUIRED, message)


def _queuing(queuing: Queuing) -> Iterator[Finding]:
    queues, hand, hand_path = queuing.queues, queuing.hand_size, (*_QUEUING, "handSize")
    yield from _not_negative(queuing.queue_length_limit, (*_QUEUING, "queueLengthLimit"))
    if not 0 < queues <= _MAX_QUEUES:
        message = f"must be from 1 to {_MAX_QUEUES}, not {queues}"
        yield Finding((*_QUEUING, "queues"), Reason.INVALID, message)
    if hand < 0:
        yield from _not_negative(hand, hand_path)
    elif hand > queues:
        message = f"a hand of {hand} is more than the {queues} queues. Lower it, or add queues"
        yield Finding(hand_path, Reason.INVALID, message)
    elif math.ceil(math.log2(queues) * hand) > _HASH_BITS:
        largest = int(_HASH_BITS / math.log2(queues))
        message = f"with {queues} queues, the largest hand is {largest}, not {hand}"
        yield Finding(hand_path, Reason.INVALID, message)


def _not_negative(value: int, path: Path) -> Iterator[Finding]:
    if value < 0:
        yield Finding(path, Reason.INVALID, f"may not be negative, and is {value}")
