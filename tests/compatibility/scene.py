"""What the recorder has a release do. Extend it freely: tests read only the recorded folders.

The tests know the policies `held`, `approved` and `rolling` by name, each of which selects the
Nodes of its GROUP, and that a Node called `lost-*` has lost a source. They know the budgets
`holding` and `begun`, each of which limits a change to the Nodes of its GROUP.
"""

import json

from tests.compatibility.facts import wait_until_idle
from tests.compatibility.releases import BUDGET, GROUP, POLICY, create_namespace
from tests.support.fleet import POOL, RACK, SYSTEM, a_budget, a_policy
from tests.support.flow_control import exempt_level, flow_schema, limited_level, subject
from tests.support.nfd import NAMESPACE, PREFIX, a_feature_rule, a_node_feature, when
from tests.support.pods import a_pod, a_workload
from tests.support.process import capi_sync
from tests.support.waiting import wait_for
from tests.support.webhooks import a_review

MANAGER = {
    "features": True,
    "feature-taints": True,
    "feature-grace": "1h",
    "additional-sync-machine-labels": [r"^extra\.example\.com/"],
    "allow-keys": [r"^node\.kubernetes\.io/instance-type$"],
    "server-seats": 900,
}

# Each differs from its default, but for `shard` and `dry-run`, with which nothing is published.
EVERY_SETTING = {
    "workers": 3,
    "kube-api-qps": 250.5,
    "kube-api-burst": 400,
    "namespace": "platform",
    "watch-filter": "blue",
    "system-namespace": "platform",
    "shard": "",
    "local-cluster": True,
    "allow-keys": [r"^kubernetes\.io/os$", "^a{1,3}$"],
    "dry-run": False,
    "infrastructure": True,
    "infrastructure-host": ["AcmeMachine=Server.acme.example.com"],
    "allow-field-paths": [r"^spec\.rack$"],
    "cluster-timeout": "45s",
    "cluster-memory-limit": 400,
    "additional-sync-machine-labels": [r"^labels\.example\.com/"],
    "additional-sync-machine-annotations": [r"^notes\.example\.com/"],
    "sync-period": "1h30m",
    "watch-timeout": "100s",
    "leader-elect": True,
    "leader-elect-lease-duration": "1m30s",
    "leader-elect-renew-deadline": "40s",
    "leader-elect-retry-period": "2500ms",
    "metrics-bind-address": "127.0.0.1:0",
    "health-probe-bind-address": "127.0.0.1:0",
    "webhook-bind-address": "127.0.0.1:0",
    "webhook-cert-dir": "certs",
    "webhook-cert-lifetime": "720h",
    "allow-kubeconfig-exec": True,
    "log-format": "json",
    "log-level": "debug",
    "gc": True,
    "gc-interval": "20m",
    "gc-grace": "45s",
    "gc-resource": ["configmaps=label:example.com/node"],
    "features": True,
    "feature-namespace": ["nfd", "vendor"],
    "feature-taints": True,
    "feature-overwrite": True,
    "feature-grace": "1m30s",
    "feature-deny-label-ns": ["*.example.org"],
    "feature-extra-label-ns": ["open.example.org"],
    "feature-label-whitelist": "^gpu",
    "feature-disable": ["annotations", "auto-prefix"],
    "server-seats": 1200,
    "apf-warn-only": True,
    "apf-exempt-warn-percent": 11.5,
    "apf-exempt-deny-percent": 21,
    "apf-guarantee-warn-percent": 76,
    "apf-guarantee-deny-percent": 51,
    "apf-level-warn-percent": 26,
    "apf-level-deny-percent": 52,
    "apf-queues-warn": 512,
    "apf-queues-deny": 2048,
    "apf-precedence-warn": 800,
    "apf-precedence-deny": 200,
}

# Each file, with the beginnings of the effects that the recorder must wait for.
CONFIGS = {
    "every-setting.yaml": (EVERY_SETTING, ["published", "Lease", "collects ConfigMap", "serves"]),
    "defaults.yaml": ({"leader-elect": True}, ["published", "Lease"]),
    "shard.yaml": ({"shard": "eu"}, ["Lease"]),
}


def _resources(number):
    return {"requests": {"cpu": f"{number}m"}, "limits": {"memory": f"{number}Mi"}}


def chart_values(settings):
    """Return values that between them set every one. `settings` names those that the chart has."""
    full = {
        "image": {
            "repository": "registry.example.com/capi-sync",
            "tag": "recorded",
            "pullPolicy": "Always",
            "pullSecrets": [{"name": "pull-secret"}],
        },
        "settings": {name: value for name, value in EVERY_SETTING.items() if name in settings}
        | {"namespace": SYSTEM},
        "manager": {
            "enabled": True,
            "replicas": 3,
            "resources": _resources(301),
            "infrastructureGroups": ["machines.example.com"],
        },
        "shards": [{"name": "europe", "resources": _resources(302)}],
        "webhook": {"enabled": True, "certManager": {"enabled": True}, "preStopSeconds": 7},
        "collector": {"enabled": True, "resources": _resources(303)},
        "prune": {"enabled": True, "mode": "stale"},
        "crd": {"enabled": True},
        "flowControl": {"enabled": True},
        "monitoring": {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}},
        "serviceAccount": {"annotations": {"example.com/identity": "account-identity"}},
        "env": [{"name": "EXAMPLE_VARIABLE", "value": "variable-value"}],
        "extraVolumes": [{"name": "extra-volume", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "extra-volume", "mountPath": "/extra-mount"}],
        "pod": {
            "labels": {"example.com/label": "pod-label"},
            "annotations": {"example.com/note": "pod-note"},
            "nodeSelector": {"example.com/role": "pod-role"},
            "priorityClassName": "pod-class",
            "tolerations": [{"key": "example.com/tolerated", "operator": "Exists"}],
        },
    }
    alone = {
        "manager": {"enabled": False},
        "webhook": {"replicas": 4, "resources": _resources(304)},
    }
    return [full, alone]


def _taint(name, effect="NoSchedule"):
    return {"key": f"example.com/{name}", "value": "true", "effect": effect}


def _group(name):
    return {"matchLabels": {GROUP: name}}


def _add_policies(fleet):
    fleet.apply_policy(
        "gpu",
        clusterSelector={"matchLabels": {"env": "prod"}},
        machineSelector={"matchExpressions": [{"key": "kind", "operator": "In", "values": ["g"]}]},
        labels={"example.com/gpu": "true", "node.kubernetes.io/instance-type": "g1"},
        annotations={"example.com/note": 'Quotes " and commas, too'},
        taints=[_taint("gpu")],
        labelsFrom=[
            {"key": "example.com/zone", "kind": "Machine", "fieldPath": "spec.failureDomain"}
        ],
        propagate={
            "labelPrefixes": ["team.example.com/"],
            "annotationPrefixes": ["team.example.com/"],
            "from": ["Machine", "MachineDeployment", "Cluster"],
        },
        priority=10,
        conflictPolicy="Force",
    )
    fleet.apply_policy(
        "everywhere",
        SYSTEM,
        allNamespaces=True,
        labels={"example.com/fleet": "blue"},
        taints=[_taint("fleet", "PreferNoSchedule")],
        deletionPolicy="Orphan",
    )
    fleet.apply_policy(
        "startup",
        nodeSelector=_group("gpu"),
        propagation="OnInitialization",
        labels={"example.com/born": "here"},
        annotations={"example.com/welcome": "yes"},
        taints=[_taint("starting")],
    )
    # It loses one key to a policy, and finds the other in another writer's hands.
    rival = {"example.com/gpu": "false", "example.com/by-hand": "policy"}
    fleet.apply_policy("rival", nodeSelector=_group("gpu"), labels=rival)
    fleet.apply_policy("trial", mode="DryRun", labels={"example.com/trial": "true"})
    fleet.apply_policy("paused", nodeSelector=_group("spot"), labels={"example.com/paused": "1"})
    limit = {"maxDisruptedNodes": 1}
    for name, rollout in {
        "held": limit,
        "approved": limit,
        "rolling": limit | {"batchSize": "50%", "interval": "1h"},
    }.items():
        labels = {f"example.com/{name}": "old"}
        fleet.apply_policy(name, nodeSelector=_group(name), labels=labels, rollout=rollout)
    labels = {"example.com/first": "1", "example.com/second": "2"}
    fleet.apply_policy("holding", nodeSelector=_group("holding"), labels=labels)
    fleet.apply_policy("begun", nodeSelector=_group("begun"), taints=[_taint("begun")])
    fleet.management.api.create(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "cmdb", "namespace": fleet.namespace},
            "data": {"hosts.csv": "Name,Hall\ngpu-1,Hall 1\ngpu-2,\n"},
        }
    )
    hall = {
        "key": "example.com/hall",
        "kind": "Machine",
        "fieldPath": "metadata.name",
        "lookup": {"configMap": "cmdb", "key": "hosts.csv", "match": "Name", "take": "Hall"},
        "transform": ["Lowercase", "Sanitize"],
        "default": "unknown",
    }
    fleet.apply_policy("hall", nodeSelector=_group("gpu"), labelsFrom=[hall])


def _add_nodes(fleet):
    def node(name, group, **labels):
        fleet.add_node(name, {"kubernetes.io/hostname": name, GROUP: group, **labels})

    api = fleet.workload.api
    create_namespace(api, NAMESPACE)
    rule = {
        "name": "sgx",
        "labels": {"sgx": "true"},
        "annotations": {"sgx-note": "on"},
        "taints": [{"key": f"{PREFIX}sgx", "value": "true", "effect": "NoSchedule"}],
        "extendedResources": {"example.com/epc": "@cpu.security.epc"},
    }
    api.create(a_feature_rule("cpu", rule | when("cpu.security", "sgx", "IsTrue")))
    hardware = {"cpu.security": {"sgx": "true", "epc": "4096"}}
    for name in ("gpu-1", "gpu-2"):
        api.create(a_node_feature(name, hardware, {"fast": "true"}))
    # With no label of its own it is no source, so only the ledger's `features` remembers it.
    api.create(a_node_feature("lost-features", hardware))
    api.create(a_node_feature("departed"))

    template = {RACK: "r1", "kind": "g", "team.example.com/name": "ml"}
    fleet.add_deployment("gpu", template, failureDomain="z1")
    hints = {
        "capi-sync.io/autoscaler-hints": "true",
        "capacity.cluster-autoscaler.kubernetes.io/labels": "by-hand=true",
    }
    fleet.annotate("MachineDeployment", "gpu", hints)
    for name in ("gpu-1", "gpu-2", "lost-machine"):
        fleet.add_machine(
            name,
            {POOL: "gpu", "kind": "g", "extra.example.com/disk": "ssd"},
            {"node.cluster.x-k8s.io/note": name, "team.example.com/contact": "ml"},
            deployment="gpu",
            failureDomain="z1",
            taints=[_taint("dedicated") | {"propagation": "Always"}],
        )
        node(name, "gpu", **{"example.com/by-hand": "theirs"})
    fleet.add_pool("spot", {POOL: "spot"}, ["spot-1"])
    node("spot-1", "spot")
    node("lost-features", "none")
    for group in ("held", "approved", "rolling", "holding", "begun"):
        node(f"{group}-1", group)
        node(f"{group}-2", group)


def _use_budgets(fleet):
    """Leave one budget with a used approval and a hold, and one with half an approval left."""

    def approve_from_git(name):
        fleet.wait_for_budget(name, "ApprovalRequired")
        plan = capi_sync("plan", "-o", "json", f"--kubeconfig={fleet.management.kubeconfig}")
        [held] = (e for e in json.loads(plan.stdout)["held"] if e["budget"] == f"fleet/{name}")
        fleet.annotate(BUDGET, name, {"capi-sync.io/approved-change": held["change"]})

    def annotations(name):
        return fleet.budget(name)["metadata"].get("annotations", {})

    fleet.apply_budget("holding", counts=["LabelRemoved"], maxDisruptedNodes=1)
    paced = {"batchSize": 1, "interval": "1h"}
    fleet.apply_budget("begun", counts=["TaintRemoved"], maxDisruptedNodes=1, **paced)
    for name in ("holding", "begun"):
        fleet.wait_for_budget(name)

    fleet.edit(POLICY, "holding", {"spec": {"labels": {"example.com/first": None}}})
    approve_from_git("holding")
    wait_for(lambda: "capi-sync.io/approvals-ended" in annotations("holding"))
    fleet.edit(POLICY, "holding", {"spec": {"labels": {"example.com/second": None, "a": "b"}}})
    fleet.wait_for_budget("holding", "ApprovalRequired")
    # With the limit raised, nothing but what is stored says that this one is held.
    fleet.edit(BUDGET, "holding", {"spec": {"maxDisruptedNodes": 5}})
    fleet.wait_for_budget("holding", "ApprovalRequired")

    fleet.edit(POLICY, "begun", {"spec": {"taints": None}})
    approve_from_git("begun")
    wait_for(lambda: sum("example.com/begun" in str(fleet.taints(f"begun-{n}")) for n in "12") == 1)
    wait_for(lambda: "begun:" in json.dumps(fleet.budget("begun")["status"]))


def play(fleet, launch, config):
    """Have the manager write a bit of everything that it stores, and stop it."""

    def edit(name, **spec):
        fleet.edit(POLICY, name, {"spec": spec})

    def approve(name):
        kubeconfig = f"--kubeconfig={fleet.management.kubeconfig}"
        result = capi_sync("approve", f"fleet/{name}", "--yes", kubeconfig)
        assert result.returncode == 0, result.stderr

    def settle():
        wait_for(lambda: manager.metric("capi_sync_features_active"))
        wait_until_idle(manager, "nodes", "policies", "autoscaler-hints")

    fleet.create(labels={"env": "prod"})
    _add_policies(fleet)
    manager = launch(fleet.management.kubeconfig, f"--config={config}")
    fleet.wait_for_policy("startup")
    _add_nodes(fleet)
    for name in ("gpu-1", "gpu-2", "lost-features"):
        wait_for(lambda name=name: fleet.ledger(name, "resources"))
    for name in ("held", "approved", "rolling", "holding", "begun"):
        wait_for(lambda name=name: fleet.wait_for_policy(name)["syncedNodes"] == 2)
    settle()
    _use_budgets(fleet)

    # Only the ledgers keep a later manager from undoing these.
    fleet.label_node("gpu-2", {"example.com/born": None})
    fleet.delete("Machine", "lost-machine")
    fleet.workload.api.delete("NodeFeature", "lost-features", NAMESPACE)
    edit("paused", mode="Paused", labels={"example.com/paused": "2"})

    for name in ("held", "approved", "rolling"):
        edit(name, labels={f"example.com/{name}": "new"})
        fleet.wait_for_policy(name, "ApprovalRequired")
    # With the limit raised, nothing but the stored status says that this one is held.
    edit("held", rollout={"maxDisruptedNodes": 5})
    fleet.wait_for_policy("held", "ApprovalRequired")
    approve("rolling")
    wait_for(lambda: fleet.policy("rolling")["status"].get("approval", {}).get("disruptedNodes"))
    settle()
    assert manager.stop() == 0
    approve("approved")

    # This one gives `apf` and the metrics a violation to report.
    fleet.management.api.create(flow_schema("missing", 5000, subject("User", "a"), name="stray"))


def add_pods(fleet):
    """Give a snapshot some Pods that the pending changes would harm."""
    api, needs = fleet.workload.api, {"nodeSelector": {"example.com/held": "old"}}
    api.create(a_workload("DaemonSet", "agent", **needs))
    api.create(a_pod("agent-1", "held-1", "DaemonSet/agent", **needs))
    api.create(a_pod("solo", "held-2", **needs))


SNAPSHOT_COMMANDS = "plan", "status", "explain fleet/orchard gpu-1"


def calls():
    """Return the commands to record, in order. Each finds the fleet as the last one left it."""
    good, bad = a_policy("good", labels={"a": "b"}), a_policy("bad", labels={"a": "-"})
    cluster = {
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": {"name": "far", "namespace": "fleet", "labels": {"capi-sync.io/shard": "eu"}},
        "spec": {"paused": False},
    }
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "far-kubeconfig", "namespace": "fleet"},
    }
    paused = {
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Machine",
        "metadata": {
            "name": "held-1",
            "namespace": "fleet",
            "annotations": {"cluster.x-k8s.io/paused": ""},
        },
        "spec": {
            "clusterName": "orchard",
            "providerID": "example://orchard/held-1",
            "bootstrap": {"dataSecretName": "bootstrap"},
            "infrastructureRef": {"apiGroup": "example.com", "kind": "Example", "name": "example"},
        },
    }
    steps = [
        ("plan -f -", {"input": [good]}),
        ("plan --watch-filter none", {}),
        ("status", {}),
        ("explain fleet/orchard gpu-1", {}),
        ("explain orchard lost-machine", {}),
        ("explain fleet/orchard held-1", {}),
        ("explain fleet/orchard missing", {}),
        ("status --check --cluster fleet/orchard", {}),
        ("plan --fail-on held", {}),
        ("approve fleet/held", {"input": "n\n"}),
        ("approve --budget fleet/holding --now", {"input": "n\n"}),
        ("prune", {"input": "n\n"}),
        ("prune --stale --yes", {}),
        ("validate -f -", {"input": [good]}),
        ("validate -f -", {"input": [bad]}),
        ("validate", {}),
        ("apf", {}),
        ("apf --offline -f -", {"input": [exempt_level(500)]}),
        ("gc --once --gc-grace 0 --dry-run", {"plane": "workload"}),
        ("gc --once --gc-grace 0", {"plane": "workload"}),
        ("gc --once --gc-grace never", {"plane": "workload"}),
        # This Cluster's Secret is empty, so it is unreachable without any connection being tried.
        ("plan", {"after creating": [secret, cluster]}),
        ("status", {}),
        ("approve fleet/held --yes", {}),
        ("prune --keep-keys --yes", {"after creating": [paused]}),
    ]
    return [{"command": f"{command} -o json", **more} for command, more in steps]


def requests(webhook_paths, machine, deployment):
    """Return the HTTP requests to record."""
    everyone = subject("Group", "system:authenticated")
    objects = {
        "prioritylevelconfiguration": [limited_level("small", 5), limited_level("huge", 5000)],
        "flowschema": [
            flow_schema("catch-all", 9000, everyone),
            flow_schema("exempt", 9, everyone),
        ],
        "nodelabelpolicy": [
            a_policy("good", labels={"a": "b"}),
            a_policy("bad", labels={"kubernetes.io/os": "x"}),
        ],
        "nodechangebudget": [a_budget("good", maxDisruptedNodes=1), a_budget("bad")],
        "machine": [machine],
        "machinedeployment": [deployment],
    }
    probes = "/healthz", "/readyz", "/readyz?verbose", "/readyz?exclude=webhook"
    return [
        {"server": "metrics", "path": "/metrics"},
        *({"server": "health probes", "path": path} for path in probes),
        *(
            {"path": path, "review": a_review(each)}
            for path in webhook_paths
            for each in objects[path.rpartition("-")[2]]
        ),
    ]
