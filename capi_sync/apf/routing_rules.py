"""The guardrails on whose requests a flow schema sends where."""

import re
from collections.abc import Iterator, Sequence

from capi_sync.apf.breach import Breach, some
from capi_sync.apf.models import (
    EXEMPT,
    FlowRule,
    NonResourceRule,
    ResourceRule,
    SchemaSpec,
    Subject,
)
from capi_sync.apf.settings import FlowControlSettings

_AUTHENTICATED = "system:authenticated"
_UNAUTHENTICATED = "system:unauthenticated"
_ACCOUNTS = "system:serviceaccounts"
_BROAD_GROUPS = frozenset({_AUTHENTICATED, _UNAUTHENTICATED, _ACCOUNTS, "system:nodes"})
_HEALTH_CHECK = re.compile(r"/(healthz|livez|readyz)(/.*)?")


def routing_breaches(
    spec: SchemaSpec, accepted: Sequence[SchemaSpec], settings: FlowControlSettings
) -> Iterator[Breach]:
    """Judge the requests that `spec` captures, leaving out those that `accepted` already does."""
    precedence, exempts = spec.matching_precedence, spec.level == EXEMPT
    deny = settings.apf_precedence_deny
    if not exempts and precedence > max(deny, settings.apf_precedence_warn):
        return
    known = [
        rule
        for other in accepted
        if other.level == spec.level and other.matching_precedence <= precedence
        for rule in other.rules
    ]
    captured = [
        (subject, rule)
        for rule in spec.rules
        for subject in rule.subjects
        if (exempts or _is_broad(subject)) and not _already_routed(subject, rule, known)
    ]
    named = [str(each) for each in dict.fromkeys(s for s, _ in captured if not _is_broad(s))]
    gained = dict.fromkeys(subject for subject, _ in captured)
    broad = list(
        dict.fromkeys(
            str(subject)
            for subject, rule in captured
            if _is_broad(subject) and not _only_health_checks(rule)
        )
    )
    level = ("spec", "priorityLevelConfiguration", "name")
    if exempts and broad:
        message = (
            f"exempts {some(broad)} from every limit, so a flood from there would hold all "
            "other levels at their guarantee. Name single clients, or use a Limited level"
        )
        yield Breach("broad-exemption", "error", level, message)
    elif exempts and named:
        message = (
            f"exempts {some(named)} from every limit, "
            "so nothing protects the server from that client. Prefer a Limited level"
        )
        yield Breach("named-exemption", "warning", level, message)
    elif broad:
        denied = precedence <= deny
        fix = (
            f"The smallest value that passes is {deny + 1}"
            if denied
            else f"Use more than {settings.apf_precedence_warn}, or name single clients"
        )
        message = (
            f"at {precedence}, the schema takes requests of {some(broad)} from the stock "
            f"schemas that protect the control plane. {fix}"
        )
        path = ("spec", "matchingPrecedence")
        yield Breach("broad-precedence", "error" if denied else "warning", path, message)
    elif captured:
        effect = "exempts" if exempts else f"sends to {spec.level}"
        message = (
            f"{effect} the health checks of {some(list(map(str, gained)))}. "
            "The stock schema probes already exempts a GET of /healthz, /livez and /readyz, "
            "so make sure that they need more"
        )
        yield Breach("health-checks", "warning", level, message)


def _only_health_checks(rule: FlowRule) -> bool:
    """Kubernetes' own manual advises exempting these for everyone, since they cost so little."""
    urls = (url for each in rule.non_resource_rules for url in each.urls)
    return not rule.resource_rules and all(_HEALTH_CHECK.fullmatch(url) for url in urls)


def _is_broad(subject: Subject) -> bool:
    name = subject.name
    return name == "*" or (
        subject.kind == "Group" and (name in _BROAD_GROUPS or name.startswith(f"{_ACCOUNTS}:"))
    )


def _already_routed(subject: Subject, rule: FlowRule, known: Sequence[FlowRule]) -> bool:
    rules = [old for old in known if any(_includes(each, subject) for each in old.subjects)]
    return all(
        any(_covers_resources(each, new) for old in rules for each in old.resource_rules)
        for new in rule.resource_rules
    ) and all(
        any(_covers_urls(each, new) for old in rules for each in old.non_resource_rules)
        for new in rule.non_resource_rules
    )


def _includes(wide: Subject, narrow: Subject) -> bool:
    if wide == narrow or (wide.name == "*" and not wide.service_account):
        return True
    group = wide.group.name if wide.group else None
    if account := narrow.service_account:
        if wide.service_account:
            return wide.name == "*" and wide.service_account.namespace == account.namespace
        return group in (_AUTHENTICATED, _ACCOUNTS, f"{_ACCOUNTS}:{account.namespace}")
    if group == _ACCOUNTS:
        return narrow.kind == "Group" and narrow.name.startswith(f"{_ACCOUNTS}:")
    anonymous = narrow.name in ("*", _UNAUTHENTICATED, "system:anonymous")
    return group == _AUTHENTICATED and not anonymous


def _covers(wide: Sequence[str], narrow: Sequence[str]) -> bool:
    return "*" in wide or set(narrow) <= set(wide)


def _covers_resources(wide: ResourceRule, narrow: ResourceRule) -> bool:
    return (
        wide.cluster_scope >= narrow.cluster_scope
        and _covers(wide.verbs, narrow.verbs)
        and _covers(wide.api_groups, narrow.api_groups)
        and _covers(wide.resources, narrow.resources)
        and _covers(wide.namespaces, narrow.namespaces)
    )


def _covers_urls(wide: NonResourceRule, narrow: NonResourceRule) -> bool:
    prefixes = tuple(url[:-1] for url in wide.urls if url.endswith("*"))
    return _covers(wide.verbs, narrow.verbs) and all(
        url in wide.urls or url.startswith(prefixes) for url in narrow.urls
    )
