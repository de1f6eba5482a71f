"""The settings that decisions depend on: what is served, and which keys each source may write."""

import re
from functools import cached_property
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_settings import NoDecode

from capi_sync.api.cluster_api import WATCH_FILTER_LABEL
from capi_sync.api.meta import ObjectMeta
from capi_sync.api.schema import LabelValue, refusing
from capi_sync.api.setting_types import items
from capi_sync.api.syntax import namespace_error
from capi_sync.planning.sources.nfd.settings import FeatureSettings
from capi_sync.planning.stock import ManagedKeys, compile_pattern
from capi_sync.planning.values.links import BUILT_IN_LINKS, HostLink, parse_link

# Commas separate patterns, as in Cluster API, but not inside {1,3}, [a,b] or after a backslash.
_PATTERN = re.compile(r"(?:\\.|\{\d+,\d*\}|\[\^?\]?(?:\\.|[^\]\\])*\]|[^,])+", re.DOTALL)


def _patterns(value: object) -> tuple[str, ...]:
    # An empty pattern would match every key, so a stray comma must not make one.
    patterns = items(value, "a pattern or a list of patterns, each in quotes", _PATTERN.findall)
    for pattern in patterns:
        compile_pattern(pattern)
    return patterns


def _links(value: object) -> tuple[str, ...]:
    texts = items(value, "a link or a list of links, such as AcmeMachine=Server.acme.example.com")
    kinds = [parse_link(each).machine_kind for each in texts]
    if twice := next((kind for kind in kinds if kinds.count(kind) > 1), None):
        raise ValueError(f"{twice} has two links. Give each kind of machine one")
    return texts


def _shard_error(name: str) -> str | None:
    if name and (len(name) > 40 or namespace_error(name)):
        return f"{name!r} is not a shard's name: use at most 40 of a-z, 0-9 and '-'"
    return None


Patterns = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_patterns)]
Namespace = Annotated[str, refusing(lambda name: namespace_error(name) if name else None)]


class FleetSettings(FeatureSettings):
    namespace: Namespace = ""
    watch_filter: LabelValue = ""
    system_namespace: Annotated[Namespace, Field(min_length=1)] = "capi-sync-system"
    shard: Annotated[str, refusing(_shard_error)] = ""
    local_cluster: bool = False
    allow_keys: Patterns = ()
    infrastructure: bool = False
    infrastructure_host: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_links)] = ()
    allow_field_paths: Patterns = ()
    additional_sync_machine_labels: Patterns = ()
    additional_sync_machine_annotations: Patterns = ()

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
    def host_links(self) -> dict[str, HostLink]:
        """By the kind of infrastructure machine. A flag's link replaces a built-in one."""
        links = map(parse_link, (*BUILT_IN_LINKS, *self.infrastructure_host))
        return {link.machine_kind: link for link in links}

    @cached_property
    def managed_keys(self) -> ManagedKeys:
        return ManagedKeys(
            self.additional_sync_machine_labels, self.additional_sync_machine_annotations
        )
