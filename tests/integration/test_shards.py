import json

from tests.support.fleet import Fleet, labels_of
from tests.support.process import capi_sync
from tests.support.waiting import wait_for

SHARD, TEAM = "capi-sync.io/shard", "example.com/team"
AT_REST = {f"capi-sync.io/{name}" for name in ("spec-seen", "approvals-ended", "let-through")}
LIMIT = {"maxDisruptedNodes": 2}


def test_a_policy_spans_shards_and_a_cluster_moves_between_them(fleet, other_workload, launch):
    east = Fleet(fleet.management, other_workload, name="east").create(labels={SHARD: "b"})
    fleet.add_pair("a")
    for name in "xyz":
        east.add_pair(name)
    kubeconfig = fleet.management.kubeconfig

    def command(*args):
        return capi_sync(*args, f"--kubeconfig={kubeconfig}", "-o", "json").stdout

    def teams():
        nodes = fleet.workload.api.list("Node") + other_workload.api.list("Node")
        return [labels_of(node).get(TEAM) for node in nodes]

    def waits_for_the_shard():
        status = fleet.policy("team").get("status", {})
        return any(
            each["message"] == "waiting for shard b" for each in status.get("conditions", [])
        )

    fleet.apply_policy("team", labels={TEAM: "ml"}, rollout=LIMIT)
    launch(kubeconfig, "--leader-elect")
    wait_for(waits_for_the_shard)
    assert teams() == ["ml", None, None, None]
    clusters = json.loads(command("status"))["clusters"]
    assert [(each["served"], each["message"]) for each in clusters] == [
        (False, "no running shard b serves it"),
        (True, ""),
    ]

    shard = launch(kubeconfig, "--shard=b")
    status = fleet.wait_for_policy("team")
    assert (status["matchedNodes"], status["syncedNodes"]) == (4, 4)
    assert {each["name"]: each["matchedNodes"] for each in status["shards"]} == {"": 1, "b": 3}

    # Only the shard's cluster is past the limit. Its hold survives a restart.
    with east.no_writes():
        fleet.apply_policy("team", labels={TEAM: "ai"}, rollout=LIMIT)
        assert fleet.wait_for_policy("team", "ApprovalRequired")["hold"]["clusters"] == [east.key]
        assert shard.metric("capi_sync_held_nodes", policy="fleet/team") == 3
        shard.stop()
        shard = launch(kubeconfig, "--shard=b")
        shard.wait_until_idle(after=2)
    assert json.loads(command("approve", "fleet/team", "--yes"))["approved"]
    fleet.wait_for_policy("team")
    assert teams() == ["ai"] * 4
    wait_for(lambda: fleet.policy("team")["metadata"]["annotations"].keys() == AT_REST)

    with fleet.no_writes():
        fleet.label("Cluster", "orchard", {SHARD: "b"})
        wait_for(
            lambda: (
                [each["matchedNodes"] for each in fleet.policy("team")["status"]["shards"]]
                in ([0, 4], [4, 0])
            )
        )
        assert fleet.wait_for_policy("team")["matchedNodes"] == 4

    # The finalizer waits for a shard that is down.
    fleet.apply_policy("team", labels={TEAM: "ai"})
    fleet.wait_for_policy("team")
    shard.stop()
    fleet.delete("NodeLabelPolicy", "team")
    wait_for(waits_for_the_shard)
    launch(kubeconfig, "--shard=b")
    wait_for(lambda: not fleet.management.api.list("NodeLabelPolicy"))
    assert teams() == [None] * 4


def test_a_cluster_that_comes_to_a_shard_waits_for_its_machines(fleet, management_proxy, launch):
    pool = "node.cluster.x-k8s.io/pool"
    fleet.label("Cluster", "orchard", {SHARD: "b"})
    fleet.add_node("a")
    fleet.apply_policy("fallback", labels={TEAM: "ml"})
    manager = launch(management_proxy.kubeconfig, "--leader-elect")
    manager.wait_for_log("started")
    fleet.add_machine("a", {pool: "gpu"})
    management_proxy.expire_watches("machines")
    wait_for(lambda: len(management_proxy.requests("watch", "machines")) > 1)

    with management_proxy.hold("list", "machines") as held, fleet.no_writes():
        fleet.label("Cluster", "orchard", {SHARD: None})
        wait_for(lambda: held.requests)
        manager.wait_until_idle()
    fleet.wait_for_policy("fallback")
    [node] = fleet.workload.api.list("Node")
    assert {pool: "gpu", TEAM: "ml"}.items() <= labels_of(node).items()
