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
            assert all(allowance.charge(each, "read") for each in kept)
            gc.collect()
            return tracemalloc.get_traced_memory()[0] / allowance.used
        finally:
            tracemalloc.stop()

    # Python builds the model or grows its table of interned strings in at most two of these.
    assert any(share(range(first, first + 20)) <= 1.1 for first in (0, 20, 40))


def test_room_comes_back_when_an_object_is_dropped():
    allowance, fields = Allowance(100_000), {"metadata": {"labels": texts(0)}}
    for _ in range(10):
        assert allowance.charge(decoded(Node, fields), "read")
    kept = [decoded(Node, fields) for _ in range(10)]
    with pytest.raises(TooLarge, match="raise --cluster-memory-limit"):
        [allowance.charge(each, "read") for each in kept]


def test_nodes_with_the_same_hardware_are_charged_for_it_once():
    allowance = Allowance(2**40)
    kept = [decoded(NodeFeature, feature("attributes", 0), number) for number in range(2)]
    used = [allowance.charge(each, "read") and allowance.used for each in kept]
    assert used[1] < 1.2 * used[0]


def test_one_huge_object_is_refused_alone():
    huge = decoded(Node, {"metadata": {"annotations": {"a": "x" * 17 * 2**20}}})
    assert not Allowance(2**20).charge(huge, "read")
