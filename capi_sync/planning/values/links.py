"""How to get from an infrastructure machine to the host behind it."""

import re
from typing import NamedTuple

from capi_sync.api.field_path import canonical
from capi_sync.api.syntax import SUBDOMAIN_PATTERN

_KIND = "[A-Z][A-Za-z0-9]*"
LINK_PATTERN = rf"({_KIND})=({_KIND})\.([-a-z0-9]+\.{SUBDOMAIN_PATTERN})(:[^:,]+){{0,2}}"
"""The group has a dot, as a custom resource's does, so no link can lead to a Secret."""


class HostLink(NamedTuple):
    machine_kind: str
    kind: str
    group: str
    name_path: str = ""
    """Without one, the host is the object that the infrastructure machine owns."""
    namespace_path: str = ""


def parse_link(text: str) -> HostLink:
    found = re.fullmatch(LINK_PATTERN, text)
    if found is None:
        raise ValueError(
            f"{text[:200]!r} is not MACHINEKIND=KIND.GROUP[:NAMEPATH[:NAMESPACEPATH]], as in "
            "AcmeMachine=Server.acme.example.com:spec.serverName"
        )
    paths = (canonical(each.removeprefix(".")) for each in text.split(":")[1:])
    return HostLink(found[1], found[2], found[3], *paths)


BUILT_IN_LINKS = (
    "Metal3Machine=BareMetalHost.metal3.io:metadata.annotations['metal3.io/BareMetalHost']",
    "VSphereMachine=VSphereVM.infrastructure.cluster.x-k8s.io",
    "TinkerbellMachine=Hardware.tinkerbell.org:spec.hardwareName:status.targetNamespace",
)
