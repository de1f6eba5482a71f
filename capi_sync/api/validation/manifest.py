"""What every manifest holds around its spec, with the API server's rules for it."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.meta import Resource
from capi_sync.api.schema import LabelKey, LabelValue, Spec, refusing
from capi_sync.api.syntax import (
    MAX_ANNOTATION_BYTES,
    annotation_key_error,
    namespace_error,
    object_name_error,
)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SET_BY_SERVER = frozenset(
    {
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "finalizers",
        "generation",
        "managedFields",
        "ownerReferences",
        "resourceVersion",
        "selfLink",
        "uid",
    }
)


def _small(annotations: Mapping[str, str]) -> Mapping[str, str]:
    size = sum(len(f"{key}{value}".encode()) for key, value in annotations.items())
    if size > MAX_ANNOTATION_BYTES:
        raise ValueError(f"they hold {size} bytes, and the limit is {MAX_ANNOTATION_BYTES}")
    return annotations


class ManifestMeta(Spec):
    name: Annotated[str, refusing(object_name_error)]
    generate_name: str = ""
    namespace: Annotated[str, refusing(lambda name: namespace_error(name) if name else None)] = ""
    labels: Mapping[LabelKey, LabelValue] = Field(default_factory=dict)
    annotations: Annotated[
        Mapping[Annotated[str, refusing(annotation_key_error)], str], AfterValidator(_small)
    ] = Field(default_factory=dict)


class Manifest(Spec):
    """An object as a person writes it. Subclasses add the spec."""

    api_version: str
    kind: str
    metadata: ManifestMeta


def without_noise(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return an object without what a server and its clients add to the file that was applied."""
    clean = {name: value for name, value in data.items() if name != "status"}
    if isinstance(metadata := clean.get("metadata"), dict):
        clean["metadata"] = kept = {k: v for k, v in metadata.items() if k not in _SET_BY_SERVER}
        if isinstance(annotations := kept.get("annotations"), dict):
            kept["annotations"] = {k: v for k, v in annotations.items() if k != _LAST_APPLIED}
    return clean


def shape_findings(data: object) -> Iterator[Finding]:
    """Yield what keeps a document from being a Kubernetes object of any kind."""
    if not isinstance(data, dict):
        message = "not a Kubernetes object. Start it with apiVersion and kind, and part two by ---"
        yield Finding((), Reason.TYPE_INVALID, message)
        return
    for name in ("apiVersion", "kind"):
        if data.get(name) in (None, ""):
            close = difflib.get_close_matches(name, data.keys() - {name}, n=1, cutoff=0.7)
            fix = f"Is {close[0]!r} a misspelling of it?" if close else "Add it"
            yield Finding((name,), Reason.REQUIRED, f"every object needs this field. {fix}")
        elif not isinstance(data[name], str):
            yield Finding((name,), Reason.TYPE_INVALID, "must be text")


def resembles(data: Mapping[str, Any], resource: Resource) -> bool:
    """Whether an object was meant as this kind, so that skipping it would hide a typo."""
    kind = data["kind"].lower()
    return data["apiVersion"].partition("/")[0] == resource.group or bool(
        difflib.get_close_matches(resource.kind.lower(), [kind], cutoff=0.85)
    )


def meant_kind(data: Mapping[str, Any], kinds: Iterable[Resource]) -> Resource | None:
    """Return the kind that an object most resembles, since those of one group all resemble it."""
    kind = data["kind"][:100].lower()
    return max(
        (resource for resource in kinds if resembles(data, resource)),
        key=lambda resource: difflib.SequenceMatcher(None, resource.kind.lower(), kind).ratio(),
        default=None,
    )


def type_findings(data: Mapping[str, Any], resource: Resource) -> Iterator[Finding]:
    served = [resource.api_version(version) for version in resource.versions]
    for name, allowed in (("apiVersion", served), ("kind", [resource.kind])):
        if data.get(name) not in allowed:
            message = f"{data.get(name)!r} is not served. Did you mean {allowed[0]!r}?"
            yield Finding((name,), Reason.NOT_SUPPORTED, message)
