"""NodeLabelPolicies from files, for the commands that need them valid."""

from collections.abc import Sequence

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import Document
from capi_sync.validation.manifest import resembles
from capi_sync.validation.policy_checks import check_policy


def read_policies(
    documents: Sequence[Document], default_namespace: str
) -> tuple[list[tuple[Document, NodeLabelPolicy]], list[Document]]:
    """Return the policies, and the documents of other kinds. An invalid policy is an error."""
    policies: dict[ObjectKey, tuple[Document, NodeLabelPolicy]] = {}
    others, errors = [], []
    for document in documents:
        if not resembles(document.data, NodeLabelPolicy.resource):
            others.append(document)
            continue
        policy, findings = check_policy_document(document, default_namespace)
        if policy and policy.key in policies:
            findings.append(given_twice(str(policy.key), policies[policy.key][0]))
        elif policy:
            policies[policy.key] = document, policy
        errors += [
            f"{document.where(finding.path)}: {finding}"
            for finding in sorted(findings, key=lambda finding: document.line(finding.path))
            if finding.severity == "error"
        ]
    if errors:
        more = f" (and {len(errors) - 1} more: `capi-sync validate` lists all)"
        raise CommandError(errors[0] + (more if errors[1:] else ""))
    return list(policies.values()), others


def check_policy_document(
    document: Document, default_namespace: str
) -> tuple[NodeLabelPolicy | None, list[Finding]]:
    policy, findings = check_policy(document.data, default_namespace, document.spelling)
    for path in document.misread_keys():
        if path[0] == "spec" or path[:2] in (("metadata", "labels"), ("metadata", "annotations")):
            message = f'kubectl reads this key as another type, and changes it. Write "{path[-1]}"'
            findings.append(Finding(path, Reason.TYPE_INVALID, message, "guardrail"))
    return policy, findings


def given_twice(name: str, first: Document) -> Finding:
    message = f"{name} is given twice, first at {first.where()}. Rename or remove one"
    return Finding(("metadata", "name"), Reason.DUPLICATE, message, "guardrail")
