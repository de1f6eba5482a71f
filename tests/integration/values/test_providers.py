"""Labels from providers' objects, on real API servers."""

import json
import re

import pytest
import yaml

from capi_sync.api.stand_ins import provider_crd
from charts.generate import render
from tests.support.docs import section
from tests.support.fleet import GATE, POOL, SYSTEM, a_policy, wait_until_equal
from tests.support.process import capi_sync
from tests.support.providers import INFRASTRUCTURE, add_machine, add_metal, add_object, an_inventory
from tests.support.waiting import wait_for

SECRET = "hunter2"
RACK, ROW = "dc.example.com/rack", "dc.example.com/row"
SERIAL = "status.hardware.systemVendor.serialNumber"
LOOKUP = {"configMap": "cmdb", "key": "hosts.csv", "match": "Serial", "take": "Row"}
BY_SERIAL = {"key": ROW, "kind": "Host", "fieldPath": SERIAL, "lookup": LOOKUP, "default": "none"}
RACKS = {"propagate": {"labelPrefixes": [RACK], "from": ["Host"]}}


def read(key, kind, path, **more):
    return {"key": key, "kind": kind, "fieldPath": path, **more}


def as_the_chart_grants(fleet, launch, *values):
    """Start the manager with the flags and the rights that the chart gives it."""
    objects = [
        each for each in yaml.safe_load_all(render("webhook.enabled=false", *values).stdout) if each
    ]
    for each in objects:
        if each["apiVersion"].startswith("rbac"):
            fleet.management.api.apply(each)
    [manager] = (each for each in objects if each["kind"] == "Deployment")
    args = manager["spec"]["template"]["spec"]["containers"][0]["args"]
    user = fleet.management.add_user(f"system:serviceaccount:{SYSTEM}:capi-sync")
    return launch(user, *(each for each in args if re.match("--(infra|allow)", each)))


def test_one_policy_serves_every_provider_and_no_secret_gets_out(fleet, launch, cli, tmp_path):
    api = fleet.management.api
    add_metal(fleet, "metal", "S1", {RACK: "r1"})
    add_object(fleet, "AWSMachine", "aws", {"instanceType": "m5.large"}, {"interruptible": True})
    add_machine(fleet, "aws", "AWSMachine")
    vm = {"template": "ubuntu", "network": {"devices": [{"networkName": "vms"}]}, "numCPUs": 8}
    made = add_object(fleet, "VSphereMachine", "vm", vm)
    owner = {name: made[name] for name in ("apiVersion", "kind")} | {
        name: made["metadata"][name] for name in ("name", "uid")
    }
    add_object(fleet, "VSphereVM", "any", vm, {"host": "esx1"}, ownerReferences=[owner])
    add_machine(fleet, "vm", "VSphereMachine")
    add_object(fleet, "Hardware", "hw", {"userData": SECRET}, namespace=SYSTEM, labels={RACK: "r9"})
    add_object(
        fleet, "TinkerbellMachine", "tink", {"hardwareName": "hw"}, {"targetNamespace": SYSTEM}
    )
    add_machine(fleet, "tink", "TinkerbellMachine")
    fields = [
        read("type", "InfrastructureMachine", "spec.instanceType", default="other"),
        read("cpus", "InfrastructureMachine", "spec.numCPUs", default="0"),
        read("spot", "InfrastructureMachine", "status.interruptible", default="false"),
        read("esx", "Host", "status.host", default="none"),
        read("data", "Host", "spec.userData"),
        read("bmc", "Host", "spec.bmc.address", transform=["Sanitize"]),
    ]
    fleet.apply_policy("all", labelsFrom=fields, **RACKS)
    manager = as_the_chart_grants(fleet, launch, "settings.infrastructure=true")
    status = fleet.wait_for_policy("all", "InvalidValue")
    assert "spec.userData may hold a secret" in status["conditions"][0]["message"]
    plain = {"type": "other", "cpus": "0", "spot": "false"}
    wait_until_equal(
        lambda: {name: fleet.labels(name) for name in ("metal", "aws", "vm", "tink")},
        {
            "metal": plain | {"esx": "none", RACK: "r1"},
            "aws": plain | {"type": "m5.large", "spot": "true"},
            "vm": plain | {"cpus": "8", "esx": "esx1"},
            "tink": plain | {"esx": "none", RACK: "r9"},
        },
    )
    assert len(fleet.node_writes()) == 4

    fleet.edit("VSphereVM", "any", {"status": {"host": "esx2"}}, subresource="status")
    api.patch("Hardware", "hw", {"metadata": {"labels": {RACK: None}}}, SYSTEM)
    fleet.wait_for_labels("vm", {"esx": "esx2"})
    fleet.wait_for_labels("tink", {RACK: None})

    file = tmp_path / "snapshot"
    cli("snapshot", "-o", file)
    seen = [manager.log, file.read_text(), fleet.policy("all"), fleet.workload.api.list("Node")]
    seen += [api.list("events.k8s.io/v1/Event"), cli("plan").stdout]
    seen += [cli("explain", "orchard", name).stdout for name in ("tink", "metal")]
    assert not re.search(f"{SECRET}|bmc-of-secret", str(seen))

    # A pull request may read a field that no live policy does.
    product = SERIAL.replace("serialNumber", "productName")
    new = a_policy("new", labelsFrom=[read("model", "Host", product, transform=["Sanitize"])])
    live = cli.json("plan", files=[new], code=1)
    assert [(each["node"], each["new"]) for each in live["changes"]] == [
        ("metal", "PowerEdge-R640")
    ]
    assert cli.json("plan", "--snapshot", file, files=[new], code=1) == live
    closed = a_policy("new", labelsFrom=[read("on", "Host", "spec.online")])
    flags = "--snapshot", file, "--allow-field-paths=online"
    assert "BareMetalHost.metal3.io" in cli.json("plan", *flags, files=[closed], code=2)["unread"]


def test_an_unknown_provider_comes_late_is_upgraded_and_goes(fleet, launch):
    api, group = fleet.management.api, "acme.example.com"
    add_machine(fleet, "a", "AcmeBox", group, taints=[GATE])
    fields = [read("size", "InfrastructureMachine", "spec.size", default="none")]
    fleet.apply_policy("acme", labelsFrom=fields, **RACKS)
    as_the_chart_grants(
        fleet,
        launch,
        r"settings.infrastructure=true,settings.allow-field-paths={^spec\\.size$}",
        f"settings.infrastructure-host={{AcmeBox=Chassis.{group}:status.chassis}}",
    )

    def says(words):
        wait_for(lambda: words in json.dumps(fleet.policy("acme")["status"]))

    says("AcmeBox.acme.example.com is not served")
    fleet.wait_for_taints("a", {})
    crd = provider_crd("AcmeBox", group, "v1", "v2", plural="acmeboxen")
    # Only the later version has the field, so it shows which one is read.
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    early = {"type": "object", "properties": {"status": status}}
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = early
    api.create(crd)
    api.create(provider_crd("Chassis", group, "v1", plural="chassis"))
    says("lacks Cluster API's contract label")
    add_object(fleet, "AcmeBox", "a", {"size": "xl"}, {"chassis": "c"}, f"{group}/v2")
    add_object(fleet, "Chassis", "c", api_version=f"{group}/v1", labels={RACK: "r1"})

    def contract(versions):
        labels = {"metadata": {"labels": {"cluster.x-k8s.io/v1beta1": versions}}}
        api.patch("CustomResourceDefinition", crd["metadata"]["name"], labels)

    contract("v1")
    fleet.wait_for_labels("a", {"size": "none", RACK: "r1"})
    contract("v1_v2")
    fleet.wait_for_labels("a", {"size": "xl"})
    with fleet.no_writes():
        api.delete("CustomResourceDefinition", crd["metadata"]["name"])
        says("is not served")


@pytest.mark.parametrize("fleet", ["v1beta1"], indirect=True)
def test_a_kind_is_watched_only_while_it_is_read(fleet, management_proxy, launch):
    proxy = management_proxy
    add_metal(fleet, "a", "S1", {RACK: "r1"})
    fleet.label("Machine", "a", {POOL: "1"})
    manager = launch(proxy.kubeconfig, "--infrastructure")
    fleet.wait_for_labels("a", {POOL: "1"})
    assert not proxy.requests(resource="metal3machines") + proxy.requests("list", "configmaps")

    with proxy.hold("list", "baremetalhosts") as held:
        fleet.apply_policy("racks", **RACKS)
        wait_for(lambda: held.waiting)
        add_metal(fleet, "b", "S2", {RACK: "r2"}, taints=[GATE])
        fleet.label("Machine", "b", {POOL: "1"})
        fleet.wait_for_labels("b", {POOL: "1"})
        assert fleet.taints("b")
    fleet.wait_for_taints("b", {})
    assert fleet.labels("b")[RACK] == "r2"
    wait_for(lambda: proxy.open_watches("metal3machines"))
    fleet.wait_for_policy("racks")
    manager.wait_until_idle()

    before = manager.reconciles()
    fleet.edit("BareMetalHost", "host-a", {"status": {"poweredOn": False}}, subresource="status")
    fleet.label("BareMetalHost", "host-a", {"unread": "1"})
    fleet.label("BareMetalHost", "host-b", {RACK: "r3"})
    fleet.wait_for_labels("b", {RACK: "r3"})
    manager.wait_until_idle()
    assert manager.reconciles() - before == 2  # To ask for a place, and to be written.

    # The Machine gets another host, and then loses that.
    fleet.annotate("Metal3Machine", "a", {"metal3.io/BareMetalHost": "fleet/host-b"})
    fleet.wait_for_labels("a", {RACK: "r3"})
    with fleet.no_writes():
        before = manager.reconciles()
        fleet.delete("BareMetalHost", "host-b")
        manager.wait_until_idle(after=before + 1)
    fleet.delete("NodeLabelPolicy", "racks")
    fleet.wait_for_labels("a", {RACK: None})
    wait_for(
        lambda: not proxy.open_watches("baremetalhosts") + proxy.open_watches("metal3machines")
    )


def test_a_table_is_previewed_guarded_and_survives_its_mistakes(fleet, run, cli, tmp_path):
    def table(*rows):
        return an_inventory("Serial;Row\r\n" + "".join(f"s{n};{r}\r\n" for n, r in enumerate(rows)))

    def rows():
        return [fleet.labels(f"n{number}").get(ROW) for number in range(3)]

    api = fleet.management.api
    for number in range(3):
        add_metal(fleet, f"n{number}", f"S{number}")
    api.apply(table("a", "a"))
    fleet.apply_policy("rows", labelsFrom=[BY_SERIAL])
    fleet.apply_budget("guard", maxDisruptedNodes=2)
    manager = run("--infrastructure")
    fleet.wait_for_policy("rows")
    assert rows() == ["a", "a", "none"]
    [key] = (each for each in cli.json("explain", "orchard", "n1")["keys"] if each["key"] == ROW)
    assert key["reason"] == (
        f"from {SERIAL} of BareMetalHost fleet/host-n1, "
        "by line 3 of hosts.csv in ConfigMap fleet/cmdb"
    )

    manager.wait_until_idle()
    before = manager.reconciles()
    api.apply(table("b", "a"))
    wait_until_equal(rows, ["b", "a", "none"])
    manager.wait_until_idle()
    assert [write.name for write in fleet.node_writes()[3:]] == ["n0"]
    assert manager.reconciles() - before <= 3  # To ask for a place, to write, and to look again.

    moved, file = table("c", "c", "c"), tmp_path / "snapshot"
    cli("snapshot", "-o", file)
    plan = cli.json("plan", files=[moved], code=1)
    assert (len(plan["changes"]), plan["held"][0]["budget"]) == (3, "fleet/guard")
    assert cli.json("plan", "--snapshot", file, files=[moved], code=1) == plan
    with fleet.no_writes():
        api.apply(moved)
        fleet.wait_for_budget("guard", "ApprovalRequired")
        manager.stop()
        run("--infrastructure").wait_until_idle()
        assert fleet.budget("guard")["status"]["hold"]["nodes"] == 3
        for broken, words in (
            (an_inventory("Serial,Rack\ns0,a\n"), "no column 'Row'. Line 1 has"),
            (an_inventory("Serial,Row\ns0,x\ns1,a\ns0,y\n"), "lines 2, 4 give 's0' different"),
            (
                table("b", "a") | {"metadata": {"name": "cmdb", "namespace": "fleet"}},
                "no ConfigMap",
            ),
        ):
            api.apply(broken)
            wait_for(lambda words=words: words in json.dumps(fleet.policy("rows")["status"]))


def test_what_a_user_may_not_read_is_not_unchanged(fleet, commands, launch):
    add_metal(fleet, "a", "S1")
    fleet.apply_policy("rows", labelsFrom=[BY_SERIAL])
    fleet.management.api.apply(an_inventory("Serial,Row\ns1,a"))
    first = launch(fleet.management.kubeconfig, "--infrastructure")
    fleet.wait_for_labels("a", {ROW: "a"})
    first.stop()
    with fleet.no_writes():
        as_the_chart_grants(fleet, launch).stop()
        user = fleet.management.add_user(f"system:serviceaccount:{SYSTEM}:capi-sync")
        launch(user, "--infrastructure")
        assert "is forbidden" in json.dumps(fleet.wait_for_policy("rows", "InvalidValue"))
    assert "Incomplete plan" in commands(user)("plan", "--infrastructure", code=2).stdout


def test_a_domain_of_metal3s_own_sync_is_warned_of(fleet, run, cli):
    domains = {"metal3.io/metal3-label-sync-prefixes": "other.io, dc.example.com"}
    add_object(fleet, "Metal3Cluster", "orchard", annotations=domains)
    reference = {"apiGroup": INFRASTRUCTURE, "kind": "Metal3Cluster", "name": "orchard"}
    fleet.edit("Cluster", "orchard", {"spec": {"infrastructureRef": reference}})
    files = [
        a_policy("fixed", labels={RACK: "1"}),
        a_policy("wide", propagate={"labelPrefixes": ["dc."]}),
        a_policy("apart", labels={"eu.dc.example.com/rack": "1"}),
    ]
    warnings = cli.json("plan", "--infrastructure", files=files)["warnings"]
    assert [each.split()[1] for each in warnings if "Metal3 deletes" in each] == [
        "fleet/fixed", "fleet/wide",
    ]  # fmt: skip
    fleet.management.api.apply(files[0])
    run("--infrastructure")
    assert "writes labels in dc.example.com" in fleet.wait_for_event("Metal3LabelSync")["note"]


def test_a_moved_machine_keeps_its_label_until_it_is_ready(fleet, run):
    def moved(name, status):
        fleet.delete("AWSMachine", name)
        add_object(fleet, "AWSMachine", name, {"instanceType": "m5.xlarge"}, status)
        fleet.wait_for_labels(name, {"type": "m5.xlarge"})

    for name in "ab":
        spot = {"interruptible": True, "ready": True}
        add_object(fleet, "AWSMachine", name, {"instanceType": "m5.large"}, spot)
        add_machine(fleet, name, "AWSMachine")
    fields = [
        read("spot", "InfrastructureMachine", "status.interruptible", default="false"),
        read("type", "InfrastructureMachine", "spec.instanceType"),
    ]
    fleet.apply_policy("spot", labelsFrom=fields)
    manager = run("--infrastructure")
    fleet.wait_for_policy("spot")
    paused = {"type": "Paused", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    for name in "ab":
        moved(name, {"conditions": [paused]})
    fleet.edit("AWSMachine", "b", {"status": {"ready": True}}, subresource="status")
    fleet.wait_for_labels("b", {"spot": "false"})
    manager.wait_until_idle()
    assert fleet.labels("a")["spot"] == "true"


def test_the_how_to_from_hosts_and_a_large_spreadsheet(fleet, run, cli, tmp_path, monkeypatch):
    page = section("values.md", "Bare metal")
    for kind, name in (("csv", "hosts.csv"), ("yaml", "topology.yaml")):
        (tmp_path / name).write_text(re.search(rf"(?s)```{kind}\n(.*?)```", page)[1])
    with (tmp_path / "hosts.csv").open("a") as file:
        file.writelines(f"SPARE{number:06};Hall 3;C\n" for number in range(15_000))
        assert file.tell() > 256 * 1024
    monkeypatch.chdir(tmp_path)
    add_metal(fleet, "worker-1", "7XK4Q2", {RACK: "r12"})
    run("--infrastructure")
    kubectl = fleet.management.kubectl
    create, label, apply = map(str.split, re.findall(r"(?m)^ +kubectl ([^|>\n]*)", page))
    (tmp_path / "cmdb.yaml").write_text(kubectl(*label, input=kubectl(*create).stdout).stdout)
    assert "2 objects checked, 0 errors" in capi_sync("validate", "-f", tmp_path).stdout
    assert len(cli.json("plan", "--infrastructure", "-f", tmp_path, code=1)["changes"]) == 4
    kubectl(*apply)
    fleet.wait_for_policy("topology")
    assert fleet.labels("worker-1") == {
        RACK: "r12",
        ROW: "B",
        "topology.kubernetes.io/zone": "hall-1",
        "dc.example.com/model": "poweredge-r640",
    }

    # The same command takes over a table that was applied on the client's side while it was small.
    fleet.delete("ConfigMap", "cmdb")
    kubectl("apply", "-f-", input=json.dumps(an_inventory("Serial,Hall,Row\n7XK4Q2,Hall 1,Z\n")))
    kubectl(*apply)
    stored = fleet.management.api.get("ConfigMap", "cmdb", "fleet")
    assert stored["data"] == {"hosts.csv": (tmp_path / "hosts.csv").read_text()}

    broken = (tmp_path / "cmdb.yaml").read_text().replace("9ZP1M8", "7xk4q2")
    (tmp_path / "cmdb.yaml").write_text(broken)
    assert "lines 4, 5 give '7xk4q2' different" in capi_sync("validate", "-f", tmp_path).stdout


def test_a_host_is_still_read_while_the_edit_that_drops_it_is_held(fleet, run):
    add_metal(fleet, "a", "S1", {RACK: "r1"})
    fleet.add_daemon_set("switch-agent", {RACK: "r1"})
    fleet.apply_policy("racks", **RACKS)
    run("--infrastructure")
    fleet.wait_for_policy("racks")
    fleet.apply_policy("racks", labels={ROW: "1"})
    fleet.wait_for_budget("workloads", "ApprovalRequired", SYSTEM)
    add_metal(fleet, "b", "S2", {RACK: "r2"})
    fleet.wait_for_labels("b", {RACK: "r2", ROW: None})
