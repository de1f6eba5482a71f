"""The findings about a NodeLabelPolicy that need neither a cluster nor settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.policy import NodeLabelPolicy, PolicySpec
from capi_sync.api.validation.manifest import Manifest
from capi_sync.api.validation.own_kinds import parse_manifest, stored_metadata
from capi_sync.api.validation.strict import Spelling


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
