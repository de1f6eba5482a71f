"""Reading manifests from dicts, files and directories."""

import os
from collections.abc import Iterator, Mapping, Sequence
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


def read_objects(sources: Sequence[Source], kinds: Sequence[str]) -> list[Object]:
    """Return the objects of these kinds in `sources`. Of two with one name, the later wins."""
    objects = {}
    for source in sources:
        origin = "The dict" if isinstance(source, Mapping) else source
        found = [
            document
            for document in _documents(source)
            if isinstance(document, dict) and document.get("kind") in kinds
        ]
        if not found:
            raise EnvtestError(
                f"{origin} holds no {' or '.join(kinds)}. Give such objects, files of them, "
                "or directories that hold such files directly."
            )
        for obj in found:
            name = (obj.get("metadata") or {}).get("name")
            if not name:
                raise EnvtestError(f"{origin} holds a {obj['kind']} without metadata.name. Set it.")
            objects[obj["kind"], name] = obj
    return list(objects.values())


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
            raise EnvtestError(f"Cannot read manifests from {file}: {error}") from error
