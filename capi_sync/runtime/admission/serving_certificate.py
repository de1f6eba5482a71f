"""The certificate that new connections get, and reloading it from files.

Each good pair gets a TLS context of its own. The listener hands every new connection to the latest
one, so a bad pair changes nothing and open connections go on.
"""

import asyncio
import ssl
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

import structlog
from cryptography import x509

from capi_sync.kube.config.pem import load_key_pair
from capi_sync.runtime.failures import StartupError
from capi_sync.runtime.metrics import Metrics

POLL_INTERVAL = 10.0
RETRY_INTERVAL = 1.0
"""Between looks while the files are no pair, since the second is probably about to follow."""


class ServingCertificate:
    def __init__(self, metrics: Metrics) -> None:
        self.listener = _context()
        """Accepts connections, and hands each to the latest good pair."""
        self.listener.sni_callback = self._choose
        self._current: ssl.SSLContext | None = None
        self._pem = b""
        self._reads = metrics.counter("certwatcher_read_certificate_total", "Certificate loads")
        self.errors = metrics.counter("certwatcher_read_certificate_errors_total", "Failed loads")
        self._expiry = metrics.gauge(
            "capi_sync_webhook_certificate_expiry_timestamp_seconds", "When the certificate ends"
        )

    def missing(self) -> str | None:
        return None if self._current else "there is no certificate yet"

    def use(self, certificate: bytes, key: bytes) -> None:
        """Raise ValueError, and keep the last pair, unless these two belong together."""
        pem = certificate + b"\n" + key
        if pem == self._pem:
            return
        self._reads.inc()
        # A new context each time: loading half a pair into a live one breaks it.
        context = _context()
        try:
            load_key_pair(context, certificate, key)
        except ValueError as why:
            raise ValueError(f"tls.crt and tls.key {why}") from None
        try:
            expires: datetime = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
        except ValueError:
            raise ValueError("tls.crt is not a PEM certificate. Replace it") from None
        self._current, self._pem = context, pem
        self._expiry.set(expires.timestamp())
        log = structlog.get_logger()
        report = log.info if expires > datetime.now(UTC) else log.warning
        report("webhook certificate loaded", expires=expires.isoformat())

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self._current is not None:
            connection.context = self._current


class CertificateFiles:
    """Follows `tls.crt` and `tls.key` in a directory, as cert-manager's Secret is mounted."""

    def __init__(self, directory: Path, certificate: ServingCertificate) -> None:
        self._directory, self._certificate = directory, certificate
        if problem := self._load():
            raise StartupError(f"{problem}. Put the pair there, or name another directory")

    async def run(self) -> NoReturn:
        problem = None
        while True:
            await asyncio.sleep(RETRY_INTERVAL if problem else POLL_INTERVAL)
            known, problem = problem, self._load()
            if problem and problem != known:
                structlog.get_logger().warning("keeping the last certificate", error=problem)

    def _load(self) -> str | None:
        try:
            pair = [(self._directory / name).read_bytes() for name in ("tls.crt", "tls.key")]
            self._certificate.use(*pair)
        except (OSError, ValueError) as error:
            self._certificate.errors.inc()
            if isinstance(error, OSError):
                return f"cannot read {error.filename}: {error.strerror}"
            return f"in {self._directory}, {error}"
        return None


def _context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
