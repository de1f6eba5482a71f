"""The files that a kustomization lists as its own input, and that hold no objects to apply."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from capi_sync.api.validation.manifest import shape_findings
from capi_sync.cli.files.documents import BadFile, read_documents
from capi_sync.cli.files.manifests import is_kustomization, read_items

_DATA = (
    *("configurations", "crds", "openapi.path", "replacements.path", "patchesJson6902.path"),
    *("configMapGenerator.files", "configMapGenerator.envs", "configMapGenerator.env"),
    *("secretGenerator.files", "secretGenerator.envs", "secretGenerator.env"),
    *("helmCharts.valuesFile", "helmCharts.additionalValuesFiles"),
    "helmChartInflationGenerator.values",
)
_PATCHES = ("patches", "patches.path", "patchesStrategicMerge")


def kustomize_inputs(files: Sequence[str]) -> list[str]:
    """Return those of the files that a kustomization among them lists as anything but objects."""
    data, patches, charts, resources = set[Path](), set[Path](), set[Path](), set[Path]()
    for file in filter(is_kustomization, files):
        folder = Path(file).parent
        try:
            trees = [each.data for each in read_items(file)]
        except BadFile:
            continue  # It is reported when the files are read for their objects.
        # A generator may give a file another name, as in `values.yaml=prod.yaml`.
        data |= _paths(folder, [each.rpartition("=")[2] for each in _listed(trees, *_DATA)])
        patches |= _paths(folder, _listed(trees, *_PATCHES))
        resources |= _paths(folder, _listed(trees, "resources"))
        home = next(iter(_listed(trees, "helmGlobals.chartHome")), "charts")
        for name in _listed(trees, "helmCharts.name"):
            pulled = [f"{name}-{each}" for each in _listed(trees, "helmCharts.version")]
            charts |= _paths(folder / home, [name, *pulled])

    def is_input(file: str) -> bool:
        if (path := Path(file).resolve()) in resources:
            return False
        in_chart = not charts.isdisjoint(path.parents)
        return path in data or in_chart or (path in patches and not _has_object(file))

    return list(filter(is_input, files)) if data or patches or charts else []


def _listed(trees: object, *fields: str) -> list[str]:
    return [text for each in fields for text in _texts(trees, each.split("."))]


def _texts(tree: object, steps: list[str]) -> Iterator[str]:
    if isinstance(tree, list):
        for item in tree:
            yield from _texts(item, steps)
    elif steps and isinstance(tree, dict):
        yield from _texts(tree.get(steps[0]), steps[1:])
    elif not steps and isinstance(tree, str) and tree and tree.isprintable():
        yield tree


def _paths(folder: Path, names: list[str]) -> set[Path]:
    return {Path(os.path.realpath(folder / name)) for name in names}


def _has_object(file: str) -> bool:
    """A patch is either a part of an object, which can be judged, or a list of operations."""
    try:
        return any(not any(shape_findings(each.data)) for each in read_documents(file))
    except BadFile:
        return True
