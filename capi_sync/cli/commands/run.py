"""`capi-sync run`."""

import typer

from capi_sync.cli import options

_OWN = {
    "workers": options.text("Node writes in flight per cluster.", "N", "16"),
    "dry_run": options.switch("Log what would change, and write nothing anywhere."),
    "sync_period": options.text("How often every Node is checked again.", "DURATION", "10m"),
    "webhook_bind_address": options.text("Where to serve the webhooks; 0 is off.", "ADDRESS", "0"),
}
_GC = {"gc": options.switch("Delete per-node objects whose Node is gone, in every cluster.")}


@options.with_options(
    _OWN | options.FLEET | options.ELECTION | options.PROCESS | options.CERTS,
    options.GUARDRAILS | options.FEATURES | _GC | options.COLLECTOR,
)
def run(invocation: typer.Context) -> None:
    """Run the controller manager, which keeps the Nodes right."""
    # This comes first, since it loads structlog without Rich.
    from capi_sync.runtime.logs import configure_logs

    # isort: split
    from capi_sync.cli.configuration import cluster_and_settings
    from capi_sync.cli.managers import build_manager, run_manager

    cluster, settings = cluster_and_settings(invocation.params)
    configure_logs(settings.log_format, settings.log_level)
    manager = build_manager(cluster, settings)
    if settings.webhook_bind_address is not None:
        # Only now, since cryptography costs a manager without webhooks time and memory.
        from capi_sync.controllers.webhooks.setup import add_webhooks

        add_webhooks(manager, settings, settings.webhook_bind_address)
    run_manager(manager)
