"""`capi-sync run`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import one_message
from capi_sync.cli.options import setting


def run(
    invocation: typer.Context,
    kubeconfig: options.KubeconfigFile = None,
    context: options.Context = None,
    config: options.ConfigFile = None,
    workers: options.Workers = None,
    kube_api_qps: Annotated[
        str | None, setting("Limit the requests a second to each cluster.", "N", "no limit")
    ] = None,
    kube_api_burst: Annotated[
        str | None, setting("Requests allowed at once above that limit.", "N", "0")
    ] = None,
    namespace: options.Namespace = None,
    watch_filter: options.WatchFilter = None,
    system_namespace: options.SystemNamespace = None,
    local_cluster: options.LocalCluster = None,
    allow_keys: options.AllowKeys = None,
    dry_run: Annotated[
        bool | None, setting("Log what would change, and write nothing anywhere.", default="off")
    ] = None,
    additional_sync_machine_labels: options.MachineLabels = None,
    additional_sync_machine_annotations: options.MachineAnnotations = None,
    sync_period: Annotated[
        str | None, setting("How often every Node is checked again.", "DURATION", "10m")
    ] = None,
    metrics_bind_address: Annotated[
        str | None, setting("Where to serve /metrics; 0 is off.", "ADDRESS", "127.0.0.1:8080")
    ] = None,
    health_probe_bind_address: Annotated[
        str | None,
        setting("Where to serve /healthz and /readyz; 0 is off.", "ADDRESS", "127.0.0.1:9440"),
    ] = None,
    allow_kubeconfig_exec: options.AllowExec = None,
    log_format: Annotated[
        str | None, setting("text or json.", "FORMAT", "text on a terminal, else json")
    ] = None,
    log_level: Annotated[
        str | None, setting("debug, info, warning or error.", "LEVEL", "info")
    ] = None,
) -> None:
    """Run the controller manager, which keeps the Nodes right."""
    import asyncio

    from capi_sync.cli.configuration import cluster_and_settings
    from capi_sync.cli.logs import configure_logs
    from capi_sync.controllers.setup import build_manager
    from capi_sync.runtime.signals import run_until_signalled

    with one_message():
        cluster, settings = cluster_and_settings(invocation.params)
        configure_logs(settings.log_format, settings.log_level)
        manager = build_manager(cluster, settings)
        asyncio.run(run_until_signalled(manager))
