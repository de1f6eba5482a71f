"""The real kube-scheduler and kube-controller-manager do what `plan` says that they will.

Each seed makes random Nodes, workloads and policies, and then edits the policies.

- A Pod is evicted if it is deleted.
- It is unschedulable if a copy of it is placed before the edit and not after, and displaced if that
  is true only of a copy that is tied to its Node. A workload without Pods lends its template.
- A DaemonSet loses its last Node if its controller then wants no Pod, and starts the Pods that are
  made for new Nodes.
- With a cordoned Node, a copy that tolerates the cordon says what happens once that is lifted.
- One workload requests a scarce resource. Its displaced Pods are restarted, and those that stay
  Pending had no room.
"""

import os
import random
from collections import Counter
from itertools import count

import pytest

from tests.support.fleet import SYSTEM, a_policy, wait_until_equal
from tests.support.pods import (
    REQUIRED,
    a_cron_job,
    a_pod,
    a_volume,
    a_workload,
    affinity,
    claiming,
    need,
    requesting,
    term,
)
from tests.support.waiting import wait_for

SEEDS = range(int(os.environ.get("JUDGED_FLEETS", "1")))
NODES, KEYS, VALUES = ["n0", "n1", "n2", "n3"], ["a", "b", "c"], ["1", "2", "10", "x"]
EFFECTS = ["NoExecute", "NoSchedule", "PreferNoSchedule"]
SCARCE = "example.com/scarce"
KINDS = ["Deployment", "Pod", "DaemonSet", "CronJob", "Pod", "DaemonSet", "StatefulSet"]
DOOMED, NEW, ROOMY = {"doomed": "1"}, {"new": "1"}, {"roomy": "1"}
NOW = {"terminationGracePeriodSeconds": 0}


def random_term(rng, *, with_name=True):
    def requirement():
        operator = rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        number = {"In": 2, "NotIn": 2, "Gt": 1, "Lt": 1}.get(operator, 0)
        values = rng.sample(VALUES[:3] if number == 1 else VALUES, number)
        return need(rng.choice(KEYS), operator, *values)

    name = rng.choice(NODES) if with_name and rng.random() < 0.2 else None
    requirements = [requirement() for _ in range(rng.choice([1, 1, 2]))]
    return term(*requirements, name=name, operator=rng.choice(["In", "NotIn"]))


def random_toleration(rng):
    toleration = rng.choice([{"operator": "Exists"}, {"value": rng.choice(VALUES[:2])}])
    toleration["key"] = rng.choice("tu")
    return toleration | rng.choice(
        [{}, {"effect": rng.choice(EFFECTS)}, {"effect": "NoExecute", "tolerationSeconds": 1}]
    )


def random_workloads(rng, namespace, labels):
    for number in range(14):
        name, kind = f"{namespace}-w{number}", KINDS[number % len(KINDS)]
        spec = {"tolerations": [random_toleration(rng) for _ in range(rng.choice([0, 1, 2]))]}
        if rng.random() < 0.4:
            spec["nodeSelector"] = dict([rng.choice(labels)])
        if rng.random() < 0.4:
            spec["affinity"] = affinity(*(random_term(rng) for _ in range(rng.choice([1, 2]))))
        if kind != "DaemonSet" and rng.random() < 0.3:
            spec["volumes"] = claiming(name)
            yield from a_volume(name, random_term(rng), namespace=namespace)
        if kind != "DaemonSet" and rng.random() < 0.15:
            spread = {"maxSkew": 1000, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [spread | {"topologyKey": rng.choice(KEYS)}]
        if kind == "Pod":
            yield a_pod(name, namespace=namespace, **NOW, **spec)
        elif kind == "CronJob":
            yield a_cron_job(name, namespace, **NOW, **spec)
        else:
            replicas = {"Deployment": 2, "StatefulSet": 0}.get(kind)
            yield a_workload(kind, name, None, namespace, replicas, **NOW, **spec)


def certain_victims(namespace):
    """The scheduler picks among Nodes by chance, so no random workload is sure to be hurt."""
    spec = {"nodeSelector": DOOMED, "tolerations": [{"operator": "Exists"}], **NOW}
    yield a_pod(f"{namespace}-pod", namespace=namespace, **spec)
    yield a_workload("Deployment", f"{namespace}-deployment", None, namespace, 1, **spec)
    yield a_workload("DaemonSet", f"{namespace}-daemons", None, namespace, None, **spec)
    yield a_cron_job(f"{namespace}-cron", namespace, **spec)
    # It must be near the first Pod, on a Node that has the label.
    near = {"topologyKey": "doomed", "labelSelector": {}}
    anywhere = spec | {"nodeSelector": {}, "affinity": {"podAffinity": {REQUIRED: [near]}}}
    yield a_cron_job(f"{namespace}-near", namespace, **anywhere)
    yield a_workload(
        "DaemonSet", f"{namespace}-new", None, namespace, **spec | {"nodeSelector": NEW}
    )


def hungry(namespace, replicas):
    spec = {"nodeSelector": ROOMY, "tolerations": [{"operator": "Exists"}], **NOW}
    containers = requesting(**{SCARCE: "1"})
    return a_workload(
        "Deployment", "hungry", None, namespace, replicas, containers=containers, **spec
    )


def random_policy(rng, node, effects):
    labels = {key: rng.choice(VALUES) for key in KEYS if rng.random() < 0.7}
    taints = [
        {"key": key, "value": rng.choice(VALUES[:2]), "effect": rng.choice(effects)}
        for key in "tu"
        if rng.random() < 0.25
    ]
    selector = {"matchLabels": {"kubernetes.io/hostname": node}}
    return a_policy(node, nodeSelector=selector, labels=labels, taints=taints)


def owner_of(pod):
    [owner] = pod["metadata"].get("ownerReferences") or [{"kind": "Pod"}]
    kind = owner["kind"].replace("ReplicaSet", "Deployment")
    return kind, pod["metadata"].get("labels", {}).get("app", pod["metadata"]["name"])


def node_of(pod):
    """A DaemonSet's Pod names its Node before it is placed."""
    [only] = pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return only["matchFields"][0]["values"][0]


def daemons(pods):
    return {(owner_of(each)[1], node_of(each)) for each in pods if owner_of(each)[0] == "DaemonSet"}


def tied(spec, node):
    """Return a Pod's spec, narrowed to one Node."""
    return spec | {"nodeSelector": spec.get("nodeSelector", {}) | {"kubernetes.io/hostname": node}}


def probes(pods, idle):
    """Return the specs that ask the scheduler about Pods, and about workloads that have none."""
    specs = {}
    for pod in pods:
        spec = pod["spec"] | {"containers": requesting()}  # A copy must take no room.
        specs[pod["metadata"]["uid"], "anywhere"] = spec
        if node := spec.pop("nodeName", None):
            specs[pod["metadata"]["uid"], "here"] = tied(spec, node)
    for each in idle:
        template = each["spec"].get("jobTemplate", each)["spec"]["template"]
        specs[each["kind"], each["metadata"]["name"]] = template["spec"]
    return specs


def past_cordons(specs, pods):
    """Return the same by workload, as if no Node were cordoned. A DaemonSet minds no cordon."""
    owners = {each["metadata"]["uid"]: owner_of(each) for each in pods}
    cordon = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
    return {
        owner: spec | {"tolerations": [*spec.get("tolerations", ()), cordon]}
        for key, spec in specs.items()
        if key[1] != "here" and (owner := owners.get(key[0], key))[0] != "DaemonSet"
    }


class Judges:
    def __init__(self, fleet):
        self.fleet, self.api, self.serial = fleet, fleet.workload.api, count()

    def add_node(self, name, *taints):
        self.fleet.add_node(name, {"kubernetes.io/hostname": name}, status=self.room(0))
        self.fleet.edit_node(name, {"spec": {"taints": list(taints)}})  # It is ready now.

    def room(self, scarce):
        return {"allocatable": {"pods": "500", SCARCE: str(scarce)}}

    def apply(self, policies):
        for policy in policies:
            self.fleet.management.api.apply(policy)
        for policy in policies:
            self.fleet.wait_for_policy(policy["metadata"]["name"])

    def catch_up(self, namespace):
        """Return once both have seen all that came before, and short tolerations have run out."""
        name = f"marker-{next(self.serial)}"
        self.add_node(name, {"key": name, "effect": "NoExecute"})
        brief = {"key": name, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}
        selector = {"kubernetes.io/hostname": name}
        self.api.create(a_pod(name, nodeSelector=selector, tolerations=[brief], **NOW))
        wait_until_equal(lambda: self.api.list("Pod", "default"), [])
        self.api.delete("Node", name)
        for each in self.api.list("DaemonSet", namespace):
            patch = {"spec": {"minReadySeconds": next(self.serial)}}
            self.api.patch("DaemonSet", each["metadata"]["name"], patch, namespace)
        wait_for(
            lambda: all(
                each["status"].get("observedGeneration") == each["metadata"]["generation"]
                for kind in ("DaemonSet", "Deployment")
                for each in self.api.list(kind, namespace)
            )
        )

    def judged(self, namespace):
        """Return the Pods, once the scheduler has placed or refused each."""

        def decided():
            pods = self.api.list("Pod", namespace)
            for pod in pods:
                conditions = pod["status"].get("conditions", ())
                refused = any(each.get("reason") == "Unschedulable" for each in conditions)
                assert pod["spec"].get("nodeName") or refused, pod["metadata"]["name"]
            return pods

        return wait_for(decided, timeout=60)

    def pending(self, namespace, replicas, room):
        """Return how many hungry Pods the scheduler refuses, once it has placed all that it can."""

        def refused():
            pods = [each for each in self.judged(namespace) if owner_of(each)[1] == "hungry"]
            placed = sum("nodeName" in each["spec"] for each in pods)
            assert (len(pods), placed) == (replicas, min(replicas, room))
            return [replicas - placed]

        return wait_for(refused, timeout=60)[0]

    def wanted_by_daemon_sets(self, namespace):
        found = self.api.list("DaemonSet", namespace)
        return {e["metadata"]["name"]: e["status"]["desiredNumberScheduled"] for e in found}

    def placeable(self, namespace, specs):
        """Return the keys of the specs for which a new Pod gets a Node."""
        copies = {f"copy-{next(self.serial)}": key for key in specs}
        placed = set()
        # A copy may be evicted again a second after it is placed.
        with self.api.watch("Pod", namespace) as watch:

            def decided():
                refused = set()
                for _, copy in list(watch.events):
                    name, conditions = (
                        copy["metadata"]["name"],
                        copy["status"].get("conditions", ()),
                    )
                    placed.update([name] if copy["spec"].get("nodeName") else [])
                    refused.update(name for c in conditions if c.get("reason") == "Unschedulable")
                return copies.keys() <= placed | refused

            for name, key in copies.items():
                self.api.create(a_pod(name, namespace=namespace) | {"spec": specs[key]})
            wait_for(decided, timeout=60)
        self.remove(namespace, "pods", "!app,!original")
        return {copies[name] for name in placed & copies.keys()}

    def remove(self, namespace, plural, selector=""):
        root = {"pods": "/api/v1", "cronjobs": "/apis/batch/v1"}.get(plural, "/apis/apps/v1")
        self.api.request(
            "DELETE", f"{root}/namespaces/{namespace}/{plural}?labelSelector={selector}"
        )


@pytest.mark.heavy
def test_the_scheduler_and_the_controller_manager_agree_with_the_plan(fleet, cli, run):
    judges, api, seen = Judges(fleet), fleet.workload.api, Counter()
    for name in NODES:
        judges.add_node(name)
    fleet.workload.start_scheduler()
    fleet.workload.start_controller_manager()
    # These edits harm Pods on purpose, and the judges must see them made.
    fleet.apply_budget("workloads", SYSTEM, maxDisruptedNodes="100%")
    run()

    for seed in SEEDS:
        rng, namespace = random.Random(seed), f"s{seed}"
        # A NoExecute taint here would keep Pods with short tolerations coming and going.
        before = [random_policy(rng, node, EFFECTS[1:]) for node in NODES]
        after = [random_policy(rng, node, EFFECTS[:2]) for node in NODES]
        cordoned = rng.random() < 0.3
        fleet.edit_node(NODES[0], {"spec": {"unschedulable": cordoned}})
        labels = [pair for each in before for pair in each["spec"]["labels"].items()]
        before[-1]["spec"]["labels"] |= DOOMED
        after[-1]["spec"]["labels"] |= NEW
        room = {name: rng.randint(1, 3) for name in NODES}
        for name, old, new in zip(NODES, before, after, strict=True):
            api.patch("Node", name, {"status": judges.room(room[name])}, subresource="status")
            old["spec"]["labels"] |= ROOMY
            new["spec"]["labels"] |= ROOMY if name == NODES[1] or rng.random() < 0.3 else {}
        replicas = sum(room.values()) - rng.randint(0, 3)
        judges.apply(before)
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        objects = [*random_workloads(rng, namespace, labels), *certain_victims(namespace)]
        objects.append(hungry(namespace, replicas))
        for obj in (each for each in objects if each["kind"].startswith("PersistentVolume")):
            api.create(obj)
        claims = lambda namespace=namespace: api.list("PersistentVolumeClaim", namespace)  # noqa: E731
        wait_for(lambda: all(each["status"]["phase"] == "Bound" for each in claims()), timeout=60)  # noqa: B023
        for obj in (each for each in objects if not each["kind"].startswith("PersistentVolume")):
            obj["metadata"]["labels"] = {"original": ""}
            api.create(obj)
        judges.catch_up(namespace)
        pods = judges.judged(namespace)
        specs = probes(
            pods, [each for each in objects if each["kind"] in ("CronJob", "StatefulSet")]
        )
        fitted, wanted = judges.placeable(namespace, specs), judges.wanted_by_daemon_sets(namespace)

        uncordoned = past_cordons(specs, pods) if cordoned else {}
        fitted_then = judges.placeable(namespace, uncordoned)

        impact = cli.json("plan", files=after, code=1)["impact"]
        later = [each for each in impact if "once its Nodes are uncordoned" in each["reason"]]
        impact = [each for each in impact if each not in later]
        judges.apply(after)
        with api.watch("Pod", namespace) as watch:
            judges.catch_up(namespace)
            since = [*api.list("Pod", namespace), *(pod for _, pod in list(watch.events))]
        left = {each["metadata"]["uid"] for each in api.list("Pod", namespace)}
        fits, wants = judges.placeable(namespace, specs), judges.wanted_by_daemon_sets(namespace)

        named = {(e["kind"], e["name"]) for e in impact if e["effect"] == "Unschedulable"}
        lost_then = fitted_then - judges.placeable(namespace, uncordoned) - named
        assert {(each["kind"], each["name"]) for each in later} == lost_then, f"seed {seed}"

        lost, happened = fitted - fits, Counter()
        gone = {name for name in wanted if wanted[name] and not wants[name]}
        for pod in pods:
            uid, (kind, name) = pod["metadata"]["uid"], owner_of(pod)
            # A Pending Pod may be placed by the change, and only then be evicted.
            evicted = uid not in left and "nodeName" in pod["spec"]
            happened[kind, name, "Evicted"] += evicted
            if kind == "DaemonSet":
                stranded = name in gone or (uid in left and (uid, "anywhere") in lost)
                happened[kind, name, "Unschedulable"] += stranded
                continue
            happened[kind, name, "Unschedulable"] += (uid, "anywhere") in lost
            if (uid, "here") in lost and (uid, "anywhere") in fits and not evicted:
                happened[kind, name, "Displaced"] += 1
                if name == "hungry":
                    api.delete("Pod", pod["metadata"]["name"], namespace)
        for name, _ in daemons(since) - daemons(pods):
            happened["DaemonSet", name, "Started"] += 1
        roomy = [
            e["metadata"]["name"] for e in after if ROOMY.items() <= e["spec"]["labels"].items()
        ]
        pending = judges.pending(namespace, replicas, sum(room[name] for name in roomy))
        happened["Deployment", "hungry", "Unschedulable"] += pending
        idle = {(*key, "Unschedulable"): 0 for key in lost if key[0] in KINDS}
        idle |= {("DaemonSet", name, "Unschedulable"): 0 for name in gone}

        predicted = {(each["kind"], each["name"], each["effect"]): each["pods"] for each in impact}
        assert predicted == idle | +happened, f"seed {seed}"
        for each in impact:
            if each["kind"] == "DaemonSet":
                nodes = {"before": wanted[each["name"]], "after": wants[each["name"]]}
                assert each["fittingNodes"] == nodes, f"seed {seed}"
        seen.update((kind, effect) for kind, _, effect in predicted)
        seen["no room"] += any("no room" in each["reason"] for each in impact)
        for plural in ("deployments", "replicasets", "daemonsets", "statefulsets", "cronjobs"):
            judges.remove(namespace, plural)
        wait_for(lambda ns=namespace: judges.remove(ns, "pods") or not api.list("Pod", ns))

    print(seen)
    assert seen["no room"]
    assert seen.keys() >= {
        *((kind, "Unschedulable") for kind in ("Pod", "Deployment", "DaemonSet", "CronJob")),
        *(("DaemonSet", "Evicted"), ("DaemonSet", "Started"), ("Deployment", "Displaced")),
    }
