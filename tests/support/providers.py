"""Providers' CRDs, real if CAPI_SYNC_UPSTREAM names them, and objects that fit either."""

import os
from functools import cache
from pathlib import Path

import yaml

from capi_sync.api.stand_ins import provider_crd

INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
_BOTH = {"v1beta1": "v1beta1", "v1beta2": "v1beta2"}
_KINDS = {
    "Metal3Machine": (INFRASTRUCTURE, "metal3machines", ["v1beta1", "v1beta2"], _BOTH),
    "Metal3Cluster": (INFRASTRUCTURE, "metal3clusters", ["v1beta1", "v1beta2"], _BOTH),
    "BareMetalHost": ("metal3.io", "baremetalhosts", ["v1alpha1"], {}),
    "VSphereMachine": (INFRASTRUCTURE, "vspheremachines", ["v1beta1", "v1beta2"], _BOTH),
    "VSphereVM": (INFRASTRUCTURE, "vspherevms", ["v1beta1", "v1beta2"], _BOTH),
    "AWSMachine": (INFRASTRUCTURE, "awsmachines", ["v1beta2"], {"v1beta1": "v1beta1_v1beta2"}),
    "TinkerbellMachine": (
        INFRASTRUCTURE,
        "tinkerbellmachines",
        ["v1beta1"],
        {"v1beta2": "v1beta1"},
    ),
    "Hardware": ("tinkerbell.org", "hardware", ["v1alpha1"], {}),
}


@cache
def provider_crds():
    crds = []
    for kind, (group, plural, versions, contracts) in _KINDS.items():
        crd = provider_crd(kind, group, *versions, plural=plural)
        real = Path(os.environ.get("CAPI_SYNC_UPSTREAM", "/nonexistent"), "providers")
        if (real := real / f"{group}_{plural}.yaml").exists():
            crd = next(filter(None, yaml.load_all(real.read_text(), yaml.CSafeLoader)))
        for version in crd["spec"]["versions"]:
            version["subresources"] = {"status": {}}
        # Each provider's kustomization adds these.
        crd["metadata"]["labels"] = {f"cluster.x-k8s.io/{k}": v for k, v in contracts.items()}
        crds.append(crd)
    return crds


def add_object(fleet, kind, name, spec=None, status=None, api_version=None, **metadata):
    if api_version is None:
        api_version = f"{_KINDS[kind][0]}/{_KINDS[kind][2][-1]}"
    metadata = {"name": name, "namespace": fleet.namespace, **metadata}
    obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    api = fleet.management.api
    made = api.create(
        obj | ({"spec": spec} if spec else {}) | ({"status": status} if status else {})
    )
    if status and kind in _KINDS:
        api.patch(kind, name, {"status": status}, metadata["namespace"], subresource="status")
    return made


def add_machine(fleet, name, kind, group=INFRASTRUCTURE, **node):
    """Add a Node, and a Machine whose infrastructure machine has the same name."""
    where = {"apiVersion": f"{group}/v1beta1"} if fleet.capi == "v1beta1" else {"apiGroup": group}
    fleet.add_machine(name, infrastructureRef={"kind": kind, "name": name, **where})
    fleet.add_node(name, **node)


def add_metal(fleet, name, serial, labels=None, **node):
    """Add all from the Node to its BareMetalHost, which is `host-NAME`."""
    status = {
        "errorCount": 0,
        "errorMessage": "",
        "operationalStatus": "OK",
        "poweredOn": True,
        "provisioning": {"ID": "id", "state": "provisioned"},
        "hardware": {"systemVendor": {"serialNumber": serial, "productName": "PowerEdge R640"}},
    }
    bmc = {"address": "redfish://bmc-of-secret.example.com", "credentialsName": "bmc"}
    spec = {"online": True, "bmc": bmc}
    add_object(fleet, "BareMetalHost", f"host-{name}", spec, status, labels=labels or {})
    claim = {"metal3.io/BareMetalHost": f"{fleet.namespace}/host-{name}"}
    add_object(fleet, "Metal3Machine", name, annotations=claim)
    add_machine(fleet, name, "Metal3Machine", **node)


def an_inventory(text, namespace="fleet"):
    metadata = {"name": "cmdb", "namespace": namespace, "labels": {"capi-sync.io/inventory": ""}}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"hosts.csv": text},
    }
