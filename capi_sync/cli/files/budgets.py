"""NodeChangeBudgets from files, for the commands that need them valid."""

from collections.abc import Sequence

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.findings import Finding
from capi_sync.api.validation.budget_checks import check_budget
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.own_kinds import misread_keys, read_valid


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
