"""The mistakes in a NodeFeatureRule that its CRD lets through."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.nfd import FeatureRule, NodeFeatureRule, Term
from capi_sync.decision.intent import Keep
from capi_sync.decision.keys import Key, KeyType
from capi_sync.sources.nfd.evaluation import is_dynamic
from capi_sync.sources.nfd.filtering import KeyFilter, checked_value
from capi_sync.sources.nfd.rule_set import excess, size_of
from capi_sync.sources.nfd.rules import compile_rules

_FIELDS: dict[str, KeyType] = {
    "labels": "label",
    "annotations": "annotation",
    "extendedResources": "resource",
}

# The features that NFD v0.19.0's agent publishes, against which a rule's names are checked.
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


def rule_findings(obj: NodeFeatureRule, keys: KeyFilter) -> Iterator[Finding]:
    if why := excess(size_of(obj)):
        yield Finding(("spec", "rules"), Reason.INVALID, why, "guardrail")
        return
    for index, rule in enumerate(compile_rules(obj)):
        at, spec = ("spec", "rules", index), rule.spec
        for path, flaw in rule.flaws():
            yield Finding((*at, *path), Reason.INVALID, flaw, "guardrail")
        for path, key, value in _static(spec, keys):
            checked = checked_value(key, "0" if is_dynamic(key, value) else value)
            if refusal := keys.refusal(key):
                yield Finding((*at, *path), Reason.FORBIDDEN, refusal, "guardrail")
            elif isinstance(checked, Keep):
                yield Finding((*at, *path), Reason.INVALID, checked.reason, "guardrail")
            elif is_dynamic(key, value) and value.count(".") < 2:
                message = "a value that starts with @ has the form @domain.feature.element"
                yield Finding((*at, *path), Reason.INVALID, message, "guardrail")
        warnings = {}
        if spec.taints and not keys.settings.feature_taints:
            warnings["taints"] = "taints are set only with --feature-taints"
        if rule.templates and not (spec.match_features or spec.match_any):
            warnings[rule.templates[0].field] = "never runs without matchFeatures or matchAny"
        for name, message in warnings.items():
            yield Finding((*at, name), Reason.INVALID, message, "guardrail", "warning")


def name_warnings(obj: NodeFeatureRule) -> Iterator[Finding]:
    """Yield the features and elements that look misspelt. No Node would ever have them."""
    for index, rule in enumerate(obj.spec.rules if not excess(size_of(obj)) else ()):
        for path, doubt in _doubts(rule):
            if doubt:
                at = ("spec", "rules", index, *path)
                yield Finding(at, Reason.NOT_SUPPORTED, doubt, "guardrail", "warning")


def _doubts(rule: FeatureRule) -> Iterator[tuple[Path, str | None]]:
    groups: list[tuple[Path, Sequence[Term]]] = [((), rule.match_features)]
    groups += [(("matchAny", i), each.match_features) for i, each in enumerate(rule.match_any)]
    for parent, terms in groups:
        for index, term in enumerate(terms):
            at = (*parent, "matchFeatures", index)
            yield (*at, "feature"), feature_doubt(term.feature)
            for name in term.match_expressions or ():
                yield (*at, "matchExpressions", name), element_doubt(term.feature, name)
    for field, values in (("labels", rule.labels), ("extendedResources", rule.extended_resources)):
        for name, value in values.items():
            if value.startswith("@") and value.count(".") >= 2:
                domain, feature, element = value[1:].split(".", 2)
                full = f"{domain}.{feature}"
                yield (field, name), feature_doubt(full) or element_doubt(full, element)


def _static(rule: FeatureRule, keys: KeyFilter) -> Iterator[tuple[Path, Key, str]]:
    maps = rule.labels, rule.annotations, rule.extended_resources
    for (field, key_type), values in zip(_FIELDS.items(), maps, strict=True):
        for name, value in values.items():
            (key,) = keys.prefixed(key_type, {name: value})
            yield (field, name), key, value
    for index, taint in enumerate(rule.taints):
        yield ("taints", index), Key("taint", f"{taint.key}:{taint.effect}"), taint.value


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
