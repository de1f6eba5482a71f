"""One decision is linear in policies and keys, and bounded whatever an object holds."""

import sys

import pytest

from tests.support.nfd import PREFIX, a_feature_rule, a_node_feature
from tests.support.planner import (
    LATER,
    POOL,
    M,
    P,
    cluster,
    decide,
    given,
    machine,
    match,
    node,
    policy,
    rule,
    table,
)

FEATURES = given(features=True)


def calls(objects):
    """Counting calls, unlike timing them, gives the same answer on a busy machine."""
    count = 0

    def counted(*_):
        nonlocal count
        count += 1

    sys.setprofile(counted)
    try:
        decide(objects, ["steps"])
    finally:
        sys.setprofile(None)
    return count


def policies(size, key="k{}", **spec):
    return [policy({key.format(n): str(n)}, name=f"p{n}", **spec) for n in range(size)]


def written(size, key="k{}"):
    return node({f"{P}{n}": {key.format(n): "old"} for n in range(size)})


def untrusted(size):
    ours = node({f"NodeFeatureRule/gone{n}/r": {f"{PREFIX}k{n}": "1"} for n in range(size)})
    return [FEATURES, ours, *(a_node_feature(f"n{n}", namespace="other") for n in range(size))]


def failing_rules(size):
    broken = {"matchFeatures": [{"feature": "a.b", "matchName": {"op": "Nonsense"}}]}
    reading = {
        "matchFeatures": [{"feature": "rule.matched", "matchExpressions": {"x": {"op": "Exists"}}}]
    }
    rules = [{"name": f"r{n}", **(reading if n % 2 else broken)} for n in range(size)]
    return [FEATURES, a_node_feature("n", {"a.b": {"c": "1"}}), a_feature_rule("all", *rules)]


SHAPES = {
    "a label each": policies,
    "one label for all": lambda size: policies(size, "k"),
    "a taint each": lambda size: [
        *policies(size, "t{}:NoSchedule"),
        written(size, "t{}:NoSchedule"),
    ],
    "dry runs": lambda size: policies(size, mode="DryRun"),
    "paused": lambda size: [*policies(size, mode="Paused"), written(size)],
    "set once": lambda size: [*policies(size, propagation="OnInitialization"), node(born=LATER)],
    "limited": lambda size: [*policies(size, rollout={"batchSize": 1}), written(size)],
    "no longer matching": lambda size: [
        *policies(size, machineSelector=match({"a": "b"})),
        *(machine(), written(size)),
    ],
    "untrusted NodeFeatures": untrusted,
    "failing rules": failing_rules,
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_four_times_the_objects_take_four_times_the_work(shape):
    calls(shape(2))  # Models are built on first use.
    assert calls(shape(200)) < 4.3 * calls(shape(50))


def many(size, prefix="k"):
    return {f"{prefix}{number}": "1" for number in range(size)}


def test_a_machine_with_too_many_keys_is_refused_and_loses_none():
    objects = [machine(many(5001, POOL)), node({M: {POOL: "a"}}), policy({"b": "1"})]
    result = decide(objects, ["after", "reasons"])
    assert result["after"] == {POOL: "a", "b": "1"}
    assert result["reasons"] == {POOL: "it asks for 5,001 keys, and the limit is 5,000"}


@pytest.mark.parametrize("mode", ["Enforce", "DryRun"])
def test_the_policies_that_come_last_are_refused_past_10000_keys(mode):
    crowd = [policy(many(250), name=f"a{number}", mode=mode) for number in range(40)]
    objects = [*crowd, policy({"b": "2"}, mode=mode), node({P: {"b": "1"}})]
    result = decide(objects, ["after", "status", "messages"])
    assert result["after"]["b"] == "1"
    assert result["status"][P][0] == "InvalidValue"
    assert "over 10,000 keys" in result["messages"][P]


def test_propagate_reads_a_bounded_number_of_keys():
    reads = {"propagate": {"from": ["Cluster"], "labelPrefixes": ["x"]}}
    crowd = [policy(name=f"a{number}", **reads) for number in range(10)]
    objects = [cluster(many(10_000)), *crowd, policy(**reads), node({P: {"x": "1"}})]
    result = decide(objects, ["after", "messages"])
    assert result["after"] == {"x": "1"}
    assert "reads over 100,000 keys" in result["messages"][P]


HOG = {
    "labelsTemplate": "{{ range .a.b }}{{ range $.a.b }}{{ end }}{{ end }}",
    "matchAny": [{"matchFeatures": [{"feature": "a.b", "matchName": {"op": "Exists"}}]}] * 60,
}
FLAGS = a_node_feature("n", {"a.b": many(300)})
OLD, NEW = {f"{PREFIX}old": "1"}, {f"{PREFIX}new": "1"}
HAD = node({"NodeFeatureRule/hog/r": OLD})
GOOD = a_feature_rule("later", {"name": "r", "labels": NEW})
PATTERNS = {"op": "InRegexp", "value": list(many(501))}


def named(*patterns):
    test = {"op": "InRegexp", "value": list(patterns)}
    return {"name": "r", "matchFeatures": [{"feature": "a.b", "matchName": test}]}


def template(text):
    return named("k") | {"labelsTemplate": text}


def squared(character):
    return f'(replace "x" "{character * 500}" "{"x" * 500}")'


COSTLY = {
    "whose printf is long": template(f"{{{{ $q := printf {squared('%')} }}}}"),
    "that makes very many keys": template("{{ range .a.b }}" + "{{ .Name }}=\n" * 40 + "{{ end }}"),
    "that makes a very long key": template(f"{{{{ {squared('y')} }}}}=1"),
    "with a very long name": {"name": "r" * 1025, "labels": {"a": "b"}},
    "with a very long pattern": named("[" + r"\pL" * 22_000 + "]"),
}


@table(
    rule(
        "a Node with too many keys is left alone",
        policy({"b": "1"}),
        node(unowned=many(20_001)),
        problems=[("TooLarge", "")],
        steps=[],
    ),
    rule(
        "a rule's steps count over all of its matches",
        *(FEATURES, FLAGS, HAD, GOOD, a_feature_rule("hog", {"name": "r", **HOG})),
        after=OLD | NEW,
    ),
    rule(
        "the rules of one Node share their steps, and those that get none keep their keys",
        *(FEATURES, FLAGS, node({"NodeFeatureRule/later/r": OLD}), GOOD),
        a_feature_rule("hog", *({"name": name, **HOG} for name in "abcd")),
        after=OLD,
    ),
    rule(
        "an object with too many rules is not used",
        *(FEATURES, FLAGS, HAD, GOOD),
        a_feature_rule("hog", *({"name": name} for name in many(2000))),
        after=OLD | NEW,
    ),
    rule(
        "nor is one with too many patterns",
        *(FEATURES, FLAGS, HAD, GOOD),
        a_feature_rule(
            "hog", {"name": "r", "matchFeatures": [{"feature": "a.b", "matchName": PATTERNS}]}
        ),
        after=OLD | NEW,
        problems=[
            ("InvalidValue", "NodeFeatureRule/hog/r"),
            ("RuleFailed", "NodeFeatureRule/hog/"),
        ],
    ),
    *(
        rule(
            f"a rule {name}",
            FEATURES,
            FLAGS,
            HAD,
            GOOD,
            a_feature_rule("hog", hog),
            after=OLD | NEW,
        )
        for name, hog in COSTLY.items()
    ),
    rule(
        "a dozen patterns search a kernel's options",
        *(FEATURES, a_node_feature("n", {"a.b": many(9000, "CONFIG_OPTION_")})),
        a_feature_rule(
            "r", named(*(f"^DRIVER{n}_" for n in range(11)), "(?i)option_7$") | {"labels": NEW}
        ),
        after=NEW,
    ),
    rule(
        "a rule is renamed as it grows past the limit",
        *(FEATURES, FLAGS, HAD, a_feature_rule("hog", {"name": "new", "labels": many(5000) | OLD})),
        after=OLD,
    ),
    rule(
        "a key passes to a Machine that is past the limit",
        *(machine(many(5000, POOL) | {POOL: "a"}), policy({}), node({P: {POOL: "a"}})),
        after={POOL: "a"},
    ),
    rule(
        "a key passes to a policy that would read too much",
        *(cluster(many(10_000) | {"x": "1"}), policy({}), node({P: {"x": "1", "gone": "1"}})),
        *(
            policy(name=f"a{n}", propagate={"from": ["Cluster"], "labelPrefixes": ["y"]})
            for n in range(10)
        ),
        policy(name="q", propagate={"from": ["Cluster"], "labelPrefixes": ["x"]}),
        after={"x": "1"},
    ),
    rule(
        "a Node with too many NodeFeatures keeps its feature keys",
        *(FEATURES, HAD, GOOD, *(a_node_feature("n", name=name) for name in many(33))),
        after=OLD,
    ),
)
def test_limits_on_what_is_sent(objects, expected):
    assert decide(objects, expected) == expected
