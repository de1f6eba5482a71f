"""Options that several commands share. A setting's default is None, meaning "not given"."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


def option(about: str, metavar: str | None = None, default: str = "", panel: str = "") -> Any:
    return typer.Option(
        help=about, metavar=metavar, show_default=default or False, rich_help_panel=panel or None
    )


def setting(about: str, metavar: str | None = None, default: str = "") -> Any:
    return option(about, metavar, default, "Settings (also CAPI_SYNC_* variables, then --config)")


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
        help="A YAML file of settings, named like the flags.",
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

Workers = Annotated[str | None, setting("Node writes in flight per cluster.", "N", "16")]
Namespace = Annotated[
    str | None, setting("Serve only the Clusters in this namespace.", "NAME", "all")
]
WatchFilter = Annotated[
    str | None,
    setting(
        "Serve only the Clusters labelled cluster.x-k8s.io/watch-filter=VALUE.", "VALUE", "all"
    ),
]
MachineLabels = Annotated[
    list[str] | None,
    setting("Also sync Machine labels whose key matches. Repeatable, or comma-separated.", "REGEX"),
]
MachineAnnotations = Annotated[list[str] | None, setting("The same for annotations.", "REGEX")]
SystemNamespace = Annotated[
    str | None,
    setting(
        "Home of fleet-wide policies and the published settings.",
        "NAME",
        "the Pod's, else capi-sync-system",
    ),
]
LocalCluster = Annotated[
    bool | None,
    setting(
        "Also serve the cluster pointed at, as Cluster 'local'. Needs no Cluster API.",
        default="off",
    ),
]
AllowKeys = Annotated[
    list[str] | None, setting("Let policies write protected keys that match. Repeatable.", "REGEX")
]
AllowExec = Annotated[
    bool | None, setting("Let a kubeconfig Secret run a plugin or name a file.", default="off")
]
