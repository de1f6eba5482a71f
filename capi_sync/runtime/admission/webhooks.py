"""An admission server with its listener and the source of its certificates."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn, Protocol

from capi_sync.api.admission import (
    Caller,
    ConvertedDefinition,
    MutatingWebhookConfiguration,
    ValidatingWebhookConfiguration,
    WebhookConfiguration,
)
from capi_sync.api.meta import ObjectKey
from capi_sync.kube.client import Client
from capi_sync.runtime.admission.certificate_secret import CertificateSecret
from capi_sync.runtime.admission.server import AdmissionServer
from capi_sync.runtime.admission.serving_certificate import CertificateFiles, ServingCertificate
from capi_sync.runtime.cache import ClusterCache
from capi_sync.runtime.endpoints import Check, serving
from capi_sync.runtime.failures import StartupError
from capi_sync.runtime.informer import Watch
from capi_sync.runtime.metrics import Metrics
from capi_sync.runtime.options import Address

YEAR = 365 * 24 * 3600.0

KINDS: dict[str, type[WebhookConfiguration]] = {
    "validate": ValidatingWebhookConfiguration,
    "mutate": MutatingWebhookConfiguration,
}


class Host(Protocol):
    """What the webhooks need of a Manager."""

    name: str
    metrics: Metrics
    client: Client
    replica_client: Client
    cache: ClusterCache
    readiness: dict[str, Check]
    admission: list["Webhooks"]

    def add_server(self, server: Any) -> None: ...


class Webhooks(AdmissionServer):
    """Served by every replica, from before its caches sync until its controllers have stopped.

    Without `cert_dir` it issues its own certificates, keeps them in a Secret in `namespace`, and
    injects their authorities into the webhook configurations that have the manager's name.
    """

    def __init__(
        self,
        manager: Host,
        address: Address,
        *,
        cert_dir: Path | None = None,
        namespace: str = "default",
        cert_lifetime: float = YEAR,
    ) -> None:
        super().__init__(manager.metrics)
        self._manager, self._address = manager, address
        self._cert_dir, self._namespace = cert_dir, namespace
        self._lifetime = timedelta(seconds=cert_lifetime)
        self._certificate = ServingCertificate(manager.metrics)
        manager.readiness["webhook"] = self._certificate.missing
        manager.add_server(self._serving)
        manager.admission.append(self)

    def callers(self) -> list[tuple[type[Caller], str]]:
        """Return the kind and name of each object that makes the API server call us."""
        found: list[tuple[type[Caller], str]]
        found = [(KINDS[verb], self._manager.name) for verb in sorted(self.verbs)]
        return found + [(ConvertedDefinition, name) for name in self.conversions]

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[Callable[[], Coroutine[Any, Any, NoReturn]]]:
        source: CertificateFiles | CertificateSecret
        if self._cert_dir is not None:
            source = CertificateFiles(self._cert_dir, self._certificate)
        else:
            source = self._self_issued()
        async with serving("webhooks", self._address, self.routes, self._certificate.listener):
            yield source.run

    def _self_issued(self) -> CertificateSecret:
        manager = self._manager
        if manager.client.options.read_only:
            raise StartupError("a dry run cannot store certificates. Give it a directory of them")
        kinds = [KINDS[verb] for verb in sorted(self.verbs)]
        secret = CertificateSecret(
            manager.replica_client,
            manager.name,
            self._namespace,
            self.callers(),
            self._lifetime,
            self._certificate,
        )
        for kind in kinds:
            # A configuration that is applied anew must not wait for the next poll.
            informer = manager.cache.informer(Watch(kind, keep=ObjectKey("", manager.name).__eq__))
            informer.subscribe(lambda _: secret.wake.set())
        return secret
