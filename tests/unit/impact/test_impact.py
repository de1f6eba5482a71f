"""Which Pods a change hurts. tests/integration/preview holds the same rules to the real judges."""

import pytest

from capi_sync.api import pods as kinds
from capi_sync.api.core import ListedNode
from capi_sync.decision.keys import Key
from capi_sync.impact import fit, grouping
from capi_sync.impact.effects import impact_of
from capi_sync.impact.grouping import Grouping, TooManyPods
from tests.support.pods import a_pod, a_volume, a_workload, affinity, claiming, need, owned, term

GPU, EVICT, REPEL = {"gpu": "1"}, "t:NoExecute", "t:NoSchedule"
DROP = {"a": {"gpu": None}}
STRANDED, EVICTED = {"Pod/p": "Unschedulable"}, {"Pod/p": "Evicted"}


def node(name, labels=None, **spec):
    return {"kind": "Node", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def grouped(objects):
    def of(model):
        return [model.model_validate(e) for e in objects if e["kind"] == model.resource.kind]

    result = Grouping()
    for model, add in (
        (kinds.Pod, result.add_pod),
        (kinds.DaemonSet, result.add_daemon_set),
        (kinds.PersistentVolumeClaim, result.add_claim),
        (kinds.PersistentVolume, result.add_volume),
    ):
        list(map(add, of(model)))
    for model in result.owner_kinds():
        list(map(result.add_owner, of(model)))
    return result.result([])


def judge(objects, changes):
    """Without Nodes among the objects, there is `a` with gpu=1, and `b` with nothing."""
    nodes = [each for each in objects if each["kind"] == "Node"] or [node("a", GPU), node("b")]
    keyed = {
        name: [(Key("taint" if ":" in key else "label", key), new) for key, new in keys.items()]
        for name, keys in changes.items()
    }
    return impact_of("c", map(ListedNode.model_validate, nodes), keyed, grouped(objects))


def p(**spec):
    return a_pod("p", "a", **spec)


def tolerating(*tolerations):
    return p(tolerations=list(tolerations))


def agent(on="a", **spec):
    pod = a_pod(f"d-{on}", on, "DaemonSet/d", **spec | {"affinity": affinity(term(name=on))})
    return [pod, a_workload("DaemonSet", "d", **spec)]


def spread(when):
    return p(topologySpreadConstraints=[{"topologyKey": "gpu", "whenUnsatisfiable": when}])


FOR_EVER = {"key": "t", "operator": "Exists"}
BRIEFLY = FOR_EVER | {"effect": "NoExecute", "tolerationSeconds": 60}
WANTS_GPU = p(nodeSelector=GPU)
ROWS = {
    "a selector loses its last Node": ([WANTS_GPU], DROP, STRANDED),
    "the value changes": ([WANTS_GPU], {"a": {"gpu": "2"}}, STRANDED),
    "the label moves to another Node": ([WANTS_GPU], DROP | {"b": GPU}, {}),
    "another Node still fits": ([WANTS_GPU, node("a", GPU), node("b", GPU)], DROP, {}),
    "the other Node is cordoned": (
        [WANTS_GPU, node("a", GPU), node("b", GPU, unschedulable=True)], DROP, STRANDED,
    ),
    "no Node fits now either": ([p(nodeSelector={"gpu": "1", "x": "y"})], DROP, {}),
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
        [p(affinity=affinity(term(need("gpu", "DoesNotExist"))))], {"b": GPU}, STRANDED,
    ),
    "NotIn matches an absent label": (
        [p(affinity=affinity(term(need("gpu", "NotIn", "2"))))], {"a": {"gpu": "2"}}, {},
    ),
    "Gt compares numbers": (
        [p(affinity=affinity(term(need("gpu", "Gt", "0"))))], {"a": {"gpu": "010"}}, {},
    ),
    "Gt and what is no number": (
        [p(affinity=affinity(term(need("gpu", "Gt", "0"))))], {"a": {"gpu": "1_0"}}, STRANDED,
    ),
    "a second term": (
        [p(affinity=affinity(term(need("gpu", "Exists")), term(name="b")))], DROP, {},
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
        {"a": {REPEL: ""}, "b": {REPEL: None}}, {},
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
    "a DaemonSet's selector": (agent(nodeSelector=GPU), DROP, {"DaemonSet/d": "Evicted"}),
    "a DaemonSet's affinity": (
        agent("b", affinity=affinity(term(need("gpu", "DoesNotExist")))), {"b": GPU},
        {"DaemonSet/d": "Evicted"},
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
        ("a required spread", "it must be spread over gpu"),
        ("a taint's new value", "it does not tolerate t=2:NoExecute"),
        ("tolerated for a while", "it tolerates t:NoExecute only for 60 s"),
        (
            "a DaemonSet's selector",
            "the DaemonSet no longer selects the Node, since it needs gpu=1",
        ),
    ],
)
def test_why(row, reason):
    assert [each.reason for each in judge(*ROWS[row][:2])] == [reason]


def test_pods_that_share_their_constraints_are_judged_once(monkeypatch):
    names = [f"n{number}" for number in range(100)]
    objects = [node(name, GPU) for name in names]
    objects += [a_pod(f"p-{n}", n, f"Job/j{n[-1]}", nodeSelector=GPU) for n in names]
    asked, fitting = [], fit.NodeIndex.fitting
    monkeypatch.setattr(fit.NodeIndex, "fitting", lambda *args: asked.append(1) or fitting(*args))
    assert judge(objects, {name: {"gpu": None} for name in names[:-1]}) == []
    assert len(asked) == 1
    assert [e.pods for e in judge(objects, {name: {"gpu": None} for name in names})] == [10] * 10


def test_a_daemon_sets_pods_are_one_group():
    objects = [agent(f"n{number}")[0] for number in range(50)]
    assert [len(group.nodes) for group in grouped(objects).groups] == [50]


def test_pods_without_end_are_refused(monkeypatch):
    monkeypatch.setattr(grouping, "MAX_BYTES", 2**20)
    with pytest.raises(TooManyPods, match="more than 1 MiB"):
        grouped([a_pod(f"p{number}") for number in range(2000)])
