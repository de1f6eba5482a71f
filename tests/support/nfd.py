"""Node Feature Discovery's CRDs and objects."""

import os
from pathlib import Path

import yaml

from capi_sync.api import stand_ins

NAMESPACE = "node-feature-discovery"
NODE_NAME = "nfd.node.kubernetes.io/node-name"
PREFIX = "feature.node.kubernetes.io/"


def nfd_crds():
    """NFD's real CRDs if CAPI_SYNC_UPSTREAM names them, else our stand-ins. Both as dicts."""
    if upstream := os.environ.get("CAPI_SYNC_UPSTREAM"):
        files = sorted(Path(upstream, "nfd").glob("*.yaml"))
        return [crd for file in files for crd in yaml.safe_load_all(file.read_text()) if crd]
    return stand_ins.nfd_crds()


def a_node_feature(node, attributes=None, labels=None, *, name=None, namespace=NAMESPACE):
    """`attributes` maps `domain.feature` to its elements."""
    features = {feature: {"elements": elements} for feature, elements in (attributes or {}).items()}
    return {
        "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
        "kind": "NodeFeature",
        "metadata": {"name": name or node, "namespace": namespace, "labels": {NODE_NAME: node}},
        "spec": {"features": {"attributes": features}, "labels": labels or {}},
    }


def a_feature_rule(name, *rules):
    return {
        "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
        "kind": "NodeFeatureRule",
        "metadata": {"name": name},
        "spec": {"rules": list(rules)},
    }


def when(feature, element, op, *values):
    """The matcher of a rule with one expression."""
    expression = {"op": op, "value": list(values)}
    return {"matchFeatures": [{"feature": feature, "matchExpressions": {element: expression}}]}
