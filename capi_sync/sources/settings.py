"""The settings that sources depend on: what is served, and which keys each may write."""

import re
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import NoDecode

from capi_sync.api.cluster_api import WATCH_FILTER_LABEL
from capi_sync.api.field_path import canonical
from capi_sync.api.meta import ObjectMeta
from capi_sync.api.schema import LabelValue, refusing
from capi_sync.api.setting_types import Flag, Grace, items
from capi_sync.api.syntax import (
    SUBDOMAIN_PATTERN,
    compile_pattern,
    namespace_error,
    object_name_error,
)
from capi_sync.decision.inventory import Inventory
from capi_sync.decision.source import Source
from capi_sync.decision.stock import ManagedKeys

_KIND = "[A-Z][A-Za-z0-9]*"
LINK_PATTERN = rf"({_KIND})=({_KIND})\.([-a-z0-9]+\.{SUBDOMAIN_PATTERN})(:[^:,]+){{0,2}}"
"""The group has a dot, as a custom resource's does, so no link can lead to a Secret."""


class HostLink(NamedTuple):
    machine_kind: str
    kind: str
    group: str
    name_path: str = ""
    """Without one, the host is the object that the infrastructure machine owns."""
    namespace_path: str = ""


def parse_link(text: str) -> HostLink:
    found = re.fullmatch(LINK_PATTERN, text)
    if found is None:
        raise ValueError(
            f"{text[:200]!r} is not MACHINEKIND=KIND.GROUP[:NAMEPATH[:NAMESPACEPATH]], as in "
            "AcmeMachine=Server.acme.example.com:spec.serverName"
        )
    paths = (canonical(each.removeprefix(".")) for each in text.split(":")[1:])
    return HostLink(found[1], found[2], found[3], *paths)


BUILT_IN_LINKS = (
    "Metal3Machine=BareMetalHost.metal3.io:metadata.annotations['metal3.io/BareMetalHost']",
    "VSphereMachine=VSphereVM.infrastructure.cluster.x-k8s.io",
    "TinkerbellMachine=Hardware.tinkerbell.org:spec.hardwareName:status.targetNamespace",
)


def _pattern(text: str) -> str:
    compile_pattern(text)
    return text


def _domain_error(name: str) -> str | None:
    return object_name_error(name) and f"{name!r} is not a domain such as example.com"


def _denial_error(name: str) -> str | None:
    sample = f"a{name[1:]}" if name.startswith("*") else name
    return object_name_error(sample) and f"{name!r} is not like example.com or *.example.com"


_T = TypeVar("_T")
_Listed = Annotated[
    tuple[_T, ...], NoDecode, BeforeValidator(lambda text: items(text, "a name or a list of names"))
]
_Namespace = Annotated[str, refusing(namespace_error)]
Namespaces = _Listed[_Namespace]
_Domain = Annotated[str, refusing(_domain_error)]
_Denied = Annotated[str, refusing(_denial_error)]
_Part = Literal["labels", "annotations", "extended-resources", "auto-prefix", "third-party-labels"]


class FeatureSettings(BaseModel):
    features: Annotated[bool, Flag("Take keys from NodeFeatures and NodeFeatureRules.")] = False
    feature_namespace: Annotated[
        _Listed[_Namespace],
        Field(min_length=1),
        Flag("Trust NodeFeatures here; the first is NFD's own.", "NAME"),
    ] = ("node-feature-discovery",)
    feature_taints: Annotated[bool, Flag("Let feature rules set taints.")] = False
    feature_overwrite: Annotated[
        bool, Flag("Let feature rules overwrite other writers' keys, as NFD does.")
    ] = False
    feature_grace: Annotated[
        Grace, Flag("How long a vanished NodeFeature keeps its keys.", "DURATION")
    ] = 300.0
    feature_deny_label_ns: Annotated[
        _Listed[_Denied], Flag("Refuse feature labels in this domain.", "[*.]DOMAIN")
    ] = ()
    feature_extra_label_ns: Annotated[
        _Listed[_Domain], Flag("Allow feature labels in this domain anyway.", "DOMAIN")
    ] = ()
    feature_label_whitelist: Annotated[
        str,
        AfterValidator(_pattern),
        Flag("Write only the feature labels whose name after the slash matches.", "REGEX"),
    ] = ""
    feature_disable: Annotated[
        _Listed[_Part], Flag(f"Turn off one of {', '.join(get_args(_Part))}.", "PART")
    ] = ()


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


_LINK = Flag(
    "Link a kind of machine to its host. LINK is "
    "MACHINEKIND=KIND.GROUP[:NAMEPATH[:NAMESPACEPATH]].",
    "LINK",
)


class FleetSettings(FeatureSettings):
    namespace: Annotated[
        Namespaces,
        AfterValidator(lambda names: tuple(sorted(set(names)))),
        # The published settings have one text here, with commas between several names.
        PlainSerializer(",".join, when_used="json"),
        Flag("Serve only the Clusters in this namespace.", "NAME", "all"),
    ] = ()
    watch_filter: Annotated[
        LabelValue, Flag(f"Serve only Clusters labelled {WATCH_FILTER_LABEL}=VALUE.", "VALUE")
    ] = ""
    system_namespace: Annotated[
        Namespace,
        Field(min_length=1),
        Flag("Home of fleet-wide policies and settings. In a Pod, it is the Pod's.", "NAME"),
    ] = "capi-sync-system"
    shard: Annotated[
        str,
        refusing(_shard_error),
        Flag("Serve Clusters labelled capi-sync.io/shard=NAME.", "NAME"),
    ] = ""
    local_cluster: Annotated[
        bool, Flag("Also serve the cluster pointed at, as Cluster 'local'. Needs no Cluster API.")
    ] = False
    allow_keys: Annotated[
        Patterns, Flag("Let policies write protected keys that match.", "REGEX")
    ] = ()
    infrastructure: Annotated[
        bool, Flag("Let policies read providers' machines, and the hosts behind them.")
    ] = False
    infrastructure_host: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_links), _LINK] = ()
    allow_field_paths: Annotated[
        Patterns, Flag("Let policies read the paths of providers' objects that match.", "REGEX")
    ] = ()
    autoscaler_hints: Annotated[
        bool, Flag("Write hints on the MachineDeployments and MachinePools that ask.", default="on")
    ] = True
    additional_sync_machine_labels: Annotated[
        Patterns, Flag("Also sync Machine labels whose key matches. Commas separate.", "REGEX")
    ] = ()
    additional_sync_machine_annotations: Annotated[
        Patterns, Flag("The same for annotations.", "REGEX")
    ] = ()

    @field_validator("local_cluster")
    @classmethod
    def _sees_its_policies(cls, local: bool, info: ValidationInfo) -> bool:
        home = info.data.get("system_namespace")
        if local and home not in (info.data.get("namespace") or (home,)):
            raise ValueError(
                f"the local cluster takes its policies from namespace {home}, which --namespace "
                "leaves out. Drop --namespace, or make --system-namespace the same"
            )
        if local and info.data.get("shard"):
            raise ValueError("only the process without --shard serves the local cluster. Drop one")
        return local

    def serves(self, namespace: str) -> bool:
        return not self.namespace or namespace in self.namespace

    def unserved(self, metadata: ObjectMeta) -> str | None:
        """Return why a Cluster or policy is not among those served."""
        if not self.serves(metadata.namespace):
            return f"the manager serves only namespace {' and '.join(self.namespace)}"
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


class ConfiguredSource(Source):
    """A source with the settings. Every one in `order.py` is made from these two arguments."""

    def __init__(self, settings: FleetSettings, inventory: Inventory) -> None:
        super().__init__(inventory)
        self.settings = settings
