"""Warns of a Machine's or MachineDeployment's keys that will never reach a Node. Never denies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import ClassVar

from capi_sync import Review
from capi_sync.api.cluster_api import MachineTemplate, TemplateMeta
from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.meta import Model, Object, ObjectMeta
from capi_sync.cluster_api import Machine, MachineDeployment
from capi_sync.decision.keys import Key, KeyType
from capi_sync.decision.stock import ManagedKeys
from capi_sync.sources.policy.overlap import propagates
from capi_sync.sources.policy.prepared import PolicySet

_TEMPLATE: Path = ("spec", "template", "metadata")
_MISPLACED = "never reaches a Node from here. Move it to spec.template.metadata"


# These require nothing that the CRDs do not, since an unreadable object would be denied.

_DOMAINS: dict[str, tuple[str, ...]] = {
    "label": ("node-role.kubernetes.io", "node-restriction.kubernetes.io", "node.cluster.x-k8s.io"),
    "annotation": ("node.cluster.x-k8s.io",),
}
# Real domains that are as close to a managed one as a typo is.
_GENUINE = ("cluster.x-k8s.io", "node.kubernetes.io", "kubernetes.io")
_SIMILARITY = 0.9


class MachineKeys(Object):
    resource: ClassVar = Machine.resource

    metadata: ObjectMeta


class _DeploymentSpec(Model):
    template: MachineTemplate = MachineTemplate()


class DeploymentKeys(Object):
    resource: ClassVar = MachineDeployment.resource

    metadata: ObjectMeta
    spec: _DeploymentSpec = _DeploymentSpec()


@dataclass(frozen=True)
class MachineWebhook:
    managed: ManagedKeys
    policies: PolicySet

    async def validate_machine(self, review: Review[MachineKeys]) -> list[Finding]:
        old, new = review.old_object, review.object
        if new is None:
            return []
        added = _added(old.metadata if old else None, new.metadata)
        return list(self._near_misses(("metadata",), added, new.metadata.namespace))

    async def validate_deployment(self, review: Review[DeploymentKeys]) -> list[Finding]:
        old, new = review.old_object, review.object
        if new is None:
            return []
        template, namespace = new.spec.template.metadata, new.metadata.namespace
        added = _added(old.spec.template.metadata if old else None, template)
        findings = list(self._near_misses(_TEMPLATE, added, namespace))
        in_template = _keys(template)
        findings += [
            _warning(("metadata",), key, _MISPLACED)
            for key in _added(old.metadata if old else None, new.metadata)
            if self.managed.manages(*key) and key not in in_template
            if not self._propagated(key, namespace)
        ]
        return findings

    def _near_misses(self, path: Path, keys: list[Key], namespace: str) -> Iterator[Finding]:
        for key in keys:
            meant = not self.managed.manages(*key) and meant_domain(*key)
            if meant and not self._propagated(key, namespace):
                yield _warning(path, key, f"will not reach the Node. Did you mean {meant}/?")

    def _propagated(self, key: Key, namespace: str) -> bool:
        return any(
            propagates(policy, key)
            for policy in self.policies
            if policy.fleet_wide or policy.object.metadata.namespace == namespace
        )


def _keys(metadata: ObjectMeta | TemplateMeta) -> set[Key]:
    maps: Mapping[KeyType, Mapping[str, str]]
    maps = {"label": metadata.labels, "annotation": metadata.annotations}
    return {Key(key_type, name) for key_type, names in maps.items() for name in names}


def _added(old: ObjectMeta | TemplateMeta | None, new: ObjectMeta | TemplateMeta) -> list[Key]:
    """Only new keys are warned of, or each update by a controller would log the same."""
    return sorted(_keys(new) - (_keys(old) if old else set()))


def _warning(path: Path, key: Key, message: str) -> Finding:
    field = (*path, f"{key.type}s", key.name)
    return Finding(field, Reason.INVALID, message, "guardrail", "warning")


@lru_cache(maxsize=4096)
def meant_domain(key_type: KeyType, key: str) -> str | None:
    """Return the managed domain that an unmanaged key's domain just misses."""
    domain = key.partition("/")[0].lower()
    if domain in _GENUINE or len(domain) > 253:
        return None
    # Cluster API's providers have domains such as `aws.cluster.x-k8s.io`.
    provider, _, parent = domain.partition(".")
    if parent == "cluster.x-k8s.io" and _similarity(provider, "node") < 0.7:
        return None
    spellings = {domain, domain.replace("x-k8s.io", "k8s.io").replace("k8s.io", "kubernetes.io")}
    spellings.add(domain.replace("kubernetes.io", "x-k8s.io"))
    for managed in _DOMAINS[key_type]:
        if (
            domain.endswith(f".{managed}")
            or domain.startswith(f"{managed}.")
            or any(_similarity(each, managed) >= _SIMILARITY for each in spellings)
        ):
            return managed
    return None


def _similarity(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
