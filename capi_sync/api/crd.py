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
        versions.append(served | {"schema": {"openAPIV3Schema": schema_of(model, partial)}})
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
