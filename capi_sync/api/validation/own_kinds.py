"""The findings about a NodeLabelPolicy or a NodeChangeBudget that need no cluster."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from capi_sync.api.budget import APPROVED_CHANGE, CHANGE_ID, BudgetSpec, NodeChangeBudget
from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.meta import Resource
from capi_sync.api.objects import Metadata
from capi_sync.api.policy import NodeLabelPolicy, PolicySpec
from capi_sync.api.validation.manifest import Manifest, type_findings, without_noise
from capi_sync.api.validation.strict import Spelling, parse_strictly

OWN_KINDS = (NodeLabelPolicy.resource, NodeChangeBudget.resource)

_SELECTOR_FIELDS = ("machineSelector", "nodeSelector", "matchLabels", "matchExpressions")
_BUDGET_LIMITS = [
    ("spec", each) for each in ("maxDisruptedNodes", "batchSize", "maxStrandedWorkloads", "stages")
]

_ManifestT = TypeVar("_ManifestT", bound=Manifest)


def parse_manifest(
    model: type[_ManifestT], resource: Resource, data: Mapping[str, Any], spelling: Spelling
) -> tuple[_ManifestT | None, list[Finding]]:
    """Return the manifest, or None if a server would refuse it, and the findings."""
    parsed = parse_strictly(model, without_noise(data), spelling)
    refusals = [*type_findings(data, resource), *parsed.findings]
    noun = "budget" if resource is NodeChangeBudget.resource else "policy"
    nulls = [_dropped(path, noun) for path in parsed.dropped if path[0] == "spec"]
    if refusals or parsed.value is None:
        return None, refusals + nulls
    return parsed.value, [*nulls, *_approval_findings(parsed.value.metadata.annotations)]


def stored_metadata(manifest: Manifest, default_namespace: str) -> Metadata:
    given = manifest.metadata
    return Metadata(
        name=given.name,
        namespace=given.namespace or default_namespace,
        labels=given.labels,
        annotations=given.annotations,
    )


def _approval_findings(annotations: Mapping[str, str]) -> Iterator[Finding]:
    value = annotations.get(APPROVED_CHANGE)
    if value is not None and not re.fullmatch(CHANGE_ID, value):
        message = (
            f"{value[:100]!r} is not a change's ID, so it approves nothing. "
            "Copy the ID that `capi-sync plan` prints, such as 3fa9c2d1-140"
        )
        path = ("metadata", "annotations", APPROVED_CHANGE)
        yield Finding(path, Reason.INVALID, message, "guardrail")


def _dropped(path: Path, noun: str) -> Finding:
    cause = "has no value, so the API server would drop it"
    if path[-1] in _SELECTOR_FIELDS:
        message = f"{cause} and the {noun} would select more. Indent its content, or remove it"
        return Finding(path, Reason.REQUIRED, message, "guardrail")
    if path in _BUDGET_LIMITS or (path[1:2], path[3:]) == (("stages",), ("soak",)):
        message = f"{cause} and this limit would not apply. Give it a value, or remove it"
        return Finding(path, Reason.REQUIRED, message, "guardrail")
    message = f"{cause} and use the default. Give it a value, or remove it"
    return Finding(path, Reason.REQUIRED, message, "guardrail", "warning")


class _PolicyManifest(Manifest):
    spec: PolicySpec


def check_policy(
    data: Mapping[str, Any], default_namespace: str, spelling: Spelling = lambda _: None
) -> tuple[NodeLabelPolicy | None, list[Finding]]:
    """Return the policy as a server would store it, or None if it would not, and the findings."""
    given, findings = parse_manifest(_PolicyManifest, NodeLabelPolicy.resource, data, spelling)
    if given is None:
        return None, findings
    policy = NodeLabelPolicy(metadata=stored_metadata(given, default_namespace), spec=given.spec)
    return policy, [*findings, *spec_warnings(policy.spec)]


def spec_warnings(spec: PolicySpec) -> Iterator[Finding]:
    for index, taint in enumerate(spec.taints):
        if taint.effect == "NoExecute":
            message = (
                f"NoExecute evicts every running Pod that does not tolerate {taint.key}. "
                "Pace it with spec.rollout, or use NoSchedule"
            )
            path = ("spec", "taints", index, "effect")
            yield Finding(path, Reason.INVALID, message, "guardrail", "warning")
    copies = spec.propagate and (
        spec.propagate.label_prefixes or spec.propagate.annotation_prefixes
    )
    if not (spec.labels or spec.labels_from or spec.annotations or spec.taints or copies):
        message = (
            "the policy sets nothing. Add labels, labelsFrom, annotations, taints or propagate"
        )
        yield Finding(("spec",), Reason.REQUIRED, message, "guardrail", "warning")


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
    for place, stage in enumerate(spec.stages):
        needs = set(stage.cluster_selector.requirements)
        wider = (
            e for e in spec.stages[:place] if needs.issuperset(e.cluster_selector.requirements)
        )
        if earlier := next(wider, None):
            message = (
                f"selects only Clusters of the stage {earlier.name}. Put the narrower stage first"
            )
            path = "spec", "stages", place, "clusterSelector"
            yield Finding(path, Reason.INVALID, message, "guardrail", "warning")


def budget_flaws(budget: NodeChangeBudget, system_namespace: str) -> Iterator[Finding]:
    """Yield each mistake that the schema cannot see."""
    if budget.spec.all_namespaces and budget.metadata.namespace != system_namespace:
        message = (
            f"allNamespaces is honoured only in {system_namespace}, so this budget guards only "
            "the Clusters of its own namespace. Move the budget, or remove the field"
        )
        yield Finding(("spec", "allNamespaces"), Reason.FORBIDDEN, message, "guardrail")
