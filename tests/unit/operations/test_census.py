"""What needs a key, and which needs no Node meets."""

import pytest

from capi_sync.decision.keys import Key
from capi_sync.impact.pods import Constraints
from capi_sync.operations.stock.census import KeyFacts
from capi_sync.operations.stock.needs import unmet
from tests.support.pods import need, term


@pytest.mark.parametrize(
    ("kind", "name", "by"),
    [
        (
            "label",
            "node.kubernetes.io/exclude-from-external-load-balancers",
            "the cloud controller",
        ),
        ("label", "topology.kubernetes.io/zone", "Kubernetes"),
        ("label", "failure-domain.beta.kubernetes.io/zone", "Kubernetes"),
        ("label", "nvidia.com/mig.config", "NVIDIA's GPU operator"),
        ("label", "kubernetes.io/hostname", "the kubelet"),
        ("label", "kubernetes.io/os", "the kubelet"),
        ("label", "karpenter.sh/nodepool", "the pool's provider"),
        ("taint", "node.kubernetes.io/not-ready:NoSchedule", "the control plane"),
        ("label", "example.com/team", ""),
    ],
)
def test_a_key_that_no_workload_names_may_be_needed(kind, name, by):
    facts = KeyFacts(Key(kind, name))
    assert (facts.needed_by, facts.unused) == (by, not by)


@pytest.mark.parametrize(
    ("operator", "values", "missing"),
    [
        ("Gt", ["3", "10"], None),
        ("Gt", ["3", "9"], ">9"),
        ("Gt", ["many", "1_0"], ">9"),
        ("Gt", [], ">9"),
        ("Lt", ["8"], None),
        ("Lt", ["9", "10"], "<9"),
    ],
)
def test_a_comparison_is_missing_unless_a_node_meets_it(operator, values, missing):
    needs = Constraints.model_validate({"nodeAffinity": [term(need("k", operator, "9"))]})
    assert list(unmet(needs, {"k": values} if values else {})) == [("k", missing)] * bool(missing)
