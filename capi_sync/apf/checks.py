"""Reading a priority level or a flow schema from a file, as the API server would."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field

from capi_sync.apf.level_checks import level_findings
from capi_sync.apf.models import (
    PRESERVE_ZERO,
    V1BETA3,
    FlowControlMeta,
    FlowControlObject,
    FlowSchema,
    LevelSpec,
    PriorityLevelConfiguration,
    SchemaSpec,
)
from capi_sync.apf.schema_checks import schema_findings
from capi_sync.api.findings import Finding, Reason
from capi_sync.api.meta import Resource
from capi_sync.api.validation.manifest import Manifest, ManifestMeta, type_findings, without_noise
from capi_sync.api.validation.strict import Spelling, parse_strictly, without_unknown


class _LevelManifest(Manifest):
    spec: LevelSpec = Field(default_factory=LevelSpec)


class _SchemaManifest(Manifest):
    spec: SchemaSpec = Field(default_factory=SchemaSpec)


def check_flow_control(
    data: Mapping[str, Any], resource: Resource, spelling: Spelling = lambda _: None
) -> tuple[FlowControlObject | None, list[Finding]]:
    """Return the object as a server would store it, or None if it would not, and the findings."""
    if wrong_type := list(type_findings(data, resource)):
        return None, wrong_type
    is_level = resource is PriorityLevelConfiguration.resource
    manifest = _LevelManifest if is_level else _SchemaManifest
    known, findings = without_unknown(manifest, without_noise(data))
    assert isinstance(known, dict)
    # The halves are parsed apart, because the server reports a bad name along with a bad spec.
    envelope = {name: value for name, value in known.items() if name != "spec"}
    head = parse_strictly(Manifest, _named(envelope), spelling)
    body = parse_strictly(manifest, known | {"metadata": {"name": "any"}}, spelling)
    findings += [*map(_at_server_path, head.findings), *body.findings]
    if body.value is None:
        return None, findings
    metadata = _metadata(head.value.metadata if head.value else None, known.get("metadata"))
    obj: FlowControlObject
    if isinstance(body.value, _LevelManifest):
        version = data["apiVersion"]
        obj = PriorityLevelConfiguration(
            metadata=metadata, api_version=version, spec=body.value.spec
        )
        findings += [*_version_findings(obj), *level_findings(metadata.name, obj.spec)]
    else:
        assert isinstance(body.value, _SchemaManifest)
        obj = FlowSchema(metadata=metadata, spec=body.value.spec)
        findings += schema_findings(metadata.name, obj.spec)
    return None if any(each.severity == "error" for each in findings) else obj, findings


def _named(envelope: dict[str, Any]) -> dict[str, Any]:
    metadata = envelope.get("metadata")
    if not isinstance(metadata, dict | None):
        return envelope
    metadata = {key: value for key, value in (metadata or {}).items() if value != ""}
    if isinstance(prefix := metadata.get("generateName"), str):
        metadata.setdefault("name", f"{prefix[:58]}xxxxx")
    return envelope | {"metadata": metadata}


def _metadata(parsed: ManifestMeta | None, given: object) -> FlowControlMeta:
    """Return what the spec's rules read, even of metadata that has faults."""
    if parsed:
        return FlowControlMeta(name=parsed.name, annotations=parsed.annotations)
    given = given if isinstance(given, dict) else {}
    name, annotations = given.get("name"), given.get("annotations")
    keys = map(str, annotations) if isinstance(annotations, dict) else ()
    return FlowControlMeta(
        name=name if isinstance(name, str) else "", annotations=dict.fromkeys(keys, "")
    )


def _at_server_path(finding: Finding) -> Finding:
    """The server blames a built-in kind's whole map for one bad label or annotation."""
    if len(finding.path) < 3 or finding.check != "schema" or finding.reason is Reason.TYPE_INVALID:
        return finding
    message = f"{finding.path[2]}: {finding.message}"
    return replace(finding, path=finding.path[:2], reason=Reason.INVALID, message=message)


def _version_findings(level: PriorityLevelConfiguration) -> Iterator[Finding]:
    if PRESERVE_ZERO not in level.metadata.annotations:
        return
    if level.api_version != V1BETA3:
        message = f"{PRESERVE_ZERO} is only for v1beta3. Remove it: v1 keeps a zero by itself"
        yield Finding(("metadata", "annotations"), Reason.FORBIDDEN, message)
    elif level.spec.limited and level.spec.limited.nominal_concurrency_shares == 0:
        message = "Kubernetes 1.29 refuses 0. Give at least 1, or use v1 on a later release"
        yield Finding(("spec", "limited", "nominalConcurrencyShares"), Reason.INVALID, message)
