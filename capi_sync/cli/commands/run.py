"""`capi-sync run`."""

import typer

from capi_sync.cli import options
from capi_sync.cli.configuration import cluster_and_settings
from capi_sync.cli.managers import build_manager, run_manager
from capi_sync.runtime.logs import configure_logs


@options.with_options(options.FLEET, options.settings("*"))
def run(invocation: typer.Context) -> None:
    """Run the controller manager, which keeps the Nodes right."""
    cluster, settings = cluster_and_settings(invocation.params)
    configure_logs(settings.log_format, settings.log_level)
    manager = build_manager(cluster, settings)
    if settings.webhook_bind_address is not None:
        # Only now, since cryptography costs a manager without webhooks time and memory.
        from capi_sync.controllers.webhooks.setup import add_webhooks

        add_webhooks(manager, settings, settings.webhook_bind_address)
    run_manager(manager)
