"""The Kubernetes objects in what `-f` names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from capi_sync.apf.models import GROUP as FLOW_CONTROL_GROUP
from capi_sync.api.validation.manifest import shape_findings
from capi_sync.cli.files.documents import BadFile, Document, read_documents

_KUSTOMIZATION = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}


def read_manifests(files: Sequence[str]) -> list[Document]:
    """Return the objects in files or `-`. Each has an `apiVersion` and a `kind`."""
    documents = [item for file in files for item in read_items(file)]
    for document in documents:
        for finding in shape_findings(document.data):
            raise BadFile(document.file, document.line(finding.path), str(finding))
    return documents


def is_kustomization(file: str) -> bool:
    return PurePath(file).stem.lower() == "kustomization"


def read_items(file: str) -> list[Document]:
    """Return a file's documents, unchecked, with each list replaced by its items."""
    items = [item for document in read_documents(file) for item in _flatten(document)]
    if is_kustomization(file):  # kustomize lets this file leave out its kind.
        return [replace(e, data=_KUSTOMIZATION | e.data) for e in items if isinstance(e.data, dict)]
    return items


def describe(document: Document, default_namespace: str = "") -> str:
    """Return `Kind namespace/name`, or as much of it as the document gives."""

    def text(parent: object, name: str) -> str:
        value = parent.get(name) if isinstance(parent, dict) else None
        return value if isinstance(value, str) else ""

    metadata = document.data.get("metadata") if isinstance(document.data, dict) else None
    name, namespace = text(metadata, "name"), text(metadata, "namespace") or default_namespace
    # The API server ignores a namespace on these cluster-scoped kinds.
    scoped = not text(document.data, "apiVersion").startswith(f"{FLOW_CONTROL_GROUP}/")
    key = f"{namespace}/{name}" if name and namespace and scoped else name
    return f"{text(document.data, 'kind')} {key}".strip()


def _flatten(document: Document) -> Iterator[Document]:
    data = document.data
    kind = data.get("kind") if isinstance(data, dict) else None
    # A custom kind's name may end in List too, so only `items` makes it one.
    if not isinstance(kind, str) or not (
        kind == "List" or (kind.endswith("List") and "items" in data)
    ):
        yield document
        return
    if "items" not in data or not isinstance(data["items"], list | None):
        problem = f"a {kind} needs `items`, a list of objects. Start each with '- '"
        raise BadFile(document.file, document.line(["items"]), problem)
    for index in range(len(data["items"] or ())):
        item = document.child("items", index)
        if kind != "List" and isinstance(item.data, dict):
            # The API server leaves these out of the items of a typed list.
            implied = {"apiVersion": data.get("apiVersion"), "kind": kind.removesuffix("List")}
            item = replace(item, data=implied | item.data)
        yield from _flatten(item)
