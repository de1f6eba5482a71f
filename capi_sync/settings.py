"""The manager's settings. Each is a flag, a `CAPI_SYNC_*` variable and a config file key."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from capi_sync import Address, LeaderElection
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.api.lease import lease_name
from capi_sync.api.setting_types import Number, Period
from capi_sync.gc.settings import CollectorSettings
from capi_sync.runtime.options import parse_address
from capi_sync.sources.settings import FleetSettings

ENV_PREFIX = "CAPI_SYNC_"


def _lifetime(seconds: float) -> float:
    # Certificates count whole seconds, and a rotation needs a few of them.
    if not 10 <= seconds <= 87600 * 3600:
        raise ValueError("must be from 10s to 87600h, which is ten years")
    return seconds


def _workers(count: int) -> int:
    if count < 1:
        raise ValueError(f"must be at least 1, not {count}. Leave it out for the default of 16")
    return count


BindAddress = Annotated[Address | None, NoDecode, BeforeValidator(parse_address)]


class Settings(BaseSettings, CollectorSettings, FleetSettings, FlowControlSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        validate_default=False,
    )

    workers: Annotated[int, Number, AfterValidator(_workers)] = 16
    kube_api_qps: Annotated[float, Field(ge=0, allow_inf_nan=False), Number] = 0
    kube_api_burst: Annotated[int, Field(ge=0), Number] = 0
    sync_period: Period = 600.0
    watch_timeout: Period = 290.0
    cluster_timeout: Period = 30.0
    cluster_memory_limit: Annotated[int, Field(ge=1), Number] = 350
    """In MiB."""
    leader_elect: bool | None = None
    leader_elect_lease_duration: Period = 15.0
    leader_elect_renew_deadline: Period = 10.0
    leader_elect_retry_period: Period = 2.0
    metrics_bind_address: BindAddress = Address("127.0.0.1", 8080)
    health_probe_bind_address: BindAddress = Address("127.0.0.1", 9440)
    webhook_bind_address: BindAddress = None
    webhook_cert_dir: Path | None = None
    webhook_cert_lifetime: Annotated[Period, AfterValidator(_lifetime)] = 365 * 24 * 3600.0
    allow_kubeconfig_exec: bool = False
    log_format: Literal["text", "json"] | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="after")
    def _timings_agree(self) -> Self:
        try:
            self.election()
        except ValueError as error:
            raise ValueError(f"--leader-elect-*: {error}") from None
        return self

    @property
    def elects(self) -> bool:
        return bool(self.shard) if self.leader_elect is None else self.leader_elect

    def election(self) -> LeaderElection:
        return LeaderElection(
            self.system_namespace,
            lease_name(self.shard),
            self.leader_elect_lease_duration,
            self.leader_elect_renew_deadline,
            self.leader_elect_retry_period,
        )
