"""CustomResourceDefinitions generated from models."""

from collections.abc import Mapping, Sequence
from typing import Any

from capi_sync.api.built_in import as_kind
from capi_sync.api.crd_schema import schema_of
from capi_sync.api.meta import Object


def custom_resource_definition(
    model: type[Object],
    *,
    version: str | None = None,
    partial: bool = False,
    short_names: Sequence[str] = (),
    columns: Sequence[Mapping[str, Any]] = (),
    labels: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return the CRD that serves every version of `model`, and stores the first.

    `partial` is for a narrow model of someone else's kind: the schema then keeps unknown
    fields and sets no defaults, so that it can stand in for the real CRD.
    """
    if not isinstance(model, type) or not issubclass(model, Object):
        raise TypeError("custom_resource_definition takes a subclass of ApiObject")
    resource = as_kind(model).resource
    names: dict[str, Any] = {
        "kind": resource.kind,
        "listKind": f"{resource.kind}List",
        "plural": resource.plural,
        "singular": resource.kind.lower(),
    }
    if short_names:
        names["shortNames"] = list(short_names)
    versions: list[dict[str, Any]] = []
    for name in [version] if version else resource.versions:
        served = {"name": name, "served": True, "storage": not versions}
        served["subresources"] = {"status": {}}
        if columns:
            served["additionalPrinterColumns"] = [dict(column) for column in columns]
        schema = schema_of(model, partial)
        if getattr(
            getattr(model.model_fields.get("spec"), "annotation", None), "is_template", False
        ):
            schema = _without_rules_on_change(schema)
        versions.append(served | {"schema": {"openAPIV3Schema": schema}})
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": str(resource), **({"labels": dict(labels)} if labels else {})},
        "spec": {
            "group": resource.group,
            "names": names,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": versions,
        },
    }


def _without_rules_on_change(schema: Any) -> Any:
    """ClusterClass finds out whether a template has changed by a dry run of that very change.

    A rule that forbids it would stop every rollout. It still holds for the objects that are made
    from the template.
    """
    if isinstance(schema, list):
        return [*map(_without_rules_on_change, schema)]
    if not isinstance(schema, dict):
        return schema
    found = {name: _without_rules_on_change(each) for name, each in schema.items()}
    if isinstance(rules := found.get("x-kubernetes-validations"), list):
        found["x-kubernetes-validations"] = [e for e in rules if "oldSelf" not in e["rule"]]
    return found
