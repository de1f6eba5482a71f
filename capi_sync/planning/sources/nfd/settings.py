"""The settings of the feature source."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from pydantic_settings import NoDecode

from capi_sync.api.schema import refusing
from capi_sync.api.setting_types import Grace, items
from capi_sync.api.syntax import namespace_error, object_name_error
from capi_sync.planning.stock import compile_pattern


def _pattern(text: str) -> str:
    compile_pattern(text)
    return text


def _domain_error(name: str) -> str | None:
    return object_name_error(name) and f"{name!r} is not a domain such as example.com"


def _denial_error(name: str) -> str | None:
    sample = f"a{name[1:]}" if name.startswith("*") else name
    return object_name_error(sample) and f"{name!r} is not like example.com or *.example.com"


_Listed = BeforeValidator(lambda value: items(value, "a name or a list of names"))
_Namespace = Annotated[str, refusing(namespace_error)]
_Domain = Annotated[str, refusing(_domain_error)]
_Denied = Annotated[str, refusing(_denial_error)]
_Part = Literal["labels", "annotations", "extended-resources", "auto-prefix", "third-party-labels"]


class FeatureSettings(BaseModel):
    features: bool = False
    feature_namespace: Annotated[tuple[_Namespace, ...], Field(min_length=1), NoDecode, _Listed] = (
        "node-feature-discovery",
    )
    feature_taints: bool = False
    feature_overwrite: bool = False
    feature_grace: Grace = 300.0
    feature_deny_label_ns: Annotated[tuple[_Denied, ...], NoDecode, _Listed] = ()
    feature_extra_label_ns: Annotated[tuple[_Domain, ...], NoDecode, _Listed] = ()
    feature_label_whitelist: Annotated[str, AfterValidator(_pattern)] = ""
    feature_disable: Annotated[tuple[_Part, ...], NoDecode, _Listed] = ()
