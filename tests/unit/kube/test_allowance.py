"""The estimate of an object's memory must not be low, whatever the object is made of."""

import gc
import json
import tracemalloc

import pytest

from capi_sync.api.core import Node, NodeWithCapacity
from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.kube.allowance import Allowance
from capi_sync.kube.decoding import decode_object
from capi_sync.kube.errors import TooLarge


def texts(seed, pad=""):
    return {f"{seed}-{number}{pad}": f"{number}-{seed}{pad}" for number in range(300)}


def owners(seed):
    return [
        {"manager": name, "fieldsV1": {"f:metadata": {"f:labels": {f"f:{name}": {}}}}}
        for name in texts(seed)
    ]


def feature(form, seed):
    if form == "instances":
        elements = [{"attributes": {name: value}} for name, value in texts(seed).items()]
        return {"spec": {"features": {form: {"a.b": {"elements": elements}}}}}
    return {"spec": {"features": {form: {"a.b": {"elements": texts(seed)}}}}}


SHAPES = {
    "bare": (Node, lambda n: {}),
    "labels": (Node, lambda n: {"metadata": {"labels": texts(n)}}),
    "wide characters": (Node, lambda n: {"metadata": {"annotations": texts(n, "😀" * 50)}}),
    "owners": (Node, lambda n: {"metadata": {"managedFields": owners(n)}}),
    "taints": (Node, lambda n: {"spec": {"taints": [{"key": k, "effect": ""} for k in texts(n)]}}),
    "capacity": (NodeWithCapacity, lambda n: {"status": {"capacity": texts(n)}}),
    "attributes": (NodeFeature, lambda n: feature("attributes", n)),
    "instances": (NodeFeature, lambda n: feature("instances", n)),
    "rules": (NodeFeatureRule, lambda n: {"spec": {"rules": [{"name": k} for k in texts(n)]}}),
}


def decoded(model, fields, number=0):
    metadata = fields.get("metadata", {}) | {"name": f"n{number}"}
    return decode_object(model, json.dumps(fields | {"metadata": metadata}).encode(), "read")


@pytest.mark.parametrize(("model", "shape"), SHAPES.values(), ids=SHAPES)
def test_objects_take_no_more_than_they_are_charged(model, shape):
    def share(numbers):
        allowance = Allowance(2**40)
        tracemalloc.start()
        try:
            kept = [decoded(model, shape(number), number) for number in numbers]
            loan = allowance.loan()
            assert all(loan.admit(each, model, "list") is each for each in kept)
            gc.collect()
            return tracemalloc.get_traced_memory()[0] / allowance.used
        finally:
            tracemalloc.stop()

    # Python builds the model or grows its table of interned strings in at most two of these.
    assert any(share(range(first, first + 20)) <= 1.1 for first in (0, 20, 40))


@pytest.mark.parametrize(("model", "shape"), SHAPES.values(), ids=SHAPES)
def test_all_room_comes_back_with_the_last_holder(model, shape):
    allowance, obj = Allowance(2**40), decoded(model, shape(0))
    with allowance.loan() as loan:
        loan.admit(obj, model, "list")
        used = allowance.used
        allowance.hold(obj)
    assert allowance.used == used
    allowance.release(obj)
    assert allowance.used == 0


@pytest.mark.parametrize(("model", "mib"), [(Node, 4), (NodeFeature, 3), (NodeFeatureRule, 3)])
def test_features_leave_a_quarter_of_the_room_to_nodes(model, mib):
    loan = Allowance(4 * 2**20).loan()
    with pytest.raises(TooLarge, match=f"more than {mib} MiB .* --cluster-memory-limit"):
        [loan.admit(decoded(model, {}, number), model, "list") for number in range(5000)]


def test_nodes_with_the_same_hardware_are_charged_for_it_once():
    allowance = Allowance(2**40)
    kept = [decoded(NodeFeature, feature("attributes", 0), number) for number in range(2)]
    used = [allowance.hold(each) or allowance.used for each in kept]
    assert used[1] < 1.2 * used[0]


def test_one_huge_object_is_refused_alone():
    huge = decoded(Node, {"metadata": {"annotations": {"a": "x" * 17 * 2**20}}})
    assert "16 MiB" in Allowance(2**20).loan().admit(huge, Node, "list").reason
