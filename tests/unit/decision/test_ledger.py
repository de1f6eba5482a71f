import pytest

from capi_sync.api.core import Node
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import APPLIED, ONCE, TAINTS, entries_of, read_ledger, render

# Nodes in the field hold these. They must open in every later release.
VERSION_1 = {
    "capi-sync.io/applied": '{"version":1,"sources":{"Machine/fleet/a":'
    '{"annotations":["note"],"labels":["pool","rack"]}}}',
    "capi-sync.io/taints": '{"version":1,"sources":{"Machine/fleet/a":'
    '{"taints":["t:NoSchedule"]}}}',
    "capi-sync.io/once": '{"version":1,"sources":{"NodeLabelPolicy/ml/gpu":{"labels":["born"]}}}',
}


def ledger_of(annotations):
    return read_ledger(Node.model_validate({"metadata": {"name": "a", "annotations": annotations}}))


def test_version_1_opens_whole_and_is_written_back_unchanged():
    ledger = ledger_of(VERSION_1)
    assert sorted(ledger.keys_of("Machine/fleet/a")) == [
        ("annotation", "note"),
        ("label", "pool"),
        ("label", "rack"),
        ("taint", "t:NoSchedule"),
    ]
    assert ledger.once == {"NodeLabelPolicy/ml/gpu": {Key("label", "born")}}
    assert {
        APPLIED.name: render(entries_of(ledger.claims, APPLIED)),
        TAINTS.name: render(entries_of(ledger.claims, TAINTS)),
        ONCE.name: render(ledger.once),
    } == VERSION_1


@pytest.mark.parametrize(
    "text",
    [
        "null",
        "[" * 100_000,
        '{"version":true,"sources":{}}',
        '{"version":0,"sources":{}}',
        '{"version":1,"sources":{"a":{"labels":"pool"}}}',
        '{"version":1,"sources":{"a":{"labels":["pool",1]}}}',
        '{"version":1,"sources":{"a":{"taints":["t:NoSchedule"]}}}',
        '{"version":1,"sources":{"a":{"annotations":["capi-sync.io/taints"]}}}',
    ],
    ids=lambda text: text[:70],
)
def test_a_damaged_annotation_lists_nothing_and_spares_the_others(text):
    ledger = ledger_of(VERSION_1 | {APPLIED.name: text})
    assert ledger.damaged == (APPLIED,)
    assert list(ledger.claims) == [("taint", "t:NoSchedule")]
