"""What a policy's spec reads from providers' objects."""

from capi_sync.api.field_path import canonical
from capi_sync.api.policy import PROVIDER_KINDS, PolicySpec
from capi_sync.sources.policy.values.fields import ANNOTATIONS, LABELS, Fields
from capi_sync.sources.policy.values.paths import AllowedPaths


def fields_read(spec: PolicySpec, allowed: AllowedPaths) -> dict[str, Fields]:
    """Return them by `kind`. A refused path is not among them, so it is never even kept."""
    reads: dict[str, Fields] = {}
    for label in spec.labels_from:
        if label.kind in PROVIDER_KINDS and not allowed.refusal(label.field_path):
            own = Fields(frozenset([canonical(label.field_path)]))
            reads[label.kind] = reads.get(label.kind, own) | own
    if propagate := spec.propagate:
        starts = [LABELS + each for each in propagate.label_prefixes]
        starts += [ANNOTATIONS + each for each in propagate.annotation_prefixes if allowed.patterns]
        for kind in PROVIDER_KINDS if starts else ():
            if kind in propagate.from_:
                reads[kind] = reads.get(kind, Fields()) | Fields(starts=frozenset(starts))
    return reads
