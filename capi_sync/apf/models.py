"""API Priority and Fairness: priority levels and flow schemas, with the API server's defaults."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, field_validator

from capi_sync.api.meta import Identity, Model, Object, Resource

GROUP = "flowcontrol.apiserver.k8s.io"
VERSIONS = ("v1", "v1beta3")
V1BETA3 = f"{GROUP}/v1beta3"
AUTOUPDATE = "apf.kubernetes.io/autoupdate-spec"
PRESERVE_ZERO = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"
EXEMPT = "exempt"
CATCH_ALL = "catch-all"
MANDATORY = (EXEMPT, CATCH_ALL)
"""The names, in both kinds, that the API server cannot do without."""

_DEFAULT_SHARES = 30
_TRUE_IN_GO = frozenset({"1", "t", "T", "true", "True", "TRUE"})


def _if_null(default: object) -> BeforeValidator:
    return BeforeValidator(lambda value: default if value is None else value)


def _if_zero(default: int) -> BeforeValidator:
    """For a field that is no pointer in Go, so that the server cannot tell 0 from unset."""
    return BeforeValidator(
        lambda value: default if value is None or (type(value) is int and value == 0) else value
    )


_Int32 = Annotated[int, Field(strict=True, ge=-(2**31), le=2**31 - 1)]


class FlowControlMeta(Identity):
    annotations: Mapping[str, str] = Field(default_factory=dict)

    @property
    def autoupdates(self) -> bool:
        """Whether the API server takes the object for its own, to reset or to delete."""
        return self.annotations.get(AUTOUPDATE) in _TRUE_IN_GO


class Queuing(Model):
    queues: Annotated[_Int32, _if_zero(64)] = 64
    hand_size: Annotated[_Int32, _if_zero(8)] = 8
    queue_length_limit: Annotated[_Int32, _if_zero(50)] = 50


class LimitResponse(Model):
    type: str = ""
    queuing: Queuing | None = None


class Limited(Model):
    nominal_concurrency_shares: Annotated[_Int32, _if_null(_DEFAULT_SHARES)] = _DEFAULT_SHARES
    lendable_percent: Annotated[_Int32, _if_null(0)] = 0
    borrowing_limit_percent: _Int32 | None = None
    limit_response: LimitResponse = Field(default_factory=LimitResponse)


class Exempt(Model):
    nominal_concurrency_shares: Annotated[_Int32, _if_null(0)] = 0
    lendable_percent: Annotated[_Int32, _if_null(0)] = 0


class LevelSpec(Model):
    type: str = ""
    limited: Limited | None = None
    exempt: Exempt | None = None

    @property
    def queues(self) -> int:
        queuing = self.limited and self.limited.limit_response.queuing
        return queuing.queues if queuing else 0


class PriorityLevelConfiguration(Object):
    resource: ClassVar[Resource] = Resource(
        GROUP, VERSIONS, "PriorityLevelConfiguration", "prioritylevelconfigurations", False
    )

    metadata: FlowControlMeta
    api_version: str = ""
    spec: LevelSpec = Field(default_factory=LevelSpec)

    @field_validator("spec")
    @classmethod
    def _zero_is_unset_in_v1beta3(cls, spec: LevelSpec, info: ValidationInfo) -> LevelSpec:
        if info.data.get("api_version") != V1BETA3 or "metadata" not in info.data:
            return spec
        preserved = PRESERVE_ZERO in info.data["metadata"].annotations
        if preserved or not spec.limited or spec.limited.nominal_concurrency_shares:
            return spec
        limited = spec.limited.model_copy(update={"nominal_concurrency_shares": _DEFAULT_SHARES})
        return spec.model_copy(update={"limited": limited})


class Named(Model):
    name: str = ""


class ServiceAccountSubject(Named):
    namespace: str = ""


class Subject(Model):
    kind: str = ""
    user: Named | None = None
    group: Named | None = None
    service_account: ServiceAccountSubject | None = None

    @property
    def name(self) -> str:
        named = self.user or self.group or self.service_account
        return named.name if named else ""

    def __str__(self) -> str:
        namespace = f"{self.service_account.namespace}/" if self.service_account else ""
        return f"{self.kind} {namespace}{self.name}"


class ResourceRule(Model):
    verbs: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    cluster_scope: StrictBool = False
    # The server writes null here when a rule has only the cluster scope.
    namespaces: Annotated[tuple[str, ...], _if_null(())] = ()


class NonResourceRule(Model):
    verbs: tuple[str, ...] = ()
    urls: Annotated[tuple[str, ...], Field(alias="nonResourceURLs")] = ()


class FlowRule(Model):
    subjects: tuple[Subject, ...] = ()
    resource_rules: tuple[ResourceRule, ...] = ()
    non_resource_rules: tuple[NonResourceRule, ...] = ()


class Distinguisher(Model):
    type: str = ""


class SchemaSpec(Model):
    priority_level_configuration: Named = Field(default_factory=Named)
    matching_precedence: Annotated[_Int32, _if_zero(1000)] = 1000
    distinguisher_method: Distinguisher | None = None
    rules: Annotated[tuple[FlowRule, ...], _if_null(())] = ()

    @property
    def level(self) -> str:
        return self.priority_level_configuration.name


class FlowSchema(Object):
    resource: ClassVar[Resource] = Resource(GROUP, VERSIONS, "FlowSchema", "flowschemas", False)

    metadata: FlowControlMeta
    spec: SchemaSpec = Field(default_factory=SchemaSpec)


FlowControlObject = PriorityLevelConfiguration | FlowSchema
