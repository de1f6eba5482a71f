"""Reading CRDs from dicts, files and directories."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from envtest._errors import EnvtestError
from envtest._transport import Object

Source = Mapping[str, Any] | str | os.PathLike[str]

_SUFFIXES = (".yaml", ".yml", ".json")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads dates and a bare `=` as strings, as Kubernetes does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)


def read_crds(*sources: Source) -> list[Object]:
    """Return the CRDs in `sources`. Of two with one name, the later wins."""
    crds = {}
    for source in sources:
        origin = "A dict given to install_crds" if isinstance(source, Mapping) else source
        found = [
            document
            for document in _documents(source)
            if isinstance(document, dict) and document.get("kind") == "CustomResourceDefinition"
        ]
        if not found:
            raise EnvtestError(
                f"{origin} holds no CustomResourceDefinition. Give CRDs, files of CRDs, "
                "or directories that hold such files directly."
            )
        for crd in found:
            name = (crd.get("metadata") or {}).get("name")
            if not name:
                raise EnvtestError(f"{origin} holds a CRD without metadata.name. Set it.")
            crds[name] = crd
    return list(crds.values())


def _documents(source: Source) -> Iterator[object]:
    if isinstance(source, Mapping):
        yield dict(source)
        return
    path = Path(source)
    files = sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES) if path.is_dir() else [path]
    for file in files:
        try:
            with file.open("rb") as stream:
                yield from yaml.load_all(stream, _Loader)
        except (OSError, yaml.YAMLError) as error:
            raise EnvtestError(f"Cannot read CRDs from {file}: {error}") from error
