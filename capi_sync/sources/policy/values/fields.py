"""Which fields of a provider's kind are kept, and the model that keeps only those."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from pydantic import model_validator

from capi_sync.api.field_path import Steps, canonical, parse_path, path_text, value_at
from capi_sync.api.infrastructure import ProviderObject
from capi_sync.api.meta import Resource
from capi_sync.api.policy import PROVIDER_KINDS, PolicySpec
from capi_sync.sources.policy.values.paths import OPEN_SPEC_PATHS, AllowedPaths, is_open

LABELS, ANNOTATIONS = "metadata.labels['", "metadata.annotations['"
"""A label's path is this, its key, and `']`."""

# A password may hold a slash, so a colon before anything but a port reaches to the last `@`.
_URL = re.compile(
    r"([A-Za-z][-+.A-Za-z0-9]{0,31}://)"
    r"(?:[^\s/?#:@\[]*:(?![0-9]*(?:[/?#\s]|$))(?:[^\s?#]*@|\S*?@)|[^\s/?#]*@)?"
    r"([^\s?#]*)\S*"
)
STATUS = "status"
_READY_CONDITION = "status.conditions[type=Ready].status"
_REPORTED = {
    "status.initialization.provisioned": ("true",),  # Cluster API's v1beta2 contract
    "status.ready": ("true",),  # Its v1beta1 contract, and a VSphereVM
    "status.provisioning.state": ("provisioned", "externally provisioned"),  # A BareMetalHost
}
"""These are kept along with any other field of the status."""
_DEEPEST = 16


def has_reported(obj: ProviderObject) -> bool:
    """Whether the status says provisioned or ready, so that what it lacks is really not so.

    A move or a restore drops the status. The provider then fills it in step by step, and the first
    step may be no more than a `Paused` condition.
    """
    said = (obj.kept.get(path) in values for path, values in _REPORTED.items())
    return any(said) or obj.kept.get(_READY_CONDITION) == "True"


@dataclass(frozen=True)
class Fields:
    """A snapshot stores this too."""

    paths: frozenset[str] = frozenset()
    starts: frozenset[str] = frozenset()
    """The beginnings of the paths of labels and annotations that are propagated."""
    owners: bool = False
    all_open: bool = False
    """A snapshot keeps every open field, since a pull request may read any of them."""

    def __or__(self, other: "Fields") -> "Fields":
        flags = self.owners or other.owners, self.all_open or other.all_open
        return Fields(self.paths | other.paths, self.starts | other.starts, *flags)

    def covers(self, other: "Fields") -> bool:
        paths, starts = other.paths - self.paths, other.starts - self.starts
        if self.all_open:
            paths = frozenset(path for path in paths if not is_open(path))
            starts = frozenset(start for start in starts if not start.startswith(LABELS))
        return not (paths or starts) and self.owners >= other.owners


@lru_cache(maxsize=32)
def keeping(kind: Resource, fields: Fields, patterns: tuple[str, ...]) -> type[ProviderObject]:
    """`patterns` are those of `--allow-field-paths`. Nothing else of an object outlives parsing."""
    named = fields.paths | (OPEN_SPEC_PATHS | {"metadata.name"} if fields.all_open else set())
    steps = {sys.intern(path): parse_path(path) for path in named}
    if reads_status := fields.all_open or any(path.startswith(STATUS) for path in named):
        steps |= {path: parse_path(path) for path in _REPORTED}
    starts = (*fields.starts, *[LABELS] * fields.all_open)
    allowed = AllowedPaths(patterns)

    def values(obj: dict[str, Any]) -> Iterator[tuple[str, object]]:
        yield from ((path, value_at(obj, each)) for path, each in steps.items())
        conditions = value_at(obj, (STATUS, "conditions")) if reads_status else None
        for condition in conditions if isinstance(conditions, list) else ():
            if value_at(condition, ("type",)) == "Ready":
                yield _READY_CONDITION, condition.get("status")
        for start, name in ((LABELS, "labels"), (ANNOTATIONS, "annotations")) if starts else ():
            for key, value in (obj["metadata"].get(name) or {}).items():
                path = f"{start}{key}']"
                if path.startswith(starts) and (start == LABELS or allowed.admits(path)):
                    yield path, value
        yield from _below(("status",), obj.get("status")) if fields.all_open else ()

    class Kept(ProviderObject):
        resource: ClassVar = kind

        @model_validator(mode="before")
        @classmethod
        def _keep(cls, obj: Any) -> Any:
            if not isinstance(obj, dict) or not isinstance(metadata := obj.get("metadata"), dict):
                return None
            owners = (metadata.get("ownerReferences") or ()) if fields.owners else ()
            return {
                "metadata": metadata,
                "kept": {path: _text(value) for path, value in values(obj) if value is not None},
                "owners": [(each.get("kind", ""), each.get("name", "")) for each in owners],
            }

    return Kept


def _below(steps: Steps, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list) and len(steps) < _DEEPEST:
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield path_text((*steps, step)), child
            yield from _below((*steps, step), child)


def _text(value: object) -> str | None:
    if isinstance(value, str):
        # An image's address is useful, and its user, password and query may be credentials.
        return _URL.sub(r"\1\2", value) if "://" in value else value
    return None if isinstance(value, dict | list) else json.dumps(value)


def fields_read(spec: PolicySpec, allowed: AllowedPaths) -> dict[str, Fields]:
    """Return them by `kind`. A refused path is not among them, so it is never even kept."""
    reads: dict[str, Fields] = {}
    for label in spec.labels_from:
        if label.kind in PROVIDER_KINDS and not allowed.refusal(label.field_path):
            own = Fields(frozenset([canonical(label.field_path)]))
            reads[label.kind] = reads.get(label.kind, own) | own
    if propagate := spec.propagate:
        starts = [LABELS + each for each in propagate.label_prefixes]
        starts += [ANNOTATIONS + each for each in propagate.annotation_prefixes if allowed.patterns]
        for kind in PROVIDER_KINDS if starts else ():
            if kind in propagate.from_:
                reads[kind] = reads.get(kind, Fields()) | Fields(starts=frozenset(starts))
    return reads
