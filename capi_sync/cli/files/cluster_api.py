"""Cluster API's objects from files, and the control planes of its providers."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from capi_sync.api.authors import MAPS
from capi_sync.api.cluster_api import (
    CLUSTER_NAME_LABEL,
    GROUP,
    Cluster,
    ClusterApiObject,
    Machine,
    MachineGroup,
)
from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.syntax import (
    annotation_key_error,
    label_key_error,
    label_value_error,
    namespace_error,
    object_name_error,
)
from capi_sync.api.templates import (
    ClusterClass,
    ClusterVariables,
    MachineSet,
    contract_part,
    control_plane_model,
)
from capi_sync.api.validation.manifest import type_findings, without_noise
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.own_kinds import given_twice, refuse_variables
from capi_sync.cli.files.variables import SUBSTITUTE, VARIABLE
from capi_sync.operations.edits.apply import EDITABLE, Edit

_KINDS: tuple[type[ClusterApiObject], ...] = *EDITABLE, MachineSet, ClusterClass
_MODELS = {each.resource.kind.lower(): each for each in _KINDS}
_NOT_READ = ("variables", "patches")


def read_edits(
    documents: Sequence[Document], default_namespace: str
) -> tuple[list[Edit], list[Document]]:
    """Return the edits, and the other documents. One that a server would refuse is an error."""
    found: dict[object, tuple[Document, Edit]] = {}
    others = []
    for document in documents:
        data = document.data
        model = _MODELS.get(data["kind"].lower())
        group = data["apiVersion"].partition("/")[0]
        ours = group.lower() == GROUP
        # A variable may stand for our group or for one of our kinds.
        if (model and (ours or VARIABLE.search(group))) or (ours and VARIABLE.search(data["kind"])):
            refuse_variables(document)
        if not ours and (model := control_plane_model(data)):
            refuse_variables(document)
        if model is None:
            others.append(document)
            continue
        edit = _read(document, model, default_namespace)
        if (key := (model, edit.object.key)) in found:
            name = f"{model.resource.kind} {edit.object.key}"
            raise _error(document, given_twice(name, found[key][0]))
        found[key] = document, edit
    return [edit for _, edit in found.values()], others


def misspelt(document: Document) -> str:
    """Return the kind or group that a skipped object seems to have been meant to have."""
    kind, group = document.data["kind"][:100].lower(), document.data["apiVersion"].partition("/")[0]
    if group == GROUP:
        return next(
            (_MODELS[e].resource.kind for e in get_close_matches(kind, _MODELS, 1, 0.8)), ""
        )
    if kind in _MODELS:
        return "".join(get_close_matches(group[:100], [GROUP], 1, 0.85))
    return ""


def _read(document: Document, model: type[ClusterApiObject], default_namespace: str) -> Edit:
    data = without_noise(document.data)
    # A provider has versions of its own, and other fields named `metadata` than those we read.
    ours = model.resource.group == GROUP
    findings = type_findings(data, model.resource) if ours else ()
    for finding in (*findings, *_key_findings(document, data if ours else contract_part(data), ())):
        raise _error(document, finding)
    for name in data["metadata"] if isinstance(data.get("metadata"), dict) else ():
        close = get_close_matches(str(name), ("labels", "annotations", "namespace"), 1, 0.8)
        if close and close != [name]:
            problem = f"is no field of metadata. Write {close[0]}"
            raise _error(document, Finding(("metadata", name), Reason.INVALID, problem))
    whole = _without_nulls(data)
    if isinstance(metadata := whole.get("metadata"), dict):
        metadata["namespace"] = metadata.get("namespace") or default_namespace
        # A file that only patches an object need not say again which Cluster it belongs to.
        if isinstance(spec := whole.setdefault("spec", {}), dict):
            spec.setdefault("clusterName", metadata.get("labels", {}).get(CLUSTER_NAME_LABEL, ""))
    try:
        obj = model.model_validate(whole)
        if model is Cluster:
            ClusterVariables.model_validate(whole)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        problem = first["msg"].replace("Input should", "should").replace("Field r", "r")
        if VARIABLE.search(first["input"] if isinstance(first["input"], str) else ""):
            problem = f"{problem}. {SUBSTITUTE}"
        raise _error(document, Finding(first["loc"], Reason.INVALID, problem)) from None
    # No live object has such a name, so the file would pass for one that changes nothing.
    cluster = obj.spec.cluster_name if isinstance(obj, Machine | MachineGroup) else ""
    for path, why in (
        (("metadata", "name"), object_name_error(obj.metadata.name)),
        (("metadata", "namespace"), namespace_error(obj.metadata.namespace)),
        (("spec", "clusterName"), cluster and object_name_error(cluster)),
    ):
        if why:
            problem = f"{why}. If this is a template, substitute its variables first"
            raise _error(document, Finding(path, Reason.INVALID, problem))
    return Edit(obj, _as_patch(data, ""))


def _key_findings(document: Document, value: object, path: Path) -> Iterator[Finding]:
    """Check the labels and annotations of every `metadata` that the plan reads."""
    if path[-2:] in (("metadata", "labels"), ("metadata", "annotations")):
        if not isinstance(value, dict | None):
            yield Finding(path, Reason.TYPE_INVALID, "must be a map of `key: value` lines")
            return
        for key, text in (value or {}).items():
            if not isinstance(text, str | None):
                spelt = document.spelling((*path, key))
                problem: str | None = "must be text" + (f'. Write "{spelt}"' if spelt else "")
            elif path[-1] == "labels":
                problem = label_key_error(key) or label_value_error(text or "")
            else:
                problem = annotation_key_error(key)
            yield from [Finding((*path, key), Reason.INVALID, problem)] if problem else []
    elif isinstance(value, dict | list) and set(_NOT_READ).isdisjoint(path):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _key_findings(document, child, (*path, step))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _as_patch(tree: dict[str, Any], parent: str) -> dict[str, Any]:
    """Keep a null only where it removes a key of the live object."""
    patch = {}
    for name, value in tree.items():
        path = f"{parent}.{name}".lstrip(".")
        is_map = path in MAPS and isinstance(value, dict)
        patch[name] = _as_patch(value, path) if is_map else _without_nulls(value)
    return patch


def _error(document: Document, finding: Finding) -> CommandError:
    return CommandError(f"{document.where(finding.path)}: {finding}")
