"""NodeFeatureRules from files."""

from collections.abc import Sequence

from capi_sync.api.findings import Finding
from capi_sync.api.manifest import resembles
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.nfd_checks import check_feature_rule
from capi_sync.cli.documents import Document
from capi_sync.cli.errors import CommandError
from capi_sync.cli.policy_files import given_twice
from capi_sync.controllers.settings import Settings
from capi_sync.planning.features.filtering import KeyFilter
from capi_sync.planning.features.guardrails import rule_findings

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
