"""CustomResourceDefinitions generated from models."""

from collections.abc import Mapping, Sequence
from typing import Any

from capi_sync.api.meta import Object

Schema = dict[str, Any]


def custom_resource_definition(
    model: type[Object],
    *,
    version: str | None = None,
    partial: bool = False,
    short_names: Sequence[str] = (),
    columns: Sequence[Mapping[str, Any]] = (),
    labels: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return the CRD that serves `model`, with a status subresource.

    `partial` is for a narrow model of someone else's kind: the schema then keeps unknown
    fields and sets no defaults, so that it can stand in for the real CRD.
    """
    resource = model.resource
    document = model.model_json_schema(by_alias=True)
    # The API server owns the schema of metadata, and refuses most rules about it.
    document["properties"].pop("metadata")
    document["required"] = [name for name in document.get("required", ()) if name != "metadata"]
    schema = _structural(document, document.get("$defs", {}), partial)
    schema["properties"] = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        **schema["properties"],
    }
    names: dict[str, Any] = {
        "kind": resource.kind,
        "listKind": f"{resource.kind}List",
        "plural": resource.plural,
        "singular": resource.kind.lower(),
    }
    if short_names:
        names["shortNames"] = list(short_names)
    served: dict[str, Any] = {
        "name": version or resource.versions[0],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
    }
    if columns:
        served["additionalPrinterColumns"] = [dict(column) for column in columns]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(resource), **({"labels": dict(labels)} if labels else {})},
        "spec": {
            "group": resource.group,
            "names": names,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def _structural(schema: Schema, definitions: Mapping[str, Schema], partial: bool) -> Schema:
    """Reduce JSON Schema to Kubernetes' structural subset: no references, unions or nulls."""
    schema = dict(schema)
    if "$ref" in schema:
        target = definitions[schema.pop("$ref").rpartition("/")[2]]
        return _structural(target | schema, definitions, partial)
    if "anyOf" in schema:
        option, *more = (option for option in schema.pop("anyOf") if option != {"type": "null"})
        if more:
            field = schema.get("title", "a field")
            raise TypeError(f"a CRD cannot hold the union in {field}: give it one type, or None")
        return _structural(option | schema, definitions, partial)

    for keyword in ("$defs", "title", "propertyNames"):
        schema.pop(keyword, None)
    if partial or schema.get("default") in (None, "", [], {}):
        schema.pop("default", None)
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if not schema.get("required"):
        schema.pop("required", None)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "items" in schema:
        schema["items"] = _structural(schema["items"], definitions, partial)
    values = schema.pop("additionalProperties", None)
    if isinstance(values, dict):
        schema["additionalProperties"] = _structural(values, definitions, partial)
    if "properties" in schema:
        schema["properties"] = {
            name: _structural(value, definitions, partial)
            for name, value in schema["properties"].items()
        }
    if values is True or (partial and "properties" in schema):
        schema["x-kubernetes-preserve-unknown-fields"] = True
    return schema
