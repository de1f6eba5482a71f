"""Options that several commands share. A setting's default is None, meaning "not given"."""

import asyncio
import fnmatch
import inspect
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from capi_sync.api.setting_types import Flag
from capi_sync.cli.errors import one_message
from capi_sync.settings import Settings

Command = Callable[..., Any]
_UNITS = ("h", 3600), ("m", 60), ("s", 1)


def settings(*patterns: str) -> dict[str, Any]:
    """Return the options for the settings whose names match, such as `gc_*`."""
    names = (name for each in patterns for name in fnmatch.filter(Settings.model_fields, each))
    return {name: _option(Settings.model_fields[name]) for name in names}


def _option(field: FieldInfo) -> Any:
    """A setting is taken as text, so that the settings' model alone judges it."""
    flag = next(each for each in field.metadata if isinstance(each, Flag))
    kind: Any = str if flag.metavar else bool
    about = flag.about
    if type(field.default) is tuple:
        kind, about = list[str], f"{about} Repeatable."
    if default := flag.default or _shown(field.default, flag):
        about += f"  [default: {default}]"
    option = typer.Option(help=about, metavar=flag.metavar, show_default=False)
    return Annotated[kind | None, option]


def _shown(default: Any, flag: Flag) -> str:
    if flag.metavar == "DURATION":
        unit, size = next(each for each in _UNITS if default % each[1] == 0)
        return f"{default / size:g}{unit}"
    if isinstance(default, tuple):
        return (":" if flag.metavar == "ADDRESS" else ",").join(map(str, default))
    return "off" if default is False else str(default)


KubeconfigFile = Annotated[
    Path | None,
    typer.Option(
        help="The management cluster's kubeconfig. Otherwise found as kubectl finds it.",
        metavar="FILE",
        envvar="CAPI_SYNC_KUBECONFIG",
        readable=False,
    ),
]
Context = Annotated[
    str | None,
    typer.Option(help="The kubeconfig context to use.", metavar="NAME", envvar="CAPI_SYNC_CONTEXT"),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        help="A YAML file of settings, named like the flags. Flags and CAPI_SYNC_* come first.",
        metavar="FILE",
        envvar="CAPI_SYNC_CONFIG",
        readable=False,
    ),
]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
Files = Annotated[
    list[str] | None,
    typer.Option(
        "--filename",
        "-f",
        help="A YAML or JSON file, a directory of them, or - for standard input. Repeatable.",
        metavar="FILE|DIR|-",
    ),
]

Recursive = Annotated[
    bool, typer.Option("--recursive", "-R", help="Also read the subdirectories of -f.")
]
Snapshot = Annotated[
    str | None,
    typer.Option(help="Read this file of `capi-sync snapshot`, and no cluster.", metavar="FILE"),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option("--cluster", help="Only this Cluster. Repeatable.", metavar="NAMESPACE/NAME"),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
EveryNode = Annotated[bool, typer.Option("--all", help="Name every Node in the table.")]

CLUSTER: dict[str, Any] = {"kubeconfig": KubeconfigFile, "context": Context, "config": ConfigFile}
ALLOWED = settings("system_namespace", "allow_keys", "infrastructure*", "allow_field_paths")
KEYS = settings("namespace", "watch_filter") | ALLOWED | settings("additional_sync_*")
FLEET = CLUSTER | KEYS | settings("local_cluster", "allow_kubeconfig_*", "cluster_*", "feature*")
FLEET |= settings("autoscaler_hints")
PROCESS = settings("kube_api_*", "watch_timeout", "metrics_*", "health_*", "log_*")
GUARDRAILS = settings("server_seats", "apf_*")


def with_options(*groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Add options that a command does not name, and finds in its context's `params`.

    The command may be asynchronous. A user's mistake ends it with one message.
    """

    def decorate(command: Command) -> Command:
        own = inspect.signature(command)

        @wraps(command)
        def invoke(**values: object) -> None:
            with one_message():
                if inspect.iscoroutine(
                    work := command(**{name: values[name] for name in own.parameters})
                ):
                    asyncio.run(work)

        merged = {name: kind for group in groups for name, kind in group.items()}
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in merged.items()
        ]
        vars(invoke)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
        return invoke

    return decorate
