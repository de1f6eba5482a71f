"""The recorded releases, and loading what one of them stored into API servers."""

import json
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import yaml

from envtest import ApiError
from tests.support.fleet import Fleet
from tests.support.nfd import nfd_crds

HERE = Path(__file__).parent
POLICY, BUDGET = "NodeLabelPolicy", "NodeChangeBudget"
GROUP = "example.com/group"
_ASSIGNED = ("uid", "resourceVersion", "creationTimestamp")


class Release:
    def __init__(self, folder):
        self.folder, self.name = folder, folder.name

    def read(self, file):
        text = (self.folder / file).read_text()
        if file.endswith(".txt"):
            return text.splitlines()
        return json.loads(text) if file.endswith(".json") else yaml.safe_load(text)

    def has(self, file):
        return (self.folder / file).exists()

    def objects(self, kind):
        stored = [*self.read("management.json"), *self.read("workload.json")]
        return {each["metadata"]["name"]: each for each in stored if each["kind"] == kind}

    def load(self, management, workload):
        """Return the fleet as the release left it when its manager stopped."""
        workload.install_crds(*nfd_crds())
        # Sources come first, since a set-once policy only concerns Nodes that are newer.
        for plane, file in ((management, "management.json"), (workload, "workload.json")):
            for each in self.read(file):
                _restore(plane.api, each)
        fleet = Fleet(management, workload)
        fleet.set_kubeconfig(workload.kubeconfig.read_text())
        return fleet


RELEASES = [Release(each) for each in sorted(HERE.glob("[!_.]*")) if each.is_dir()]


def as_stored(obj):
    """Return the object without what each API server assigns anew."""
    return obj | {"metadata": {k: v for k, v in obj["metadata"].items() if k not in _ASSIGNED}}


def create_namespace(api, name):
    with suppress(ApiError):
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})


def _restore(api, obj):
    kind, metadata = obj["kind"], obj["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")

    def patch(body, **options):
        api.patch(kind, name, body, namespace, **options)

    if namespace:
        create_namespace(api, namespace)
    first = deepcopy(obj)
    del first["metadata"]["managedFields"]
    # A status and an approval name a generation, which only edits of the spec can bring back.
    edits = metadata["generation"] - 1 if kind in (POLICY, BUDGET) else 0
    field = "priority" if kind == POLICY else "maxDisruptedNodes"
    if edits:
        first["spec"][field] = 100 + edits
    api.create(first)
    for left in reversed(range(edits)):
        patch({"spec": {field: 100 + left if left else obj["spec"].get(field)}})
    if kind in (POLICY, BUDGET) and "status" in obj:
        patch({"status": obj["status"]}, subresource="status")
    # Whoever creates an object owns all its fields, so the owners go back in afterwards.
    patch({"metadata": {"managedFields": metadata["managedFields"]}})
