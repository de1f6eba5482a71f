"""The collector's settings: which resources it collects, and where each names its Node."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic_settings import NoDecode

from capi_sync.api.setting_types import Flag, Grace, Period, items
from capi_sync.api.syntax import label_key_error, namespace_error, object_name_error

_NAME = ("metadata", "name")
_LABELS = ("metadata", "labels")
_FIELD_PATH = re.compile(r"[A-Za-z_][-\w]*(\.[A-Za-z_][-\w]*)*", re.ASCII)


@dataclass(frozen=True)
class NodeMapping:
    plural: str
    group: str
    path: tuple[str, ...]
    """To the Node's name in an object."""
    namespace: str = ""

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def selector(self) -> str:
        return self.path[2] if len(self.path) == 3 and self.path[:2] == _LABELS else ""

    @property
    def metadata_only(self) -> bool:
        return self.path[0] == "metadata"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.resource}" if self.namespace else self.resource


NFD_MAPPINGS = (
    NodeMapping("nodefeatures", "nfd.k8s-sigs.io", (*_LABELS, "nfd.node.kubernetes.io/node-name")),
    NodeMapping("noderesourcetopologies", "topology.node.k8s.io", _NAME),
)


def parse_mapping(text: str) -> NodeMapping:
    """Read `[NAMESPACE/]PLURAL[.GROUP]=name|label:KEY|field:PATH`, or raise ValueError."""
    what, _, how = text.partition("=")
    namespace, slash, resource = what.rpartition("/")
    try:
        if resource.lower() in ("node", "nodes"):
            raise ValueError("Nodes themselves are never collected. Name a per-node resource")
        if object_name_error(resource):
            raise ValueError(
                "name the resource by its lower-case plural and its group, with no version, "
                "as in csinodes.storage.k8s.io=name"
            )
        if slash and (error := namespace_error(namespace)):
            raise ValueError(error)
        plural, _, group = resource.partition(".")
        mapping = NodeMapping(plural, group, _path(how), namespace)
        if mapping.path == _NAME:
            _require_per_node(mapping)
        return mapping
    except ValueError as error:
        raise ValueError(f"{text!r}: {error}") from None


def _require_per_node(mapping: NodeMapping) -> None:
    """By name, every object that is not named after a Node is deleted.

    Anyone may make objects of Kubernetes' own kinds and of Cluster API's, for any purpose.
    """
    general = "." not in mapping.group or mapping.group.endswith("k8s.io")
    if not general or mapping in NFD_MAPPINGS or mapping.resource == "csinodes.storage.k8s.io":
        return
    if mapping.plural == "leases":
        if mapping.namespace != "kube-node-lease":
            raise ValueError(
                "this would delete the Leases that elect leaders. Only those of one namespace "
                "are named after Nodes: write kube-node-lease/leases.coordination.k8s.io=name"
            )
    elif mapping.namespace in ("", "default", "kube-system", "kube-public"):
        raise ValueError(
            f"this would delete all {mapping} that are not named after a Node. Use =label:KEY, "
            "or name a namespace that has only per-node objects of this kind"
        )


def needs_a_match(mapping: NodeMapping) -> bool:
    """Whether only the user's word says that the objects are named after Nodes."""
    known = ("csinodes.storage.k8s.io", "leases.coordination.k8s.io")
    return mapping.path == _NAME and mapping not in NFD_MAPPINGS and mapping.resource not in known


def with_nfd(extra: Iterable[NodeMapping]) -> tuple[NodeMapping, ...]:
    """Return NFD's mappings and `extra`, with no object covered twice, or raise ValueError."""
    mappings: list[NodeMapping] = []
    for new in dict.fromkeys((*NFD_MAPPINGS, *extra)):
        # Under two mappings, an object would go as soon as either missed its Node.
        if any(
            old.resource == new.resource and not (old.namespace and new.namespace)
            for old in mappings
        ) or str(new) in map(str, mappings):
            raise ValueError(f"{new} is collected already. Give each resource one mapping")
        mappings.append(new)
    return tuple(mappings)


def _path(how: str) -> tuple[str, ...]:
    way, _, argument = how.partition(":")
    if how == "name":
        return _NAME
    if way == "label":
        if error := label_key_error(argument):
            raise ValueError(error)
        return (*_LABELS, argument)
    if way == "field":
        if not _FIELD_PATH.fullmatch(argument):
            raise ValueError("write the field as names with dots between, such as spec.nodeName")
        return tuple(argument.split("."))
    raise ValueError(
        "say where an object names its Node: end with =name, =label:KEY or =field:PATH"
    )


def _mappings(value: object) -> tuple[NodeMapping, ...]:
    wanted = "a resource or a list of them, such as csinodes.storage.k8s.io=name"
    return with_nfd(map(parse_mapping, items(value, wanted)))


_RESOURCE = Flag(
    "Collect this besides NFD's two kinds. RESOURCE is [NAMESPACE/]PLURAL[.GROUP], and NODE is "
    "where an object names its Node: name, label:KEY or field:PATH.",
    "RESOURCE=NODE",
    "none",
)


class CollectorSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    dry_run: Annotated[bool, Flag("Say what would change, and write nothing anywhere.")] = False
    gc: Annotated[bool, Flag("Delete per-node objects whose Node is gone, everywhere.")] = False
    gc_interval: Annotated[Period, Flag("Between lists of each collected kind.", "DURATION")] = 3600
    gc_grace: Annotated[Grace, Flag("Objects younger than this stay.", "DURATION")] = 60
    gc_resource: Annotated[
        tuple[NodeMapping, ...], NoDecode, BeforeValidator(_mappings), _RESOURCE
    ] = NFD_MAPPINGS
