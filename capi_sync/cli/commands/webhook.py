"""`capi-sync webhook`."""

import typer

from capi_sync.cli import options
from capi_sync.cli.configuration import cluster_and_settings
from capi_sync.cli.errors import CommandError
from capi_sync.cli.managers import new_manager, run_manager
from capi_sync.controllers.webhooks.setup import add_webhooks
from capi_sync.runtime.logs import configure_logs
from capi_sync.runtime.options import Address

_OWN = options.settings("webhook_*")


@options.with_options(_OWN, options.CLUSTER, options.KEYS, options.PROCESS, options.GUARDRAILS)
def webhook(invocation: typer.Context) -> None:
    """Run the admission server alone."""
    cluster, settings = cluster_and_settings(invocation.params)
    given = "webhook_bind_address" in settings.model_fields_set
    address = settings.webhook_bind_address if given else Address("127.0.0.1", 9443)
    if address is None:
        raise CommandError("--webhook-bind-address is 0, so there is nothing to serve. Give one")
    configure_logs(settings.log_format, settings.log_level)
    manager = new_manager(cluster, settings)
    add_webhooks(manager, settings, address)
    run_manager(manager)
