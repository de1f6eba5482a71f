"""Building and running the process behind `run` and `webhook`."""

import asyncio
from asyncio.sslproto import SSLProtocol

from capi_sync.controllers.settings import Settings
from capi_sync.runtime.endpoints import Address
from capi_sync.runtime.manager import Manager


def add_webhooks(manager: Manager, settings: Settings, address: Address) -> None:
    # Imported here, since cryptography costs a manager without webhooks time and memory.
    from capi_sync.planning.protected import ProtectedKeys
    from capi_sync.runtime.admission.webhooks import Webhooks
    from capi_sync.webhooks.setup import add_flow_control, add_policies_and_machines

    server = Webhooks(
        manager,
        address,
        cert_dir=settings.webhook_cert_dir,
        namespace=settings.system_namespace,
        cert_lifetime=settings.webhook_cert_lifetime,
    )
    add_flow_control(manager, server, settings)
    add_policies_and_machines(
        manager,
        server,
        served=settings.served,
        system_namespace=settings.system_namespace,
        protected=ProtectedKeys(settings.allow_keys),
        managed=settings.managed_keys,
    )


def run_manager(manager: Manager) -> None:
    # Every connection holds a read buffer, by default of 256 KiB. This fits one TLS record.
    SSLProtocol.max_size = 17 * 1024
    asyncio.run(manager.run())
