"""The real kube-scheduler and kube-controller-manager do what `plan` says that they will.

Each seed makes random Nodes, workloads and policies, and then edits the policies. A Pod counts as
evicted if it is deleted, and as unschedulable if a copy of it is placed before the edit and not
after. A DaemonSet's Pod that is evicted gets no successor, so it is only that.
"""

import os
import random
from collections import Counter
from itertools import count

from tests.support.fleet import a_policy, wait_until_equal
from tests.support.pods import a_pod, a_volume, a_workload, affinity, claiming, need, term
from tests.support.waiting import wait_for

SEEDS = range(int(os.environ.get("JUDGED_FLEETS", "2")))
NODES, KEYS, VALUES = ["n0", "n1", "n2", "n3"], ["a", "b", "c"], ["1", "2", "10", "x"]
EFFECTS = ["NoExecute", "NoSchedule", "PreferNoSchedule"]
ROOM = {"allocatable": {"pods": "500"}}
DOOMED = {"doomed": "1"}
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
        name, kind = f"{namespace}-w{number}", ["Deployment", "Pod", "Pod", "DaemonSet"][number % 4]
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
        else:
            replicas = 2 if kind == "Deployment" else None
            yield a_workload(kind, name, None, namespace, replicas, **NOW, **spec)


def certain_victims(namespace):
    """The scheduler picks among Nodes by chance, so no random workload is sure to be hurt."""
    spec = {"nodeSelector": DOOMED, "tolerations": [{"operator": "Exists"}], **NOW}
    yield a_pod(f"{namespace}-pod", namespace=namespace, **spec)
    yield a_workload("Deployment", f"{namespace}-deployment", None, namespace, 1, **spec)
    yield a_workload("DaemonSet", f"{namespace}-daemons", None, namespace, None, **spec)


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


class Judges:
    def __init__(self, fleet):
        self.fleet, self.api, self.serial = fleet, fleet.workload.api, count()

    def add_node(self, name, *taints):
        self.fleet.add_node(name, {"kubernetes.io/hostname": name}, status=ROOM)
        self.fleet.edit_node(name, {"spec": {"taints": list(taints)}})  # It is ready now.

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

    def placeable(self, namespace, pods):
        """Return the UIDs of the Pods of which a new copy gets a Node."""
        copies = {f"copy-{next(self.serial)}": pod for pod in pods}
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

            for name, pod in copies.items():
                spec = {field: each for field, each in pod["spec"].items() if field != "nodeName"}
                self.api.create(a_pod(name, namespace=namespace) | {"spec": spec})
            wait_for(decided, timeout=60)
        self.remove(namespace, "pods", "!app,!original")
        return {copies[name]["metadata"]["uid"] for name in placed & copies.keys()}

    def remove(self, namespace, plural, selector=""):
        root = "/api/v1" if plural == "pods" else "/apis/apps/v1"
        self.api.request(
            "DELETE", f"{root}/namespaces/{namespace}/{plural}?labelSelector={selector}"
        )


def test_the_scheduler_and_the_controller_manager_agree_with_the_plan(fleet, cli, run):
    judges, api, seen = Judges(fleet), fleet.workload.api, Counter()
    for name in NODES:
        judges.add_node(name)
    fleet.workload.start_scheduler()
    fleet.workload.start_controller_manager()
    run()

    for seed in SEEDS:
        rng, namespace = random.Random(seed), f"s{seed}"
        # A NoExecute taint here would keep Pods with short tolerations coming and going.
        before = [random_policy(rng, node, EFFECTS[1:]) for node in NODES]
        after = [random_policy(rng, node, EFFECTS[:2]) for node in NODES]
        fleet.edit_node(NODES[0], {"spec": {"unschedulable": rng.random() < 0.3}})
        labels = [pair for each in before for pair in each["spec"]["labels"].items()]
        before[-1]["spec"]["labels"] |= DOOMED
        judges.apply(before)
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        objects = [*random_workloads(rng, namespace, labels), *certain_victims(namespace)]
        for obj in (each for each in objects if each["kind"].startswith("PersistentVolume")):
            api.create(obj)
        claims = lambda namespace=namespace: api.list("PersistentVolumeClaim", namespace)  # noqa: E731
        wait_for(lambda: all(each["status"]["phase"] == "Bound" for each in claims()), timeout=60)  # noqa: B023
        for obj in (each for each in objects if not each["kind"].startswith("PersistentVolume")):
            obj["metadata"]["labels"] = {"original": ""}
            api.create(obj)
        judges.catch_up(namespace)
        pods = judges.judged(namespace)
        fitted = judges.placeable(namespace, pods)

        impact = cli.json("plan", files=after, code=1)["impact"]
        judges.apply(after)
        judges.catch_up(namespace)
        left = {each["metadata"]["uid"] for each in api.list("Pod", namespace)}
        fits = judges.placeable(namespace, pods)

        happened = Counter()
        for pod in pods:
            uid, (kind, name) = pod["metadata"]["uid"], owner_of(pod)
            # A Pending Pod may be placed by the change, and only then be evicted.
            happened[kind, name, "Evicted"] += uid not in left and "nodeName" in pod["spec"]
            replaced = uid in left or kind != "DaemonSet"
            happened[kind, name, "Unschedulable"] += replaced and uid in fitted - fits
        predicted = {(each["kind"], each["name"], each["effect"]): each["pods"] for each in impact}
        assert predicted == +happened, f"seed {seed}"
        seen.update((kind, effect) for kind, _, effect in predicted)
        for plural in ("deployments", "replicasets", "daemonsets"):
            judges.remove(namespace, plural)
        wait_for(lambda ns=namespace: judges.remove(ns, "pods") or not api.list("Pod", ns))

    assert {"Evicted", "Unschedulable"} == {effect for _, effect in seen}
    assert {"Pod", "Deployment", "DaemonSet"} == {kind for kind, _ in seen}
