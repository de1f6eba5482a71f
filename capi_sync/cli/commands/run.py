"""`capi-sync run`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.apf_options import GUARDRAILS
from capi_sync.cli.errors import one_message
from capi_sync.cli.feature_options import FEATURES
from capi_sync.cli.gc_options import FLEET_COLLECTOR
from capi_sync.cli.options import setting


@options.with_options(
    options.FLEET,
    options.ELECTION,
    options.PROCESS,
    options.CERTS,
    GUARDRAILS,
    FEATURES,
    FLEET_COLLECTOR,
)
def run(
    invocation: typer.Context,
    workers: options.Workers = None,
    dry_run: Annotated[
        bool | None, setting("Log what would change, and write nothing anywhere.", default="off")
    ] = None,
    sync_period: Annotated[
        str | None, setting("How often every Node is checked again.", "DURATION", "10m")
    ] = None,
    webhook_bind_address: Annotated[
        str | None, setting("Where to serve the webhooks; 0 is off.", "ADDRESS", "0")
    ] = None,
) -> None:
    """Run the controller manager, which keeps the Nodes right."""
    from capi_sync.cli.configuration import cluster_and_settings
    from capi_sync.cli.logs import configure_logs
    from capi_sync.cli.managers import add_webhooks, build_manager, run_manager

    with one_message():
        cluster, settings = cluster_and_settings(invocation.params)
        configure_logs(settings.log_format, settings.log_level)
        manager = build_manager(cluster, settings)
        if settings.webhook_bind_address is not None:
            add_webhooks(manager, settings, settings.webhook_bind_address)
        run_manager(manager)
