"""Why OpenSSL has refused a certificate with its key. The answer never quotes either."""

import base64
import re

_KEY = re.compile(rb"-----BEGIN ((?:[A-Z]{1,20} )?PRIVATE KEY)-----([^-]*)")


def why_refused(pem: bytes, error: Exception) -> str:
    """Return the cause and the remedy, to follow the name of the pair."""
    if getattr(error, "reason", "") == "KEY_VALUES_MISMATCH":
        return "do not match. Give the key for which the certificate was issued"
    key = _KEY.search(pem)
    if b"ENCRYPTED" in pem:
        return (
            "cannot be used, since the key is encrypted. "
            "Decrypt it with `openssl pkey -in old.key -out new.key`"
        )
    if key and _has_wrong_heading(pem, key[2]):
        # Go tries every format in turn, so kubectl connects with such a key.
        return (
            f'cannot be used, since the key\'s heading "BEGIN {key[1].decode()}" names another '
            "format than the key has. Save the key as old.key, and replace it by the result of "
            "`grep -v -e ----- old.key | openssl base64 -d | openssl pkey -inform DER -out new.key`"
        )
    return "are not a matching, unencrypted PEM pair. Replace them"


def _has_wrong_heading(pem: bytes, body: bytes) -> bool:
    # Only now, since cryptography costs a manager without webhooks time and memory.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    try:
        serialization.load_der_private_key(base64.b64decode(body), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
    try:
        serialization.load_pem_private_key(pem, None)
    except ValueError:
        return True
    return False
