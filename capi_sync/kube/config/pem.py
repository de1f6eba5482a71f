"""Certificates and keys, read from PEM as kubectl reads them. No error quotes either.

OpenSSL gives up at the first broken block, and believes a key's heading. Go skips such a block,
and tries every format of key. So we pick the blocks ourselves, and hand OpenSSL only those.
"""

import base64
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BLOCK = re.compile(
    rb"^-----BEGIN ([A-Z0-9 ]{1,40})-----[ \t\r]*\n([^-]*+)(?<=\n)-----END \1-----[ \t\r]*$",
    re.MULTILINE,
)
_KEY_HEADINGS = (b"PRIVATE KEY", b"RSA PRIVATE KEY", b"EC PRIVATE KEY")


def load_authorities(context: ssl.SSLContext, bundle: bytes) -> bool:
    """Trust each readable certificate in the bundle, and return whether there was one."""
    loaded = False
    for certificate in _blocks(bundle, rb"CERTIFICATE"):
        with suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=certificate)
            loaded = True
    return loaded


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Raise ValueError with the cause and the remedy, worded to follow the name of the pair."""
    chain = b"".join(_pem(b"CERTIFICATE", each) for each in _blocks(certificate, rb"CERTIFICATE"))
    body = next(_blocks(key, rb"(.* )?PRIVATE KEY"), b"")
    for heading in _KEY_HEADINGS:
        try:
            with _as_file(chain + _pem(heading, body)) as path:
                # Without a password, OpenSSL would prompt for one and hang a server.
                context.load_cert_chain(path, password="")
            return
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise ValueError(
                    "do not match. Give the key for which the certificate was issued"
                ) from None
            if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
                raise ValueError(
                    "are too weak. Issue them anew, with SHA-256 and no RSA key under 2,048 bits"
                ) from None
    if b"ENCRYPTED" in key:
        raise ValueError(
            "cannot be used, since the key is encrypted. "
            "Decrypt it with `openssl pkey -in old.key -out new.key`"
        )
    raise ValueError("are not a matching, unencrypted PEM pair. Replace them")


def _blocks(pem: bytes, heading: bytes) -> Iterator[bytes]:
    for block in _BLOCK.finditer(pem):
        if re.fullmatch(heading, block[1]):
            with suppress(ValueError):
                yield base64.b64decode(b"".join(block[2].split()), validate=True)


def _pem(heading: bytes, body: bytes) -> bytes:
    return b"-----BEGIN %b-----\n%b-----END %b-----\n" % (
        heading,
        base64.encodebytes(body),
        heading,
    )


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """OpenSSL reads keys only from a path. On Linux that path can be memory."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
