"""Secrets that stand for a cluster, from files. Their data may be encrypted, and is never read."""

from pydantic import ValidationError

from capi_sync.api.cluster_secret import CLUSTER_LABEL, ClusterSecret
from capi_sync.api.field_path import value_at
from capi_sync.api.findings import Finding, Reason
from capi_sync.cli.files.documents import Document


def is_cluster_secret(document: Document) -> bool:
    data = document.data
    labels = value_at(data, ("metadata", "labels"))
    labelled = isinstance(labels, dict) and CLUSTER_LABEL in labels
    return labelled and (data["apiVersion"], data["kind"]) == ("v1", "Secret")


def check_cluster_secret(document: Document) -> list[Finding]:
    metadata = document.data["metadata"]
    label, path = metadata["labels"][CLUSTER_LABEL], ("metadata", "labels", CLUSTER_LABEL)
    if not isinstance(label, str):
        return [Finding(path, Reason.TYPE_INVALID, 'must be text. Write "true", in quotes')]
    try:
        given = {name: each for name, each in metadata.items() if each is not None}
        flaw = ClusterSecret.model_validate({"metadata": given}).flaw
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        return [Finding(first["loc"], Reason.INVALID, first["msg"].replace("Input s", "s"))]
    where = ("metadata", "name") if label == "true" else path
    return [Finding(where, Reason.INVALID, flaw, "guardrail")] if flaw else []
