"""Checks a provider's CRDs against Cluster API's contract.

A kind's name says which part it plays, as it does by convention everywhere in Cluster API.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Json = Mapping[str, Any]

_ROLES = "Template", "Machine", "MachinePool", "Cluster", "ControlPlane", "Config"
_PROVISIONED = "status.initialization.provisioned", "`initialization: Initialization`"
_READY = "status.ready", "`ready: bool`"
_DONE = {
    "Machine": {"v1beta2": _PROVISIONED, "v1beta1": _READY},
    "Cluster": {"v1beta2": _PROVISIONED, "v1beta1": _READY},
    "Config": {
        "v1beta2": ("status.initialization.dataSecretCreated", "`data_secret_created: bool`"),
        "v1beta1": _READY,
    },
    "ControlPlane": {
        "v1beta2": (
            "status.initialization.controlPlaneInitialized",
            "`control_plane_initialized: bool`",
        ),
        "v1beta1": ("status.initialized", "`initialized: bool`"),
    },
}
"""By role and version, the field by which a kind says that it is done, and how to declare it."""


class Breach(NamedTuple):
    kind: str
    rule: str
    optional: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.rule}"


def breaches(crds: Sequence[Json], contract: str) -> Iterator[Breach]:
    kinds = {(each["spec"]["group"], each["spec"]["names"]["kind"]) for each in crds}
    for spec in (each["spec"] for each in crds):
        kind, group = spec["names"]["kind"], spec["group"]
        # Cluster API reads the last version of the label, which is the stored one.
        schema = spec["versions"][0]["schema"]["openAPIV3Schema"]
        if '"providerId"' in json.dumps(schema):
            rule = "has providerId, and Cluster API reads providerID"
            yield Breach(kind, f"{rule}. Write `provider_id: cluster_api.ProviderID`")
            continue
        role = next((each for each in _ROLES if kind.endswith(each)), None)
        has_template = (group, f"{kind}Template") in kinds
        if role is None or (role == "Config" and not _is_bootstrap(group, schema, has_template)):
            continue
        if role == "Template" and not kind.removesuffix(role).endswith(_ROLES):
            continue
        found = [*_naming(spec), *_fields(role, schema, contract)]
        if role in ("Machine", "Config", "Cluster", "ControlPlane") and not has_template:
            # The machines of a pool are made by the pool.
            optional = role in ("Cluster", "ControlPlane")
            who = "ClusterClass" if optional else "a MachineDeployment"
            rule = (
                f"has no {kind}Template, which {who} needs. Add one, with `spec: TemplateOf[...]`"
            )
            found += [] if kind.endswith("PoolMachine") else [(rule, optional)]
        yield from (Breach(kind, *each) for each in found)


_Found = Iterator[tuple[str, bool]]


def _is_bootstrap(group: str, schema: Json, has_template: bool) -> bool:
    """Many a kind is called a config, and is nothing to Cluster API."""
    return "bootstrap" in group or has_template or bool(_at(schema, "status.dataSecretName"))


def _at(schema: Json, path: str) -> Json:
    for name in path.split("."):
        schema = schema.get("properties", {}).get(name, {})
    return schema


def _naming(spec: Json) -> _Found:
    if spec["scope"] != "Namespaced":
        yield "must have a namespace. Leave out namespaced=False", False
    if spec["names"]["plural"] != (plural := f"{spec['names']['kind'].lower()}s"):
        yield f"must have the plural {plural}, under which Cluster API looks for its CRD", False


def _needs(schema: Json, path: str, kind: str, how: str, *, optional: bool = False) -> _Found:
    if (found := _at(schema, path).get("type")) != kind:
        problem = f"has {path} as {found}, and not as {kind}" if found else f"lacks {path}"
        yield f"{problem}, which Cluster API reads. Declare {how}", optional and not found


def _fields(role: str, schema: Json, contract: str) -> _Found:
    if done := _DONE.get(role, {}).get(contract):
        yield from _needs(schema, done[0], "boolean", done[1])
    if (conditions := _at(schema, "status.conditions")) and not _at(
        conditions.get("items", {}), "type"
    ):
        yield "must have status.conditions as `Conditions`", False
    if role == "Template":
        yield from _needs(schema, "spec.template.spec", "object", "`spec: TemplateOf[...]`")
    elif role == "Machine":
        yield from _machine(schema)
    elif role == "MachinePool":
        yield from _pool(schema, contract)
    elif role == "Cluster":
        yield from _cluster(schema, contract)
    elif role == "Config":
        yield from _needs(schema, "status.dataSecretName", "string", "`data_secret_name: str`")


def _machine(schema: Json) -> _Found:
    yield from _needs(schema, "spec.providerID", "string", '`provider_id: ProviderID = ""`')
    if "providerID" in _at(schema, "spec").get("required", ()):
        yield "requires spec.providerID, which a new machine cannot have. Give it a default", False
    if addresses := _at(schema, "status.addresses"):
        fields = addresses.get("items", {}).get("properties", {})
        if not {"type", "address"} <= fields.keys():
            yield "must have status.addresses as a list of MachineAddress", False
    if _at(schema, "status.failureDomain"):
        yield from _needs(schema, "status.failureDomain", "string", "`failure_domain: str`")


def _pool(schema: Json, contract: str) -> _Found:
    yield from _needs(
        schema, "spec.providerIDList", "array", "`provider_id_list: ProviderIDList = ()`"
    )
    yield from _needs(schema, "status.replicas", "integer", "`replicas: int`")
    # Under v1beta2 the contract names one field, and Cluster API v1.14 still reads the other.
    wanted = [_READY, _PROVISIONED] if contract == "v1beta2" else [_READY]
    has_one = any(_at(schema, path) for path, _ in wanted)
    for path, how in wanted:
        yield from _needs(schema, path, "boolean", how, optional=has_one)


def _cluster(schema: Json, contract: str) -> _Found:
    how = "`control_plane_endpoint: Endpoint`, unless the control plane gives the endpoint"
    yield from _needs(schema, "spec.controlPlaneEndpoint.host", "string", how, optional=True)
    if not (domains := _at(schema, "status.failureDomains")):
        return
    if contract == "v1beta2" and not _at(domains.get("items", {}), "name"):
        yield "must have status.failureDomains as a list of FailureDomain, under v1beta2", False
    elif contract == "v1beta1" and domains.get("type") != "object":
        yield "must have status.failureDomains as a dict by name, under v1beta1", False
