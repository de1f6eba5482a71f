"""What each Node should carry, worked out with none of the product's code."""

from dataclasses import dataclass, field

MANAGED = [f"node.cluster.x-k8s.io/k{number}" for number in range(3)]
LABELS = [*MANAGED, "example.com/p0", "example.com/p1"]
TAINTS = ["example.com/t0:NoSchedule", "example.com/t1:NoSchedule"]
FEATURE = "feature.node.kubernetes.io/gpu"
OURS = {*LABELS, *TAINTS, FEATURE}


@dataclass
class Policy:
    priority: int
    cluster: str | None
    role: str | None
    """Of the Machines that it selects."""
    zone: str | None
    """Of the Nodes that it selects."""
    keys: dict = field(default_factory=dict)


@dataclass
class Host:
    """A Node with its Machine, and its NodeFeature if it has one."""

    cluster: str
    name: str
    role: str
    zone: str
    card: str | None
    labels: dict = field(default_factory=dict)
    kept: dict | None = None
    """While the Machine is gone: the keys that it and its MachineDeployment gave."""


@dataclass
class Model:
    hosts: dict = field(default_factory=dict)
    templates: dict = field(default_factory=dict)
    policies: dict = field(default_factory=dict)
    rule_cards: list = field(default_factory=lambda: ["a"])
    rule_value: str = "v0"

    def from_machine(self, host):
        return self.templates[host.cluster] | host.labels

    def wanted(self, host):
        keys = {FEATURE: self.rule_value} if host.card in self.rule_cards else {}
        role = host.role if host.kept is None else None
        ranked = sorted(self.policies.items(), key=lambda item: (-item[1].priority, item[0]))
        for _, policy in reversed(ranked):
            selectors = (
                (policy.cluster, host.cluster),
                (policy.role, role),
                (policy.zone, host.zone),
            )
            if all(asked in (None, found) for asked, found in selectors):
                keys |= policy.keys
        return keys | (self.from_machine(host) if host.kept is None else host.kept)
