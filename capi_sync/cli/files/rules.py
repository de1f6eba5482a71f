"""NodeFeatureRules from files."""

from collections.abc import Sequence

from capi_sync.api.findings import Finding
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.own_kinds import given_twice
from capi_sync.planning.sources.nfd.filtering import KeyFilter
from capi_sync.planning.sources.nfd.guardrails import rule_findings
from capi_sync.settings import Settings
from capi_sync.validation.manifest import resembles
from capi_sync.validation.nfd_checks import check_feature_rule

OTHER_NFD_KINDS = ("NodeFeature", "NodeFeatureGroup")
"""Close to NodeFeatureRule in name and group, but no misspelling of it."""


def check_rule_document(document: Document, settings: Settings) -> list[Finding]:
    rule, findings = check_feature_rule(document.data, document.spelling)
    keys = KeyFilter(settings, settings.allow_keys)
    return [*findings, *(rule_findings(rule, keys) if rule else ())]


def read_rules(documents: Sequence[Document]) -> tuple[list[NodeFeatureRule], list[Document]]:
    """Return the rules, and the other documents. One that a server would refuse is an error."""
    rules: dict[str, tuple[Document, NodeFeatureRule]] = {}
    others = []
    for document in documents:
        data = document.data
        if data["kind"] in OTHER_NFD_KINDS or not resembles(data, NodeFeatureRule.resource):
            others.append(document)
            continue
        rule, findings = check_feature_rule(data, document.spelling)
        if rule is None:
            raise CommandError(f"{document.where(findings[0].path)}: {findings[0]}")
        if (name := rule.metadata.name) in rules:
            raise CommandError(f"{document.where()}: {given_twice(name, rules[name][0])}")
        rules[name] = document, rule
    return [rule for _, rule in rules.values()], others
