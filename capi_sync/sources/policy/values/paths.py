"""Which fields of a provider's object a policy may read.

These objects can hold bootstrap data and keys, and a policy's author may not be allowed to see
them. So only what is known to be harmless is open.
"""

from collections.abc import Sequence

from capi_sync.api.field_path import Steps, canonical, parse_path
from capi_sync.api.syntax import compile_pattern

OPEN_SPEC_PATHS = frozenset(
    f"spec.{path}"
    for paths in {
        "AWS": "instanceType instanceID ami.id marketType placementGroupName hostID",
        "Azure": "vmSize spotVMOptions image.computeGallery.version image.marketplace.sku",
        "Docker": "customImage backend.docker.customImage",
        "GCP": "provisioningModel preemptible image",
        "KubeVirt": "virtualMachineTemplate.spec.instancetype.name",
        "Metal3": "failureDomain image.url",
        "Proxmox": "pool templateID network.zone",
        "Tinkerbell": "hardwareName metadata.manufacturer.slug metadata.facility.facility_code "
        "metadata.facility.plan_slug",
        "vSphere": "template numCPUs memoryMiB datacenter datastore resourcePool className "
        "imageName",
    }.values()
    for path in paths.split()
)


def is_open(path: str) -> bool:
    steps: Steps = parse_path(path)
    label = len(steps) == 3 and steps[:2] == ("metadata", "labels")
    return label or steps[0] == "status" or canonical(path) in ("metadata.name", *OPEN_SPEC_PATHS)


class AllowedPaths:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self.patterns = tuple(patterns)
        self._compiled = [compile_pattern(each) for each in patterns]

    def admits(self, path: str) -> bool:
        """Whether `--allow-field-paths` matches a path in its one spelling."""
        return any(each.search(path) for each in self._compiled)

    def refusal(self, path: str) -> str | None:
        if is_open(path) or self.admits(canonical(path)):
            return None
        return (
            f"{path} may hold a secret, so it is not read. Use metadata.name, a label or a field "
            "of status, or admit it with --allow-field-paths"
        )
