"""Arranging per-node objects, and reading what is left of them."""

import re
from pathlib import Path

import yaml

from tests.support.fleet import wait_until_equal
from tests.support.nfd import NODE_NAME
from tests.support.waiting import wait_for

FEATURE, TOPOLOGY = "NodeFeature", "NodeResourceTopology"
_RBAC = "rbac.authorization.k8s.io"


def add(plane, api_version, kind, name, metadata=None, **body):
    metadata = {"name": name, **(metadata or {})}
    return plane.api.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})


def add_nodes(plane, *nodes):
    for node in nodes:
        add(plane, "v1", "Node", node)


def add_feature(plane, name, node=None, **metadata):
    metadata = {"labels": {NODE_NAME: name if node is None else node}} | metadata
    return add(plane, "nfd.k8s-sigs.io/v1alpha1", FEATURE, name, metadata, spec={})


def add_topology(plane, name):
    return add(plane, "topology.node.k8s.io/v1alpha2", TOPOLOGY, name, zones=[])


def names(plane, kind, namespace=None):
    return {each["metadata"]["name"] for each in plane.api.list(kind, namespace)}


def wait_for_names(plane, kind, wanted):
    wait_until_equal(lambda: names(plane, kind), wanted)


def documented_user(plane):
    """Return the kubeconfig of a user who has exactly the rules in the manual."""
    manual = (Path(__file__).parents[3] / "docs/features.md").read_text()
    role = yaml.safe_load(re.search(r"```yaml\n(rules:.*?)```", manual, re.DOTALL)[1])
    add(plane, f"{_RBAC}/v1", "ClusterRole", "gc", **role)
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "gc"},
        "subjects": [{"kind": "User", "name": "gc"}],
    }
    add(plane, f"{_RBAC}/v1", "ClusterRoleBinding", "gc", **binding)
    review = {"spec": {"user": "gc", "resourceAttributes": {"verb": "list", "resource": "nodes"}}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: plane.api.request("POST", path, review)["status"]["allowed"])
    return plane.add_user("gc")
