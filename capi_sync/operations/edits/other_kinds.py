"""The objects in the files that the plan does not apply, and which of them may change keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.cluster_secret import CLUSTER_LABEL, SUFFIX, ClusterSecret
from capi_sync.api.infrastructure import INVENTORY_LABEL
from capi_sync.api.meta import Object, ObjectKey, Resource
from capi_sync.api.nfd import NodeFeature
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.templates import ControlPlane, of_kind
from capi_sync.decision.context import Workload
from capi_sync.decision.intent import source_name
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.edits.apply import EDITABLE, Edit, Outcome
from capi_sync.sources.policy.values.fields import STATUS, Fields, keeping
from capi_sync.sources.policy.values.providers import TABLES, Listing

_KUSTOMIZATION = "kustomize.config.k8s.io", "Kustomization"
_HELM_RELEASE = "helm.toolkit.fluxcd.io", "HelmRelease"
_RELEASE_LABELS = "helm.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name"
_ONLY_LISTING = {"apiVersion", "kind", "metadata", "resources", "bases", "sortOptions"}


class Other(NamedTuple):
    group: str
    kind: str
    key: ObjectKey
    file: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.kind} {self.key.name if self.is_node else self.key}"

    @property
    def is_node(self) -> bool:
        return (self.group, self.kind) == ("", "Node")

    @property
    def is_features(self) -> bool:
        return (self.group, self.kind) == (NodeFeature.resource.group, NodeFeature.resource.kind)

    @property
    def rewrites(self) -> list[str]:
        """The fields with which a kustomization edits or generates objects."""
        fields = self.file if (self.group, self.kind) == _KUSTOMIZATION else {}
        return sorted(str(name) for name in fields if fields[name] and name not in _ONLY_LISTING)


def control_planes(others: Sequence[Other], fleet: Fleet, outcome: Outcome) -> Iterator[Edit]:
    """Yield the objects that only a Cluster's `controlPlaneRef` shows to be control planes."""
    named = {(e.key.namespace, e.spec.control_plane_ref) for e in fleet.inventory.of(Cluster)}
    for each in others:
        if (each.key.namespace, (each.group, each.kind, each.key.name)) in named:
            model = of_kind(ControlPlane, each.group, each.kind)
            placed = {**each.file, "metadata": each.file["metadata"] | each.key._asdict()}
            try:
                yield Edit(model.model_validate(placed), each.file)
            except ValidationError:
                outcome.unjudged[str(each)] = "it does not follow the contract for control planes"


def check_others(others: Sequence[Other], fleet: Fleet, outcome: Outcome) -> None:
    """Call this once the fleet has the files' policies, and all that those read."""
    read = fleet.wanted().fields if others else {}
    tables = {
        ObjectKey(policy.object.metadata.namespace, lookup.config_map)
        for policy in fleet.policies
        for _, lookup in policy.lookups
    }
    for each in others:
        if each.is_node:
            outcome.unjudged[str(each)] = "the plan does not apply Nodes"
        elif each.rewrites:
            why = f"it has `{each.rewrites[0]}`, so the files are not what is applied"
            outcome.unjudged["a kustomization"] = why
        elif each.is_features and fleet.settings.features:
            outcome.unjudged[str(each)] = other_features(each)
        elif (each.group, each.kind) == ("", "Secret"):
            _check_secret(each, fleet, outcome)
        elif (each.group, each.kind) == TABLES[1:]:
            if each.key in tables:
                why = f"a policy can read its table only if it has the label {INVENTORY_LABEL}"
                listing = fleet.providers.listings.get(TABLES)
                if listing and listing.store.get(each.key):
                    outcome.unjudged[str(each)] = why
                else:
                    outcome.warnings.append(f"skipped {each}: {why}")
        else:
            for kind, fields in read.items():
                listing = fleet.providers.listings.get(kind)
                is_source = kind[1:] == each[:2] and kind.role != "InfrastructureCluster"
                if is_source and listing and (paths := _edited(each, listing, fields, fleet)):
                    outcome.unjudged[str(each)] = f"it differs in {paths[0]}, which a policy reads"


def check_releases(
    others: Sequence[Other], given: Iterable[Object], fleet: Fleet, outcome: Outcome
) -> None:
    """Flux labels what a HelmRelease has made. If the files lack that, nobody has rendered it."""
    releases = {each.key: each for each in others if (each.group, each.kind) == _HELM_RELEASE}
    if not releases:
        return
    rendered = {source_name(each) for each in given}
    models: list[type[Any]] = [NodeLabelPolicy, NodeChangeBudget, *EDITABLE]
    for live in (each for model in models for each in fleet.inventory.of(model)):
        key = ObjectKey(*(live.metadata.labels.get(name, "") for name in _RELEASE_LABELS))
        if key in releases and source_name(live) not in rendered:
            why = f"it makes {live.resource.kind} {live.key}, and the plan does not run Helm"
            outcome.unjudged.setdefault(str(releases[key]), why)


def _check_secret(other: Other, fleet: Fleet, outcome: Outcome) -> None:
    key = other.key._replace(name=other.key.name.removesuffix(SUFFIX))
    live = fleet.inventory.of(Cluster).get(key) if key != other.key else None
    try:
        given = {name: each for name, each in other.file["metadata"].items() if each is not None}
        secret = ClusterSecret.model_validate({"metadata": given | other.key._asdict()})
    except (ValidationError, KeyError, AttributeError):
        secret = None
    new = secret.as_cluster() if secret else None
    if live and live.from_secret:
        if not new or (new.metadata.labels, new.paused) != (live.metadata.labels, live.paused):
            why = f"its labels or its pause differ from those of the cluster {key}"
            outcome.unjudged[str(other)] = f"the plan does not apply Secrets, and {why}"
    elif new and not live:
        outcome.warnings.append(
            f"the cluster {key} is new or not served, so the plan has no Node of it"
        )
    elif secret and CLUSTER_LABEL in secret.metadata.labels and (warning := secret.warning):
        outcome.warnings.append(warning)


def _edited(other: Other, listing: Listing, fields: Fields, fleet: Fleet) -> list[str]:
    """Return the paths that policies read, and at which the file is not as the live object."""
    key = other.key if listing.namespaced else ObjectKey("", other.key.name)
    if (live := listing.store.get(key)) is None:
        return []
    resource = Resource(other.group, ("v1",), other.kind, other.kind)
    try:
        new = keeping(resource, fields, fleet.settings.allow_field_paths).model_validate(other.file)
    except (ValidationError, AttributeError):
        return ["metadata"]
    return sorted(
        path
        for path in live.kept.keys() | new.kept.keys()
        if path in fields.paths or path.startswith(tuple(fields.starts))
        if not path.startswith(STATUS) and live.kept.get(path) != new.kept.get(path)
    )


def other_features(other: Other) -> str:
    return f"the plan does not apply NodeFeatures, and the live {other.key} is missing or differs"


def same_features(other: Other, workload: Workload) -> bool | None:
    """Return None if the cluster has no NodeFeature of that name."""
    if (live := workload.of(NodeFeature).get(other.key)) is None:
        return None
    try:
        new = NodeFeature.model_validate(other.file)
    except ValidationError:
        return False
    return (new.node_name, new.spec.model_dump()) == (live.node_name, live.spec.model_dump())
