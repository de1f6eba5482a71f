"""The features that NFD v0.19.0's agent publishes, against which a rule's names are checked."""

from difflib import get_close_matches

_BY_DOMAIN = {
    "cpu": "coprocessor cpuid cstate model pstate rdt security sst topology",
    "fake": "attribute flag instance",
    "kernel": "config enabledmodule kvm loadedmodule selinux version",
    "local": "feature label",
    "memory": "hugepages numa nv swap",
    "network": "device virtual",
    "pci": "device",
    "rule": "matched",
    "storage": "block",
    "system": "dmiid name osrelease",
    "usb": "device",
}
FEATURES = [f"{domain}.{name}" for domain, names in _BY_DOMAIN.items() for name in names.split()]

_ELEMENTS = {
    "cpu.model": "family hypervisor id vendor_id",
    "kernel.version": "full major minor revision",
    "pci.device": "class device sriov_totalvfs subsystem_device subsystem_vendor vendor",
    "system.name": "nodename",
    "usb.device": "class device serial vendor",
}
"""For some of the features whose elements are the same on every Node."""


def feature_doubt(feature: str) -> str | None:
    """Anyone may publish a feature, so only one in NFD's domains or near its names is in doubt."""
    name = feature.lower()[:100]
    if name in FEATURES:
        return None
    own_domain = name.partition(".")[0] in _BY_DOMAIN
    close = get_close_matches(name, FEATURES, n=1, cutoff=0.6 if own_domain else 0.85)
    if not (own_domain or close):
        return None
    fix = f"Did you mean {close[0]!r}?" if close else "Check the name"
    return f"NFD's agent publishes no feature {feature[:100]!r}. {fix}"


def element_doubt(feature: str, element: str) -> str | None:
    known = _ELEMENTS.get(feature.lower(), "").split()
    close = get_close_matches(element.lower()[:100], known, n=1, cutoff=0.75)
    if element in known or not close:
        return None
    return f"NFD's agent gives {feature} no element {element[:100]!r}. Did you mean {close[0]!r}?"
