"""The gate as a table. A Node is `name:change>budgets`, such as `a:x>PQ`, and the time is 1000.

A change named in capitals is part of one edit. `a:x>P/w` strands the workload w, `a:x>p` is guarded
by P but does not count against it, and `a:x>P?` has no verdict yet.
"""

import math

import pytest

from capi_sync.disruption.changes import Change
from capi_sync.disruption.gate import Charge, Terms, Usage, Waiting, gate, held_by
from tests.support.limits import a_change

NOW, EDIT = 1000, Change("policy", "2")
X, Y = "LabelRemoved x", "LabelRemoved y"


def removal(key):
    return a_change(key, part_of=EDIT, cause="edit") if key.isupper() else a_change(key)


def paced(batch, **terms):
    return Terms(batch=batch, interval=60, **terms)


def run(queue, budgets, disrupted=None, tried=None):
    nodes = {}
    for word in queue.split():
        node, _, rest = word.partition(":")
        key, _, names = rest.partition(">")
        names, *strands = names.removesuffix("?").split("/")
        counts = [name for name in names if name.isupper()]
        charge = Charge(list(names.upper()), counts, frozenset(strands), judged="?" not in word)
        nodes.setdefault(node, {})[removal(key)] = charge
    waiting = [Waiting(n.rstrip("!"), changes, "!" not in n) for n, changes in nodes.items()]
    usage = {
        name: Usage((disrupted or {}).get(name, {}), (tried or {}).get(name, {}))
        for name in budgets
    }
    result = gate(waiting, budgets, usage, NOW)
    going = [
        f"{node}:{each.key.name}" for node, changes in result.going.items() for each in changes
    ]
    return " ".join(going), result


LIMITS = {
    "within the limit": ("a:x>P b:x>P", Terms(limit=2), {}, "a:x b:x", None),
    "past it, none goes": ("a:x>P b:x>P c:x>P", Terms(limit=2), {}, "", {"*"}),
    "a limit of zero": ("a:x>P", Terms(limit=0), {}, "", {"*"}),
    "the last ten minutes count": ("a:x>P", Terms(limit=1), {"z": 401}, "", {"*"}),
    "what is older does not": ("a:x>P", Terms(limit=1), {"z": 400}, "a:x", None),
    "a Node counts once": ("a:x>P a:y>P", Terms(limit=1), {"a": 999}, "a:x a:y", None),
    "a Node that waits after a failure counts": ("a!:x>P b:x>P", Terms(limit=1), {}, "", {"*"}),
    "a hold stays although there is room": ("a:x>P", Terms(limit=9, held={"*"}), {}, "", None),
    "a budget holds only what overran": (
        "a:x>P b:x>P c:x>P d:y>P",
        Terms(limit=2, per_change=True),
        {},
        "d:y",
        {X},
    ),
    "two changes share the room, oldest first": (
        "a:x>P b:x>P c:y>P",
        Terms(limit=2, per_change=True),
        {},
        "a:x b:x",
        {Y},
    ),
    "a change that is held elsewhere takes no room": (
        "a:x>P b:y>P",
        Terms(limit=1, per_change=True, held={X}),
        {},
        "b:y",
        None,
    ),
    "an approval covers its change alone": (
        "a:x>P b:x>P c:y>P",
        Terms(limit=0, per_change=True, held={X, Y}, approved={removal("x")}),
        {},
        "a:x b:x",
        {Y},
    ),
    "an approval waits until its claim is stored": (
        "a:x>P",
        Terms(limit=0, approved={removal("x")}, approval_stored=False),
        {},
        "",
        None,
    ),
    "what harms nothing goes": ("a:x>p b:x>p", Terms(limit=0), {}, "a:x b:x", None),
    "one stranded workload is too many": ("a:x>p/w", Terms(max_stranded=0), {}, "", {"*"}),
    "unless the budget allows one": ("a:x>P/w b:x>P/w", Terms(max_stranded=1), {}, "a:x b:x", None),
    "they add up over the Nodes": ("a:x>P/w b:x>P/v", Terms(max_stranded=1), {}, "", {"*"}),
    "a budget that says nothing of them": ("a:x>P/w", Terms(limit=1), {}, "a:x", None),
    "an edit is held whole": (
        "a:X>P b:Y>p c:y>P",
        Terms(limit=0, per_change=True, approved={removal("y")}),
        {},
        "c:y",
        {"LabelRemoved X"},
    ),
    "so is one that another cluster holds": ("a:Y>p", Terms(limit=9, held={EDIT}), {}, "", None),
    "an edit's keys count together": (
        "a:X>P b:Y>P",
        Terms(limit=1, per_change=True),
        {},
        "",
        {"LabelRemoved X", "LabelRemoved Y"},
    ),
    "an edit waits for its last verdict": ("a:X>p b:Y>p?", Terms(limit=1), {}, "", None),
    "what is no edit waits for its own alone": ("a:x>p b:x>p?", Terms(limit=1), {}, "a:x", None),
    "a pause stops what harms nothing": ("a:x>p", Terms(paused=True), {}, "", None),
    "and what is approved": ("a:x>P", Terms(paused=True, approved={removal("x")}), {}, "", None),
}


@pytest.mark.parametrize(
    ("queue", "terms", "past", "going", "overrun"), LIMITS.values(), ids=LIMITS
)
def test_limits(queue, terms, past, going, overrun):
    found, result = run(queue, {"P": terms}, {"P": past})
    held = {each for each in held_by(result.overruns.get("P", ()), terms) if isinstance(each, str)}
    assert (found, held or None) == (going, overrun)


BATCHES = {
    "oldest first": ("c:x>P a:x>P b:x>P", {"P": paced(2)}, {}, "c:x a:x", 1060),
    "the batch is full": ("a:x>P", {"P": paced(1)}, {"P": {"z": 950}}, "", 1010),
    "the interval has passed": ("a:x>P", {"P": paced(1)}, {"P": {"z": 940}}, "a:x", math.inf),
    "a Node of the batch needs no second place": (
        "a:x>P",
        {"P": paced(1)},
        {"P": {"a": 990}},
        "a:x",
        math.inf,
    ),
    "after taking over": ("a:x>P", {"P": paced(1, not_before=1030)}, {}, "", 1030),
    "a failed Node lets the next go": ("a!:x>P b:x>P", {"P": paced(1)}, {}, "b:x", math.inf),
    "every budget must have room": (
        "a:x>PQ b:x>PQ",
        {"P": paced(2), "Q": paced(1)},
        {},
        "a:x",
        1060,
    ),
    "the next in line keeps its other place": (
        "a:x>PQ b:y>Q",
        {"P": paced(1), "Q": paced(1)},
        {"P": {"z": 990}},
        "",
        1050,
    ),
    "a held Node keeps none": (
        "a:x>PQ b:y>Q",
        {"P": Terms(limit=0), "Q": paced(1)},
        {},
        "b:y",
        math.inf,
    ),
    "an approval is still paced": (
        "a:x>P b:x>P",
        {"P": paced(1, approved={removal("x")})},
        {},
        "a:x",
        1060,
    ),
    "--now skips its own batches only": (
        "a:x>PQ b:x>PQ c:x>PQ",
        {"P": paced(1, approved={removal("x")}, hurried={removal("x")}), "Q": paced(2)},
        {},
        "a:x b:x",
        1060,
    ),
}


@pytest.mark.parametrize(
    ("queue", "budgets", "past", "going", "again"), BATCHES.values(), ids=BATCHES
)
def test_batches(queue, budgets, past, going, again):
    found, result = run(queue, budgets, past)
    assert (found, result.again_at) == (going, again)


def test_a_refused_write_uses_a_place_in_the_batch_but_not_the_limit():
    tried = {"P": {"z": 990}}
    assert run("a:x>P", {"P": paced(1)}, tried=tried)[0] == ""
    assert run("a:x>P", {"P": Terms(limit=1)}, tried=tried)[0] == "a:x"
