"""The demo's steps. Each acts as a user would, and says which labels must then change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from capi_sync.cli.demo.fleet import POOL, Fleet

TIER = "node-restriction.kubernetes.io/tier"
OWNER = "node.cluster.x-k8s.io/owner"

Labels = Mapping[str, str | None]


@dataclass(frozen=True)
class Step:
    title: str
    action: str
    act: Callable[[Fleet], None]
    expect: Mapping[str, Labels]
    """By Node, the labels that must have this value, or be gone. All others must stay."""


def _label_template(labels: Labels) -> Callable[[Fleet], None]:
    patch = {"spec": {"template": {"metadata": {"labels": labels}}}}
    return lambda fleet: fleet.edit("MachineDeployment", "eu-gpu", patch)


def _share_a_node(fleet: Fleet) -> None:
    fleet.label_node("us-web-1", {OWNER: "alice"})
    fleet.edit("Machine", "us-web-1", {"metadata": {"labels": {POOL: None}}})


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
)
