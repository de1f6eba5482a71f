"""The API server's rules for the spec of a FlowSchema."""

from collections.abc import Callable, Iterator, Sequence

from capi_sync.apf.models import (
    EXEMPT,
    MANDATORY,
    FlowRule,
    ResourceRule,
    SchemaSpec,
    ServiceAccountSubject,
    Subject,
)
from capi_sync.apf.stock import stock_schemas
from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.syntax import namespace_error, object_name_error

_VERBS = (
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "proxy",
)
_MEMBERS = {"User": "user", "Group": "group", "ServiceAccount": "serviceAccount"}

_Check = Callable[[str], str | None]


def schema_findings(name: str, spec: SchemaSpec) -> Iterator[Finding]:
    precedence = spec.matching_precedence
    if not (1 if name == EXEMPT else 2) <= precedence <= 10_000:
        message = f"must be from 2 to 10000, not {precedence}. Only the schema {EXEMPT} has 1"
        yield Finding(("spec", "matchingPrecedence"), Reason.INVALID, message)
    if (method := spec.distinguisher_method) and method.type not in ("ByUser", "ByNamespace"):
        message = f"{method.type!r} is not supported. Use ByUser or ByNamespace"
        yield Finding(("spec", "distinguisherMethod", "type"), Reason.NOT_SUPPORTED, message)
    yield from _name(spec.level, ("spec", "priorityLevelConfiguration", "name"), object_name_error)
    for index, rule in enumerate(spec.rules):
        yield from _rule(rule, ("spec", "rules", index))
    if name in MANDATORY and spec != stock_schemas()[name].spec:
        message = f"the spec of {name} is fixed. Add a schema with another name instead"
        yield Finding(("spec",), Reason.INVALID, message)


def _rule(rule: FlowRule, path: Path) -> Iterator[Finding]:
    if not rule.subjects:
        yield Finding((*path, "subjects"), Reason.REQUIRED, "a rule needs a subject. Add one")
    for index, subject in enumerate(rule.subjects):
        yield from _subject(subject, (*path, "subjects", index))
    if not rule.resource_rules and not rule.non_resource_rules:
        yield Finding(
            path, Reason.REQUIRED, "matches nothing. Add resourceRules or nonResourceRules"
        )
    for index, resources in enumerate(rule.resource_rules):
        yield from _resources(resources, (*path, "resourceRules", index))
    for index, urls in enumerate(rule.non_resource_rules):
        here = (*path, "nonResourceRules", index)
        yield from _verbs(urls.verbs, here)
        yield from _choices(urls.urls, (*here, "nonResourceURLs"), _url_error)


def _subject(subject: Subject, path: Path) -> Iterator[Finding]:
    if (member := _MEMBERS.get(subject.kind)) is None:
        message = f"{subject.kind!r} is not supported. Use one of {', '.join(_MEMBERS)}"
        yield Finding((*path, "kind"), Reason.NOT_SUPPORTED, message)
        return
    given = {
        "user": subject.user,
        "group": subject.group,
        "serviceAccount": subject.service_account,
    }
    own, here = given.pop(member), (*path, member)
    if own is None:
        yield Finding(here, Reason.REQUIRED, f"the kind {subject.kind} needs it. Add it")
    elif isinstance(own, ServiceAccountSubject):
        if own.name != "*":
            yield from _name(own.name, (*here, "name"), object_name_error)
        yield from _name(own.namespace, (*here, "namespace"), namespace_error)
    else:
        yield from _name(own.name, (*here, "name"))
    for other, value in given.items():
        if value:
            message = f"not for the kind {subject.kind}. Make it a subject of its own"
            yield Finding((*path, other), Reason.FORBIDDEN, message)


def _resources(rule: ResourceRule, path: Path) -> Iterator[Finding]:
    yield from _verbs(rule.verbs, path)
    yield from _choices(rule.api_groups, (*path, "apiGroups"))
    yield from _choices(rule.resources, (*path, "resources"))
    if rule.namespaces:
        yield from _choices(rule.namespaces, (*path, "namespaces"), namespace_error)
    elif not rule.cluster_scope:
        message = 'the rule matches nothing. List some, write ["*"], or set clusterScope'
        yield Finding((*path, "namespaces"), Reason.REQUIRED, message)


def _verbs(verbs: Sequence[str], rule: Path) -> Iterator[Finding]:
    yield from _choices(verbs, (*rule, "verbs"))
    if "*" not in verbs and (unknown := [verb for verb in verbs if verb not in _VERBS]):
        message = f"{unknown[0]!r} is not supported. Use {', '.join(_VERBS)} or *"
        yield Finding((*rule, "verbs"), Reason.NOT_SUPPORTED, message)


def _choices(values: Sequence[str], path: Path, check: _Check | None = None) -> Iterator[Finding]:
    if not values:
        yield Finding(path, Reason.REQUIRED, 'may not be empty. List some, or write ["*"]')
    elif "*" in values:
        if values[1:]:
            yield Finding(path, Reason.INVALID, "'*' must stand alone. Remove it, or the others")
    elif check:
        for index, value in enumerate(values):
            if error := check(value):
                yield Finding((*path, index), Reason.INVALID, error)


def _name(name: str, path: Path, check: _Check | None = None) -> Iterator[Finding]:
    if not name:
        yield Finding(path, Reason.REQUIRED, "this field is required. Add it")
    elif check and (error := check(name)):
        yield Finding(path, Reason.INVALID, error)


def _url_error(url: str) -> str | None:
    if not url.startswith("/") or " " in url or "//" in url or "*" in url.removesuffix("/*"):
        return (
            f"{url!r} must start with '/', hold no space or '//', and have '*' only as a last '/*'"
        )
    return None
