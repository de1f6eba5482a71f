"""What the limits store, spelled out. Users have these texts, so they must stay readable."""

import pytest

from capi_sync import Cluster, Store
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.core import Node
from capi_sync.decision.evidence import Mark, last_wrote, parse_record, render_record
from capi_sync.decision.keys import Key
from capi_sync.disruption.approval import change_id, parse_approved, parse_change
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Change
from capi_sync.disruption.entries import Entry, parse_entries, render_entries
from tests.support.limits import a_change

CHANGE = "LabelRemoved example.com/gpu"
ENTRY = "limits.capi-sync.io/fa5fecebc4ef62f1"
RECORD = '{"version":1,"budgets":{"B":{"at":"2027-01-15T08:00:00.000Z","approval":"94062ac7"}}}'


def test_a_nodes_record():
    assert parse_record(RECORD) == {"B": Mark(1_800_000_000, "94062ac7")}
    assert render_record(parse_record(RECORD)) == RECORD


@pytest.mark.parametrize(
    "text",
    ["", "{}", RECORD[:-1], RECORD.replace(":1,", ":2,"), RECORD.replace("Z", ""), "[" * 5000],
)
def test_a_damaged_record(text):
    assert parse_record(text) is None


@pytest.mark.parametrize(
    ("text", "value", "proven"),
    [
        ('{"version":1,"keys":{"cc8d5b9d":"12f9d877"}}', "1", True),
        ('{"version":1,"keys":{"cc8d5b9d":"12f9d877"}}', "2", False),
        ('{"version":1,"keys":{}}', "1", None),
        (None, "1", None),
        ('{"version":2,"keys":{"cc8d5b9d":"12f9d877"}}', "1", False),
        ("nonsense", "1", False),
    ],
)
def test_a_digest_proves_only_the_value_that_was_written(text, value, proven):
    annotations = {"capi-sync.io/values": text} if text else {}
    node = Node.model_validate({"metadata": {"name": "n", "annotations": annotations}})
    assert last_wrote(node, Key("label", "a"), value) is proven


def budget(annotations=None, status=None, name="b", **spec):
    metadata = {
        "name": name,
        "namespace": "fleet",
        "generation": 2,
        "annotations": annotations or {},
    }
    spec = {"clusterSelector": {}, "maxDisruptedNodes": 1} | spec
    obj = NodeChangeBudget.model_validate({"metadata": metadata, "spec": spec, "status": status})
    cluster = Cluster.model_validate({"metadata": {"name": "eu", "namespace": "fleet"}})
    return Budgets("capi-sync-system", Store([cluster]), "").update(obj, 0)


def change(value=None, **fields):
    return a_change("example.com/gpu", value, **fields)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("ea542b46-140", None),
        ("762ca0fc-140", "a100"),
        ("4007242ebbf3dd1e-140", None),
        ("09cdce284007242e-140", "a100"),
    ],
    ids=["507a6e2", "507a6e2 with a value", "today", "today with a value"],
)
def test_a_change_id_that_is_in_git_keeps_its_meaning(text, value):
    covers = parse_change(text).covers
    assert covers(budget().rule, "fleet/eu", change(value))
    assert not covers(budget(maxDisruptedNodes=2).rule, "fleet/eu", change(value))


EDIT = {"part_of": Change("NodeLabelPolicy/fleet/p", "2"), "cause": "edit"}


@pytest.mark.parametrize(
    ("approved", "name", "cluster", "asked", "covered"),
    [
        ({"group": "test"}, "b", "eu", {"group": "test"}, True),
        ({"group": "test"}, "b", "eu", {"group": "prod"}, False),
        ({"group": "test"}, "b", "us", {"group": "test"}, False),
        ({"group": "test"}, "renamed", "eu", {"group": "test"}, False),
        (EDIT, "b", "us", EDIT, True),
        (EDIT, "b", "eu", EDIT | {"part_of": Change("NodeLabelPolicy/fleet/p", "3")}, False),
        (EDIT, "b", "eu", EDIT | {"part_of": Change("NodeLabelPolicy/fleet/q", "2")}, False),
        (EDIT, "b", "eu", {}, False),
    ],
)
def test_an_id_covers_one_edit_under_one_budget(approved, name, cluster, asked, covered):
    approval = parse_change(change_id(budget().rule, [("eu", change(**approved))], 140))
    assert approval.covers(budget(name=name).rule, cluster, change(**asked)) is covered


@pytest.mark.parametrize(
    ("approved", "value", "covered"),
    [
        ([None], None, True),
        ([None], "1", False),
        (["1"], None, False),
        (["1", "2"], "2", True),
        (["1", "2"], "typo", False),
        ([str(each) for each in range(1000)], "typo", False),
        ([str(each) for each in range(1001)], "typo", True),
        ([str(each) for each in range(1001)], None, False),
    ],
)
def test_an_id_covers_the_values_that_were_shown_unless_they_are_many(approved, value, covered):
    rule = budget().rule
    approval = parse_change(change_id(rule, [("fleet/eu", change(e)) for e in approved], 140))
    assert approval.covers(rule, "fleet/eu", change(value)) is covered


def test_an_id_covers_each_value_only_where_it_was_shown():
    rule, alone = budget().rule, {"source": "Machine/fleet/a"}
    shown = [change("1", group="gpu"), change("2", group="db"), change("3")._replace(**alone)]
    approval = parse_change(change_id(rule, [("eu", each) for each in shown], 3))
    others = [change("1", group="db"), change("3")._replace(source="Machine/fleet/b")]

    assert all(approval.covers(rule, "eu", each) for each in shown)
    assert not any(approval.covers(rule, "eu", each) for each in others)


def test_an_id_fits_in_an_annotation_and_widens_only_for_the_key_with_most_values():
    rule, few = budget().rule, {"change": "LabelChanged example.com/rack"}
    changes = [(f"fleet/{n % 1000}", change(str(n))) for n in range(5000)]
    changes += [("fleet/0", change(str(n))._replace(**few)) for n in range(900)]
    approval = parse_change(text := change_id(rule, changes, 5000))

    assert len(text) < 16_100
    assert approval.covers(rule, "fleet/0", change("typo"))
    assert not approval.covers(rule, "fleet/0", change("typo")._replace(**few))
    assert not approval.covers(rule, "fleet/other", change("1"))


@pytest.mark.parametrize(
    "text",
    ["", "yes", "3fa9c2d1", "3fa9c2d1-0", "3fa9c2d1--1", "3FA9C2D1-1", "3fa9c2d-1", "3fa9c2d1-1\n"],
)
def test_a_malformed_change_id(text):
    with pytest.raises(ValueError, match="approved-change is malformed"):
        parse_change(text)


@pytest.mark.parametrize("text", ["true", '{"nodes":4}', '{"generation":2,"nodes":4,"change":"x"}'])
def test_a_malformed_approval(text):
    with pytest.raises(ValueError, match="approved is malformed"):
        parse_approved(text, 0)


HELD = f'{{"cluster":"fleet/eu","held":["{CHANGE}"],"nodes":4}}'
IN_STATUS = {"hold": {"nodes": 4, "clusters": ["fleet/eu"], "changes": [CHANGE]}}
ENTRIES = "capi-sync.io/limits"
HELD_2 = f'{{"version":2,"entries":[{{"clusters":{{"fleet/eu":[4,0]}},"held":["{CHANGE}"]}}]}}'


@pytest.mark.parametrize(
    ("annotations", "status", "held"),
    [
        ({}, None, set()),
        ({ENTRY: HELD}, None, {CHANGE}),
        ({}, IN_STATUS, {CHANGE}),
        ({ENTRY: '{"cluster":"fleet/eu"}'}, IN_STATUS, set()),
        ({ENTRY: HELD[:-1]}, None, {"*"}),
        ({ENTRY: HELD.replace("/eu", "/us")}, None, {"*"}),
        ({ENTRIES: HELD_2}, None, {CHANGE}),
        ({ENTRIES: HELD_2[:-1]}, None, {"*"}),
        ({ENTRIES: HELD_2.replace(":2,", ":3,")}, None, {"*"}),
    ],
    ids=[
        *("none", "version 1", "status", "ended", "cut short", "another cluster's"),
        *("version 2", "version 2 cut short", "a later version"),
    ],
)
def test_a_hold_is_read_from_either_place(annotations, status, held):
    assert budget(annotations, status).held == held


def test_entries_are_written_as_they_are_read():
    assert render_entries(parse_entries(HELD_2).values()) == HELD_2


@pytest.mark.parametrize("alike", [True, False])
def test_a_hold_in_a_thousand_clusters_fits_in_an_annotation(alike):
    def entry(number):
        keys = tuple(f"LabelChanged example.com/key-{number * (not alike)}-{n}" for n in range(16))
        return Entry(f"production-fleet/cluster-{number}", nodes=100, held=keys, guarded="0" * 8)

    text = render_entries(map(entry, range(1000)))
    assert len(text) < 128 * 1024
    assert [bool(each.held) for each in parse_entries(text).values()] == [True] * 1000


BY_HAND, FROM_GIT = "capi-sync.io/approved", "capi-sync.io/approved-change"
USED = {"type": "ApprovalUsed", "status": "True", "reason": "Used", "message": "ed86f971"}
BEGUN = {"conditions": [USED | {"message": "begun:ed86f971"}]}
CLAIMED = '{"cluster":"fleet/eu","approval":"ed86f971","claimed":2}'


@pytest.mark.parametrize(
    ("annotations", "status", "valid"),
    [
        ({BY_HAND: '{"generation":2,"nodes":4}'}, None, True),
        ({BY_HAND: '{"generation":1,"nodes":4}'}, None, False),
        ({FROM_GIT: "3fa9c2d1-4"}, None, True),
        (
            {FROM_GIT: "3fa9c2d1-4", "capi-sync.io/approvals-ended": '{"changes":["ed86f971"]}'},
            None,
            False,
        ),
        ({FROM_GIT: "3fa9c2d1-4", "capi-sync.io/approvals-ended": "?"}, None, False),
        ({FROM_GIT: "3fa9c2d1-4"}, {"conditions": [USED]}, False),
        (
            {
                FROM_GIT: "3fa9c2d1-4",
                ENTRY: '{"cluster":"fleet/eu","approval":"ed86f971","claimed":5}',
            },
            None,
            False,
        ),
        ({FROM_GIT: "3fa9c2d1-4", ENTRY: CLAIMED}, BEGUN, True),
        ({FROM_GIT: "3fa9c2d1-4"}, BEGUN, False),
        ({FROM_GIT: "3fa9c2d1-4"}, {"usedApprovals": {"ended": ["ed86f971"]}}, False),
        ({FROM_GIT: "3fa9c2d1-4"}, {"usedApprovals": {"begun": "ed86f971"}}, False),
        ({FROM_GIT: "3fa9c2d1-4"}, {"usedApprovals": {"ended": ["0"]}, "conditions": [USED]}, True),
    ],
    ids=[
        *("by hand", "old generation", "from Git", "used", "damaged", "used in status"),
        *("too many", "begun", "begun, and its claims are lost"),
        *("used in the field", "begun in the field", "the condition is only for people"),
    ],
)
def test_whether_an_approval_stands(annotations, status, valid):
    assert (budget(annotations, status).approval is not None) is valid
