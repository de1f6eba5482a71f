"""TLS settings from a kubeconfig, loaded without leaving a key on disk."""

import base64
import ssl
from pathlib import Path

from capi_sync.kube.config.kubeconfig import Kubeconfig
from capi_sync.kube.config.pem import load_authorities, load_key_pair
from capi_sync.kube.errors import KubeconfigError

KeyPair = tuple[bytes, bytes]
"""A certificate and its key, as PEM."""


def read_pem(origin: str, field: str, data: str, path: str) -> bytes:
    """Return a kubeconfig's `FIELD-data`, else the file that `FIELD` names, else nothing."""
    try:
        if data:
            return base64.b64decode(data)
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise KubeconfigError(f"{origin}: cannot read {field} {path}: {error.strerror}") from None


def authority(config: Kubeconfig) -> bytes:
    server = config.cluster
    return read_pem(
        config.origin,
        "certificate-authority",
        server.certificate_authority_data,
        server.certificate_authority,
    )


def ssl_context(config: Kubeconfig, key_pair: KeyPair | None) -> ssl.SSLContext:
    server = config.cluster
    # Not create_default_context: since Python 3.13 it refuses certificates that kubectl accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # The cluster's authority also signs users' certificates, whose common name is the user's.
    context.hostname_checks_common_name = False
    if server.uses_tls and server.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not (server.uses_tls and server.has_authority):
        context.load_default_certs()
    elif not load_authorities(context, authority(config)):
        raise KubeconfigError(
            f"{config.origin}: certificate-authority is not a PEM certificate. Replace it"
        )

    if key_pair:
        try:
            load_key_pair(context, *key_pair)
        except ValueError as why:
            raise KubeconfigError(
                f"{config.origin}: the client certificate and key {why}"
            ) from None
    return context
