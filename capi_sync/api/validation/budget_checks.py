"""The findings about a NodeChangeBudget that need no cluster."""

from collections.abc import Iterator, Mapping
from typing import Any

from capi_sync.api.budget import BudgetSpec, NodeChangeBudget
from capi_sync.api.findings import Finding, Reason
from capi_sync.api.validation.manifest import Manifest
from capi_sync.api.validation.own_kinds import parse_manifest, stored_metadata
from capi_sync.api.validation.strict import Spelling


class _BudgetManifest(Manifest):
    spec: BudgetSpec


def check_budget(
    data: Mapping[str, Any], default_namespace: str, spelling: Spelling = lambda _: None
) -> tuple[NodeChangeBudget | None, list[Finding]]:
    """Return the budget as a server would store it, or None if it would not, and the findings."""
    given, findings = parse_manifest(_BudgetManifest, NodeChangeBudget.resource, data, spelling)
    if given is None:
        return None, findings
    budget = NodeChangeBudget(metadata=stored_metadata(given, default_namespace), spec=given.spec)
    return budget, [*findings, *budget_warnings(budget.spec)]


def budget_warnings(spec: BudgetSpec) -> Iterator[Finding]:
    if spec.interval is not None and spec.batch_size is None:
        message = "paces nothing without batchSize. Set batchSize, or remove interval"
        yield Finding(("spec", "interval"), Reason.INVALID, message, "guardrail", "warning")


def budget_flaws(budget: NodeChangeBudget, system_namespace: str) -> Iterator[Finding]:
    """Yield each mistake that the schema cannot see."""
    if budget.spec.all_namespaces and budget.metadata.namespace != system_namespace:
        message = (
            f"allNamespaces is honoured only in {system_namespace}, so this budget guards only "
            "the Clusters of its own namespace. Move the budget, or remove the field"
        )
        yield Finding(("spec", "allNamespaces"), Reason.FORBIDDEN, message, "guardrail")
