"""The findings about a NodeLabelPolicy that need neither a cluster nor settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.objects import Metadata
from capi_sync.api.policy import NodeLabelPolicy, PolicySpec
from capi_sync.validation.manifest import Manifest, type_findings, without_noise
from capi_sync.validation.strict import Spelling, parse_strictly

_SELECTOR_FIELDS = ("machineSelector", "nodeSelector", "matchLabels", "matchExpressions")


class _PolicyManifest(Manifest):
    spec: PolicySpec


def check_policy(
    data: Mapping[str, Any], default_namespace: str, spelling: Spelling = lambda _: None
) -> tuple[NodeLabelPolicy | None, list[Finding]]:
    """Return the policy as a server would store it, or None if it would not, and the findings."""
    parsed = parse_strictly(_PolicyManifest, without_noise(data), spelling)
    refusals = [*type_findings(data, NodeLabelPolicy.resource), *parsed.findings]
    nulls = [_dropped(path) for path in parsed.dropped if path[0] == "spec"]
    if refusals or parsed.value is None:
        return None, refusals + nulls
    given = parsed.value.metadata
    metadata = Metadata(
        name=given.name,
        namespace=given.namespace or default_namespace,
        labels=given.labels,
        annotations=given.annotations,
    )
    policy = NodeLabelPolicy(metadata=metadata, spec=parsed.value.spec)
    return policy, [*nulls, *spec_warnings(policy.spec)]


def _dropped(path: Path) -> Finding:
    cause = "has no value, so the API server would drop it"
    if path[-1] in _SELECTOR_FIELDS:
        message = f"{cause} and the policy would select more. Indent its content, or remove it"
        return Finding(path, Reason.REQUIRED, message, "guardrail")
    message = f"{cause} and use the default. Give it a value, or remove it"
    return Finding(path, Reason.REQUIRED, message, "guardrail", "warning")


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
