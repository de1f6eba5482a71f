"""Which Pods a change hurts. tests/integration/preview holds the same rules to the real judges."""

import pytest

from capi_sync.api import pods as kinds
from capi_sync.api.core import ListedNode
from capi_sync.decision.keys import Key
from capi_sync.impact import fit, grouping
from capi_sync.impact.effects import impact_of, keys_of, known_key_impact
from capi_sync.impact.grouping import WORKLOAD_KINDS, Grouping, TooManyPods
from tests.support.pods import (
    REQUIRED,
    a_cron_job,
    a_disruption_budget,
    a_pod,
    a_volume,
    a_workload,
    affinity,
    claiming,
    need,
    owned,
    requesting,
    term,
)

GPU, EVICT, REPEL = {"gpu": "1"}, "t:NoExecute", "t:NoSchedule"
DROP = {"a": {"gpu": None}}
STRANDED, EVICTED = {"Pod/p": "Unschedulable"}, {"Pod/p": "Evicted"}
DISPLACED, NO_ROOM = {"Pod/p": "Displaced"}, {"Pod/p": "Unschedulable Displaced"}
FPGA = "example.com/fpga"


def node(name, labels=None, room=None, **spec):
    metadata = {"name": name, "labels": labels or {}}
    status = {"allocatable": {"pods": "10", **room}} if room is not None else {}
    return {"kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def grouped(objects):
    result = Grouping()
    for model, add in (
        (kinds.PodDisruptionBudget, result.add_budget),
        (kinds.Pod, result.add_pod),
        *((model, result.add_workload) for model in WORKLOAD_KINDS),
        (kinds.RuntimeClass, result.add_runtime_class),
        (kinds.PersistentVolumeClaim, result.add_claim),
        (kinds.PersistentVolume, result.add_volume),
    ):
        for each in objects:
            if each["kind"] == model.resource.kind:
                add(model.model_validate(each))
    return result.result()


def judge(objects, changes, *, of_every_node=True):
    """Without Nodes among the objects, there is `a` with gpu=1, and `b` with nothing."""
    nodes = [each for each in objects if each["kind"] == "Node"] or [node("a", GPU), node("b")]

    def key(name):
        return Key("taint" if ":" in name else "resource" if name == FPGA else "label", name)

    keyed = {name: [(key(k), new) for k, new in keys.items()] for name, keys in changes.items()}
    pods = grouped(objects)
    pods.of_every_node = of_every_node
    return impact_of("c", [keys_of(ListedNode.model_validate(e)) for e in nodes], keyed, pods)


def p(**spec):
    return a_pod("p", "a", **spec)


def tolerating(*tolerations):
    return p(tolerations=list(tolerations))


def agent(on="a", **spec):
    pod = a_pod(f"d-{on}", on, "DaemonSet/d", **spec | {"affinity": affinity(term(name=on))})
    return [pod, a_workload("DaemonSet", "d", **spec)]


def spread(when):
    return p(topologySpreadConstraints=[{"topologyKey": "gpu", "whenUnsatisfiable": when}])


def among_pods(kind, how=REQUIRED):
    return p(affinity={kind: {how: [{"topologyKey": "gpu"}]}})


def idle(kind, owner=None):
    return a_workload(kind, "w", owner, replicas=0, nodeSelector=GPU)


def crowded(resource, wanted, allocatable, used, *, mirror=False):
    """Both Nodes fit the Pod on `a`, and another Pod has `used` some of `b`."""
    other = a_pod("other", "b", containers=requesting(**{resource: used}))
    other["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"} if mirror else {}
    own = p(nodeSelector=GPU, containers=requesting(**{resource: wanted}))
    return [own, other, *(node(name, GPU, {resource: allocatable}) for name in "ab")]


FINISHED = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
KATA = {"kind": "RuntimeClass", "metadata": {"name": "kata"}, "scheduling": {"nodeSelector": GPU}}
DATABASE = a_workload("StatefulSet", "db", replicas=0)
DATABASE["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
SIDECAR = requesting(cpu="2")[0] | {"restartPolicy": "Always"}
NEEDS_FPGA = [{"resources": {"limits": {FPGA: "2"}}}]
FOR_EVER = {"key": "t", "operator": "Exists"}
BRIEFLY = FOR_EVER | {"effect": "NoExecute", "tolerationSeconds": 60}
WANTS_GPU = p(nodeSelector=GPU)
ROWS = {
    "a selector loses its last Node": ([WANTS_GPU], DROP, STRANDED),
    "the value changes": ([WANTS_GPU], {"a": {"gpu": "2"}}, STRANDED),
    "the label moves to another Node": ([WANTS_GPU], DROP | {"b": GPU}, DISPLACED),
    "another Node still fits": ([WANTS_GPU, node("a", GPU), node("b", GPU)], DROP, DISPLACED),
    "the other Node is cordoned": (
        [WANTS_GPU, node("a", GPU), node("b", GPU, unschedulable=True)], DROP, STRANDED,
    ),
    "no Node fits now either": ([p(nodeSelector={"gpu": "1", "x": "y"})], DROP, {}),
    "required Pod affinity": ([among_pods("podAffinity")], DROP, STRANDED),
    "preferred Pod affinity": (
        [among_pods("podAffinity", REQUIRED.replace("required", "preferred", 1))], DROP, {},
    ),
    "required Pod anti-affinity": ([among_pods("podAntiAffinity")], DROP, {}),
    "a Pending Pod": ([a_pod("p", nodeSelector=GPU)], DROP, STRANDED),
    "a finished Pod": ([WANTS_GPU | {"status": {"phase": "Succeeded"}}], DROP, {}),
    "a terminating Pod": (
        [WANTS_GPU | {"metadata": {"name": "p", "deletionTimestamp": "2026-01-01T00:00:00Z"}}],
        DROP, {},
    ),
    "a static Pod": (
        [p() | {"metadata": {"name": "p", "annotations": {"kubernetes.io/config.mirror": "x"}}}],
        {"a": {EVICT: ""}}, {},
    ),
    "In": ([p(affinity=affinity(term(need("gpu", "In", "1", "2"))))], DROP, STRANDED),
    "In, to another listed value": (
        [p(affinity=affinity(term(need("gpu", "In", "1", "2"))))], {"a": {"gpu": "2"}}, {},
    ),
    "a new label and DoesNotExist": (
        [a_pod("p", "b", affinity=affinity(term(need("gpu", "DoesNotExist"))))],
        {"b": GPU}, STRANDED,
    ),
    "NotIn matches an absent label": (
        [p(affinity=affinity(term(need("gpu", "NotIn", "2"))))], {"a": {"gpu": "2"}}, DISPLACED,
    ),
    "Gt compares numbers": (
        [p(affinity=affinity(term(need("gpu", "Gt", "0"))))], {"a": {"gpu": "010"}}, {},
    ),
    "Gt and what is no number": (
        [p(affinity=affinity(term(need("gpu", "Gt", "0"))))], {"a": {"gpu": "1_0"}}, STRANDED,
    ),
    "a second term": (
        [p(affinity=affinity(term(need("gpu", "Exists")), term(name="b")))], DROP, DISPLACED,
    ),
    "an empty term matches nothing": (
        [p(affinity=affinity(term(need("gpu", "Exists")), {}))], DROP, STRANDED,
    ),
    "a volume": (
        [p(volumes=claiming("v")), *a_volume("v", term(need("gpu", "Exists")))], DROP, STRANDED,
    ),
    "a volume of another namespace": (
        [p(volumes=claiming("v")), *a_volume("v", term(need("gpu", "Exists")), namespace="x")],
        DROP, {},
    ),
    "a claim that is not bound": ([p(volumes=claiming("v"))], DROP, {}),
    "a required spread": ([spread("DoNotSchedule")], DROP, STRANDED),
    "a preferred spread": ([spread("ScheduleAnyway")], DROP, {}),
    "NoSchedule on every Node": ([p()], {"a": {REPEL: ""}, "b": {REPEL: ""}}, STRANDED),
    "PreferNoSchedule": ([WANTS_GPU], {"a": {"t:PreferNoSchedule": ""}}, {}),
    "a taint that goes makes room": (
        [p(), node("a"), node("b", taints=[{"key": "t", "effect": "NoSchedule"}])],
        {"a": {REPEL: ""}, "b": {REPEL: None}}, DISPLACED,
    ),
    "NoExecute": ([p()], {"a": {EVICT: ""}}, EVICTED),
    "NoExecute on another Node": ([p()], {"b": {EVICT: ""}}, {}),
    "NoExecute on the only Node": (
        [WANTS_GPU], {"a": {EVICT: ""}}, {"Pod/p": "Evicted Unschedulable"},
    ),
    "tolerated": ([tolerating(FOR_EVER)], {"a": {EVICT: "x"}}, {}),
    "all is tolerated": ([tolerating({"operator": "Exists"})], {"a": {EVICT: "x"}}, {}),
    "tolerated for a while": ([tolerating(BRIEFLY)], {"a": {EVICT: ""}}, EVICTED),
    "the first toleration counts": ([tolerating(BRIEFLY, FOR_EVER)], {"a": {EVICT: ""}}, EVICTED),
    "so a later end does not": ([tolerating(FOR_EVER, BRIEFLY)], {"a": {EVICT: ""}}, {}),
    "another effect is tolerated": (
        [tolerating(FOR_EVER | {"effect": "NoSchedule"})], {"a": {EVICT: ""}}, EVICTED,
    ),
    "a taint's new value": (
        [
            tolerating({"key": "t", "value": "1"}),
            node("a", taints=[{"key": "t", "value": "1", "effect": "NoExecute"}]),
            node("b"),
        ],
        {"a": {EVICT: "2"}}, EVICTED,
    ),
    "a DaemonSet's selector": (
        agent(nodeSelector=GPU), DROP, {"DaemonSet/d": "Evicted Unschedulable"},
    ),
    "a DaemonSet's affinity": (
        agent("b", affinity=affinity(term(need("gpu", "DoesNotExist")))), {"b": GPU},
        {"DaemonSet/d": "Evicted Unschedulable"},
    ),
    "a DaemonSet and NoSchedule": (agent(), {"a": {REPEL: ""}}, {"DaemonSet/d": "Unschedulable"}),
    "a DaemonSet and NoExecute": (agent(), {"a": {EVICT: ""}}, {"DaemonSet/d": "Evicted"}),
    "a DaemonSet whose template has lost a toleration": (
        [agent(tolerations=[{"operator": "Exists"}])[0], agent()[1]],
        {"a": {EVICT: ""}},
        {"DaemonSet/d": "Evicted"},
    ),
    "a DaemonSet that selects all": (agent(), DROP, {}),
    "a Deployment": (
        [p(owner="ReplicaSet/r"), owned("ReplicaSet", "r", "Deployment/web")],
        {"a": {EVICT: ""}}, {"Deployment/web": "Evicted"},
    ),
    "a CronJob": (
        [p(owner="Job/j"), owned("Job", "j", "CronJob/nightly")],
        {"a": {EVICT: ""}}, {"CronJob/nightly": "Evicted"},
    ),
    "another project's owner": (
        [p(owner="ReplicaSet/r"), owned("ReplicaSet", "r", "Rollout/web")],
        {"a": {EVICT: ""}}, {"Rollout/web": "Evicted"},
    ),
    "an owner that is gone": (
        [p(owner="ReplicaSet/r")], {"a": {EVICT: ""}}, {"ReplicaSet/r": "Evicted"},
    ),
    "an owner of itself": (
        [p(owner="Job/j"), owned("Job", "j", "Job/j")], {"a": {EVICT: ""}}, {"Job/j": "Evicted"},
    ),
    "a Deployment at zero": ([idle("Deployment")], DROP, {"Deployment/w": "Unschedulable"}),
    "a StatefulSet at zero": ([idle("StatefulSet")], DROP, {"StatefulSet/w": "Unschedulable"}),
    "a suspended Job": ([idle("Job")], DROP, {"Job/w": "Unschedulable"}),
    "a finished Job": ([idle("Job") | FINISHED], DROP, {}),
    "a CronJob between runs": (
        [a_cron_job("w", nodeSelector=GPU)], DROP, {"CronJob/w": "Unschedulable"},
    ),
    "a ReplicaSet of its own": ([idle("ReplicaSet")], DROP, {"ReplicaSet/w": "Unschedulable"}),
    "an old ReplicaSet": ([idle("ReplicaSet", "Deployment/web")], DROP, {}),
    "an operator's Deployment": (
        [idle("Deployment", "Rollout/web")], DROP, {"Rollout/web": "Unschedulable"},
    ),
    "a ReplicaSet of a custom controller": (
        [a_workload("ReplicaSet", "w", "Rollout/web", nodeSelector=GPU)],
        DROP, {"Rollout/web": "Unschedulable"},
    ),
    **{
        f"an idle workload that keeps a Node of {cpus} CPUs": (
            [
                a_cron_job("w", nodeSelector=GPU, containers=requesting(cpu="6")),
                node("a", GPU, {"cpu": "8"}), node("b", GPU, {"cpu": cpus}),
            ],
            DROP, found,
        )
        for cpus, found in (("2", {"CronJob/w": "Unschedulable"}), ("6", {}))
    },
    "an idle workload that keeps a Node": ([idle("Deployment")], DROP | {"b": GPU}, {}),
    "a template that is newer than its Pods": (
        [idle("StatefulSet"), p(owner="StatefulSet/w")], DROP, {"StatefulSet/w": "Unschedulable"},
    ),
    "a Pod that admission has given a toleration": (
        [idle("StatefulSet"), p(owner="StatefulSet/w", nodeSelector=GPU, tolerations=[FOR_EVER])],
        {"a": {REPEL: ""}}, {},
    ),
    "the RuntimeClass of an idle workload": (
        [a_cron_job("w", runtimeClassName="kata"), KATA], DROP, {"CronJob/w": "Unschedulable"},
    ),
    "the volume of a StatefulSet at zero": (
        [DATABASE, *a_volume("data-db-0", term(need("gpu", "Exists")))],
        DROP, {"StatefulSet/db": "Unschedulable"},
    ),
    "a DaemonSet with no Pod loses its last Node": (
        [idle("DaemonSet")], DROP, {"DaemonSet/w": "Unschedulable"},
    ),
    "a DaemonSet keeps a Node": (
        [*agent(nodeSelector=GPU), node("a", GPU), node("b", GPU)],
        DROP, {"DaemonSet/d": "Evicted"},
    ),
    "a DaemonSet gains a Node": (agent(nodeSelector=GPU), {"b": GPU}, {"DaemonSet/d": "Started"}),
    "a DaemonSet gains a cordoned Node": (
        [idle("DaemonSet"), node("b", unschedulable=True)], {"b": GPU}, {"DaemonSet/w": "Started"},
    ),
    "a DaemonSet's Pod outlived the taint that goes": (
        [*agent(), node("a", taints=[{"key": "t", "effect": "NoSchedule"}])],
        {"a": {REPEL: None}}, {},
    ),
    "room for it": (crowded("cpu", "2", "3", "1"), DROP, DISPLACED),
    "no CPU": (crowded("cpu", "2", "3", "1001m"), DROP, NO_ROOM),
    "no memory": (crowded("memory", "1Gi", "2G", "1G"), DROP, NO_ROOM),
    "no extended resource": (crowded(FPGA, "1", "1", "1"), DROP, NO_ROOM),
    "no more Pods": (crowded("pods", "0", "1", "0"), DROP, NO_ROOM),
    "a static Pod takes room": (crowded("cpu", "2", "3", "2", mirror=True), DROP, NO_ROOM),
    "no room for an evicted Pod": (
        crowded("cpu", "2", "3", "2"), {"a": {EVICT: ""}}, {"Pod/p": "Evicted Unschedulable"},
    ),
    "a Pod that leaves makes room": (
        [
            *(node(name, {"gpu": name}, {"cpu": "1"}) for name in "ab"),
            *(a_pod(n, n, nodeSelector={"gpu": n}, containers=requesting(cpu="1")) for n in "ab"),
        ],
        {"a": {"gpu": "b"}, "b": {"gpu": "a"}}, {"Pod/a": "Displaced", "Pod/b": "Displaced"},
    ),
    "a taint on every Node with its resource": (
        [a_cron_job("w", containers=NEEDS_FPGA), node("a", {}, {FPGA: "1"}), node("b", {}, {})],
        {"a": {REPEL: ""}}, {"CronJob/w": "Unschedulable"},
    ),
    "its resource goes": (
        [p(containers=NEEDS_FPGA), node("a", {}, {FPGA: "2"})], {"a": {FPGA: None}}, STRANDED,
    ),
    "its resource shrinks": (
        [p(containers=NEEDS_FPGA), node("a", {}, {FPGA: "2"})], {"a": {FPGA: "1"}}, NO_ROOM,
    ),
    "enough of its resource stays": (
        [p(containers=NEEDS_FPGA), node("a", {}, {FPGA: "3"})], {"a": {FPGA: "2"}}, {},
    ),
    "a resource that no Node lists": ([p(containers=NEEDS_FPGA, nodeSelector=GPU)], DROP, STRANDED),
}  # fmt: skip


@pytest.mark.parametrize(("objects", "changes", "expected"), ROWS.values(), ids=ROWS)
def test_who_suffers(objects, changes, expected):
    found = {}
    for each in judge(objects, changes):
        found.setdefault(f"{each.kind}/{each.name}", []).append(each.effect)
    assert {name: " ".join(effects) for name, effects in found.items()} == expected


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("a selector loses its last Node", "it needs gpu=1"),
        ("a new label and DoesNotExist", "its node affinity depends on gpu"),
        ("a volume", "its volume's node affinity depends on gpu"),
        ("a required spread", "it needs the topology label gpu"),
        ("required Pod affinity", "it needs the topology label gpu"),
        ("a taint's new value", "it does not tolerate t=2:NoExecute"),
        ("tolerated for a while", "it tolerates t:NoExecute only for 60 s"),
        (
            "a DaemonSet keeps a Node",
            "the DaemonSet no longer selects the Node, since it needs gpu=1",
        ),
        ("a CronJob between runs", "it needs gpu=1, though it has no such Pod now"),
        (
            "a DaemonSet with no Pod loses its last Node",
            "the DaemonSet loses its last Node, since it needs gpu=1",
        ),
        ("no CPU", "the Nodes that fit it have no room (cpu), unless an autoscaler adds some"),
        ("its resource goes", f"it needs the resource {FPGA}"),
    ],
)
def test_why(row, reason):
    assert judge(*ROWS[row][:2])[0].reason == reason


def test_a_workload_whose_pods_differ_from_its_template_is_not_said_to_have_none():
    newer = a_workload("StatefulSet", "w", nodeSelector=GPU, tolerations=[{"key": "new"}])
    objects = [node("a", GPU), newer, a_pod("w-0", "a", "StatefulSet/w", nodeSelector=GPU)]
    assert [(each.pods, each.reason) for each in judge(objects, DROP)] == [(1, "it needs gpu=1")]


def test_pods_that_share_their_constraints_are_judged_once(monkeypatch):
    names = [f"n{number}" for number in range(100)]
    objects = [node(name, GPU) for name in names]
    objects += [a_pod(f"p-{n}", n, f"Job/j{n[-1]}", nodeSelector=GPU) for n in names]
    asked, fitting = [], fit.NodeIndex.fitting
    monkeypatch.setattr(fit.NodeIndex, "fitting", lambda *args: asked.append(1) or fitting(*args))
    found = judge(objects, {name: {"gpu": None} for name in names[:-1]})
    assert {each.effect for each in found} == {"Displaced"}
    assert len(asked) == 2  # Before and after.
    assert [e.pods for e in judge(objects, {name: {"gpu": None} for name in names})] == [10] * 10


def test_six_full_nodes_narrowed_to_one():
    spec = {"nodeSelector": GPU, "containers": requesting(**{FPGA: "1"})}
    objects = [node(name, GPU, {FPGA: "1"}) for name in "abcdef"]
    objects += [a_pod(name, name, "Job/train", **spec) for name in "abcdef"]
    changes = {name: {"gpu": None} for name in "bcdef"}
    found = [(each.effect, each.pods, each.fitting_nodes) for each in judge(objects, changes)]
    assert found == [("Unschedulable", 5, (6, 1)), ("Displaced", 5, (6, 1))]


@pytest.mark.parametrize(("objects", "changes", "_"), ROWS.values(), ids=ROWS)
def test_the_pods_of_the_changed_nodes_are_enough_for_all_but_room(objects, changes, _):
    def hurt(items):
        return {each[:5] for each in items if "no room" not in each.reason}

    near = [e for e in objects if e["kind"] != "Pod" or e["spec"].get("nodeName", "a") in changes]
    found = judge(near, changes, of_every_node=False)
    assert hurt(found) == hurt(judge(objects, changes))
    assert not [each for each in found if "no room" in each.reason]


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": requesting(cpu="1") * 2}, 2),
        ({"containers": [{"resources": {"limits": {"cpu": "3"}}}]}, 3),
        ({"containers": [{"resources": {"limits": {"cpu": "3"}, "requests": {"cpu": "1"}}}]}, 1),
        ({"containers": requesting(cpu="1"), "initContainers": requesting(cpu="4")}, 4),
        ({"containers": requesting(cpu="1"), "initContainers": [SIDECAR]}, 3),
        ({"initContainers": [SIDECAR, *requesting(cpu="4")]}, 6),
        ({"initContainers": [*requesting(cpu="4"), SIDECAR]}, 4),
        ({"containers": requesting(cpu="1"), "overhead": {"cpu": "1"}}, 2),
        ({"containers": requesting(cpu="1"), "resources": {"requests": {"cpu": "5"}}}, 5),
    ],
)
def test_requests_add_up_as_the_scheduler_has_it(spec, cpu):
    assert kinds.PodSpec.model_validate(spec).requests() == {"cpu": 1000 * cpu}


@pytest.mark.parametrize(
    ("selector", "namespace", "covers"),
    [
        ({"matchLabels": {"app": "db"}}, "default", True),
        ({"matchLabels": {"app": "db"}}, "other", False),
        ({"matchLabels": {"app": "db", "tier": "1"}}, "default", False),
        ({"matchExpressions": [need("app", "In", "db", "web")]}, "default", True),
        ({"matchExpressions": [need("app", "NotIn", "db")]}, "default", False),
        ({"matchExpressions": [need("tier", "DoesNotExist")]}, "default", True),
        ({}, "default", True),
        (None, "default", False),
    ],
)
def test_an_eviction_names_the_budgets_that_cover_it(selector, namespace, covers):
    pod = p()
    pod["metadata"]["labels"] = {"app": "db"}
    [found] = judge([pod, a_disruption_budget("one", selector, namespace)], {"a": {EVICT: ""}})
    assert found.disruption_budgets == ("one",) * covers


BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"


@pytest.mark.parametrize(
    ("key_type", "key", "old", "new", "known"),
    [
        ("label", BALANCERS, None, "", True),
        ("label", BALANCERS, "false", "true", True),
        ("label", BALANCERS, "", None, False),
        ("annotation", BALANCERS, None, "", False),
        ("label", "topology.kubernetes.io/zone", "a", "b", True),
        ("label", "topology.kubernetes.io/region", "a", None, True),
        ("label", "topology.kubernetes.io/zone", None, "a", False),
        ("annotation", "cluster-autoscaler.kubernetes.io/scale-down-disabled", "true", None, True),
        ("annotation", "karpenter.sh/do-not-disrupt", "true", "false", True),
        ("annotation", "karpenter.sh/do-not-disrupt", None, "true", False),
        ("label", "feature.node.kubernetes.io/pci-10de.present", "true", None, True),
        ("label", "feature.node.kubernetes.io/pci-0302_10de.present", None, "true", True),
        ("label", "feature.node.kubernetes.io/pci-8086.present", "true", None, False),
        ("label", "nvidia.com/mig.config", "all-disabled", "all-1g.10gb", True),
        ("label", "nvidia.com/gpu.deploy.operands", None, "false", True),
    ],
)
def test_keys_with_a_known_effect(key_type, key, old, new, known):
    metadata = {"name": "a", f"{key_type}s": {} if old is None else {key: old}}
    nodes = [ListedNode.model_validate({"metadata": metadata})]
    found = known_key_impact("c", nodes, {"a": [(Key(key_type, key), new)]})
    having = int(old is not None), int(new is not None)
    assert [(e.kind, e.name, e.fitting_nodes) for e in found] == [("Node", key, having)] * known


def test_a_daemon_sets_pods_are_one_group():
    objects = [agent(f"n{number}")[0] for number in range(50)]
    assert [len(group.nodes) for group in grouped(objects).groups] == [50]


def test_pods_without_end_are_refused(monkeypatch):
    monkeypatch.setattr(grouping, "MAX_BYTES", 2**20)
    with pytest.raises(TooManyPods, match="more than 1 MiB"):
        grouped([a_pod(f"p{number}") for number in range(2000)])
