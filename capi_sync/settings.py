"""The manager's settings. Each is a flag, a `CAPI_SYNC_*` variable and a config file key."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from capi_sync import Address, LeaderElection
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.api.lease import lease_name
from capi_sync.api.setting_types import Flag, Number, Period
from capi_sync.gc.settings import CollectorSettings
from capi_sync.runtime.options import parse_address
from capi_sync.sources.settings import FleetSettings, Namespaces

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


_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False), Number]
BindAddress = Annotated[Address | None, NoDecode, BeforeValidator(parse_address)]


class Settings(BaseSettings, CollectorSettings, FleetSettings, FlowControlSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        validate_default=False,
    )

    workers: Annotated[
        int, Number, AfterValidator(_workers), Flag("Node writes in flight per cluster.", "N")
    ] = 16
    kube_api_qps: Annotated[
        _Rate, Flag("Limit the requests a second to each cluster.", "N", "no limit")
    ] = 0
    kube_api_burst: Annotated[
        int, Field(ge=0), Number, Flag("Requests allowed at once above that limit.", "N")
    ] = 0
    sync_period: Annotated[Period, Flag("How often every Node is checked again.", "DURATION")] = 600
    watch_timeout: Annotated[Period, Flag("Renew each watch after this long.", "DURATION")] = 290
    cluster_timeout: Annotated[
        Period, Flag("A cluster that stalls so long is unreachable.", "DURATION")
    ] = 30
    cluster_memory_limit: Annotated[
        int, Field(ge=1), Number, Flag("Refuse a cluster whose objects take more MiB.", "N")
    ] = 350
    leader_elect: Annotated[
        bool | None, Flag("Work only while holding a Lease.", default="off; on with --shard")
    ] = None
    leader_elect_lease_duration: Annotated[
        Period, Flag("How long a standby waits.", "DURATION")
    ] = 15
    leader_elect_renew_deadline: Annotated[
        Period, Flag("How long the leader writes without a renewal.", "DURATION")
    ] = 10
    leader_elect_retry_period: Annotated[Period, Flag("The time between renewals.", "DURATION")] = 2
    metrics_bind_address: Annotated[
        BindAddress, Flag("Where to serve /metrics; 0 is off.", "ADDRESS")
    ] = Address("127.0.0.1", 8080)
    metrics_secure: Annotated[
        bool, Flag("Serve /metrics over TLS, to callers that the API server allows.")
    ] = False
    health_probe_bind_address: Annotated[
        BindAddress, Flag("Where to serve /healthz and /readyz; 0 is off.", "ADDRESS")
    ] = Address("127.0.0.1", 9440)
    webhook_bind_address: Annotated[
        BindAddress,
        Flag("Where to serve the webhooks; 0 is off.", "ADDRESS", "0; 127.0.0.1:9443 for webhook"),
    ] = None
    webhook_cert_dir: Annotated[
        Path | None, Flag("Serve and reload tls.crt and tls.key from here.", "DIR", "issue our own")
    ] = None
    webhook_cert_lifetime: Annotated[
        Period, AfterValidator(_lifetime), Flag("Of our own certificates.", "DURATION")
    ] = 365 * 24 * 3600
    allow_kubeconfig_exec: Annotated[
        bool, Flag("Let a kubeconfig Secret run a plugin or name a file.")
    ] = False
    allow_kubeconfig_exec_in: Annotated[
        Namespaces, Flag("The same, for the Secrets of this namespace alone.", "NAMESPACE")
    ] = ()
    log_format: Annotated[
        Literal["text", "json"] | None, Flag("text or json.", "FORMAT", "text only on a terminal")
    ] = None
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Flag("debug, info, warning or error.", "LEVEL"),
    ] = "info"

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
