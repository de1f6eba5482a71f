"""ConfigMaps with tables, from files."""

from collections.abc import Sequence
from itertools import islice

from pydantic import ValidationError

from capi_sync.api.findings import Finding, Reason
from capi_sync.api.infrastructure import INVENTORY_LABEL, InventoryMap
from capi_sync.api.policy import Lookup
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import Document
from capi_sync.cli.files.own_kinds import given_twice, refuse_variables
from capi_sync.sources.policy.values.providers import columns_in
from capi_sync.sources.policy.values.tables import Table, TableError

MAX_CONFIG_MAP_BYTES = 2**20
_MOST_FLAWS = 20


def is_inventory(document: Document) -> bool:
    data = document.data
    labels = metadata.get("labels") if isinstance(metadata := data.get("metadata"), dict) else None
    labelled = isinstance(labels, dict) and INVENTORY_LABEL in labels
    return labelled and (data["apiVersion"], data["kind"]) == ("v1", "ConfigMap")


def check_inventory(
    document: Document, default_namespace: str
) -> tuple[InventoryMap | None, list[Finding]]:
    """Return the ConfigMap, or None if a server would refuse it, and the findings."""
    data, metadata = document.data, document.data["metadata"]
    path = ("metadata", "labels", INVENTORY_LABEL)
    if not isinstance(metadata["labels"][INVENTORY_LABEL], str):
        return None, [Finding(path, Reason.TYPE_INVALID, 'must be text. Write "true", in quotes')]
    placed = metadata | {"namespace": metadata.get("namespace") or default_namespace}
    try:
        given = {name: each for name, each in data.items() if each is not None}
        obj = InventoryMap.model_validate(given | {"metadata": placed})
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        return None, [Finding(first["loc"], Reason.INVALID, first["msg"].replace("Input s", "s"))]
    if sum(len(text.encode()) for text in obj.data.values()) > MAX_CONFIG_MAP_BYTES:
        message = "a ConfigMap holds at most 1 MiB. Drop the columns that no policy reads"
        return None, [Finding(("data",), Reason.TOO_LONG, message)]
    return obj, []


def table_findings(obj: InventoryMap, lookups: Sequence[Lookup]) -> list[Finding]:
    parsed: dict[str, Table] = {}
    found: dict[Finding, None] = {}
    for lookup in lookups:
        path = "data", lookup.key
        try:
            # Without a cluster there is no telling whether any Node has one of these rows.
            for why in islice(columns_in(obj, lookup, parsed).flaws(), _MOST_FLAWS):
                found[Finding(path, Reason.INVALID, why, "guardrail", "warning")] = None
        except TableError as error:
            found[Finding(path, Reason.INVALID, str(error), "guardrail")] = None
    return list(found)


def read_tables(
    documents: Sequence[Document], default_namespace: str
) -> tuple[list[InventoryMap], list[Document]]:
    """Return the inventories, and the other documents."""
    found: dict[str, tuple[Document, InventoryMap]] = {}
    for document in filter(is_inventory, documents):
        refuse_variables(document)
        obj, findings = check_inventory(document, default_namespace)
        if obj and (name := f"ConfigMap {obj.key}") in found:
            findings = [given_twice(name, found[name][0])]
        for finding in findings:
            raise CommandError(f"{document.where(finding.path)}: {finding}")
        found |= {f"ConfigMap {obj.key}": (document, obj)} if obj else {}
    others = [each for each in documents if not is_inventory(each)]
    return [obj for _, obj in found.values()], others
