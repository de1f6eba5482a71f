"""Reading our own kinds from files, which is the same for policies and budgets."""

from collections.abc import Callable, Iterator, Sequence

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.findings import Finding, Reason
from capi_sync.api.meta import ObjectKey, ObjectT, Resource
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.validation.manifest import meant_kind
from capi_sync.api.validation.own_kinds import OWN_KINDS, check_budget, check_policy
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.variables import variable_findings


def read_policies(
    documents: Sequence[Document], default_namespace: str
) -> tuple[list[tuple[Document, NodeLabelPolicy]], list[Document]]:
    """Return the policies, and the documents of other kinds. An invalid policy is an error."""
    return read_valid(documents, NodeLabelPolicy.resource, check_policy_document, default_namespace)


def check_policy_document(
    document: Document, default_namespace: str
) -> tuple[NodeLabelPolicy | None, list[Finding]]:
    policy, findings = check_policy(document.data, default_namespace, document.spelling)
    return policy, [*findings, *misread_keys(document)]


def read_budgets(
    documents: Sequence[Document], default_namespace: str
) -> tuple[list[NodeChangeBudget], list[Document]]:
    """Return the budgets, and the documents of other kinds. An invalid budget is an error."""
    resource = NodeChangeBudget.resource
    found, others = read_valid(documents, resource, check_budget_document, default_namespace)
    return [budget for _, budget in found], others


def check_budget_document(
    document: Document, default_namespace: str
) -> tuple[NodeChangeBudget | None, list[Finding]]:
    budget, findings = check_budget(document.data, default_namespace, document.spelling)
    return budget, [*findings, *misread_keys(document)]


def read_valid(
    documents: Sequence[Document],
    resource: Resource,
    check: Callable[[Document, str], tuple[ObjectT | None, list[Finding]]],
    default_namespace: str,
) -> tuple[list[tuple[Document, ObjectT]], list[Document]]:
    """Return the objects of one kind, and the other documents. An invalid object is an error."""
    found: dict[ObjectKey, tuple[Document, ObjectT]] = {}
    others, errors = [], []
    for document in documents:
        if meant_kind(document.data, OWN_KINDS) is not resource:
            others.append(document)
            continue
        refuse_variables(document)
        obj, findings = check(document, default_namespace)
        if obj and obj.key in found:
            findings.append(given_twice(str(obj.key), found[obj.key][0]))
        elif obj:
            found[obj.key] = document, obj
        errors += [
            f"{document.where(finding.path)}: {finding}"
            for finding in sorted(findings, key=lambda finding: document.line(finding.path))
            if finding.severity == "error"
        ]
    if errors:
        more = f" (and {len(errors) - 1} more: `capi-sync validate` lists all)"
        raise CommandError(errors[0] + (more if errors[1:] else ""))
    return list(found.values()), others


def refuse_variables(document: Document) -> None:
    for finding in variable_findings(document.data):
        raise CommandError(f"{document.where(finding.path)}: {finding}")


def misread_keys(document: Document) -> Iterator[Finding]:
    for path in document.misread_keys():
        if path[0] == "spec" or path[:2] in (("metadata", "labels"), ("metadata", "annotations")):
            message = f'kubectl reads this key as another type, and changes it. Write "{path[-1]}"'
            yield Finding(path, Reason.TYPE_INVALID, message, "guardrail")


def given_twice(name: str, first: Document) -> Finding:
    message = f"{name} is given twice, first at {first.where()}. Rename or remove one"
    return Finding(("metadata", "name"), Reason.DUPLICATE, message, "guardrail")
