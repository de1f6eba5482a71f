"""All of one Node's NodeFeatures as one set of features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter

from capi_sync.api.nfd import Elements, NodeFeature

Values = Mapping[str, str]

_FORMS = {"flags": -1, "attributes": -2, "instances": -3}
_serial = attrgetter("serial")


@dataclass(slots=True)
class Merged:
    flags: dict[str, Values] = field(default_factory=dict)
    attributes: dict[str, Values] = field(default_factory=dict)
    instances: dict[str, Sequence[Values]] = field(default_factory=dict)
    serials: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By feature, what it was merged from. Nodes that agree in this have the same feature."""


def in_order(objects: Iterable[NodeFeature], own_namespace: str) -> list[NodeFeature]:
    """Later ones win, so another party's object can correct what NFD's agent found."""

    def rank(obj: NodeFeature) -> tuple[bool, str, str]:
        return obj.metadata.namespace != own_namespace, obj.metadata.name, obj.metadata.namespace

    return sorted(objects, key=rank)


def merge(objects: Iterable[NodeFeature]) -> Merged:
    """Elements are copied only where two objects have the same feature."""
    merged, parts = Merged(), dict[tuple[str, str], list[Elements]]()
    for obj in objects:
        features = obj.spec.features
        for form, new in (("flags", features.flags), ("attributes", features.attributes)):
            for name, elements in new.items():
                parts.setdefault((form, name), []).append(elements)
        for name, instances in features.instances.items():
            parts.setdefault(("instances", name), []).extend(instances)
    for (form, name), found in parts.items():
        if form == "instances":
            merged.instances[name] = found
        else:
            into = merged.flags if form == "flags" else merged.attributes
            into[name] = found[0] if len(found) == 1 else dict(chain(*map(dict.items, found)))
        serials = _FORMS[form], *map(_serial, found)
        merged.serials[name] = merged.serials.get(name, ()) + serials
    return merged
