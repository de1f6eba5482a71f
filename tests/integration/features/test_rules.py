import json

from tests.support.fleet import POOL, SYSTEM, wait_until_equal
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, when
from tests.support.waiting import wait_for

GPU, MODEL, SLOTS = f"{PREFIX}gpu", f"{PREFIX}model", f"{PREFIX}slots"
HARDWARE = {"gpu.card": {"model": "h100", "slots": "1000"}}
HAS_GPU = when("gpu.card", "model", "Exists")
EVERY_KIND = {
    "name": "all",
    "labels": {"gpu": "true", "model": "@gpu.card.model"},
    "annotations": {"note": "any text"},
    "taints": [{"key": GPU, "effect": "NoSchedule"}],
    "extendedResources": {"slots": "@gpu.card.slots"},
    **HAS_GPU,
}


def resources(fleet, name):
    status = fleet.node(name)["status"]
    return status.get("capacity", {}).get(SLOTS), status.get("allocatable", {}).get(SLOTS)


def test_a_rule_sets_every_kind_of_key_repairs_it_and_takes_it_back(fleet, api, run):
    fleet.add_node("a", status={"capacity": {"cpu": "4"}})
    fleet.add_machine("a", {POOL: "gpu"})
    fleet.add_pair("b")
    api.create(a_node_feature("a", HARDWARE, {"own": "yes"}))
    api.create(a_node_feature("b"))
    api.create(a_node_feature("b", HARDWARE, {"sneaky": "yes"}, namespace="default"))
    api.create(a_feature_rule("gpu", EVERY_KIND))
    flags = "--features", "--feature-taints"
    manager = run(*flags)

    wait_until_equal(lambda: resources(fleet, "a"), ("1k", "1k"))
    assert fleet.labels("a") == {POOL: "gpu", GPU: "true", MODEL: "h100", f"{PREFIX}own": "yes"}
    assert fleet.annotations("a")[f"{PREFIX}note"] == "any text"
    assert fleet.taints("a") == {f"{GPU}:NoSchedule": ""}
    assert fleet.ledger("a", "resources") == {"NodeFeatureRule/gpu/all": {"resources": [SLOTS]}}
    manager.wait_until_idle()
    # The taint, one apply for the Machine and the features together, and the resource.
    assert [(each.name, each.subresource) for each in fleet.node_writes()] == [
        ("a", ""),
        ("a", ""),
        ("a", "status"),
    ]
    assert manager.metric("capi_sync_features_ignored") == 1

    manager.stop()
    with fleet.no_writes():
        manager = run(*flags)
        manager.wait_for_log("features listed")
        manager.wait_until_idle(after=1)

    fleet.edit_node("a", {"status": {"capacity": {SLOTS: "0"}}}, "kubelet", subresource="status")
    wait_until_equal(lambda: resources(fleet, "a"), ("1k", "1k"))
    fleet.apply_policy("first", labels={MODEL: "by-policy"})
    fleet.wait_for_labels("a", {MODEL: "by-policy"})
    fleet.delete("NodeLabelPolicy", "first")
    fleet.wait_for_labels("a", {MODEL: "h100"})
    fleet.wait_for_labels("b", {MODEL: None})

    with fleet.no_writes("b"):
        api.apply(a_node_feature("a", {"gpu.card": {"model": "b200", "slots": "8"}}))
        fleet.wait_for_labels("a", {MODEL: "b200"})
        wait_until_equal(lambda: resources(fleet, "a"), ("8", "8"))
        api.delete("NodeFeatureRule", "gpu")
        wait_until_equal(lambda: resources(fleet, "a"), (None, None))
    assert fleet.labels("a") == {POOL: "gpu", f"{PREFIX}own": "yes"}
    assert fleet.taints("a") == {}
    assert fleet.annotations("a").keys() == {"capi-sync.io/applied", "capi-sync.io/values"}
    assert fleet.node("a")["status"]["capacity"] == {"cpu": "4"}


def test_a_broken_rule_keeps_its_keys_and_spoils_no_other(fleet, api, run):
    def rules(pattern, sibling):
        first = {"name": "first", "labels": {"gpu": "true"}}
        reader = {"name": "reader", "labels": {"big": "true"}}
        return a_feature_rule(
            "gpu",
            first | when("gpu.card", "model", "InRegexp", pattern),
            reader | when("rule.matched", "gpu", "IsTrue"),
            {"name": "sibling", "labels": sibling, **HAS_GPU},
        )

    fleet.add_node("a")
    api.create(a_node_feature("a", HARDWARE))
    api.apply(rules("^h", {"old": "x", "model": "@gpu.card.model"}))
    run("--features")
    fleet.wait_for_labels("a", {GPU: "true", f"{PREFIX}big": "true", f"{PREFIX}old": "x"})

    api.apply(rules("(", {"new": "x", "model": "@gpu.card.typo", "capi-sync.io/paused": "x"}))
    fleet.wait_for_labels("a", {f"{PREFIX}new": "x"})
    kept = {GPU: "true", f"{PREFIX}big": "true", MODEL: "h100"}
    assert fleet.labels("a") == kept | {f"{PREFIX}new": "x"}
    event = fleet.wait_for_event("RuleFailed", fleet.workload)
    assert event["regarding"]["name"] == "gpu"
    assert "gpu/first" in event["note"]
    assert "not a regular expression" in event["note"]

    api.apply(rules("^z", {}))
    wait_until_equal(lambda: fleet.labels("a"), {})


def test_the_commands_cover_features(fleet, api, run, cli):
    fleet.add_node("a", {"team": "ml"})
    api.create(a_node_feature("a", HARDWARE))
    unmatched = {"name": "arm", "labels": {"arm": "true"}, **when("cpu.model", "arm", "Exists")}
    api.create(a_feature_rule("gpu", EVERY_KIND, unmatched))
    manager = run("--features", "--feature-taints", "--feature-grace=90s")
    wait_until_equal(lambda: resources(fleet, "a"), ("1k", "1k"))
    settings = wait_for(lambda: fleet.management.api.get("ConfigMap", "capi-sync-settings", SYSTEM))
    assert json.loads(settings["data"]["settings.json"])["feature-grace"] == "90s"
    manager.stop()

    with fleet.no_writes():
        explained = cli("explain", fleet.key, "a")
        key = next(each for each in explained["keys"] if each["key"] == GPU)
        assert key["source"] == "NodeFeatureRule/gpu/all"
        assert key["reason"] == "matched gpu.card (model=h100)"
        assert explained["rules"][1]["reason"] == "no match in cpu.model"

        broken = {"name": "broken", "labelsTemplate": "{{ uuidv4 }}", **HAS_GPU}
        edited = EVERY_KIND | {"extendedResources": {"slots": "2"}}
        plan = cli("plan", files=[a_feature_rule("gpu", edited, broken)], code=1)
        changes = [
            (each["type"], each["key"], each["old"], each["new"]) for each in plan["changes"]
        ]
        assert changes == [("resource", SLOTS, "1k", "2")]
        assert "the function uuidv4 is not supported" in plan["warnings"][0]
        assert cli("prune", "--stale", "--yes")["changes"] == []

        api.delete("NodeFeature", "a", NAMESPACE)
        assert cli("status")["clusters"][0]["staleKeys"] == 5

    cli("prune", "--yes", "--no-features")
    assert (fleet.labels("a"), fleet.annotations("a"), fleet.taints("a")) == (
        {"team": "ml"},
        {},
        {},
    )
    assert resources(fleet, "a") == (None, None)
