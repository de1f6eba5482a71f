"""Options that several commands share. A setting's default is None, meaning "not given"."""

import inspect
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from capi_sync.cli.errors import one_message

Command = Callable[..., Any]


def _setting(kind: Any, about: str, metavar: str | None, default: str) -> Any:
    about += f"  [default: {default}]" if default else ""
    return Annotated[kind | None, typer.Option(help=about, metavar=metavar, show_default=False)]


def text(about: str, metavar: str, default: str = "") -> Any:
    """A setting is taken as text, so that the settings' model alone judges it."""
    return _setting(str, about, metavar, default)


def switch(about: str, default: str = "off") -> Any:
    return _setting(bool, about, None, default)


def several(about: str, metavar: str, default: str = "") -> Any:
    return _setting(list[str], about, metavar, default)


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
SYSTEM = {
    "system_namespace": text(
        "Home of fleet-wide policies and the published settings.",
        "NAME",
        "the Pod's, else capi-sync-system",
    )
}
ALLOWED = {
    "allow_keys": several("Let policies write protected keys that match. Repeatable.", "REGEX"),
    "infrastructure": switch("Let policies read providers' machines, and the hosts behind them."),
    "infrastructure_host": several(
        "Link a kind of machine to its host. LINK is "
        "MACHINEKIND=KIND.GROUP[:NAMEPATH[:NAMESPACEPATH]]. Repeatable.",
        "LINK",
    ),
    "allow_field_paths": several(
        "Let policies read the paths of providers' objects that match. Repeatable.", "REGEX"
    ),
}
KEYS = {
    "namespace": text("Serve only the Clusters in this namespace.", "NAME", "all"),
    "watch_filter": text(
        "Serve only the Clusters labelled cluster.x-k8s.io/watch-filter=VALUE.", "VALUE", "all"
    ),
    **SYSTEM,
    **ALLOWED,
    "additional_sync_machine_labels": several(
        "Also sync Machine labels whose key matches. Repeatable, or comma-separated.", "REGEX"
    ),
    "additional_sync_machine_annotations": several("The same for annotations.", "REGEX"),
}
FLEET = {
    **CLUSTER,
    **KEYS,
    "local_cluster": switch(
        "Also serve the cluster pointed at, as Cluster 'local'. Needs no Cluster API."
    ),
    "allow_kubeconfig_exec": switch("Let a kubeconfig Secret run a plugin or name a file."),
    "cluster_timeout": text("A cluster that stalls so long is unreachable.", "DURATION", "30s"),
    "cluster_memory_limit": text("Refuse a cluster whose objects take more MiB.", "N", "350"),
}
PROCESS = {
    "kube_api_qps": text("Limit the requests a second to each cluster.", "N", "no limit"),
    "kube_api_burst": text("Requests allowed at once above that limit.", "N", "0"),
    "watch_timeout": text("Renew each watch after this long.", "DURATION", "290s"),
    "metrics_bind_address": text("Where to serve /metrics; 0 is off.", "ADDRESS", "127.0.0.1:8080"),
    "health_probe_bind_address": text(
        "Where to serve /healthz and /readyz; 0 is off.", "ADDRESS", "127.0.0.1:9440"
    ),
    "log_format": text("text or json.", "FORMAT", "text on a terminal, else json"),
    "log_level": text("debug, info, warning or error.", "LEVEL", "info"),
}
ELECTION = {
    "shard": text("Serve the Clusters labelled capi-sync.io/shard=NAME.", "NAME", "none"),
    "leader_elect": switch("Work only while holding a Lease.", "off; on with --shard"),
    "leader_elect_lease_duration": text("How long a standby waits.", "DURATION", "15s"),
    "leader_elect_renew_deadline": text(
        "How long the leader writes without a renewal.", "DURATION", "10s"
    ),
    "leader_elect_retry_period": text("The time between renewals.", "DURATION", "2s"),
}
CERTS = {
    "webhook_cert_dir": text(
        "Serve tls.crt and tls.key from here, and reload them.", "DIR", "issue our own"
    ),
    "webhook_cert_lifetime": text("Of our own certificates.", "DURATION", "8760h"),
}
GUARDRAILS = {
    "server_seats": text(
        "One API server's --max-requests-inflight plus --max-mutating-requests-inflight.",
        "N",
        "600",
    ),
    "apf_warn_only": switch("Warn about what the guardrails would deny."),
    "apf_exempt_warn_percent": text(
        "Warn if the exempt level holds more of all shares.", "PERCENT", "10"
    ),
    "apf_exempt_deny_percent": text("Deny above this.", "PERCENT", "20"),
    "apf_guarantee_warn_percent": text(
        "Warn if leader-election, node-high or system keeps less of its stock guarantee.",
        "PERCENT",
        "75",
    ),
    "apf_guarantee_deny_percent": text("Deny below this.", "PERCENT", "50"),
    "apf_level_warn_percent": text(
        "Warn if a level that is not stock holds more of all shares.", "PERCENT", "25"
    ),
    "apf_level_deny_percent": text("Deny above this.", "PERCENT", "50"),
    "apf_queues_warn": text("Warn if a level has more queues.", "N", "1024"),
    "apf_queues_deny": text("Deny above this.", "N", "10000"),
    "apf_precedence_warn": text(
        "Warn if a schema for broad subjects has this matchingPrecedence or less.", "N", "900"
    ),
    "apf_precedence_deny": text("Deny at this or less.", "N", "100"),
}
FEATURE_KEYS = {
    "feature_taints": switch("Let feature rules set taints."),
    "feature_deny_label_ns": several(
        "Refuse feature labels in this domain. Repeatable.", "[*.]DOMAIN"
    ),
    "feature_extra_label_ns": several(
        "Allow feature labels in this domain anyway. Repeatable.", "DOMAIN"
    ),
    "feature_label_whitelist": text(
        "Write only the feature labels whose name after the slash matches.", "REGEX"
    ),
    "feature_disable": several(
        "labels, annotations, extended-resources, auto-prefix or third-party-labels. Repeatable.",
        "PART",
    ),
}
FEATURES = {
    "features": switch("Take keys from each cluster's NodeFeatures and NodeFeatureRules."),
    "feature_namespace": several(
        "Trust NodeFeatures here; the first is NFD's own. Repeatable.",
        "NAME",
        "node-feature-discovery",
    ),
    "feature_overwrite": switch("Let feature rules overwrite other writers' keys, as NFD does."),
    "feature_grace": text("How long a vanished NodeFeature keeps its keys.", "DURATION", "5m"),
    **FEATURE_KEYS,
}
COLLECTOR = {
    "gc_interval": text("How often every collected kind is listed.", "DURATION", "1h"),
    "gc_grace": text("Objects younger than this stay.", "DURATION", "1m"),
    "gc_resource": several(
        "Collect this besides NFD's two kinds. RESOURCE is [NAMESPACE/]PLURAL[.GROUP], and "
        "NODE is where an object names its Node: name, label:KEY or field:PATH. Repeatable.",
        "RESOURCE=NODE",
    ),
}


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
                    import asyncio

                    asyncio.run(work)

        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for group in groups
            for name, kind in group.items()
        ]
        vars(invoke)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added])
        return invoke

    return decorate
