"""Our own parsers give a value or a typed error for any input. pytest-timeout catches a hang."""

import json
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from capi_sync.api.cluster_api import Cluster, Machine
from capi_sync.api.core import Node
from capi_sync.api.duration import parse_duration
from capi_sync.api.policy import LabelFrom
from capi_sync.api.selector import LabelSelector
from capi_sync.decision.context import NodeContext, Workload
from capi_sync.decision.intent import Keep
from capi_sync.decision.ledger import ANNOTATIONS, read_ledger
from capi_sync.kube.decoding import decode_event, decode_page
from capi_sync.kube.errors import KubeError
from capi_sync.sources.policy.fields import Field, field_of

fuzz = settings(max_examples=200)


def pieces(*tokens, size=10):
    """Text that is mostly made of a grammar's own tokens, so that it gets past the first check."""
    return st.lists(st.sampled_from(tokens) | st.text(max_size=2), max_size=size).map("".join)


def json_with(*words):
    word = st.sampled_from(words)
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | word | st.text(max_size=3)
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner),
        max_leaves=8,
    )


_LEDGER = json_with("version", "sources", "owner", "labels", "taints", "Machine/a/b", "k")


@fuzz
@given(
    st.sampled_from(ANNOTATIONS),
    st.text()
    | _LEDGER.map(json.dumps)
    | st.fixed_dictionaries({"version": st.just(1), "sources": _LEDGER}).map(json.dumps),
)
@example(ANNOTATIONS[0], '{"version":' + "9" * 5000 + "}")
def test_a_ledger(annotation, text):
    node = Node.model_validate({"metadata": {"name": "a", "annotations": {annotation.name: text}}})
    ledger = read_ledger(node)
    assert all(isinstance(key.name, str) for key in ledger.claims)
    assert not (ledger.claims and (ledger.damaged or ledger.too_new))


@fuzz
@given(
    st.sampled_from(["Machine", "MachineDeployment", "Cluster", "Node"]),
    pieces(
        "metadata.", "labels", "annotations", "name", "['", "']", "k", "spec.", "version", size=6
    ),
)
@example("Machine", "metadata.labels['k']")
def test_a_field_path(kind, path):
    metadata = {"name": "a", "labels": {"k": "v"}}
    machine = Machine.model_validate({"metadata": metadata, "spec": {"clusterName": "a"}})
    context = NodeContext(Cluster(metadata=metadata), Workload(), Node(metadata=metadata), machine)
    with suppress(ValidationError):
        label = LabelFrom.model_validate({"key": "k", "kind": kind, "fieldPath": path})
        assert isinstance(field_of(None, label, context, read_ledger(context.node)), Field | Keep)


@fuzz
@given(pieces("1", "0", ".", "9" * 12, "h", "m", "s", "ms", "ns", "µs", "-", "+", "d", "e9"))
def test_a_duration(text):
    with suppress(ValueError):
        assert abs(parse_duration(text)) < 2**63 / 1e9


_KEYS, _VALUES = ["a", "b", "example.com/a"], ["", "x", "y"]
_KEY, _VALUE = st.sampled_from(_KEYS), st.sampled_from(_VALUES)
_LABELS = st.dictionaries(_KEY, _VALUE)
_EXPRESSION = st.fixed_dictionaries(
    {
        "key": _KEY,
        "operator": st.sampled_from(["In", "NotIn"]),
        "values": st.lists(_VALUE, min_size=1, max_size=3),
    }
) | st.fixed_dictionaries(
    {"key": _KEY, "operator": st.sampled_from(["Exists", "DoesNotExist"])},
    optional={"values": st.just([])},
)
_SELECTOR = st.fixed_dictionaries(
    {}, optional={"matchLabels": _LABELS, "matchExpressions": st.lists(_EXPRESSION, max_size=3)}
)
_EVERY_LABEL_SET = [
    {key: value for key, value in zip(_KEYS, values, strict=True) if value is not None}
    for values in product([None, *_VALUES, "other"], repeat=len(_KEYS))
]


def kubernetes_selects(selector, labels):
    """The meaning of a metav1.LabelSelector, in a model that shares no code with ours."""

    def holds(key, operator, values=()):
        match operator:
            case "In":
                return key in labels and labels[key] in values
            case "NotIn":
                return key not in labels or labels[key] not in values
            case "Exists":
                return key in labels
            case "DoesNotExist":
                return key not in labels

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(**each) for each in selector.get("matchExpressions", ())
    )


@fuzz
@given(_SELECTOR)
def test_a_selector(document):
    selector = LabelSelector.model_validate(document)
    for labels in _EVERY_LABEL_SET:
        assert (selector.unmet(labels) is None) == kubernetes_selects(document, labels), labels


_FAULTS = [
    {"matchLabel": {"a": "x"}},
    *({"matchLabels": each} for each in ({"a/b/c": "x"}, {"a": "-"}, {"a": 1}, {"a": None}, ["a"])),
    *(
        {"matchExpressions": [{"key": "a", "operator": "In", "values": ["x"]} | each]}
        for each in (
            {"key": ""},
            {"operator": "in"},
            {"operator": "Gt"},
            {"operator": "Exists"},
            {"operator": "DoesNotExist"},
            {"values": []},
            {"operator": "NotIn", "values": []},
            {"values": "x"},
            {"values": ["x" * 64]},
            {"value": "x"},
        )
    ),
]


@pytest.mark.parametrize("fault", _FAULTS, ids=json.dumps)
@settings(max_examples=10)
@given(_SELECTOR)
def test_a_selector_with_one_fault_is_refused(fault, document):
    with pytest.raises(ValidationError):
        LabelSelector.model_validate(document | fault)


_NOISE = json_with("key", "operator", "values", "In", "NotIn", "Exists", "a", "a/b")


@fuzz
@given(st.dictionaries(st.sampled_from(["matchLabels", "matchExpressions", "x"]), _NOISE), _LABELS)
def test_any_document_is_a_selector_or_is_refused(document, labels):
    with suppress(ValidationError):
        selector = LabelSelector.model_validate(document)
        assert (selector.unmet(labels) is None) == kubernetes_selects(document, labels)


_OBJECT = json_with(
    *("metadata", "name", "resourceVersion", "labels", "managedFields", "fieldsV1", "f:metadata"),
    *("f:spec", "spec", "taints", "code", "details", "causes", "retryAfterSeconds", "message"),
)
_NAMED = st.fixed_dictionaries(
    {"name": st.just("a"), "resourceVersion": st.just("1")},
    optional=dict.fromkeys(["labels", "managedFields", "creationTimestamp", "uid"], _OBJECT),
)
_ITEM = _OBJECT | st.fixed_dictionaries({"metadata": _NAMED}, optional={"spec": _OBJECT})
_TYPE = st.sampled_from(["ADDED", "DELETED", "BOOKMARK", "ERROR", "x"])


@fuzz
@given(_TYPE, _ITEM, st.binary(max_size=4), st.integers(0, 400))
def test_a_watch_line_and_a_page(kind, item, noise, at):
    event = {"type": kind, "object": item}
    page = {"metadata": {"resourceVersion": "1"}, "items": [item]}
    for decode, document in ((decode_event, event), (decode_page, page)):
        line = json.dumps(document).encode()
        for damaged in (line, line[:at], line[:at] + noise + line[at:]):
            with suppress(KubeError):
                assert isinstance(decode(Node, damaged, "read").resource_version, str)
