"""The flags of the API Priority and Fairness guardrails, for `options.with_options`."""

from collections.abc import Mapping
from typing import Annotated, Any

from capi_sync.cli.options import setting


def _number(about: str, metavar: str, default: int) -> Any:
    return Annotated[str | None, setting(about, metavar, str(default))]


GUARDRAILS: Mapping[str, Any] = {
    "server_seats": _number(
        "One API server's --max-requests-inflight plus --max-mutating-requests-inflight.", "N", 600
    ),
    "apf_warn_only": Annotated[
        bool | None, setting("Warn about what the guardrails would deny.", default="off")
    ],
    "apf_exempt_warn_percent": _number(
        "Warn if the exempt level holds more of all shares.", "PERCENT", 10
    ),
    "apf_exempt_deny_percent": _number("Deny above this.", "PERCENT", 20),
    "apf_guarantee_warn_percent": _number(
        "Warn if leader-election, node-high or system keeps less of its stock guarantee.",
        "PERCENT",
        75,
    ),
    "apf_guarantee_deny_percent": _number("Deny below this.", "PERCENT", 50),
    "apf_level_warn_percent": _number(
        "Warn if a level that is not stock holds more of all shares.", "PERCENT", 25
    ),
    "apf_level_deny_percent": _number("Deny above this.", "PERCENT", 50),
    "apf_queues_warn": _number("Warn if a level has more queues.", "N", 1024),
    "apf_queues_deny": _number("Deny above this.", "N", 10_000),
    "apf_precedence_warn": _number(
        "Warn if a schema for broad subjects has this matchingPrecedence or less.", "N", 900
    ),
    "apf_precedence_deny": _number("Deny at this or less.", "N", 100),
}
