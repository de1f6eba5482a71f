"""Gathering settings from flags, then variables, then the config file, then the cluster."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_settings import EnvSettingsSource

from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.documents import read_documents
from capi_sync.kube.config.kubeconfig import Kubeconfig, find_kubeconfig
from capi_sync.settings import ENV_PREFIX, Settings

_Given = dict[str, tuple[object, str]]
"""Each setting's value, and where it was given."""


def load_settings(
    flags: Mapping[str, Any],
    cluster: Kubeconfig | None = None,
    published: Mapping[str, object] | None = None,
) -> Settings:
    given: _Given = {}
    if cluster is not None and cluster.in_cluster:
        given["system_namespace"] = cluster.namespace, "the Pod's namespace"
    for name, value in (published or {}).items():
        given[name] = value, f"the published setting {_flag(name)}"
    given |= _from_file(Path(flags["config"])) if flags.get("config") else {}
    for name, value in EnvSettingsSource(Settings)().items():
        given[name] = value, f"{ENV_PREFIX}{name.upper()}"
    for name, value in flags.items():
        if name in Settings.model_fields and value not in (None, [], ()):
            given[name] = value, f"--{_flag(name)}"
    try:
        return Settings.model_validate({name: value for name, (value, _) in given.items()})
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if first["type"] != "value_error":
            problem += f" (got {first['input']!r})"
        where = f"{given[str(first['loc'][0])][1]}: " if first["loc"] else ""
        raise CommandError(where + problem) from None


def cluster_and_settings(flags: Mapping[str, Any]) -> tuple[Kubeconfig, Settings]:
    # A mistake in the settings is reported first, since it is one wherever the cluster is.
    settings = load_settings(flags)
    cluster = find_kubeconfig(flags["kubeconfig"] and Path(flags["kubeconfig"]), flags["context"])
    return cluster, load_settings(flags, cluster) if cluster.in_cluster else settings


def _from_file(path: Path) -> _Given:
    given: _Given = {}
    for document in read_documents(os.fspath(path)):
        if not isinstance(document.data, dict):
            raise CommandError(f"{document.where()}: expected settings such as `workers: 16`")
        for key, value in document.data.items():
            name, where = to_snake(key), document.where([key])
            if name not in Settings.model_fields:
                flags = [_flag(field) for field in Settings.model_fields]
                close = difflib.get_close_matches(_flag(name), flags, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else "See `capi-sync run --help`"
                raise CommandError(f"{where}: there is no setting {key!r}. {hint}")
            if name in given:
                raise CommandError(f"{where}: {key!r} is set twice. Remove one")
            if value is not None:
                given[name] = value, f"{where}: {key}"
    return given


def _flag(name: str) -> str:
    return name.replace("_", "-")
