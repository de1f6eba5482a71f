"""The manager's settings. Each is a flag, a `CAPI_SYNC_*` variable and a config file key."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from capi_sync import Address, LeaderElection
from capi_sync.api.cluster_api import WATCH_FILTER_LABEL
from capi_sync.api.duration import parse_duration
from capi_sync.api.meta import ObjectMeta
from capi_sync.api.schema import LabelValue, refusing
from capi_sync.api.syntax import namespace_error
from capi_sync.planning.apf.settings import FlowControlSettings
from capi_sync.planning.collector import CollectorSettings
from capi_sync.planning.shards import lease_name
from capi_sync.planning.sources.nfd.settings import FeatureSettings
from capi_sync.planning.stock import ManagedKeys, compile_pattern

ENV_PREFIX = "CAPI_SYNC_"

# Commas separate patterns, as in Cluster API, but not inside {1,3}, [a,b] or after a backslash.
_PATTERN = re.compile(r"(?:\\.|\{\d+,\d*\}|\[\^?\]?(?:\\.|[^\]\\])*\]|[^,])+", re.DOTALL)


def _patterns(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("give a pattern or a list of patterns, each in quotes")
    # An empty pattern would match every key, so a stray comma must not make one.
    patterns = tuple(filter(None, (p.strip() for item in items for p in _PATTERN.findall(item))))
    for pattern in patterns:
        compile_pattern(pattern)
    return patterns


def _period(value: object) -> float:
    seconds = parse_duration(str(value))
    if seconds <= 0:
        raise ValueError("must be longer than zero, such as 10m")
    return seconds


def _shard_error(name: str) -> str | None:
    if name and (len(name) > 40 or namespace_error(name)):
        return f"{name!r} is not a shard's name: use at most 40 of a-z, 0-9 and '-'"
    return None


def _lifetime(seconds: float) -> float:
    # Certificates count whole seconds, and a rotation needs a few of them.
    if not 10 <= seconds <= 87600 * 3600:
        raise ValueError("must be from 10s to 87600h, which is ten years")
    return seconds


def _address(value: object) -> Address | None:
    if str(value) == "0":
        return None
    host, colon, port = str(value).rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError(f"{value!r} is not an address: write HOST:PORT, :PORT, or 0 for off")
    return Address(host.strip("[]"), int(port))


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _workers(count: int) -> int:
    if count < 1:
        raise ValueError(f"must be at least 1, not {count}. Leave it out for the default of 16")
    return count


Patterns = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_patterns)]
Period = Annotated[float, BeforeValidator(_period)]
BindAddress = Annotated[Address | None, NoDecode, BeforeValidator(_address)]
Namespace = Annotated[str, refusing(lambda name: namespace_error(name) if name else None)]
_Number = BeforeValidator(_not_boolean)


class Settings(BaseSettings, CollectorSettings, FeatureSettings, FlowControlSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        validate_default=False,
    )

    workers: Annotated[int, _Number, AfterValidator(_workers)] = 16
    kube_api_qps: Annotated[float, Field(ge=0, allow_inf_nan=False), _Number] = 0
    kube_api_burst: Annotated[int, Field(ge=0), _Number] = 0
    namespace: Namespace = ""
    watch_filter: LabelValue = ""
    system_namespace: Annotated[Namespace, Field(min_length=1)] = "capi-sync-system"
    shard: Annotated[str, refusing(_shard_error)] = ""
    local_cluster: bool = False
    allow_keys: Patterns = ()
    dry_run: bool = False
    additional_sync_machine_labels: Patterns = ()
    additional_sync_machine_annotations: Patterns = ()
    sync_period: Period = 600.0
    watch_timeout: Period = 290.0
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

    @field_validator("local_cluster")
    @classmethod
    def _sees_its_policies(cls, local: bool, info: ValidationInfo) -> bool:
        home = info.data.get("system_namespace")
        if local and info.data.get("namespace") not in ("", None, home):
            raise ValueError(
                f"the local cluster takes its policies from namespace {home}, which --namespace "
                "leaves out. Drop --namespace, or make --system-namespace the same"
            )
        if local and info.data.get("shard"):
            raise ValueError("only the process without --shard serves the local cluster. Drop one")
        return local

    @model_validator(mode="after")
    def _timings_agree(self) -> Self:
        try:
            self.election()
        except ValueError as error:
            raise ValueError(f"--leader-elect-*: {error}") from None
        return self

    @property
    def elects(self) -> bool:
        # A shard's Lease is also how `capi-sync status` knows that it is running.
        return bool(self.shard) if self.leader_elect is None else self.leader_elect

    def election(self) -> LeaderElection:
        return LeaderElection(
            self.system_namespace,
            lease_name(self.shard),
            self.leader_elect_lease_duration,
            self.leader_elect_renew_deadline,
            self.leader_elect_retry_period,
        )

    def unserved(self, metadata: ObjectMeta) -> str | None:
        """Return why a Cluster or policy is not among those served."""
        if self.namespace not in ("", metadata.namespace):
            return f"the manager serves only namespace {self.namespace}"
        if self.watch_filter not in ("", metadata.labels.get(WATCH_FILTER_LABEL)):
            return f"it lacks the label {WATCH_FILTER_LABEL}={self.watch_filter}"
        return None

    @property
    def selector(self) -> str:
        """Of the Clusters and policies to serve."""
        return f"{WATCH_FILTER_LABEL}={self.watch_filter}" if self.watch_filter else ""

    @property
    def managed_keys(self) -> ManagedKeys:
        return ManagedKeys(
            self.additional_sync_machine_labels, self.additional_sync_machine_annotations
        )
