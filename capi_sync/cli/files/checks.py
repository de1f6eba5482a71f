"""Checking every object in some files, each by the checker for its kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from capi_sync.apf.checks import check_flow_control
from capi_sync.apf.models import FlowControlObject, FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.preview import Configuration, preview
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_secret import ClusterSecret
from capi_sync.api.findings import Finding, Reason
from capi_sync.api.infrastructure import InventoryMap
from capi_sync.api.meta import ObjectKey, Resource
from capi_sync.api.nfd import NodeFeatureRule
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.validation.manifest import meant_kind, shape_findings
from capi_sync.api.validation.own_kinds import OWN_KINDS, budget_flaws
from capi_sync.cli.files.documents import BadFile, Document, label_of
from capi_sync.cli.files.manifests import describe, read_items
from capi_sync.cli.files.own_kinds import check_budget_document, check_policy_document, given_twice
from capi_sync.cli.files.paths import find_files
from capi_sync.cli.files.rules import OTHER_NFD_KINDS, check_rule_document
from capi_sync.cli.files.secrets import check_cluster_secret, is_cluster_secret
from capi_sync.cli.files.tables import check_inventory, is_inventory, table_findings
from capi_sync.cli.files.variables import variable_findings
from capi_sync.cli.files.verdict import Located, Verdict
from capi_sync.cli.terminal import note
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.settings import Settings
from capi_sync.sources.policy.prepared import effective_mode, flaws, prepare
from capi_sync.sources.policy.values.providers import Providers

FLOW_CONTROL_KINDS = (PriorityLevelConfiguration.resource, FlowSchema.resource)
KINDS = (*OWN_KINDS, *FLOW_CONTROL_KINDS, NodeFeatureRule.resource)


def _check_policy(document: Document, settings: Settings) -> list[Finding]:
    # With no cluster there is no current namespace, so a missing one gets the benefit of the doubt.
    policy, findings = check_policy_document(document, settings.system_namespace)
    if policy is None:
        return findings
    protected = ProtectedKeys(settings.allow_keys)
    prepared = prepare(policy, effective_mode(policy), protected, Providers(settings))
    findings += [Finding(path, Reason.FORBIDDEN, why, "guardrail") for path, why in flaws(prepared)]
    return findings + (_unplaced(document, settings) if policy.spec.all_namespaces else [])


def _check_budget(document: Document, settings: Settings) -> list[Finding]:
    budget, findings = check_budget_document(document, settings.system_namespace)
    if budget is None:
        return findings
    findings += budget_flaws(budget, settings.system_namespace)
    return findings + (_unplaced(document, settings) if budget.spec.all_namespaces else [])


def _unplaced(document: Document, settings: Settings) -> list[Finding]:
    """Warn of `allNamespaces` in a file that leaves its namespace to whoever applies it."""
    if document.data["metadata"].get("namespace"):
        return []
    message = f"honoured only in {settings.system_namespace}. Set metadata.namespace to that"
    return [Finding(("spec", "allNamespaces"), Reason.FORBIDDEN, message, "guardrail", "warning")]


def check_files(names: Sequence[str], settings: Settings, *, recursive: bool = False) -> Verdict:
    """Check all that `-f` names. Only a file that cannot be read raises an error."""
    files = read_files(names, KINDS, settings, recursive=recursive)
    files.judge_flow_control(Configuration.stock(), settings)
    files.judge_tables(settings)
    return files.verdict()


@dataclass
class _Entry:
    document: Document
    findings: list[Finding]
    flow_control: FlowControlObject | None = None
    inventory: InventoryMap | None = None
    is_policy: bool = False


@dataclass
class Files:
    """What `-f` names, with each object checked on its own."""

    names: Sequence[str]
    kinds: Sequence[Resource]
    entries: list[_Entry | BadFile] = field(default_factory=list)
    checked: int = 0
    skipped: list[str] = field(default_factory=list)

    def judge_flow_control(self, now: Configuration, settings: Settings) -> Configuration:
        """Add the findings that depend on the other objects, and return `now` with them applied."""
        valid = [
            (each, each.flow_control)
            for each in self.entries
            if isinstance(each, _Entry) and each.flow_control
        ]
        after, reviews = preview(now, [obj for _, obj in valid], settings)
        for (entry, _), findings in zip(valid, reviews, strict=True):
            entry.findings += findings
        return after

    def judge_tables(self, settings: Settings) -> None:
        """Check each table by the lookups of the policies that are given with it."""
        entries = [each for each in self.entries if isinstance(each, _Entry)]
        if not (tables := [(each, each.inventory) for each in entries if each.inventory]):
            return
        documents = (each.document for each in entries if each.is_policy)
        policies = (check_policy_document(each, settings.system_namespace)[0] for each in documents)
        lookups = [
            (ObjectKey(policy.metadata.namespace, label.lookup.config_map), label.lookup)
            for policy in filter(None, policies)
            for label in policy.spec.labels_from
            if label.lookup
        ]
        for entry, obj in tables:
            entry.findings += table_findings(obj, [each for key, each in lookups if key == obj.key])

    def verdict(self) -> Verdict:
        verdict = Verdict(self.checked, skipped=self.skipped)
        for entry in self.entries:
            if isinstance(entry, BadFile):
                finding = Finding((), Reason.INVALID, entry.problem)
                verdict.findings.append(Located(entry.where, "", finding))
                continue
            document, name = entry.document, describe(entry.document)
            entry.findings.sort(key=lambda finding: document.line(finding.path))
            verdict.findings += [Located(document.where(f.path), name, f) for f in entry.findings]
        if self.names and not verdict.checked and not verdict.findings:
            where = ", ".join(map(label_of, self.names))
            verdict.findings.append(Located(where, "", _nothing(verdict, self.kinds)))
        return verdict


def read_files(
    names: Sequence[str], kinds: Sequence[Resource], settings: Settings, *, recursive: bool
) -> Files:
    files, found = Files(names, kinds), find_files(names, recursive=recursive)
    for warning in found.warnings:
        note(warning)
    seen: dict[str, Document] = {}
    for file in found.files:
        try:
            documents = read_items(file)
        except BadFile as bad:
            files.entries.append(bad)
            continue
        for document in documents:
            name = describe(document)
            entry = _Entry(document, list(shape_findings(document.data)))
            if not entry.findings:
                if (resource := _resource_of(document, kinds)) is None:
                    files.skipped.append(f"{name} ({document.where()})")
                    continue
                files.checked += 1
                entry = _check(document, resource, settings)
                named = name != document.data["kind"]
                if named and seen.setdefault(name, document) is not document:
                    entry = _Entry(document, [*entry.findings, given_twice(name, seen[name])])
            files.entries.append(entry)
    return files


def _check(document: Document, resource: Resource, settings: Settings) -> _Entry:
    if resource is ClusterSecret.resource:
        variables = variable_findings(document.data | {"data": {}, "stringData": {}})
        return _Entry(document, list(variables) or check_cluster_secret(document))
    if findings := list(variable_findings(document.data)):
        return _Entry(document, findings)
    if resource is NodeLabelPolicy.resource:
        return _Entry(document, _check_policy(document, settings), is_policy=True)
    if resource is InventoryMap.resource:
        inventory, findings = check_inventory(document, settings.system_namespace)
        return _Entry(document, findings, inventory=inventory)
    if resource is NodeChangeBudget.resource:
        return _Entry(document, _check_budget(document, settings))
    if resource is NodeFeatureRule.resource:
        return _Entry(document, check_rule_document(document, settings))
    obj, findings = check_flow_control(document.data, resource, document.spelling)
    return _Entry(document, findings, obj)


def _resource_of(document: Document, kinds: Sequence[Resource]) -> Resource | None:
    if is_inventory(document) and NodeLabelPolicy.resource in kinds:
        return InventoryMap.resource
    if is_cluster_secret(document) and NodeLabelPolicy.resource in kinds:
        return ClusterSecret.resource
    return None if document.data["kind"] in OTHER_NFD_KINDS else meant_kind(document.data, kinds)


def _nothing(verdict: Verdict, kinds: Sequence[Resource]) -> Finding:
    if not verdict.skipped:
        # An empty pipe usually means that the command before it failed.
        return Finding((), Reason.REQUIRED, "holds no object. Check the path, or what wrote it")
    wanted = " or ".join(resource.kind for resource in kinds)
    message = f"holds no {wanted}, so nothing was checked"
    return Finding((), Reason.REQUIRED, message, "guardrail", "warning")
