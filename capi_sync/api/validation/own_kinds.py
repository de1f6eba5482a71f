"""The checks that NodeLabelPolicy and NodeChangeBudget share."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from capi_sync.api.budget import APPROVED_CHANGE, CHANGE_ID, NodeChangeBudget
from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.meta import Resource
from capi_sync.api.objects import Metadata
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.validation.manifest import Manifest, type_findings, without_noise
from capi_sync.api.validation.strict import Spelling, parse_strictly

OWN_KINDS = (NodeLabelPolicy.resource, NodeChangeBudget.resource)

_SELECTOR_FIELDS = ("machineSelector", "nodeSelector", "matchLabels", "matchExpressions")
_BUDGET_LIMITS = (("spec", "maxDisruptedNodes"), ("spec", "batchSize"))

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
    if path in _BUDGET_LIMITS:
        message = f"{cause} and this limit would not apply. Give it a value, or remove it"
        return Finding(path, Reason.REQUIRED, message, "guardrail")
    message = f"{cause} and use the default. Give it a value, or remove it"
    return Finding(path, Reason.REQUIRED, message, "guardrail", "warning")
