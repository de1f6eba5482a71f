"""Keeps self-issued certificates in a Secret that replicas share, and injects their authorities.

Each pass reads the webhook configurations and the Secret, and takes one step of a rotation. Every
change names the version that was read, so replicas need no leader. The last good certificates stay
in memory, to restore a Secret that is deleted.
"""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NoReturn

import structlog

from capi_sync.api.admission import Caller
from capi_sync.api.core import Secret
from capi_sync.api.meta import ObjectKey
from capi_sync.kube.client import Client
from capi_sync.kube.errors import Conflict, Forbidden, KubeError, NotFound
from capi_sync.runtime.admission.serving_certificate import POLL_INTERVAL, ServingCertificate
from capi_sync.runtime.backoff import Backoff, wait_at_most
from capi_sync.runtime.failures import StartupError
from capi_sync.runtime.issuing import Certificates, advance


@dataclass
class CertificateSecret:
    """Every replica runs this. Preconditions on each write settle their races."""

    client: Client
    name: str
    """The field manager."""
    namespace: str
    callers: Sequence[tuple[type[Caller], str]]
    """The kind and name of each object that is to trust the certificate."""
    lifetime: timedelta
    certificate: ServingCertificate
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    _known: Certificates = field(default_factory=Certificates)

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.namespace, f"{self.name}-webhook-cert")

    async def run(self) -> NoReturn:
        backoff, reported = Backoff(first=0.1, limit=POLL_INTERVAL), ""
        while True:
            self.wake.clear()
            delay = min(POLL_INTERVAL, self.lifetime.total_seconds() / 30)
            try:
                while not await self._sync():
                    pass
                reported = ""
            except Conflict:
                delay = backoff.next()
            except KubeError as error:
                if self.certificate.missing() and isinstance(error, Forbidden | NotFound):
                    problem = f"the webhook has no certificate: {error}"
                    remedy = ". Create that namespace" if isinstance(error, NotFound) else ""
                    raise StartupError(problem + remedy) from None
                self.certificate.errors.inc()
                if str(error) != reported:
                    structlog.get_logger().warning("cannot check the certificate", error=str(error))
                delay, reported = backoff.next(), str(error)
            await wait_at_most(self.wake, delay)

    async def _sync(self) -> bool:
        """Take one step, and return whether there is none left."""
        # In this order, an old bundle can only be sent with an old version, and is refused.
        configurations = []
        for kind, name in self.callers:
            with suppress(NotFound):
                configurations.append(await self.client.get(kind, ObjectKey("", name)))
        secret, files = None, {}
        with suppress(NotFound):
            secret = await self.client.get(Secret, self.key)
            files = {name: b64decode(value) for name, value in secret.data.items()}

        state = Certificates.from_files(files)
        # A deleted or damaged Secret is restored from memory, so that trust is unbroken.
        self._known = state = state if state.current else self._known
        bundle = b64encode(state.bundle).decode()
        callers = [config for each in configurations for config in each.client_configs.values()]
        hosts = {f"{self.name}-webhook.{self.namespace}.svc", "localhost", "127.0.0.1"}
        hosts.update(caller.host for caller in callers if caller.host)
        trusted = all(caller.ca_bundle == bundle for caller in callers)
        wanted = advance(state, hosts, self.lifetime, datetime.now(UTC), trusted=trusted)
        if wanted.to_files() != files:
            await self._store(secret, wanted)
            return False

        if state.current is not None:
            self.certificate.use(state.current.pem, state.current.key)
        for configuration in configurations:
            if any(each.ca_bundle != bundle for each in configuration.client_configs.values()):
                await self._inject(configuration, bundle)
        return True

    async def _store(self, secret: Secret | None, state: Certificates) -> None:
        data = {name: b64encode(content).decode() for name, content in state.to_files().items()}
        if secret is None:
            body = {"metadata": self.key._asdict(), "type": "kubernetes.io/tls", "data": data}
            await self.client.create(Secret, body)
        else:
            patch = {
                "metadata": {"resourceVersion": secret.metadata.resource_version},
                "data": {**dict.fromkeys(secret.data), **data},
            }
            await self.client.patch(Secret, self.key, patch, manager=self.name)

    async def _inject(self, configuration: Caller, bundle: str) -> None:
        version = configuration.metadata.resource_version
        operations = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}] + [
            {"op": "add", "path": f"{path}/caBundle", "value": bundle}
            for path in configuration.client_configs
        ]
        kind = type(configuration)
        await self.client.patch(kind, configuration.key, operations, manager=self.name)
        structlog.get_logger().info(
            "caBundle injected", kind=kind.resource.kind, name=configuration.metadata.name
        )
