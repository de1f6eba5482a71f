"""TLS settings from a kubeconfig, loaded without leaving a key on disk."""

import base64
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capi_sync.kube.config.key_pair import why_refused
from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.errors import KubeconfigError


def read_pem(origin: str, field: str, data: str, path: str) -> bytes:
    """Return a kubeconfig's `FIELD-data`, else the file that `FIELD` names, else nothing."""
    try:
        if data:
            return base64.b64decode("".join(data.split()), validate=True)
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise KubeconfigError(f"{origin}: cannot read {field} {path}: {error.strerror}") from None
    except ValueError:
        raise KubeconfigError(f"{origin}: {field}-data is not base64. Encode it again") from None


def authority(config: Kubeconfig) -> bytes:
    server = config.cluster
    return read_pem(
        config.origin,
        "certificate-authority",
        server.certificate_authority_data,
        server.certificate_authority,
    )


def ssl_context(config: Kubeconfig, certificate_and_key: bytes) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses certificates that kubectl accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if config.cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif pem := authority(config):
        try:
            context.load_verify_locations(cadata=pem.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise KubeconfigError(
                f"{config.origin}: certificate-authority is not a PEM certificate. Replace it"
            ) from None
    else:
        context.load_default_certs()

    if certificate_and_key:
        try:
            with as_file(certificate_and_key) as path:
                # Without a password, OpenSSL would prompt for one and hang a server.
                context.load_cert_chain(path, password="")
        except ssl.SSLError as error:
            why = why_refused(certificate_and_key, error)
            raise KubeconfigError(
                f"{config.origin}: the client certificate and key {why}"
            ) from None
    return context


@contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """OpenSSL reads keys only from a path. On Linux that path can be memory."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
