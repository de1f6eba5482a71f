"""The demo's steps. Each acts as a user would, and says which labels must then change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from capi_sync.api import nfd
from capi_sync.cli.demo.fleet import INFRASTRUCTURE, NAMESPACE, NODES, POOL, DemoFleet
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError
from envtest import wait_for

TIER = "node-restriction.kubernetes.io/tier"
ZONE = "example.com/zone"
NVIDIA = "feature.node.kubernetes.io/nvidia-gpus"
OWNER = "node.cluster.x-k8s.io/owner"
RACK = "dc.example.com/rack"
SYSTEM = "capi-sync-system"
GPU_MACHINES = tuple(name for name, (_, pool) in NODES.items() if pool == "gpu")

Labels = Mapping[str, str | None]


@dataclass(frozen=True)
class Step:
    title: str
    action: str
    act: Callable[[DemoFleet], str | None]
    """Returns what there is to show beside the labels, such as a command's output."""
    expect: Mapping[str, Labels]
    """By Node, the labels that must have this value, or be gone. All others must stay."""
    writes_nothing: bool = False
    """No Node may change at all, so a label that goes and comes back fails the step too."""


def _label_template(labels: Labels) -> Callable[[DemoFleet], None]:
    patch = {"spec": {"template": {"metadata": {"labels": labels}}}}
    return lambda fleet: fleet.edit("MachineDeployment", "eu-gpu", patch)


def _share_a_node(fleet: DemoFleet) -> None:
    fleet.label_node("us-web-1", {OWNER: "alice"})
    fleet.edit("Machine", "us-web-1", {"metadata": {"labels": {POOL: None}}})


def _zone_policy(pool: str) -> dict[str, Any]:
    return {
        "apiVersion": "capi-sync.io/v1alpha1",
        "kind": "NodeLabelPolicy",
        "metadata": {"name": "gpu-zone", "namespace": NAMESPACE},
        "spec": {
            "clusterSelector": {},
            "machineSelector": {"matchLabels": {POOL: pool}},
            "labelsFrom": [{"key": ZONE, "kind": "Machine", "fieldPath": "spec.failureDomain"}],
        },
    }


def _wait_until_synced(fleet: DemoFleet) -> str:
    def found() -> str:
        policy = fleet.management.api.get("NodeLabelPolicy", "gpu-zone", NAMESPACE)
        current = [
            each
            for each in policy.get("status", {}).get("conditions", ())
            if each.get("observedGeneration") == policy["metadata"]["generation"]
        ]
        return next((each["message"] for each in current if each["reason"] == "Synced"), "")

    return f"Synced: {wait_for(found, message='the policy gpu-zone to be synced')}"


def _plan_and_apply(fleet: DemoFleet) -> str:
    shown = fleet.plan(policy := _zone_policy("gpu"))
    fleet.management.api.apply(policy)
    return f"$ capi-sync plan -f gpu-zone.yaml\n{shown}\n{_wait_until_synced(fleet)}"


def _held_change(fleet: DemoFleet) -> dict[str, Any]:
    def found() -> dict[str, Any]:
        changes = fleet.management.api.list("NodeChange", SYSTEM)
        return next((each for each in changes if each["status"]["phase"] == "Held"), {})

    return wait_for(found, message="a change to be held")


def _mistype_the_selector(fleet: DemoFleet) -> str:
    fleet.management.api.apply(_zone_policy("gup"))
    change = _held_change(fleet)
    name, status = change["metadata"]["name"], change["status"]
    held = f"The change {name} is held at {status['nodes']} Nodes."
    return "\n".join([held, f"It {status['why']}.", status["message"].replace("; ", ";\n")])


def _undo_the_typo(fleet: DemoFleet) -> str:
    name = _held_change(fleet)["metadata"]["name"]
    shown = fleet.command("undo", name, "--yes")
    return f"$ capi-sync undo {name} --yes\n{shown}\n{_wait_until_synced(fleet)}"


def _publish_hardware(fleet: DemoFleet) -> None:
    api, namespace = fleet.workloads["eu"].api, "node-feature-discovery"

    def add(kind: str, spec: dict[str, Any], **metadata: Any) -> None:
        api_version = nfd.NodeFeature.resource.api_version()
        api.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})

    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    for node, vendors in (("eu-gpu-1", ["10de", "10de"]), ("eu-gpu-2", ["1002"])):
        devices = {"elements": [{"attributes": {"vendor": vendor}} for vendor in vendors]}
        spec = {"features": {"instances": {"pci.device": devices}}}
        add("NodeFeature", spec, name=node, namespace=namespace, labels={nfd.NODE_NAME_LABEL: node})
    vendor = {"vendor": {"op": "In", "value": ["10de"]}}
    rule = {
        "name": "count",
        "labelsTemplate": "nvidia-gpus={{ len .pci.device }}",
        "matchFeatures": [{"feature": "pci.device", "matchExpressions": vendor}],
    }
    add("NodeFeatureRule", {"rules": [rule]}, name="nvidia")


def _read_the_rack(fleet: DemoFleet) -> None:
    fleet.add("BareMetalHost", "server-17", {RACK: "r1"}, "metal3.io/v1alpha1")
    fleet.add("Metal3Machine", "us-web-1", api_version=f"{INFRASTRUCTURE}/v1beta2")
    claim = {"metal3.io/BareMetalHost": f"{NAMESPACE}/server-17"}
    fleet.edit("Metal3Machine", "us-web-1", {"metadata": {"annotations": claim}})
    spec = {
        "clusterSelector": {"matchLabels": {"region": "us"}},
        "propagate": {"labelPrefixes": [RACK], "from": ["Host"]},
    }
    fleet.add("NodeLabelPolicy", "racks", api_version="capi-sync.io/v1alpha1", spec=spec)


def _move_the_host(fleet: DemoFleet) -> str:
    fleet.edit("BareMetalHost", "server-17", {"metadata": {"labels": {RACK: "r7"}}})
    return f"$ kubectl -n {NAMESPACE} label baremetalhost server-17 --overwrite {RACK}=r7"


def _schedule_a_pod(fleet: DemoFleet) -> str:
    plane = fleet.workloads["eu"]
    plane.start_scheduler()
    spec = {"nodeSelector": {TIER: "gold"}, "containers": [{"name": "train", "image": "train"}]}
    plane.api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "train"}, "spec": spec}
    )

    def refusal() -> str:
        conditions = plane.api.get("Pod", "train")["status"].get("conditions", ())
        return next((c["message"] for c in conditions if "selector" in c.get("message", "")), "")

    why = wait_for(refusal, message="the scheduler to find no Node with the label")
    fleet.edit("Machine", "eu-gpu-2", {"metadata": {"labels": {TIER: "gold"}}})
    node = wait_for(
        lambda: plane.api.get("Pod", "train")["spec"].get("nodeName"),
        message="the Pod to be scheduled",
    )
    return (
        f"Pod train is Pending: {why.partition('. ')[0]}.\n"
        f"$ kubectl -n {NAMESPACE} label machine eu-gpu-2 {TIER}=gold\n"
        f"Pod train is scheduled on {node}."
    )


def _strand_a_deployment(fleet: DemoFleet) -> str:
    """Not every platform has a controller manager to fetch, so this makes the Pods itself."""
    api, labels = fleet.workloads["eu"].api, {"app": "inference"}
    pod = {"nodeSelector": {ZONE: "eu-a"}, "containers": [{"name": "serve", "image": "serve"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    owners: list[dict[str, Any]] = []
    for kind in ("Deployment", "ReplicaSet"):
        metadata = {"name": "inference", "ownerReferences": owners}
        made = api.create(
            {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}
        )
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": "inference", "controller": True}
        owners = [owner | {"uid": made["metadata"]["uid"]}]
    for node in GPU_MACHINES:
        metadata = {"name": f"inference-{node}", "ownerReferences": owners}
        api.create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": pod | {"nodeName": node},
            }
        )
    policy = _zone_policy("gpu")
    policy["spec"]["labelsFrom"][0]["key"] = "topology.example.com/zone"
    shown = fleet.plan(policy)
    if "Unschedulable Deployment default/inference" not in shown:
        raise CommandError(f"the plan does not name the Deployment: {shown}", CHANGES_OR_INVALID)
    return f"$ capi-sync plan -f gpu-zone.yaml\n{shown.rstrip()}"


STEPS = (
    Step(
        "Labels arrive",
        "The manager starts. Each Machine has a pool label, and no Node has yet.",
        lambda _: None,
        {"eu-gpu-1": {POOL: "gpu"}, "eu-gpu-2": {POOL: "gpu"}, "us-web-1": {POOL: "web"}},
    ),
    Step(
        "A MachineDeployment gains a label",
        "The template of eu-gpu gets tier=gold. No Machine is replaced.",
        _label_template({TIER: "gold"}),
        {"eu-gpu-1": {TIER: "gold"}, "eu-gpu-2": {TIER: "gold"}},
    ),
    Step(
        "Drift is repaired",
        "Someone sets pool=oops on eu-gpu-1 and deletes its tier.",
        lambda fleet: fleet.label_node("eu-gpu-1", {POOL: "oops", TIER: None}),
        {"eu-gpu-1": {POOL: "gpu", TIER: "gold"}},
    ),
    Step(
        "A label is removed",
        "The template of eu-gpu drops the tier.",
        _label_template({TIER: None}),
        {"eu-gpu-1": {TIER: None}, "eu-gpu-2": {TIER: None}},
    ),
    Step(
        "Another writer's label survives",
        "Someone labels us-web-1 in a managed domain. Then its Machine drops the pool label.",
        _share_a_node,
        {"us-web-1": {POOL: None, OWNER: "alice"}},
    ),
    Step(
        "A host's rack becomes a label",
        "Metal3 has put us-web-1 on a host in rack r1. A policy copies that host's rack label.",
        _read_the_rack,
        {"us-web-1": {RACK: "r1"}},
    ),
    Step(
        "The label follows the host",
        "The host is moved to rack r7.",
        _move_the_host,
        {"us-web-1": {RACK: "r7"}},
    ),
    Step(
        "Hardware becomes a label",
        "NFD's agent reports each GPU Node's devices, and a NodeFeatureRule counts NVIDIA's.",
        _publish_hardware,
        {"eu-gpu-1": {NVIDIA: "2"}},
    ),
    Step(
        "A policy sets any key",
        "A team wants each GPU Node's zone as a label. It previews a policy, then applies it.",
        _plan_and_apply,
        {"eu-gpu-1": {ZONE: "eu-a"}, "eu-gpu-2": {ZONE: "eu-a"}},
    ),
    Step(
        "A Pending Pod is scheduled",
        "A Pod needs tier=gold, which no Node has. The real kube-scheduler waits for the label.",
        _schedule_a_pod,
        {"eu-gpu-2": {TIER: "gold"}},
    ),
    Step(
        "A plan names who would suffer",
        "A Deployment selects Nodes by the zone label. Someone proposes to rename that label.",
        _strand_a_deployment,
        {},
    ),
    Step(
        "A typo is held",
        "The selector becomes pool=gup, with no plan and no budget. The Pods keep their Nodes.",
        _mistype_the_selector,
        {},
        writes_nothing=True,
    ),
    Step(
        "The typo is undone",
        "One command puts the policy's earlier spec back, and the hold ends.",
        _undo_the_typo,
        {},
        writes_nothing=True,
    ),
)
