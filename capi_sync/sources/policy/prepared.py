"""The policies in force, each prepared once per version, in the order in which they win.

Which policies select a Cluster is remembered, until a policy changes or the Cluster has a new
version.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from capi_sync.api.cluster_api import DELETE_FOR_MOVE_ANNOTATION, Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import generation_of
from capi_sync.api.policy import (
    PROVIDER_KINDS,
    LabelFrom,
    Lookup,
    NodeLabelPolicy,
    PolicySpec,
    Rollout,
)
from capi_sync.api.selector import LabelSelector
from capi_sync.decision.context import NodeContext
from capi_sync.decision.intent import Keep, State, source_name
from capi_sync.decision.keys import Key
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.decision.source import SelectedLabels
from capi_sync.sources.policy.values.fields import Fields, fields_read
from capi_sync.sources.policy.values.providers import Providers

_MOST_ANSWERS = 256


def policy_name(key: ObjectKey) -> str:
    """Return what a ledger calls the policy."""
    return f"{NodeLabelPolicy.resource.kind}/{key}"


def is_policy(name: str) -> bool:
    return name.startswith("NodeLabelPolicy/")


class EffectiveMode(Enum):
    """What a policy does now: its mode, together with how far it is created or deleted."""

    ENFORCE = auto()
    DRY_RUN = auto()
    PAUSED = auto()
    STARTING = auto()
    """It has no finalizer yet. A key written now could outlive it."""
    DELETE = auto()
    ORPHAN = auto()


GOING = EffectiveMode.DELETE, EffectiveMode.ORPHAN


def effective_mode(policy: NodeLabelPolicy, *, uninstalling: bool | None = False) -> EffectiveMode:
    """`uninstalling` is None until a live read has shown why a policy is being deleted."""
    spec, moving = policy.spec, DELETE_FOR_MOVE_ANNOTATION in policy.metadata.annotations
    if policy.metadata.deletion_timestamp is None:
        if spec.mode == "DryRun":
            return EffectiveMode.DRY_RUN
        return (
            EffectiveMode.ENFORCE if spec.mode == "Enforce" and not moving else EffectiveMode.PAUSED
        )
    if moving or uninstalling or spec.deletion_policy == "Orphan" or spec.mode == "DryRun":
        return EffectiveMode.ORPHAN
    return (
        EffectiveMode.PAUSED
        if uninstalling is None or spec.mode == "Paused"
        else EffectiveMode.DELETE
    )


@dataclass(frozen=True, eq=False, slots=True)
class Policy:
    name: str
    """Its name as a source."""
    object: NodeLabelPolicy
    spec: PolicySpec
    mode: EffectiveMode
    in_system_namespace: bool
    fixed: Mapping[Key, str | Keep]
    """The keys that are the same on every Node."""
    protected: ProtectedKeys
    providers: Providers
    reads: Mapping[str, Fields]
    """By `kind`, what it reads from providers' objects."""
    refused_paths: Mapping[str, str]
    lookups: Sequence[tuple[LabelFrom, Lookup]]

    @property
    def version(self) -> tuple[str, int]:
        return generation_of(self.object)

    @property
    def fleet_wide(self) -> bool:
        return self.spec.all_namespaces and self.in_system_namespace

    @property
    def rank(self) -> tuple[bool, int, str]:
        return not self.fleet_wide, -self.spec.priority, self.object.metadata.name

    @property
    def limited(self) -> bool:
        rollout = self.spec.rollout or Rollout()
        return rollout.batch_size is not None or rollout.max_disrupted_nodes is not None

    def may_reach(self, cluster: Cluster) -> bool:
        """Whether any spec of this policy could select the Cluster."""
        namespace = self.object.metadata.namespace
        return self.in_system_namespace or cluster.metadata.namespace == namespace

    def cluster_mismatch(self, cluster: Cluster) -> str | None:
        if not self.fleet_wide and cluster.metadata.namespace != self.object.metadata.namespace:
            return "the Cluster is in another namespace"
        unmet = self.spec.cluster_selector.unmet(cluster.selectable_labels)
        return f"clusterSelector wants {unmet}" if unmet else None

    def node_mismatch(self, context: NodeContext, labels: SelectedLabels) -> str | None:
        if (selector := self.spec.machine_selector) is not None:
            if context.machine is None:
                return "machineSelector is set, and the Node has no Machine"
            if unmet := selector.unmet(context.machine.metadata.labels):
                return f"machineSelector wants {unmet}"
        if (selector := self.spec.node_selector) is None:
            return None
        if unmet := selector.unmet(labels.all):
            return f"nodeSelector wants {unmet}"
        if unmet := selector.unmet(labels.visible):
            return f"nodeSelector wants {unmet}, and does not see labels that a policy created"
        return None


def prepare(
    policy: NodeLabelPolicy, mode: EffectiveMode, protected: ProtectedKeys, providers: Providers
) -> Policy:
    spec = policy.spec
    values = {
        **{Key("label", name): value for name, value in spec.labels.items()},
        **{Key("annotation", name): value for name, value in spec.annotations.items()},
        **{Key("taint", taint.id): taint.value for taint in spec.taints},
    }
    fixed = {
        key: Keep(State.REJECTED, refusal) if (refusal := protected.refusal(key)) else value
        for key, value in values.items()
    }
    system = policy.metadata.namespace == providers.settings.system_namespace
    refused = {
        label.field_path: why
        for label in spec.labels_from
        if label.kind in PROVIDER_KINDS and (why := providers.allowed.refusal(label.field_path))
    }
    reads = fields_read(spec, providers.allowed)
    lookups = [(label, label.lookup) for label in spec.labels_from if label.lookup]
    own = source_name(policy), policy, spec, mode, system, fixed
    return Policy(*own, protected, providers, reads, refused, lookups)


def flaws(policy: Policy) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield the path and message of each mistake that the schema cannot see."""
    spec = policy.spec
    if spec.all_namespaces and not policy.fleet_wide:
        message = (
            "allNamespaces is honoured only in capi-sync's system namespace, so this policy "
            "reaches only its own. Move the policy, or remove the field"
        )
        yield ("spec", "allNamespaces"), message
    keys: list[tuple[tuple[str | int, ...], Key]] = [
        *((("labels", name), Key("label", name)) for name in spec.labels),
        *((("labelsFrom", i, "key"), Key("label", e.key)) for i, e in enumerate(spec.labels_from)),
        *((("annotations", name), Key("annotation", name)) for name in spec.annotations),
        *((("taints", i, "key"), Key("taint", each.id)) for i, each in enumerate(spec.taints)),
    ]
    for path, key in keys:
        if refusal := policy.protected.refusal(key):
            yield ("spec", *path), f"{key}: {refusal}"
    for index, label in enumerate(spec.labels_from):
        if label.kind in PROVIDER_KINDS and (why := policy.refused_paths.get(label.field_path)):
            yield ("spec", "labelsFrom", index, "fieldPath"), why
    copied = spec.propagate
    only_providers = copied and set(copied.from_) <= set(PROVIDER_KINDS)
    if (
        copied
        and only_providers
        and copied.annotation_prefixes
        and not policy.providers.allowed.patterns
    ):
        message = (
            "the annotations of a provider's object may hold a secret, so they are not copied. "
            "Admit them with --allow-field-paths"
        )
        yield ("spec", "propagate", "annotationPrefixes"), message


class Selecting:
    """The policies whose clusterSelector matches one Cluster, winners first."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        self._policies = list(policies)
        self.node_keys = _keys(each.spec.node_selector for each in self._policies)
        self._machine_keys = _keys(each.spec.machine_selector for each in self._policies)
        self._known: dict[object, dict[Policy, str | None]] = {}

    def __iter__(self) -> Iterator[Policy]:
        return iter(self._policies)

    def depends_on_machine(self, key: Key) -> bool:
        """Whether a policy may give this key, or not, by what a Node's Machine or group says."""
        named, prefixes = self._conditional
        return key in named or key.name.startswith(prefixes.get(key.type, ()))

    @cached_property
    def _conditional(self) -> tuple[set[Key], dict[str, tuple[str, ...]]]:
        named, labels, annotations = set[Key](), set[str](), set[str]()
        for policy in self:
            spec = policy.spec
            if spec.machine_selector or spec.node_selector or spec.propagate or spec.labels_from:
                named.update(policy.fixed, (Key("label", each.key) for each in spec.labels_from))
            if spec.propagate:
                labels.update(spec.propagate.label_prefixes)
                annotations.update(spec.propagate.annotation_prefixes)
        return named, {"label": tuple(labels), "annotation": tuple(annotations)}

    def mismatches(self, context: NodeContext, labels: SelectedLabels) -> dict[Policy, str | None]:
        """Nodes that agree in every label that a selector reads share one answer."""
        machine = context.machine
        read = (
            tuple((labels.visible.get(key), labels.hidden.get(key)) for key in self.node_keys),
            machine and tuple(map(machine.metadata.labels.get, self._machine_keys)),
        )
        if read not in self._known:
            if len(self._known) >= _MOST_ANSWERS:
                self._known.clear()
            self._known[read] = {each: each.node_mismatch(context, labels) for each in self}
        return self._known[read]


def _keys(selectors: Iterable[LabelSelector | None]) -> list[str]:
    return sorted({key for each in selectors if each for key, _, _ in each.requirements})


class PolicySet:
    def __init__(self, policies: Iterable[Policy] = ()) -> None:
        self._by_name = {policy.name: policy for policy in policies}
        self._by_cluster: dict[ObjectKey, tuple[Cluster, Selecting]] = {}

    def __iter__(self) -> Iterator[Policy]:
        return iter(sorted(self._by_name.values(), key=lambda policy: (policy.rank, policy.name)))

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> Policy | None:
        return self._by_name.get(name)

    def put(self, policy: Policy) -> None:
        self._by_name[policy.name] = policy
        self._by_cluster.clear()

    def remove(self, name: str) -> None:
        self._by_name.pop(name, None)
        self._by_cluster.clear()

    def forget_cluster(self, cluster: ObjectKey) -> None:
        self._by_cluster.pop(cluster, None)

    def selecting(self, cluster: Cluster) -> Selecting:
        cached = self._by_cluster.get(cluster.key)
        if cached is None or cached[0] is not cluster:
            selected = Selecting(each for each in self if each.cluster_mismatch(cluster) is None)
            self._by_cluster[cluster.key] = cached = cluster, selected
        return cached[1]
