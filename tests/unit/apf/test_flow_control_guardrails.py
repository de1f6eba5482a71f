import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi_sync.apf.guardrails import audit, review_level, review_schema
from capi_sync.apf.models import FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.apf.stock import stock_levels, stock_schemas
from tests.support.flow_control import exempt_level, flow_schema, limited_level, manifest, subject

DEFAULTS = FlowControlSettings()
EVERYONE = subject("Group", "system:authenticated")
ALICE = subject("User", "alice")
NO_BLOCK = manifest("PriorityLevelConfiguration", "exempt", {"type": "Exempt"})


def cluster(*levels):
    parsed = map(PriorityLevelConfiguration.model_validate, levels)
    return {**stock_levels(), **{level.metadata.name: level for level in parsed}}


def change(level, *present, **thresholds):
    levels, new = cluster(*present), PriorityLevelConfiguration.model_validate(level)
    old = levels.get(new.metadata.name)
    return review_level(old, new, levels.values(), FlowControlSettings(**thresholds))


def route(new, old=None):
    old, new = (each and FlowSchema.model_validate(each) for each in (old, new))
    return review_schema(old, new, stock_levels().values(), DEFAULTS)


def worst(findings):
    return min((finding.severity for finding in findings), default=None)


@pytest.mark.parametrize(
    ("level", "severity"),
    [
        (exempt_level(27), None),
        (exempt_level(28), "warning"),
        (exempt_level(61), "warning"),
        (exempt_level(62, lendable=100), "error"),
        (NO_BLOCK, "error"),
        (limited_level("mine", 75), None),
        (limited_level("mine", 82), "warning"),
        (limited_level("mine", 246), "error"),
        (limited_level("leader-election", 10, 24), None),
        (limited_level("leader-election", 10, 30), "warning"),
        (limited_level("leader-election", 10, 52), "error"),
        (limited_level("workload-low", 1000), "error"),
        (limited_level("mine", 0), None),
        (limited_level("mine", 0, queues=1), "warning"),
        (limited_level("mine", 5, queues=1024), None),
        (limited_level("mine", 5, queues=10_000), "warning"),
        (limited_level("mine", 5, queues=10_001), "error"),
        (limited_level("mine", 5, autoupdate="true"), "warning"),
        (limited_level("workload-low", 99, autoupdate="true"), "warning"),
        (limited_level("workload-low", 99, autoupdate="false"), None),
    ],
)
def test_levels_at_each_threshold(level, severity):
    assert worst(change(level)) == severity
    assert worst(change(level, apf_warn_only=True)) == (severity and "warning")


@pytest.mark.parametrize(
    ("level", "field", "words"),
    [
        (exempt_level(10_000), "nominalConcurrencyShares", "from 25 to 1.* largest .* is 61$"),
        (limited_level("leader-election", 10, 100), "lendablePercent", "25 to 0.* largest .* 49$"),
        (limited_level("leader-election", 1), "nominalConcurrencyShares", "smallest .* is 5$"),
    ],
)
def test_a_denial_shows_the_seats_and_what_would_pass(level, field, words):
    findings = change(level)
    assert {finding.path[-1] for finding in findings} == {field}
    assert all(re.search(words, finding.message) for finding in findings)


@settings(max_examples=60)
@given(st.integers(300, 2**31 - 1), st.integers(0, 400), st.integers(50, 5000))
def test_the_largest_value_passes_and_the_next_does_not(shares, other, seats):
    def verdict(number):
        return change(exempt_level(number), limited_level("other", other), server_seats=seats)

    largest = int(verdict(shares)[0].message.rpartition(" ")[2])
    assert worst(verdict(largest)) != "error"
    assert worst(verdict(largest + 1)) == "error"


@settings(max_examples=150)
@given(
    st.sampled_from(["leader-election", "system", "workload-low", "own"]),
    st.integers(1, 3000),
    st.integers(0, 100),
)
def test_the_advised_value_passes_and_one_nearer_the_request_does_not(name, shares, lent):
    for finding in change(limited_level(name, shares, lent)):
        if advice := re.search(r"(largest|smallest) value that passes is (\d+)", finding.message):
            value, step = int(advice[2]), 1 if advice[1] == "largest" else -1
            for tried, denied in ((value, False), (value + step, True)):
                asked = (shares, tried) if finding.path[-1] == "lendablePercent" else (tried, lent)
                assert (worst(change(limited_level(name, *asked))) == "error") == denied


def test_what_makes_nothing_worse_passes_on_a_broken_cluster():
    broken = exempt_level(1000), limited_level("big", 10_000, queues=20_000)
    for level in (*broken, exempt_level(999), limited_level("big", 9, queues=19_999)):
        assert worst(change(level, *broken)) != "error"
    assert change(NO_BLOCK, NO_BLOCK) == []
    assert worst(change(exempt_level(1001), exempt_level(1000))) == "error"
    levels = cluster(*broken)
    assert worst(review_level(levels["big"], None, levels.values(), DEFAULTS)) == "warning"


def test_stock_specs_always_pass():
    levels = cluster(exempt_level(10_000)).values()
    strict = FlowControlSettings(apf_guarantee_deny_percent=100, apf_queues_deny=1)
    assert not any(review_level(None, each, levels, strict) for each in stock_levels().values())
    assert not any(review_schema(None, each, levels, strict) for each in stock_schemas().values())


def test_an_unsynced_cache_still_denies():
    new = PriorityLevelConfiguration.model_validate(exempt_level(62))
    assert worst(review_level(stock_levels()["exempt"], new, None, DEFAULTS)) == "error"


@pytest.mark.parametrize(
    ("name", "severity"),
    [("exempt", "error"), ("catch-all", "error"), ("global-default", "warning"), ("mine", None)],
)
def test_deletion(name, severity):
    level = cluster(limited_level("mine", 1))[name]
    assert worst(review_level(level, None, None, DEFAULTS)) == severity
    assert worst(route(None, flow_schema("system", 5000, ALICE, name=name))) == severity


@pytest.mark.parametrize(
    ("schema", "severity"),
    [
        (flow_schema("exempt", 9000, ALICE), "warning"),
        (flow_schema("exempt", 9000, ALICE, EVERYONE), "error"),
        (flow_schema("exempt", 9000, subject("ServiceAccount", "*", namespace="a")), "error"),
        (flow_schema("exempt", 9000, subject("Group", "system:serviceaccounts:a")), "error"),
        (flow_schema("exempt", 2, EVERYONE, name="probes"), "error"),
        (flow_schema("system", 100, subject("User", "*")), "error"),
        (flow_schema("system", 101, EVERYONE), "warning"),
        (flow_schema("system", 900, EVERYONE), "warning"),
        (flow_schema("system", 901, EVERYONE), None),
        (flow_schema("system", 2, ALICE), None),
        (flow_schema("missing", 1000, ALICE), "warning"),
        (flow_schema("system", 1000, ALICE, autoupdate="true"), "warning"),
    ],
)
def test_schemas(schema, severity):
    assert worst(route(schema)) == severity


def test_a_harmful_schema_may_narrow_but_not_widen():
    old = flow_schema("system", 50, EVERYONE, urls=["/a/*"])
    nodes = subject("Group", "system:nodes")
    assert route(old, old) == []
    assert route(flow_schema("system", 60, nodes, ALICE, urls=["/a/b"]), old) == []
    assert worst(route(flow_schema("system", 49, EVERYONE, urls=["/a/*"]), old)) == "error"
    assert worst(route(flow_schema("system", 50, EVERYONE, urls=["/b"]), old)) == "error"
    assert worst(route(flow_schema("exempt", 50, EVERYONE, urls=["/a/*"]), old)) == "error"


def test_every_warning_fits_256_characters():
    name = "n" * 253
    huge = limited_level(name, 2**31 - 1, 100, queues=10**7, autoupdate="true")
    findings = [
        *change(huge, apf_warn_only=True, server_seats=99_999),
        *change(NO_BLOCK),
        *route(flow_schema(name, 500, subject("Group", f"system:serviceaccounts:{name}"))),
        *route(flow_schema("exempt", 500, subject("User", name), ALICE)),
        *route(None, flow_schema("system", 900, ALICE, name="kube-system-service-accounts")),
    ]
    assert max(len(str(finding)) for finding in findings) <= 256


def test_the_audit_names_what_got_past_admission():
    levels = cluster(exempt_level(300), limited_level("idle", 0, queues=2000))
    del levels["catch-all"]
    schemas = [*stock_schemas().values(), FlowSchema(**flow_schema("exempt", 5, EVERYONE))]
    found = {(v.name, v.rule, v.severity) for v in audit(levels.values(), schemas, DEFAULTS)}
    assert found == {
        ("exempt", "exempt-share", "error"),
        *((name, "guarantee", "error") for name in ("leader-election", "node-high", "system")),
        ("idle", "no-seats", "warning"),
        ("idle", "queues", "warning"),
        ("catch-all", "deletion", "error"),
        ("catch-all", "missing-level", "warning"),
        ("mine", "broad-exemption", "error"),
    }


@pytest.mark.parametrize("seats", [1, 10, 103, 600])
def test_stock_objects_audit_clean_at_any_size(seats):
    sized = FlowControlSettings(server_seats=seats)
    assert audit(stock_levels().values(), stock_schemas().values(), sized) == []
