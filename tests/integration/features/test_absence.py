from envtest import ApiError, Proxy
from tests.integration.limits.steps import add_workload, wait_for_change, wait_until_calm
from tests.support.fleet import GATE, POOL, Fleet, labels_of, wait_until_equal
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, nfd_crds, when
from tests.support.waiting import wait_for

GPU, OWN = f"{PREFIX}gpu", f"{PREFIX}own"
HARDWARE = {"gpu.card": {"model": "h100"}}
RULE = a_feature_rule(
    "gpu", {"name": "r", "labels": {"gpu": "true"}, **when("gpu.card", "model", "Exists")}
)


def wait_for_stale(manager, count):
    wait_until_equal(lambda: manager.metric("capi_sync_stale_keys"), count)


def test_an_unfinished_or_refused_list_strips_nothing_and_stops_nothing(fleet, api, run, cli):
    names = [f"n{number:02}" for number in range(30)]
    api.create(RULE)
    for name in names:
        fleet.add_node(name)
        api.create(a_node_feature(name, HARDWARE, {"own": "yes"}))
    manager = run("--features", "--feature-grace=0s")
    for name in names:
        fleet.wait_for_labels(name, {GPU: "true"})
    manager.stop()

    def second_page(request):
        return "continue" in request.query

    with Proxy(fleet.workload.kubeconfig) as proxy:
        fleet.set_kubeconfig(proxy.kubeconfig.read_text())
        with fleet.no_writes():
            stalled = proxy.hold("list", "nodefeaturerules")
            expired = proxy.answer(410, "list", "nodefeatures", when=second_page)
            manager = run("--features", "--feature-grace=0s")
            manager.wait_for_log(reason="FeaturesUnreadable")
            stalled.lift()
            manager.wait_until_idle(after=len(names) - 1)
            assert manager.metric("capi_sync_features_active") == 0

        with proxy.answer(403, "list", "nodefeatures"):
            expired.lift()
            fleet.add_node("new", taints=[GATE])
            fleet.add_machine("new", {POOL: "gpu"})
            fleet.wait_for_taints("new", {})
            fleet.add_machine("n29", {POOL: "gpu"})
            fleet.wait_for_labels("n29", {POOL: "gpu"})
            assert fleet.labels("n29") == {POOL: "gpu", GPU: "true", OWN: "yes"}
            assert "features cannot be read" in cli("plan", code=2)["warnings"][0]

        with fleet.no_writes():
            manager.wait_for_log("features listed")
            manager.wait_until_idle()
        assert manager.metric("capi_sync_features_active") == 1
        manager.stop()


def test_a_node_feature_that_vanishes_keeps_its_keys_for_the_grace(fleet, api, run, cli):
    vendor = a_node_feature("a", HARDWARE, name="vendor")
    for name in "ab":
        fleet.add_node(name)
        api.create(a_node_feature(name, labels={"own": "yes"}))
    api.create(vendor)
    api.create(RULE)
    manager = run("--features")
    fleet.wait_for_labels("a", {GPU: "true"})

    with api.watch("Node") as watch:
        api.delete("NodeFeature", "vendor", NAMESPACE)
        wait_for_stale(manager, 1)
        manager.stop()
        # Only the ledger now knows that the Node had a second NodeFeature.
        manager = run("--features")
        wait_for_stale(manager, 1)
        api.create(vendor)
        wait_for_stale(manager, 0)
        manager.stop()
    assert all(
        GPU in labels_of(node) for _, node in watch.events if node["metadata"]["name"] == "a"
    )
    assert fleet.labels("a") == {GPU: "true", OWN: "yes"}

    manager = run("--features", "--feature-grace=1s")
    api.delete("NodeFeature", "vendor", NAMESPACE)
    wait_until_equal(lambda: fleet.labels("a"), {OWN: "yes"})
    api.delete("NodeFeature", "b", NAMESPACE)
    wait_until_equal(lambda: fleet.labels("b"), {})


def test_failed_hardware_may_strand_a_workload_but_a_vanished_node_feature_may_not(fleet, api, run):
    api.create(RULE)
    for name in "ab":
        fleet.add_node(name)
    api.create(a_node_feature("a", HARDWARE))
    api.create(a_node_feature("b"))
    add_workload(fleet, "DaemonSet", "driver", "a", nodeSelector={GPU: "true"})
    run("--features", "--feature-grace=0s")
    fleet.wait_for_labels("a", {GPU: "true"})
    wait_until_calm(fleet)

    api.delete("NodeFeature", "a", NAMESPACE)
    assert "would strand DaemonSet" in wait_for_change(fleet, "Held")["status"]["why"]
    assert fleet.labels("a") == {GPU: "true"}

    api.create(a_node_feature("a", HARDWARE))
    wait_until_calm(fleet)
    api.patch("NodeFeature", "a", {"spec": {"features": None}}, NAMESPACE)
    wait_until_equal(lambda: fleet.labels("a"), {})


def test_keys_are_only_stale_when_a_crd_or_every_node_feature_goes(
    management, workload, launch, cli
):
    fleet, api = Fleet(management, workload).create(), workload.api
    fleet.add_pair("a", {POOL: "gpu"})
    flags = "--features", "--feature-grace=0s", "--feature-namespace=default"
    manager = launch(management.kubeconfig, *flags)
    fleet.wait_for_labels("a", {POOL: "gpu"})

    def create(obj):
        try:
            return api.create(obj)
        except ApiError as error:
            raise AssertionError(error) from None  # The CRD is not established yet.

    for crd in nfd_crds():
        if crd["spec"]["names"]["kind"] in ("NodeFeature", "NodeFeatureRule"):
            api.create(crd)
    wait_for(lambda: create(RULE))
    wait_for(lambda: create(a_node_feature("a", HARDWARE, {"own": "yes"}, namespace="default")))
    fleet.wait_for_labels("a", {GPU: "true", OWN: "yes"})

    with fleet.no_writes():
        api.delete("CustomResourceDefinition", "nodefeaturerules.nfd.k8s-sigs.io")
        wait_for_stale(manager, 1)
        api.delete("NodeFeature", "a", "default")
        wait_for_stale(manager, 2)
        api.delete("CustomResourceDefinition", "nodefeatures.nfd.k8s-sigs.io")
        manager.wait_for_log(f"label {OWN}: the NodeFeature CRD is gone")
    assert {each["key"] for each in cli("prune", "--stale", "--yes")["changes"]} == {GPU, OWN}
    assert fleet.labels("a").keys() == {POOL, "kubernetes.io/hostname"}


def test_a_key_stays_when_the_hardware_changes_before_the_widened_rule_is_seen(
    fleet, api, proxy, run
):
    def rule(*models):
        matcher = when("gpu.card", "model", "In", *models)
        api.apply(a_feature_rule("gpu", {"name": "r", "labels": {"gpu": "true"}, **matcher}))

    fleet.add_node("a")
    rule("h100")
    api.apply(a_node_feature("a", HARDWARE))
    run("--features")
    fleet.wait_for_labels("a", {GPU: "true"})
    wait_for(lambda: proxy.open_watches("nodefeaturerules"))
    with api.watch("Node") as watch, proxy.stall_watches("nodefeaturerules"):
        rule("h100", "h200")
        api.apply(a_node_feature("a", {"gpu.card": {"model": "h200"}}, {"own": "yes"}))
        fleet.wait_for_labels("a", {OWN: "yes", GPU: "true"})
    assert all(GPU in labels_of(node) for _, node in watch.events)


def test_a_forgotten_flag_strips_no_feature_key(fleet, api, run):
    taint = {"key": f"{PREFIX}gpu", "effect": "NoSchedule"}
    rule = {"name": "r", "labels": {"vendor.kubernetes.io/gpu": "1"}, "taints": [taint]}
    api.create(a_feature_rule("gpu", rule))
    api.create(a_node_feature("a"))
    api.create(a_node_feature("b"))
    api.create(a_node_feature("b", labels={"own": "yes"}, namespace="default"))
    for name in "ab":
        fleet.add_node(name)
    manager = run(
        *("--features", "--feature-taints", "--feature-extra-label-ns=vendor.kubernetes.io"),
        f"--feature-namespace={NAMESPACE},default",
    )
    for name in "ab":
        fleet.wait_for_taints(name, {f"{PREFIX}gpu:NoSchedule": ""})
        fleet.wait_for_labels(name, {"vendor.kubernetes.io/gpu": "1"})
    fleet.wait_for_labels("b", {OWN: "yes"})
    manager.stop()
    with fleet.no_writes():
        wait_for_stale(run("--features", "--feature-grace=0s"), 5)
