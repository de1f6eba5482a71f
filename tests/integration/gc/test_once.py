import json
from concurrent.futures import ThreadPoolExecutor

from capi_sync.kube.client import PAGE_SIZE
from envtest import Proxy
from tests.integration.gc.steps import (
    FEATURE,
    TOPOLOGY,
    add,
    add_feature,
    add_nodes,
    add_topology,
    documented_user,
    names,
)
from tests.support.nfd import NODE_NAME
from tests.support.process import capi_sync
from tests.support.waiting import wait_for


def once(kubeconfig, *flags):
    return capi_sync("gc", "--once", f"--kubeconfig={kubeconfig}", "--gc-grace=0", *flags)


def outcomes(result):
    return {each["name"]: each["outcome"] for each in json.loads(result.stdout)["orphans"]}


def test_nothing_goes_without_nodes_or_in_a_dry_run(plane):
    user = documented_user(plane)
    add_feature(plane, "gone")
    add_topology(plane, "alive")

    empty = once(user, "-ojson")
    assert (empty.returncode, outcomes(empty)) == (2, {"gone": "NoNodes", "alive": "NoNodes"})

    add_nodes(plane, "alive")
    preview = once(user, "--dry-run", "--gc-resource=widgets.example.com=name")
    lines = [" ".join(line.split()) for line in preview.stdout.splitlines()]
    assert (preview.returncode, preview.stderr) == (1, "")
    assert "NodeFeature default/gone gone would be deleted" in lines
    assert "widgets.example.com - - - not served" in lines
    assert (names(plane, FEATURE), names(plane, TOPOLOGY)) == ({"gone"}, {"alive"})

    done = once(user, "-ojson")
    assert (done.returncode, outcomes(done)) == (0, {"gone": "Deleted"})
    assert (names(plane, FEATURE), names(plane, TOPOLOGY)) == (set(), {"alive"})


def test_a_kind_goes_by_name_only_once_an_object_is_named_after_a_node(workload):
    add_nodes(workload, "alive")
    flags = "-ojson", "--gc-resource=kube-node-lease/secrets=name"
    add(workload, "v1", "Secret", "other", {"namespace": "kube-node-lease"})
    wrong = once(workload.kubeconfig, *flags)
    assert (wrong.returncode, outcomes(wrong)) == (2, {"other": "NoMatch"})

    add(workload, "v1", "Secret", "alive", {"namespace": "kube-node-lease"})
    right = once(workload.kubeconfig, *flags)
    assert (right.returncode, outcomes(right)) == (0, {"other": "Deleted"})


def test_a_sweep_outlasts_races_and_failures(plane):
    add_nodes(plane, "alive")
    for name in ("a-refused", "gone", "joins", "moved", "reborn", "vanishes"):
        add_feature(plane, name)
    add_feature(plane, "unlabelled", labels={})
    add_feature(plane, "blank", "")
    add_feature(plane, "held", finalizers=["example.com/hold"])
    plane.api.delete(FEATURE, "held")
    add_topology(plane, "unlisted")

    with ThreadPoolExecutor() as pool, Proxy(plane.kubeconfig) as proxy:
        proxy.answer(500, "delete", name="a-refused")
        proxy.answer(403, "list", "noderesourcetopologies")
        with proxy.hold("delete") as deletes:
            with proxy.hold("list", "nodefeatures") as listing:
                running = pool.submit(once, proxy.kubeconfig, "-ojson")
                wait_for(lambda: listing.waiting)
                add_nodes(plane, "joins")
            wait_for(lambda: deletes.waiting)
            plane.api.patch(FEATURE, "moved", {"metadata": {"labels": {NODE_NAME: "alive"}}})
            plane.api.delete(FEATURE, "vanishes")
            plane.api.delete(FEATURE, "reborn")
            add_feature(plane, "reborn")
        result = running.result()
        sent = [json.loads(each.body)["preconditions"] for each in proxy.requests("delete")]

    assert result.returncode == 2
    assert outcomes(result) == {
        "a-refused": "Failed",
        "gone": "Deleted",
        "held": "Terminating",
        "moved": "Changed",
        "reborn": "Changed",
        "vanishes": "AlreadyGone",
    }
    assert "injected 403" in json.loads(result.stdout)["resources"][1]["error"]
    assert [set(each) for each in sent] == [{"uid", "resourceVersion"}] * 5
    kept = {"a-refused", "blank", "held", "joins", "moved", "reborn", "unlabelled"}
    assert names(plane, FEATURE) == kept


def test_other_kinds_by_name_label_and_field_in_pages(workload):
    add_nodes(workload, "alive")

    def add_map(name, node="alive"):
        add(workload, "v1", "ConfigMap", name, {"labels": {"example.com/node": node}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_map, (f"map-{number}" for number in range(PAGE_SIZE))))
    add_map("on-the-second-page", "gone")
    for name, node in {"kept": "alive", "orphan": "gone", "odd": "a/b", "unheld": None}.items():
        add(workload, "coordination.k8s.io/v1", "Lease", name, spec={"holderIdentity": node})
    elsewhere = {"namespace": "kube-public"}
    add(workload, "coordination.k8s.io/v1", "Lease", "x", elsewhere, spec={"holderIdentity": "x"})
    for node in ("alive", "gone"):
        add(workload, "storage.k8s.io/v1", "CSINode", node, spec={"drivers": []})

    with Proxy(workload.kubeconfig) as proxy:
        result = once(
            proxy.kubeconfig,
            "-ojson",
            "--gc-resource=configmaps=label:example.com/node,csinodes.storage.k8s.io=name",
            "--gc-resource=default/leases.coordination.k8s.io=field:spec.holderIdentity",
        )
        lists = proxy.requests("list")

    assert result.returncode == 0
    assert outcomes(result) == dict.fromkeys(("on-the-second-page", "gone", "orphan"), "Deleted")
    assert names(workload, "Lease", "default") == {"kept", "odd", "unheld"}
    assert sum(each.resource == "configmaps" for each in lists) == 2
    whole = {each.resource for each in lists if "PartialObject" not in each.headers["Accept"]}
    assert whole == {"leases"}
