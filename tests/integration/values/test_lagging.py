"""A watch that is behind takes no label away, and spends no set-once policy's one chance."""

from tests.support.fleet import GATE
from tests.support.providers import add_metal, an_inventory
from tests.support.waiting import wait_for

RACK, ROW = "dc.example.com/rack", "dc.example.com/row"
BY_SERIAL = {
    "key": ROW,
    "kind": "Host",
    "fieldPath": "status.hardware.systemVendor.serialNumber",
    "lookup": {"configMap": "cmdb", "key": "hosts.csv", "match": "Serial", "take": "Row"},
    "default": "none",
}


def test_what_only_a_cache_lacks_is_read_live(fleet, management_proxy, launch):
    proxy, api = management_proxy, fleet.management.api
    rows = "Serial,Row\nSa,a\nSb,a\n"
    for name in "ab":
        add_metal(fleet, name, f"S{name}", {RACK: "r1"})
    api.apply(an_inventory(rows + "S2,\n"))  # An empty cell would give the default.
    racks = {"labelPrefixes": [RACK], "from": ["Host"]}
    fleet.apply_policy("p", labelsFrom=[BY_SERIAL], propagate=racks)
    once = [BY_SERIAL | {"key": "first"}]
    fleet.apply_policy("once", propagation="OnInitialization", labelsFrom=once)
    manager = launch(proxy.kubeconfig, "--infrastructure")
    for name in "ab":
        fleet.wait_for_labels(name, {ROW: "a", RACK: "r1"})
    fleet.wait_for_policy("once")

    def set_serial(host, serial):
        status = {"hardware": {"systemVendor": {"serialNumber": serial}}}
        fleet.edit("BareMetalHost", host, {"status": status}, subresource="status")

    def read_live(resource, change):
        before = len(proxy.requests("get", resource))
        change()
        wait_for(lambda: proxy.requests("get", resource)[before:])
        manager.wait_until_idle()

    with fleet.workload.api.watch("Node") as watch:
        with proxy.stall_watches("metal3machines"):
            fleet.annotate("Metal3Machine", "a", {"metal3.io/BareMetalHost": "fleet/host-b"})
            read_live(
                "metal3machines", lambda: fleet.label("BareMetalHost", "host-a", {RACK: None})
            )
        with proxy.stall_watches("configmaps"):
            api.apply(an_inventory(rows := rows + "S2,a\n"))
            read_live("configmaps", lambda: set_serial("host-b", "S2"))
        with proxy.stall_watches("baremetalhosts"):
            api.apply(an_inventory(rows + "S3,a\n"))
            set_serial("host-b", "S3")
            read_live("baremetalhosts", lambda: api.apply(an_inventory("Serial,Row\nS2,\nS3,a\n")))
    for _, node in watch.events:
        assert {ROW: "a", RACK: "r1"}.items() <= node["metadata"]["labels"].items()

    for resource in ("configmaps", "metal3machines", "baremetalhosts"):
        with proxy.stall_watches(resource):
            api.apply(an_inventory(f"Serial,Row\nS3,a\n{resource},new\n"))
            add_metal(fleet, resource, resource, taints=[GATE])
            fleet.wait_for_taints(resource, {})
            assert fleet.labels(resource)["first"] == "new"

    api.delete("BareMetalHost", "host-b", "fleet")
    fleet.add_machine("c", infrastructureRef={"apiGroup": "x.io", "kind": "Unknown", "name": "c"})
    fleet.add_node("c", taints=[GATE])
    fleet.wait_for_taints("c", {})


def test_the_gate_lifts_for_an_object_that_is_really_missing(fleet, run):
    add_metal(fleet, "a", "Sa", {RACK: "r1"}, taints=[GATE])
    fleet.management.api.delete("BareMetalHost", "host-a", "fleet")
    fleet.apply_policy("p", propagate={"labelPrefixes": [RACK], "from": ["Host"]})
    run("--infrastructure")
    fleet.wait_for_taints("a", {})
    assert RACK not in fleet.labels("a")
