"""NodeLabelPolicies from files, for the commands that need them valid."""

from collections.abc import Sequence

from capi_sync.api.findings import Finding
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.validation.policy_checks import check_policy
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.own_kinds import misread_keys, read_valid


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
