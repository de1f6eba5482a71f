"""The guardrails' thresholds. Where a value is past both of a pair, it is denied."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from capi_sync.api.setting_types import Number, not_boolean


def _without_sign(value: object) -> object:
    return value.removesuffix("%") if isinstance(value, str) else not_boolean(value)


_Count = Annotated[int, Field(ge=1, le=2**31 - 1), Number]
_Percent = Annotated[
    float, Field(ge=0, le=100, allow_inf_nan=False), BeforeValidator(_without_sign)
]
_Precedence = Annotated[int, Field(ge=0, le=10_000), Number]


class FlowControlSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    server_seats: _Count = 600
    apf_warn_only: bool = False
    apf_exempt_warn_percent: _Percent = 10
    apf_exempt_deny_percent: _Percent = 20
    apf_guarantee_warn_percent: _Percent = 75
    apf_guarantee_deny_percent: _Percent = 50
    apf_level_warn_percent: _Percent = 25
    apf_level_deny_percent: _Percent = 50
    apf_queues_warn: _Count = 1024
    apf_queues_deny: _Count = 10_000
    apf_precedence_warn: _Precedence = 900
    apf_precedence_deny: _Precedence = 100
