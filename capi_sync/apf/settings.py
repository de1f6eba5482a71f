"""The guardrails' thresholds. Where a value is past both of a pair, it is denied."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from capi_sync.api.setting_types import Flag, Number, not_boolean


def _without_sign(value: object) -> object:
    return value.removesuffix("%") if isinstance(value, str) else not_boolean(value)


_Count = Annotated[int, Field(ge=1, le=2**31 - 1), Number]
_Percent = Annotated[
    float, Field(ge=0, le=100, allow_inf_nan=False), BeforeValidator(_without_sign)
]
_Precedence = Annotated[int, Field(ge=0, le=10_000), Number]


class FlowControlSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    server_seats: Annotated[
        _Count,
        Flag(
            "One API server's --max-requests-inflight plus --max-mutating-requests-inflight.", "N"
        ),
    ] = 600
    apf_warn_only: Annotated[bool, Flag("Warn about what the guardrails would deny.")] = False
    apf_exempt_warn_percent: Annotated[
        _Percent, Flag("Warn if the exempt level holds more of all shares.", "PERCENT")
    ] = 10
    apf_exempt_deny_percent: Annotated[_Percent, Flag("Deny above this.", "PERCENT")] = 20
    apf_guarantee_warn_percent: Annotated[
        _Percent,
        Flag(
            "Warn if leader-election, node-high or system keeps less of its stock guarantee.",
            "PERCENT",
        ),
    ] = 75
    apf_guarantee_deny_percent: Annotated[_Percent, Flag("Deny below this.", "PERCENT")] = 50
    apf_level_warn_percent: Annotated[
        _Percent, Flag("Warn if a level that is not stock holds more of all shares.", "PERCENT")
    ] = 25
    apf_level_deny_percent: Annotated[_Percent, Flag("Deny above this.", "PERCENT")] = 50
    apf_queues_warn: Annotated[_Count, Flag("Warn if a level has more queues.", "N")] = 1024
    apf_queues_deny: Annotated[_Count, Flag("Deny above this.", "N")] = 10_000
    apf_precedence_warn: Annotated[
        _Precedence, Flag("Warn at this matchingPrecedence or less, for broad subjects.", "N")
    ] = 900
    apf_precedence_deny: Annotated[_Precedence, Flag("Deny at this or less.", "N")] = 100
