"""The chart, the kustomizations, the alerts and the workflow, with no cluster."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml

from charts import generate
from charts.generate import CHART, render
from charts.tools import ROOT, run_tool
from tests.support.process import capi_sync

FILES = ROOT / CHART / "files"
VOLUME = "extraVolumes[0].configMap.name=a,extraVolumes[0].name="
MOUNT = "extraVolumeMounts[0].name=a,extraVolumeMounts[0].mountPath="


def objects(result):
    found = [each for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each]
    named = {(e["kind"], e["metadata"].get("namespace"), e["metadata"]["name"]): e for e in found}
    assert len(named) == len(found)
    return named


def test_generated_files_are_current():
    files = generate.chart_files() | generate.kustomize_files() | generate.workload_files()
    stale = [path for path, text in files.items() if (ROOT / path).read_text() != text]
    assert not stale, "run `make generate`"
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((ROOT / CHART / "Chart.yaml").read_text())["appVersion"] == version
    run_tool("helm", "lint", "--strict", CHART)


@pytest.mark.parametrize(
    ("base", "components", "values"),
    [
        (".", [], []),
        ("controllers/collector", [], [generate.COLLECTOR]),
        (
            "webhooks/standalone",
            ["webhooks/cert-manager"],
            [generate.WEBHOOK, generate.CERT_MANAGER],
        ),
        (
            ".",
            ["webhooks/cert-manager", "controllers/monitoring"],
            [generate.CERT_MANAGER, generate.MONITORING],
        ),
    ],
)
def test_both_routes_give_the_same_objects(tmp_path, base, components, values):
    paths = [os.path.relpath(ROOT / each, tmp_path) for each in (base, *components)]
    overlay = {"resources": paths[:1], "components": paths[1:]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    built, rendered = objects(run_tool("kustomize", "build", tmp_path)), objects(render(*values))
    # Helm makes the namespace itself, and is told to keep the CRDs.
    del built["Namespace", None, "capi-sync-system"]
    for crd in (each for each in rendered.values() if each["kind"] == "CustomResourceDefinition"):
        assert crd["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    assert built == rendered


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("replicas=3", "replicas"),
        ("manager.replicas=-1", "/manager/replicas"),
        ("manager.resources.requests.cpu=lots", "/manager/resources/requests/cpu"),
        ("settings.wokers=3", "wokers"),
        ("settings.workers=0", "/settings/workers"),
        ("settings.sync-period=soon", "/settings/sync-period"),
        ("shards[0].name=Not_A_Name", "/shards/0/name"),
        ("shards[0].name=a,shards[1].name=a", "a is listed twice"),
        ("prune.enabled=true", "a running manager would undo prune"),
        ("settings.dry-run=true", "a dry run cannot store certificates"),
        ("rbac.namespaces={Fleet}", "/rbac/namespaces/0"),
        ("rbac.namespaces={a},settings.namespace=b", "Keep only rbac.namespaces"),
        ("rbac.namespaces={a},settings.local-cluster=true", "Add that to rbac.namespaces"),
        ("settings.autoscaler-hints=false", "autoscaler-hints"),
        ("env[0].name=A,env[0].value=1", "/env/0/value"),
        (
            "pod.labels.app\\.kubernetes\\.io/name=mine",
            "selects its Pods by app.kubernetes.io/name",
        ),
        ("extraVolumeMounts[0].name=ca,extraVolumeMounts[0].mountPath=/ca", "has no volume ca"),
        (f"{VOLUME}tls,webhook.certManager.enabled=true", "the name tls is taken"),
        (f"{VOLUME}Company_CA", "/extraVolumes/0/name"),
        ("extraVolumes[0].name=a,extraVolumes[0].configmap.name=a", "configmap"),
        (f"{VOLUME}a,{MOUNT}/a,extraVolumeMounts[0].readonly=true", "readonly"),
        (f"{VOLUME}a,{MOUNT}/etc/capi-sync/tls,webhook.certManager.enabled=true", "tls is taken"),
        ("pod.labels.team=Platform Team", "/pod/labels/team"),
        ("serviceAccount.annotations.a b=c", "a b"),
        ("env[0].name=CAPI_SYNC_GC,env[0].value=on", "CAPI_SYNC_GC would get no RBAC"),
        ("env[0].name=A,env[1].name=A", "A is listed twice"),
        ("env[0].name=A,env[0].value=a,env[0].valueFrom.fieldRef.fieldPath=a", "/env/0"),
    ],
)
def test_bad_values_are_refused(values, words):
    result = render(values, check=False)
    assert result.returncode == 1
    assert words in result.stderr


def test_each_process_gets_its_own_flags_and_rights():
    rendered = objects(
        render(
            "shards[0].name=eu,shards[0].resources.limits.memory=1Gi,collector.enabled=true",
            "settings.local-cluster=true,settings.gc=true,settings.workers=4",
            "settings.gc-resource={kube-node-lease/leases.coordination.k8s.io=name}",
            "monitoring.dashboard=true,monitoring.labels.release=prometheus",
        )
    )

    def pod(name):
        return rendered["Deployment", "capi-sync-system", name]["spec"]["template"]

    def flags(name):
        args = pod(name)["spec"]["containers"][0]["args"]
        return {arg.partition("=")[0] for arg in args if "-bind-address" not in arg}

    shared = {"run", "--metrics-secure", "--gc", "--gc-resource", "--workers"}
    assert flags("capi-sync") == shared | {"--leader-elect", "--local-cluster"}
    assert flags("capi-sync-shard-eu") == shared | {"--shard"}
    assert flags("capi-sync-gc") == {"gc", "--metrics-secure", "--gc-resource"}
    shard = pod("capi-sync-shard-eu")
    assert "capi-sync.io/serves-webhooks" not in shard["metadata"]["labels"]
    assert shard["spec"]["containers"][0]["resources"] == {"limits": {"memory": "1Gi"}}
    for name in ("capi-sync-gc-0", "capi-sync-local-gc-0"):
        [rule] = rendered["Role", "kube-node-lease", name]["rules"]
        assert (rule["apiGroups"], rule["resources"]) == (["coordination.k8s.io"], ["leases"])
    dashboard = rendered["ConfigMap", "capi-sync-system", "capi-sync-dashboard"]
    assert json.loads(dashboard["data"]["capi-sync.json"])["panels"]


def test_a_clusters_own_rules_reach_every_pod_and_account():
    rendered = objects(
        render(
            "shards[0].name=eu,collector.enabled=true,prune.enabled=true,prune.mode=stale",
            "webhook.certManager.enabled=true,webhook.preStopSeconds=20",
            "pod.labels.team=platform,serviceAccount.annotations.role=labeller",
            "env[0].name=HTTPS_PROXY,env[0].value=http://proxy.example:3128",
            "extraVolumes[0].name=ca,extraVolumes[0].configMap.name=ca",
            "extraVolumeMounts[0].name=ca,extraVolumeMounts[0].mountPath=/ca",
        )
    )
    pods = {name: e for (kind, _, name), e in rendered.items() if kind in ("Deployment", "Job")}
    assert len(pods) == 4
    for name, each in pods.items():
        template, serves = each["spec"]["template"], name == "capi-sync"
        pod, [container] = template["spec"], template["spec"]["containers"]
        assert template["metadata"]["labels"]["team"] == "platform"
        assert "team" not in str(each["spec"].get("selector"))
        assert container["env"] == [{"name": "HTTPS_PROXY", "value": "http://proxy.example:3128"}]
        for volumes in (pod["volumes"], container["volumeMounts"]):
            assert [volume["name"] for volume in volumes] == ["tls"] * serves + ["ca"]
        wait = {"preStop": {"exec": {"command": ["sleep", "20"]}}}
        assert container.get("lifecycle") == (wait if serves else None)
        assert pod["terminationGracePeriodSeconds"] == 45 + 20 * serves
    accounts = [each["metadata"] for each in rendered.values() if each["kind"] == "ServiceAccount"]
    assert [each["annotations"] for each in accounts] == [{"role": "labeller"}] * 2


def test_listed_namespaces_leave_no_cluster_wide_right_on_secrets():
    rendered = objects(
        render(
            "rbac.namespaces={a,capi-sync-system},hints.enabled=false,shards[0].name=eu",
            "settings.local-cluster=true,settings.infrastructure=true,settings.features=true",
            "settings.gc=true,prune.enabled=true,prune.mode=stale",
        )
    )
    for (kind, _, name), each in rendered.items():
        if kind == "ClusterRole":
            resources = {r for rule in each["rules"] for r in rule.get("resources", ())}
            assert not resources & {"secrets", "configmaps", "nodelabelpolicies", "*"}, name
        elif kind in ("Deployment", "Job"):
            args = set(each["spec"]["template"]["spec"]["containers"][0]["args"])
            assert {"--namespace=a", "--namespace=capi-sync-system"} <= args, name
            assert "--no-autoscaler-hints" in args, name


def test_the_monitor_follows_the_metrics():
    rendered = objects(render(generate.MONITORING))
    monitor = rendered["PodMonitor", "capi-sync-system", "capi-sync"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["scheme"] == "https"
    secret = endpoint["authorization"]["credentials"]["name"]
    assert ("Secret", "capi-sync-system", secret) in rendered
    plain = render(generate.MONITORING, "metrics.secure=false").stdout
    for word in ("--metrics-secure", "tokenreviews", "scheme: https", secret):
        assert word not in plain


def test_an_older_charts_values_still_render():
    newer = "serviceAccount", "env", "extraVolumes", "extraVolumeMounts", "pod.labels"
    newer += "rbac", "hints", "metrics"
    without = [f"{name}=null" for name in (*newer, "webhook.preStopSeconds")]
    assert objects(render(*without)) == objects(render())
    assert "preStop" not in render("webhook.preStopSeconds=0").stdout


def test_our_flow_control_passes_our_guardrails():
    result = capi_sync("validate", "-f", ROOT / "controllers/flow-control.yaml", "-o", "json")
    assert json.loads(result.stdout)["findings"] == []


@pytest.mark.skipif(
    not (
        os.environ.get("TEST_ASSET_PROMTOOL") or shutil.which("promtool") or shutil.which("apt-get")
    ),
    reason="needs promtool, which comes with Prometheus",
)
def test_alerts_and_dashboard_queries(tmp_path):
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    queries = [t["expr"].replace("$__rate_interval", "5m") for p in panels for t in p["targets"]]
    rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    run_tool("promtool", "check", "rules", FILES / "alerts.yaml", tmp_path / "panels.yaml")
    run_tool("promtool", "test", "rules", "tests/e2e/alerts.test.yaml")


def test_the_workflows_pass_actionlint():
    run_tool("actionlint", ".github/workflows/ci.yaml", ".github/workflows/release.yaml")


def test_kind_without_a_container_engine_says_so_and_stops():
    command = [ROOT / "tests/e2e/kind.sh", sys.executable]
    variables = os.environ | {"CONTAINER_ENGINE": "false"}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    assert "kind needs a running container engine" in result.stderr
