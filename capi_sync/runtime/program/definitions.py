"""The CRDs that a controller program brings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capi_sync.api.cluster_api import GROUP
from capi_sync.api.crd import custom_resource_definition
from capi_sync.api.meta import Object
from capi_sync.runtime.manager import Manager

Json = dict[str, Any]
Columns = Mapping[type[Object], Sequence[Mapping[str, Any]]]

_COLUMN_TYPES = "string", "integer", "number", "boolean", "date"
_OF_A_MACHINE = {
    "Ready": '.status.conditions[?(@.type=="Ready")].status',
    "Reason": '.status.conditions[?(@.type=="Ready")].reason',
    "ProviderID": ".spec.providerID",
}
# The server shows this one by itself, but only for a kind that names no column.
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def calling(manager: Manager, path: str) -> Json:
    """How the API server reaches one of the program's webhooks."""
    name, namespace = f"{manager.name}-webhook", manager.options.system_namespace
    return {"service": {"name": name, "namespace": namespace, "path": path}}


def definitions(
    manager: Manager, kinds: Sequence[type[Object]], contract: str | None, columns: Columns
) -> Iterator[Json]:
    if not isinstance(columns, Mapping) or not all(each in kinds for each in columns):
        raise TypeError("columns is a dict from some of `kinds` to a list of columns for each")
    models: dict[str, list[type[Object]]] = {}
    for model in kinds:
        models.setdefault(str(model.resource), []).append(model)
    for name, versions in models.items():
        crd = _definition(manager, name, versions, columns)
        # `clusterctl move` sees only the CRDs with this label. It would delete the Machine
        # that owns an object of any other, and the object's finalizer would destroy a machine.
        labels = crd["metadata"]["labels"] = {f"clusterctl.{GROUP}": ""}
        if contract:
            # Cluster API takes the last of the list.
            names = "_".join(each["name"] for each in reversed(crd["spec"]["versions"]))
            labels[f"{GROUP}/{contract}"] = names
            crd["spec"]["names"]["categories"] = ["cluster-api"]
        yield crd


def _definition(manager: Manager, name: str, models: list[type[Object]], columns: Columns) -> Json:
    found = [e.conversions[name] for e in manager.admission if name in e.conversions]
    if len(models) == 1 and found:
        raise ValueError(f"{name} is converted, so `kinds` needs the model of each version")
    if len(models) == 1:
        return _of_one_model(models[0], columns)
    for model in models:
        if not found or not all(map(found[0].serves, model.resource.versions)):
            raise ValueError(
                f"{name} has several models, so it needs a conversion for {model.__name__}: "
                "call manager.webhooks.convert(Old, New, up=..., down=...)"
            )
    stored, *others = sorted(models, key=lambda each: each.resource != found[0].stored)
    crd = _of_one_model(stored, columns)
    for model in others:
        versions = _of_one_model(model, columns)["spec"]["versions"]
        crd["spec"]["versions"] += [each | {"storage": False} for each in versions]
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": calling(manager, found[0].path)}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return crd


def _of_one_model(model: type[Object], columns: Columns) -> Json:
    given = columns.get(model, ())
    if not all(map(_is_column, given)):
        example = json.dumps({"name": "Image", "type": "string", "jsonPath": ".spec.image"})
        raise ValueError(
            f"each column of {model.__name__} is like {example}, "
            f"with one of the types {', '.join(_COLUMN_TYPES)}"
        )
    usual = _OF_A_MACHINE if model.resource.kind.endswith("Machine") and _has_id(model) else {}
    shown = [{"name": name, "type": "string", "jsonPath": path} for name, path in usual.items()]
    by_name = {each["name"].lower(): each for each in [*shown, *given]}
    if by_name:
        by_name.setdefault("age", _AGE)
    return custom_resource_definition(model, columns=list(by_name.values()))


def _is_column(column: object) -> bool:
    return (
        isinstance(column, Mapping)
        and isinstance(column.get("name"), str)
        and column.get("type") in _COLUMN_TYPES
        and str(column.get("jsonPath")).startswith(".")
    )


def _has_id(model: type[Object]) -> bool:
    schema = custom_resource_definition(model)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return "providerID" in schema["properties"].get("spec", {}).get("properties", {})
