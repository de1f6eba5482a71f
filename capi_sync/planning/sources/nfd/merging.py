"""All of one Node's NodeFeatures as one set of features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from capi_sync.api.nfd import NodeFeature

Values = Mapping[str, str]


@dataclass(slots=True)
class Merged:
    flags: dict[str, Values] = field(default_factory=dict)
    attributes: dict[str, Values] = field(default_factory=dict)
    instances: dict[str, Sequence[Values]] = field(default_factory=dict)


def in_order(objects: Iterable[NodeFeature], own_namespace: str) -> list[NodeFeature]:
    """Later ones win, so another party's object can correct what NFD's agent found."""

    def rank(obj: NodeFeature) -> tuple[bool, str, str]:
        return obj.metadata.namespace != own_namespace, obj.metadata.name, obj.metadata.namespace

    return sorted(objects, key=rank)


def merge(objects: Iterable[NodeFeature]) -> Merged:
    """Elements are copied only where two objects have the same feature."""
    merged = Merged()
    for obj in objects:
        features = obj.spec.features
        for into, new in ((merged.flags, features.flags), (merged.attributes, features.attributes)):
            for name, elements in new.items():
                into[name] = {**into[name], **elements} if name in into else elements
        for name, instances in features.instances.items():
            merged.instances[name] = (*merged.instances.get(name, ()), *instances)
    return merged
