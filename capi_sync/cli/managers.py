"""Building and running the process behind `run`, `webhook` and `gc`."""

import asyncio
import gc
import platform
from asyncio.sslproto import SSLProtocol
from importlib.metadata import version

from prometheus_client import Gauge

from capi_sync.controllers.setup import add_controllers
from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.transport import ClientOptions
from capi_sync.runtime.manager import Manager, ManagerOptions
from capi_sync.settings import Settings


def new_manager(config: Kubeconfig, settings: Settings, *, with_lease: bool = False) -> Manager:
    options = ManagerOptions(
        client=ClientOptions(
            qps=settings.kube_api_qps,
            burst=settings.kube_api_burst,
            read_only=settings.dry_run,
            watch_timeout=settings.watch_timeout,
        ),
        metrics_address=settings.metrics_bind_address,
        metrics_secure=settings.metrics_secure,
        probe_address=settings.health_probe_bind_address,
        election=settings.election() if with_lease else None,
        alone=not settings.elects,
    )
    manager = Manager("capi-sync", config, options)
    build = Gauge(
        "capi_sync_build_info", "Always 1", ["version", "python"], registry=manager.metrics.registry
    )
    build.labels(version("capi-sync"), platform.python_version()).set(1)
    return manager


def build_manager(config: Kubeconfig, settings: Settings) -> Manager:
    manager = new_manager(config, settings, with_lease=not settings.dry_run)
    add_controllers(manager, settings)
    return manager


def run_manager(manager: Manager) -> None:
    # Every connection holds a read buffer, by default of 256 KiB. This fits one TLS record.
    SSLProtocol.max_size = 17 * 1024
    # Modules never become garbage, and walking them would make each full collection a long pause.
    gc.freeze()
    asyncio.run(manager.run())
