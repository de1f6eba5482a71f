"""Checking every object in some files, each by the checker for its kind."""

from collections.abc import Callable, Mapping, Sequence

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.manifest import resembles, shape_findings
from capi_sync.api.meta import Resource
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cli.documents import BadFile, Document, expand, label_of
from capi_sync.cli.manifests import describe, read_items
from capi_sync.cli.policy_files import check_policy_document, given_twice
from capi_sync.cli.verdict import Located, Verdict
from capi_sync.controllers.settings import Settings
from capi_sync.planning.policies import flaws, prepare, stance_of
from capi_sync.planning.protected import ProtectedKeys


def _check_policy(document: Document, settings: Settings) -> list[Finding]:
    # With no cluster there is no current namespace, so a missing one gets the benefit of the doubt.
    policy, findings = check_policy_document(document, settings.system_namespace)
    if policy is None:
        return findings
    protected = ProtectedKeys(settings.allow_keys)
    prepared = prepare(policy, stance_of(policy), settings.system_namespace, protected)
    findings += [Finding(path, Reason.FORBIDDEN, why, "guardrail") for path, why in flaws(prepared)]
    if policy.spec.all_namespaces and not document.data["metadata"].get("namespace"):
        message = f"honoured only in {settings.system_namespace}. Set metadata.namespace to that"
        path = ("spec", "allNamespaces")
        findings.append(Finding(path, Reason.FORBIDDEN, message, "guardrail", "warning"))
    return findings


_CHECKERS: Mapping[Resource, Callable[[Document, Settings], list[Finding]]] = {
    NodeLabelPolicy.resource: _check_policy,
}


def check_files(names: Sequence[str], settings: Settings) -> Verdict:
    """Check all that `-f` names. Only a file that cannot be read raises an error."""
    verdict = Verdict()
    seen: dict[str, Document] = {}
    for file in [file for name in names for file in expand(name)]:
        try:
            documents = read_items(file)
        except BadFile as bad:
            verdict.findings.append(
                Located(bad.where, "", Finding((), Reason.INVALID, bad.problem))
            )
            continue
        for document in documents:
            name = describe(document)
            findings = list(shape_findings(document.data))
            if not findings:
                if (resource := _resource_of(document)) is None:
                    verdict.skipped.append(f"{name} ({document.where()})")
                    continue
                verdict.checked += 1
                findings = _CHECKERS[resource](document, settings)
                named = name != document.data["kind"]
                if named and seen.setdefault(name, document) is not document:
                    findings.append(given_twice(name, seen[name]))
            findings.sort(key=lambda finding: document.line(finding.path))
            verdict.findings += [Located(document.where(f.path), name, f) for f in findings]
    if not verdict.checked and not verdict.findings:
        verdict.findings.append(Located(", ".join(map(label_of, names)), "", _nothing(verdict)))
    return verdict


def _resource_of(document: Document) -> Resource | None:
    candidates = [resource for resource in _CHECKERS if resembles(document.data, resource)]
    return max(candidates, key=lambda each: each.kind == document.data["kind"], default=None)


def _nothing(verdict: Verdict) -> Finding:
    if not verdict.skipped:
        # An empty pipe usually means that the command before it failed.
        return Finding((), Reason.REQUIRED, "holds no object. Check the path, or what wrote it")
    kinds = " or ".join(resource.kind for resource in _CHECKERS)
    message = f"holds no {kinds}, so nothing was checked"
    return Finding((), Reason.REQUIRED, message, "guardrail", "warning")
