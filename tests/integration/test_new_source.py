"""A new source is one file and one line in the ordered list."""

import json

import pytest

from tests.support.fleet import labels_of
from tests.support.process import capi_sync
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

CONTACT, TOY = "example.com/contact", "tests.support.toy_source"
FIRST, SECOND = "ConfigMap/default/first", "ConfigMap/default/second"


@pytest.mark.parametrize("place", [heavy("management"), "workload"])
def test_run_plan_explain_and_prune_pick_it_up(fleet, launch, proxy, management_proxy, place):
    toy = {"env": {"CONTACTS_IN": place}, "module": TOY}
    api, between = getattr(fleet, place).api, proxy if place == "workload" else management_proxy

    def contacts(name, **data):
        metadata = {"name": name, "namespace": "default", "labels": {"example.com/contacts": ""}}
        api.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})

    def command(*args, code=0):
        result = capi_sync(*args, "-ojson", f"--kubeconfig={management_proxy.kubeconfig}", **toy)
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout)

    def changes(result):
        return [(each["node"], each["new"], each["source"]) for each in result["changes"]]

    for name in "abc":
        fleet.add_node(name, {"name": name})
    contacts("first", a="ana", b="bo", c="cy")
    fleet.apply_policy("c", nodeSelector={"matchLabels": {"name": "c"}}, labels={CONTACT: "ops"})
    assert changes(command("plan", code=1)) == [
        ("a", "ana", FIRST),
        ("b", "bo", FIRST),
        ("c", "ops", "NodeLabelPolicy/fleet/c"),
    ]

    manager = launch(management_proxy.kubeconfig, **toy)
    fleet.wait_for_labels("a", {CONTACT: "ana"})
    fleet.wait_for_labels("c", {CONTACT: "ops"})
    [key] = (each for each in command("explain", "orchard", "c")["keys"] if each["key"] == CONTACT)
    assert key["losers"] == [{"source": FIRST, "value": "cy"}]

    # It gets the live reads too: a key that moves to a policy not yet seen is never absent.
    with fleet.workload.api.watch("Node") as watch:
        with management_proxy.stall_watches("nodelabelpolicies"):
            selector = {"matchLabels": {"name": "b"}}
            fleet.apply_policy("b", nodeSelector=selector, labels={CONTACT: "bo"})
            contacts("first", a="ana", c="cy")
            wait_for(lambda: FIRST not in fleet.ledger("b"))
        with between.stall_watches("configmaps"):
            contacts("second", b="bo")
            fleet.delete("NodeLabelPolicy", "b")
            wait_for(lambda: SECOND in fleet.ledger("b"))
    assert all(CONTACT in labels_of(node) for _, node in watch.events)

    contacts("second")
    fleet.wait_for_labels("b", {CONTACT: None})
    api.delete("ConfigMap", "first", "default")
    manager.wait_for_log(reason="Stale", source=FIRST)
    manager.stop()
    if place == "workload":
        # A kind that cannot be read is not gone.
        with proxy.answer(403, "list", "configmaps"):
            assert changes(command("prune", "--stale", "--yes", code=1)) == []
    assert changes(command("prune", "--stale", "--yes")) == [("a", None, FIRST)]
    assert fleet.labels("a") == {"name": "a"}
