"""`plan`, `explain`, `status` and `run --dry-run`: what they say, and that they only read."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import yaml

from capi_sync.api.policy_crd import policy_crd
from tests.support.fleet import POOL, SYSTEM, Fleet, a_policy
from tests.support.process import COMMAND, capi_sync, environment
from tests.support.waiting import wait_for

TEAM = "example.com/team"


def writes_by_us(plane):
    ours = (event for event in plane.audit_log() if event.user_agent.startswith("capi-sync"))
    return [event for event in ours if event.verb not in ("get", "list", "watch")]


def test_a_reader_decides_with_the_managers_settings(fleet, cli, commands, run):
    fleet.add_pair("a", {TEAM: "ml"})
    assert "using the default settings" in cli("plan").stderr

    manager = run("--additional-sync-machine-labels=^example")
    fleet.wait_for_labels("a", {TEAM: "ml"})
    wait_for(lambda: fleet.management.api.get("ConfigMap", "capi-sync-settings", SYSTEM))
    manager.stop()

    fleet.management.kubectl(
        "create", "clusterrole", "reader", "--verb=get,list",
        "--resource=secrets,configmaps,nodelabelpolicies,clusters.cluster.x-k8s.io",
        "--resource=machines,machinedeployments,machinepools",
    )  # fmt: skip
    fleet.management.kubectl(
        "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader"
    )
    reader = commands(fleet.management.add_user("reader"))
    assert reader("plan").stderr == ""
    assert reader.json("explain", "fleet/orchard", "a")["keys"][0]["source"] == "Machine/fleet/a"
    # A flag comes first.
    flag = "--additional-sync-machine-labels=^no$"
    assert reader.json("explain", "fleet/orchard", "a", flag)["keys"][0]["state"] == "stale"


def test_explain_gives_the_winner_the_losers_and_the_mismatches(fleet, cli):
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.annotate_node("a", {"note": "[red]\x1b[2J", "number": "1e3"})
    fleet.apply_policy("high", labels={TEAM: "ml"}, priority=1)
    fleet.apply_policy("low", labels={TEAM: "web"})
    fleet.apply_policy("arm", labels={"x": "y"}, nodeSelector={"matchLabels": {"arch": "arm64"}})

    explained = cli.json("explain", "fleet/orchard", "a")
    keys = {each["key"]: each for each in explained["keys"]}
    assert keys[TEAM] == {
        "change": "",
        "type": "label",
        "key": TEAM,
        "value": None,
        "state": "pending",
        "managers": [],
        "source": "NodeLabelPolicy/fleet/high",
        "wanted": "ml",
        "reason": "",
        "losers": [{"source": "NodeLabelPolicy/fleet/low", "value": "web"}],
        "budgets": [],
    }
    assert keys["kubernetes.io/hostname"]["managers"] == ["kubelet"]
    assert explained["policies"][-1]["reason"] == "nodeSelector wants arch=arm64"
    as_yaml = cli("explain", "fleet/orchard", "a", "-o", "yaml").stdout
    assert yaml.safe_load(as_yaml) == explained
    assert 'value: "1e3"' in as_yaml
    narrow = cli("explain", "fleet/orchard", "a", env={"COLUMNS": "60"}).stdout
    assert "label node.cluster.x-k8s.io/pool\n" in narrow
    assert r"[red]\x1b[2J" in cli("explain", "fleet/orchard", "a").stdout

    assert "Did you mean fleet/orchard?" in cli("explain", "fleet/orchrd", "a", code=2).stderr
    assert "no Node in fleet/orchard named b" in cli("explain", "orchard", "b", code=2).stderr


def test_an_unreachable_cluster_is_named_and_hides_no_other(fleet, cli):
    Fleet(fleet.management, None, name="lost").create(secret=False)
    fleet.add_pair("a")
    fleet.apply_policy("team", labels={TEAM: "ml"})

    plan = cli.json("plan", code=2)
    assert [each["cluster"] for each in plan["changes"]] == ["fleet/orchard"]
    (lost,) = plan["unreachable"]
    assert lost["cluster"] == "fleet/lost"
    assert "Secret fleet/lost-kubeconfig does not exist" in lost["reason"]

    status = cli.json("status")
    assert [each["connected"] for each in status["clusters"]] == [False, True]
    assert status["policies"][0]["reason"] == "Unreachable"
    assert "No manager has reported" in status["policies"][0]["message"]
    assert "lost-kubeconfig" in cli("explain", "fleet/lost", "a", code=2).stderr


def test_plan_warns_of_what_would_do_nothing(fleet, cli):
    fleet.add_pair("a")
    files = [
        a_policy("dry", labels={TEAM: "ml"}, mode="DryRun"),
        a_policy("prod", labels={TEAM: "ml"}, clusterSelector={"matchLabels": {"env": "prod"}}),
        a_policy("lost", "elsewhere", labels={TEAM: "ml"}),
        a_policy("host", labels={"kubernetes.io/hostname": "x"}),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}},
    ]
    warnings = "\n".join(cli.json("plan", files=files)["warnings"])
    assert "fleet/dry changes nothing in mode DryRun. Enforce would change 1 Node" in warnings
    assert "fleet/prod matches no Cluster: clusterSelector wants env=prod" in warnings
    assert "there is no Cluster in namespace elsewhere" in warnings
    assert "the kubelet owns this key" in warnings
    assert "ConfigMap" not in warnings


def test_plan_refuses_a_bad_file_before_it_needs_a_cluster(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(yaml.safe_dump(a_policy("team", labels={TEAM: True})))
    result = capi_sync("plan", "-f", file)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {file}:9: ")
    assert result.stderr.count("\n") == 1


def test_a_terminal_gets_colour_unless_no_color_is_set(fleet):
    fleet.add_pair("a", {POOL: "gpu"})

    def on_a_terminal(**variables):
        ours, theirs = pty.openpty()
        command = [*COMMAND, "plan", f"--kubeconfig={fleet.management.kubeconfig}"]
        env = environment(TERM="xterm", **variables)
        subprocess.run(command, stdout=theirs, stderr=subprocess.DEVNULL, env=env, timeout=60)
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:
            return screen.read(65536)

    assert b"\x1b[32m+" in on_a_terminal()
    plain = on_a_terminal(NO_COLOR="1")
    assert POOL.encode() in plain
    assert b"\x1b" not in plain


def test_a_dry_run_logs_changes_and_writes_nothing_anywhere(fleet, run):
    Fleet(fleet.management, None, name="lost").create(secret=False)
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.apply_policy("team", labels={TEAM: "ml"})
    manager = run("--dry-run")
    manager.wait_for_log("would change", key=TEAM, new="ml")
    manager.wait_for_log("would change", key=POOL, new="gpu")
    manager.wait_for_log(level="warning", cluster="fleet/lost")
    assert manager.stop() == 0
    assert writes_by_us(fleet.management) == writes_by_us(fleet.workload) == []


def test_the_commands_work_on_a_plain_cluster(workload, commands):
    plain = Fleet(workload, workload)
    plain.add_node("a")
    assert "--local-cluster" in commands(workload.kubeconfig)("status", code=2).stderr

    cli = commands(workload.kubeconfig, "--local-cluster")
    policy = a_policy("team", SYSTEM, labels={TEAM: "ml"})
    assert policy_crd()["metadata"]["name"] not in workload.kubectl("get", "crds").stdout
    (change,) = cli.json("plan", files=[policy], code=1)["changes"]
    assert (change["cluster"], change["node"]) == (f"{SYSTEM}/local", "a")
    assert "--namespace leaves out" in cli("status", "--namespace=other", code=2).stderr


def test_a_cluster_that_is_the_local_one_is_read_once(management, commands):
    twin = Fleet(management, management).create()
    twin.add_pair("a", {POOL: "gpu"})
    status = commands(management.kubeconfig, "--local-cluster").json("status")
    assert [(each["cluster"], each["nodes"]) for each in status["clusters"]] == [(twin.key, 1)]


def test_the_shell_completes_commands():
    variables = {"_CAPI_SYNC_COMPLETE": "complete_bash", "COMP_WORDS": "capi-sync ap"}
    assert "approve" in capi_sync(env=variables | {"COMP_CWORD": "1"}).stdout.split()


def test_what_a_user_may_not_read_is_not_guessed(fleet, commands, tmp_path):
    fleet.add_pair("a")
    plane, groups = fleet.management, ["cluster.x-k8s.io", "capi-sync.io"]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"]},
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    plane.api.apply(role | {"metadata": {"name": "narrow"}, "rules": rules})
    plane.kubectl("create", "clusterrolebinding", "narrow", "--clusterrole=narrow", "--user=bo")
    narrow = commands(plane.add_user("bo"))

    assert "the manager's settings are unknown" in narrow("plan", code=2).stderr
    (config := tmp_path / "config.yaml").write_text("workers: 2")
    narrow("plan", f"--config={config}", "--fail-on=conflicts")
    assert "cannot tell whether a manager runs" in narrow("prune", "--yes", code=2).stderr
    assert "no Lease shows that a manager serves" in narrow("status", "--check", code=1).stderr


def test_a_kustomization_that_edits_objects_makes_the_plan_incomplete(fleet, cli, tmp_path):
    (folder := tmp_path / "tree").mkdir()
    (folder / "p.yaml").write_text(
        "{apiVersion: capi-sync.io/v1alpha1, kind: NodeLabelPolicy, metadata: {name: p},"
        " spec: {clusterSelector: {}, labels: {example.com/a: b}}}"
    )
    for more, code, unread in (("", 0, []), ("namespace: other", 2, ["a kustomization"])):
        (folder / "kustomization.yaml").write_text(f"resources: [p.yaml]\n{more}")
        assert cli.json("plan", "-f", str(folder), "--fail-on=held", code=code)["unread"] == unread


def test_a_helm_release_that_makes_a_policy_must_be_rendered(fleet, cli, tmp_path):
    labels = {"helm.toolkit.fluxcd.io/name": "pools", "helm.toolkit.fluxcd.io/namespace": "flux"}
    policy = {
        "apiVersion": "capi-sync.io/v1alpha1",
        "kind": "NodeLabelPolicy",
        "metadata": {"name": "p", "namespace": "fleet"},
        "spec": {"clusterSelector": {}, "labels": {"example.com/a": "b"}},
    }
    plain = policy | {"metadata": policy["metadata"] | {"name": "plain"}}
    live = policy | {"metadata": policy["metadata"] | {"labels": labels}}
    fleet.management.kubectl("apply", "--server-side", "-f-", input=json.dumps(live))

    def unread(release, *more, code):
        metadata = {"name": release, "namespace": "flux"}
        kind = {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease"}
        objects = [kind | {"metadata": metadata}, plain, *more]
        (file := tmp_path / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        return cli.json("plan", "-f", str(file), "--fail-on=held", code=code)["unread"]

    assert unread("pools", code=2) == ["HelmRelease flux/pools"]
    assert unread("pools", policy, code=0) == unread("other", code=0) == []
