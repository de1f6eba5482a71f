"""Options that several commands share. A setting's default is None, meaning "not given"."""

import inspect
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def setting(about: str, metavar: str | None = None, default: str = "") -> Any:
    about += f"  [default: {default}]" if default else ""
    return typer.Option(help=about, metavar=metavar, show_default=False)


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
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
EveryNode = Annotated[bool, typer.Option("--all", help="Name every Node in the table.")]

CLUSTER: dict[str, Any] = {"kubeconfig": KubeconfigFile, "context": Context, "config": ConfigFile}
KEYS: dict[str, Any] = {
    "namespace": Namespace,
    "watch_filter": WatchFilter,
    "system_namespace": SystemNamespace,
    "allow_keys": AllowKeys,
    "additional_sync_machine_labels": MachineLabels,
    "additional_sync_machine_annotations": MachineAnnotations,
}
FLEET = CLUSTER | KEYS | {"local_cluster": LocalCluster, "allow_kubeconfig_exec": AllowExec}


def text_setting(about: str, metavar: str, default: str = "") -> Any:
    """A setting that is taken as text, so that the settings' model alone judges it."""
    return Annotated[str | None, setting(about, metavar, default)]


PROCESS = {
    "kube_api_qps": text_setting("Limit the requests a second to each cluster.", "N", "no limit"),
    "kube_api_burst": text_setting("Requests allowed at once above that limit.", "N", "0"),
    "watch_timeout": text_setting("Renew each watch after this long.", "DURATION", "290s"),
    "metrics_bind_address": text_setting(
        "Where to serve /metrics; 0 is off.", "ADDRESS", "127.0.0.1:8080"
    ),
    "health_probe_bind_address": text_setting(
        "Where to serve /healthz and /readyz; 0 is off.", "ADDRESS", "127.0.0.1:9440"
    ),
    "log_format": text_setting("text or json.", "FORMAT", "text on a terminal, else json"),
    "log_level": text_setting("debug, info, warning or error.", "LEVEL", "info"),
}
ELECTION = {
    "shard": text_setting("Serve the Clusters labelled capi-sync.io/shard=NAME.", "NAME", "none"),
    "leader_elect": Annotated[
        bool | None, setting("Work only while holding a Lease.", default="off; on with --shard")
    ],
    "leader_elect_lease_duration": text_setting("How long a standby waits.", "DURATION", "15s"),
    "leader_elect_renew_deadline": text_setting(
        "How long the leader writes without a renewal.", "DURATION", "10s"
    ),
    "leader_elect_retry_period": text_setting("The time between renewals.", "DURATION", "2s"),
}
CERTS = {
    "webhook_cert_dir": text_setting(
        "Serve tls.crt and tls.key from here, and reload them.", "DIR", "issue our own"
    ),
    "webhook_cert_lifetime": text_setting("Of our own certificates.", "DURATION", "8760h"),
}


def with_options(*groups: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Add options that a command does not name, and finds in its context's `params`."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command)

        @wraps(command)
        def invoke(**values: object) -> None:
            command(**{name: values[name] for name in own.parameters})

        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for group in groups
            for name, kind in group.items()
        ]
        vars(invoke)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
        return invoke

    return decorate


reads_fleet = with_options(FLEET)
