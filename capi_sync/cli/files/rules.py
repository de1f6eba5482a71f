"""NodeFeatureRules from files."""

from collections.abc import Sequence

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.nfd import GROUP, NodeFeatureRule
from capi_sync.api.validation.manifest import resembles
from capi_sync.api.validation.nfd_checks import check_feature_rule
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.own_kinds import given_twice, refuse_variables
from capi_sync.settings import Settings
from capi_sync.sources.nfd.filtering import KeyFilter
from capi_sync.sources.nfd.guardrails import name_warnings, rule_findings

OTHER_NFD_KINDS = ("NodeFeature", "NodeFeatureGroup")
"""Close to NodeFeatureRule in name and group, but no misspelling of it."""

_OPENSHIFT = "nfd.openshift.io"
_NOT_READ = Finding(
    ("apiVersion",),
    Reason.NOT_SUPPORTED,
    f"OpenShift's group {_OPENSHIFT} is not read, so this rule is skipped. Only {GROUP} is",
    "guardrail",
    "warning",
)


def _is_openshifts(document: Document) -> bool:
    return bool(document.data["apiVersion"].partition("/")[0] == _OPENSHIFT)


def check_rule_document(document: Document, settings: Settings) -> list[Finding]:
    if _is_openshifts(document):
        return [_NOT_READ]
    rule, findings = check_feature_rule(document.data, document.spelling)
    keys = KeyFilter(settings, settings.allow_keys)
    return [*findings, *rule_findings(rule, keys), *name_warnings(rule)] if rule else findings


def read_rules(
    documents: Sequence[Document],
) -> tuple[list[NodeFeatureRule], list[str], list[Document]]:
    """Return the rules, warnings and other documents. A rule that a server refuses is an error."""
    rules: dict[str, tuple[Document, NodeFeatureRule]] = {}
    others, warnings = [], []
    for document in documents:
        data = document.data
        if data["kind"] in OTHER_NFD_KINDS or not resembles(data, NodeFeatureRule.resource):
            others.append(document)
            continue
        if _is_openshifts(document):
            warnings.append(f"{document.where()}: {_NOT_READ.message}")
            continue
        refuse_variables(document)
        rule, findings = check_feature_rule(data, document.spelling)
        if rule is None:
            raise CommandError(f"{document.where(findings[0].path)}: {findings[0]}")
        if (name := rule.metadata.name) in rules:
            raise CommandError(f"{document.where()}: {given_twice(name, rules[name][0])}")
        rules[name] = document, rule
        warnings += [f"{document.where(each.path)}: {each}" for each in name_warnings(rule)]
    return [rule for _, rule in rules.values()], warnings, others
