"""Imported policies change nothing, and would give bare Nodes exactly the keys of today."""

import asyncio
import copy
import re
from random import Random

import pytest

from capi_sync.api.cluster_api import Cluster, MachinePool
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.store import Unparsable
from capi_sync.cli.files.proposal import GivenFiles
from capi_sync.cli.options import Format
from capi_sync.cli.terminal import print_data
from capi_sync.operations.plan import preview
from capi_sync.operations.reader import every_cluster
from capi_sync.operations.stock.importing import import_keys
from capi_sync.operations.stock.policies import CannotImport
from tests.support.fleet import a_policy
from tests.support.in_memory import InMemory

POOL, HOSTNAME = "cluster.x-k8s.io/deployment-name", "kubernetes.io/hostname"
POOL_LABELS = [POOL, POOL, "cluster.x-k8s.io/control-plane", "eks.amazonaws.com/nodegroup", None]
VALUES = ["a", "b", "A", "", "007", "7", "true", "1e3", "y"]
LABELS, TAINTS = ["x.io/one", "x.io/One", "x.io/two"], ["x.io/one:NoSchedule", "x.io/t:NoExecute"]


class Made:
    def __init__(self):
        self.nodes, self.machines = {}, []

    def add(self, cluster, name, keys, pool="p", pool_label=POOL, namespace="fleet"):
        provider_id, labels, taints = f"x://{namespace}/{cluster}/{name}", {HOSTNAME: name}, []
        for key, value in keys.items():
            key, _, effect = key.partition(":")
            taints += [{"key": key, "value": value, "effect": effect}] if effect else []
            labels |= {} if effect else {key: value}
        if pool_label and pool_label.startswith("cluster."):
            metadata = {"name": f"{cluster}-{name}", "namespace": namespace}
            spec = {"clusterName": cluster, "providerID": provider_id}
            self.machines.append(
                {"metadata": metadata | {"labels": {pool_label: pool}}, "spec": spec}
            )
        elif pool_label:
            labels[pool_label] = pool
        node = {"metadata": {"name": name, "labels": labels}}
        node["spec"] = {"providerID": provider_id, "taints": taints}
        self.nodes.setdefault((namespace, cluster), []).append(node)
        return node

    def imported(self, *patterns, wanted=every_cluster, prepare=lambda _: None, **settings):
        prepare(reader := InMemory(self.nodes, self.machines, **settings))
        reader.load()
        return asyncio.run(import_keys(reader, patterns or ["x.io/*"], wanted))

    def keys(self, wanted):
        found = set()
        for (namespace, cluster), nodes in self.nodes.items():
            for node in nodes if wanted(cluster) else ():
                taints = {f"{e['key']}:{e['effect']}": e["value"] for e in node["spec"]["taints"]}
                for key, value in (node["metadata"]["labels"] | taints).items():
                    if key.startswith("x.io/"):
                        found.add((f"{namespace}/{cluster}", node["metadata"]["name"], key, value))
        return found

    def bare(self):
        nodes = copy.deepcopy(self.nodes)
        for node in (each for own in nodes.values() for each in own):
            labels, node["spec"]["taints"] = node["metadata"]["labels"], []
            node["metadata"]["labels"] = {k: v for k, v in labels.items() if "x.io" not in k}
        return nodes


def specs_of(result):
    return [each["spec"] for each in result.objects if "spec" in each]


def selected(result):
    """Return each policy's clusters, and its pools or hostnames."""

    def values(selector):
        listed = (v for each in selector.get("matchExpressions", ()) for v in each["values"])
        return ",".join([*selector.get("matchLabels", {}).values(), *listed])

    return sorted(
        (values(e["clusterSelector"]), values(e.get("machineSelector", e.get("nodeSelector", {}))))
        for e in specs_of(result)
    )


def made_of(layout, key="x.io/k"):
    """`eu/p/a=1` is the Node a of the pool p in the cluster eu, with the value 1."""
    made = Made()
    for each in layout.split():
        place, has, value = each.partition("=")
        cluster, pool, name = place.split("/")
        made.add(cluster, name, {key: value} if has else {}, pool, POOL if pool else None)
    return made


def a_fleet(random):
    """Each key is decided at a random level. Names of pools and of Nodes recur across clusters."""
    made = Made()

    def decided(keys, chance):
        chosen = (key for key in LABELS + TAINTS if random.random() < chance)
        return keys | {
            key: random.choice([*VALUES[: random.choice([2, 9])], None]) for key in chosen
        }

    for namespace in ["fleet", "other"][: random.randint(1, 2)]:
        of_namespace = decided({LABELS[0]: "a"}, 0.4)
        for cluster in ["eu", "us", "asia"][: random.randint(1, 3)]:
            of_cluster, names = decided(of_namespace, 0.2), iter(range(random.choice([0, 50]), 99))
            for pool in random.sample("pqr", random.randint(1, 3)):
                of_pool, label = decided(of_cluster, 0.2), random.choice(POOL_LABELS)
                chance = random.choice([0, 0, 0.1, 0.8])
                for _ in range(random.randint(1, 4)):
                    keys = {k: v for k, v in decided(of_pool, chance).items() if v is not None}
                    made.add(cluster, f"n{next(names)}", keys, pool, label, namespace)
    made.add("eu", "last", {LABELS[0]: "a"})
    return made


@pytest.mark.parametrize("seed", range(60))
def test_a_random_fleets_plan_is_empty(seed, tmp_path, capsys):
    made, skipped = a_fleet(Random(seed)), "us" if seed % 4 == 0 else ""
    result = made.imported(wanted=lambda cluster: cluster.metadata.name != skipped)
    print_data({"apiVersion": "v1", "kind": "List", "items": result.objects}, Format.YAML)
    (file := tmp_path / "policies.yaml").write_text(capsys.readouterr().out)

    def plan(nodes):
        proposal = GivenFiles.read([str(file)], recursive=False, prune=None).proposal("default")
        return asyncio.run(preview(InMemory(nodes, made.machines), proposal=proposal))

    found = plan(made.nodes)
    assert (found.changes, found.conflicts, found.warnings) == ([], [], [])
    added = {(e.cluster, e.node, e.key, e.new) for e in plan(made.bare()).changes}
    assert added == made.keys(lambda cluster: cluster != skipped)
    for spec in specs_of(result):
        assert spec["clusterSelector"] or not {"nodeSelector", "machineSelector"} & spec.keys()
        assert not any("default" in each for each in spec.get("labelsFrom", ()))


def test_each_key_goes_to_the_widest_level_that_fits():
    made = Made()
    for cluster in ("eu", "us"):
        for pool, number in ((pool, number) for pool in ("gpu", "cpu") for number in (1, 2)):
            keys = {"x.io/org": "acme", "x.io/site": cluster, "x.io/rack": f"r{number}"}
            keys |= {"x.io/gpu": "1", "x.io/gpu:NoSchedule": ""} if pool == "gpu" else {}
            made.add(cluster, f"{cluster}-{pool}-{number}", keys, f"{cluster}-{pool}")
    made.nodes["fleet", "eu"][0]["metadata"]["labels"]["x.io/odd"] = "1"
    result = made.imported()
    specs = {e["metadata"]["name"][:-9]: e.get("spec") for e in result.objects}
    assert list(specs) == [
        "all-nodes-nodes", "all-nodes", "site-eu", "site-us", "eu-gpu", "us-gpu",
        "odd-1-by-hostname",
    ]  # fmt: skip
    assert specs["site-eu"] == {
        "clusterSelector": {"matchLabels": {"capi-sync.io/cluster-name": "eu"}},
        "labels": {"x.io/site": "eu"},
        "conflictPolicy": "Adopt",
    }
    assert specs["eu-gpu"]["clusterSelector"] == specs["site-eu"]["clusterSelector"]
    assert specs["eu-gpu"]["machineSelector"] == {"matchLabels": {POOL: "eu-gpu"}}
    assert [each.split(",")[0] for each in result.warnings] == [
        "label x.io/odd goes by the Node's name on 1 Node",
        "label x.io/rack goes by the Node's name on 8 Nodes",
    ]


def test_a_node_without_a_hostname_gets_its_label_but_no_taint():
    made = Made()
    del made.add("eu", "a", {"x.io/l": "1", "x.io/t:NoSchedule": ""})["metadata"]["labels"][
        HOSTNAME
    ]
    made.add("eu", "b", {})
    assert "will say InvalidValue" in made.imported("x.io/l").warnings[0]
    with pytest.raises(CannotImport, match="no selector tells eu/a from the other Nodes"):
        made.imported("x.io/t")


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("x.io/teem", "no Node has a label or a taint 'x.io/teem'. Did you mean x.io/team"),
        (HOSTNAME, "label kubernetes.io/hostname is protected"),
        ("x.io/stock", "label x.io/stock is already managed, by Cluster API"),
        ("x.io/ours", "label x.io/ours is already managed, by NodeLabelPolicy/fleet/gone"),
        ("node-role.*", "label node-role.kubernetes.io/db is already managed, by Machine"),
    ],
)
def test_what_is_refused_is_named(pattern, words):
    made, role = Made(), "node-role.kubernetes.io/db"
    node = made.add("eu", "a", dict.fromkeys(["x.io/team", "x.io/stock", "x.io/ours", role], "1"))
    made.machines[0]["metadata"]["labels"][role] = "1"
    ledger = '{"version":1,"sources":{"NodeLabelPolicy/fleet/gone":{"labels":["x.io/ours"]}}}'
    node["metadata"]["annotations"] = {
        "cluster.x-k8s.io/labels-from-machine": "x.io/stock",
        "capi-sync.io/applied": ledger,
    }
    with pytest.raises(CannotImport, match=words):
        made.imported(pattern)


LABEL, TAINT = "x.io/k", "x.io/k:NoExecute"
GUESSED, ALONE = "will go to every later Node .* only one: eu/a\\.", "of one Node does not show"


@pytest.mark.parametrize(
    ("key", "layout", "wanted", "warning"),
    [
        (TAINT, "eu/p/a=1 eu/p/b=1 eu/q/c", [("eu", "p")], None),
        (TAINT, "eu/p/a=1 eu/q/b=1 us/q/c", [("eu", "")], None),
        (TAINT, "eu/p/a=1 us/p/b=1", [("", "")], None),
        (TAINT, "eu/p/a=1 eu/q/b", [("eu", "a")], ALONE),
        (TAINT, "eu/p/a=1 us/p/b", [("eu", "a")], ALONE),
        (TAINT, "eu//a=1", [("eu", "a")], ALONE),
        (LABEL, "eu/p/a=1 eu/q/b", [("eu", "p")], GUESSED),
        (LABEL, "eu/p/a=1 us/p/b", [("eu", "")], GUESSED),
        (LABEL, "eu//a=1", [("", "")], GUESSED),
        (LABEL, "eu/p/a=1 eu/q/b=1 us/q/c", [("eu", "")], None),
        (LABEL, "eu/p/a=1 eu/p/b", [("eu", "a")], "it differs within a pool"),
        (LABEL, "eu//a=1 eu//b", [("eu", "a")], "there is no pool to select"),
        (LABEL, "eu/p/a=1 eu/p/b=2 eu/p/c=", [("eu", "a,b"), ("eu", "c")], "on 3 Nodes"),
    ],
)
def test_which_later_nodes_a_key_reaches(key, layout, wanted, warning):
    result = made_of(layout, key).imported()
    assert selected(result) == wanted
    assert [bool(re.search(warning, each)) for each in result.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("label", "wanted"),
    [(None, "a,b"), ("eks.amazonaws.com/nodegroup", "p"), ("cluster.x-k8s.io/pool-name", "p")],
)
def test_a_machine_pool_without_machines(label, wanted):
    made = made_of("eu//a=1 eu//b=1 eu/q/c")
    nodes = made.nodes["fleet", "eu"][:2]
    for each in nodes if label else ():
        each["metadata"]["labels"][label] = "p"
    spec = {"clusterName": "eu", "providerIDList": [e["spec"]["providerID"] for e in nodes]}
    pool = MachinePool.model_validate(
        {"metadata": {"name": "p", "namespace": "fleet"}, "spec": spec | {"template": {}}}
    )
    result = made.imported(prepare=lambda reader: reader.fleet.inventory.of(MachinePool).put(pool))
    assert selected(result) == [("eu", wanted)]
    assert ["since it has no Machines" in each for each in result.warnings] == [True] * (not label)


US = Cluster.model_validate({"metadata": {"namespace": "fleet", "name": "us"}})


def pending(reader):
    reader.fleet.inventory.of(Cluster).put(US)
    reader.pending[ObjectKey("fleet", "us")] = "pending"


def unparsable(reader):
    reader.fleet.inventory.of(Cluster).put(Unparsable(US.metadata, "it is odd"))


@pytest.mark.parametrize(
    ("options", "clusters"),
    [
        ({}, ""),
        ({"watch_filter": "mine"}, "eu"),
        ({"prepare": lambda reader: reader.left_out.append("may not list Secrets")}, "eu"),
        ({"prepare": pending}, "eu"),
        ({"prepare": unparsable}, "eu"),
    ],
)
def test_a_namespace_is_selected_only_if_all_of_it_was_read(options, clusters):
    made = made_of("eu/p/a=1 eu/p/b=1")
    result = made.imported(wanted=lambda each: each.key != US.key, **options)
    assert selected(result) == [(clusters, "")]


def test_different_imports_share_no_name():
    made = Made()
    for cluster, name in ((cluster, name) for cluster in ("eu", "us") for name in "ab"):
        made.add(cluster, name, {"x.io/slot": name, "y.io/slot": name})

    def names(key, cluster):
        result = made.imported(key, wanted=lambda each: each.key.name == cluster)
        return [each["metadata"]["name"] for each in result.objects]

    found = [n for key in ("x.io/*", "y.io/*") for c in ("eu", "us") for n in names(key, c)]
    assert len(set(found)) == 8
    assert all(re.fullmatch("slot(-nodes)?-[0-9a-f]{8}", each) for each in found)
    assert names("x.io/*", "eu") == found[:2]


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("x.io/k", "is in the nodeSelector of NodeLabelPolicy/fleet/gpu"),
        ("karpenter.sh/nodepool", "is one that imported policies select Nodes by"),
        (HOSTNAME, "is one that imported policies select Nodes by"),
    ],
)
def test_a_label_that_policies_select_by_is_refused(key, words):
    selector = {"matchLabels": {"x.io/k": "1"}}
    policy = NodeLabelPolicy.model_validate(
        a_policy("gpu", labels={"y.io/gpu": "1"}, nodeSelector=selector)
    )
    with pytest.raises(CannotImport, match=f"label {key} {words}"):
        made_of("eu/p/a=1", key).imported(
            key,
            prepare=lambda reader: reader.fleet.inventory.of(NodeLabelPolicy).put(policy),
            allow_keys=("hostname",),
        )


@pytest.mark.parametrize("layout", ["eu/p/a=1 eu/p/b eu/p/c=2", "eu/p/a= eu/p/b"])
def test_a_shared_hostname_is_named_as_the_cause(layout):
    made = made_of(layout)
    made.nodes["fleet", "eu"][1]["metadata"]["labels"][HOSTNAME] = "a"
    with pytest.raises(CannotImport, match=r"tells eu/a from .* is another Node's too"):
        made.imported()
