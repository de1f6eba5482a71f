"""A key that cannot be used gets a message with the real cause."""

import ssl

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)

from capi_sync.kube.config.pem import load_key_pair
from tests.support.pki import issue

ANN = issue(None, "ann", client=True)
WEAK = issue(ANN, "bob", client=True, key=rsa.generate_private_key(65537, 1024))


def encrypted(form):
    return ANN.key.private_bytes(Encoding.PEM, form, BestAvailableEncryption(b"password"))


CASES = {
    "encrypted PKCS 8": (ANN.pem, encrypted(PrivateFormat.PKCS8), "the key is encrypted"),
    "encrypted SEC 1": (ANN.pem, encrypted(PrivateFormat.TraditionalOpenSSL), "is encrypted"),
    "another key": (ANN.pem, issue(None, "bob").key_pem, "do not match"),
    "cut short": (ANN.pem, ANN.key_pem[:90], "not a matching, unencrypted PEM pair"),
    "swapped": (ANN.key_pem, ANN.pem, "not a matching, unencrypted PEM pair"),
    "weak": (WEAK.pem, WEAK.key_pem, "too weak"),
}


@pytest.mark.parametrize(("certificate", "key", "cause"), CASES.values(), ids=CASES)
def test_each_unusable_key_gets_its_own_cause(certificate, key, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        load_key_pair(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), certificate, key)
    assert key.splitlines()[1].decode() not in str(raised.value)
