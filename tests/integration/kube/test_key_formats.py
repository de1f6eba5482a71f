"""A client key that OpenSSL refuses gets a message with the real cause."""

import base64
import re
import subprocess

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from capi_sync.kube.config.key_pair import why_refused
from tests.support.process import capi_sync


def under_pkcs8_heading(key):
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    return re.sub(rb"(RSA|EC) PRIVATE", b"PRIVATE", pem)


def mend(message, key, folder):
    (folder / "old.key").write_bytes(key)
    subprocess.run(re.search("`(.*)`", message)[1], shell=True, cwd=folder, check=True)
    return (folder / "new.key").read_bytes()


@pytest.fixture
def with_key(workload, tmp_path):
    """Write the administrator's kubeconfig with `change` applied to its key."""
    config = yaml.safe_load(workload.kubeconfig.read_text())
    user = config["users"][0]["user"]
    key = serialization.load_pem_private_key(base64.b64decode(user["client-key-data"]), None)

    def write(change):
        user["client-key-data"] = base64.b64encode(change(key)).decode()
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return f"--kubeconfig={tmp_path / 'kubeconfig'}"

    return write


def test_a_key_under_the_wrong_heading_is_named_with_the_command_that_mends_it(
    workload, with_key, tmp_path
):
    written = []
    flag = with_key(lambda key: written.append(under_pkcs8_heading(key)) or written[0])
    workload.kubectl(flag, "get", "namespaces")
    refused = capi_sync("apf", flag)
    assert refused.returncode == 2
    assert '"BEGIN PRIVATE KEY" names another format' in refused.stderr
    assert written[0].splitlines()[1].decode() not in refused.stderr
    flag = with_key(lambda _: mend(refused.stderr, written[0], tmp_path))
    assert capi_sync("apf", flag).returncode == 0


def test_pkcs1_is_named_too(tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    pem = under_pkcs8_heading(key)
    mended = mend(why_refused(pem, ValueError()), pem, tmp_path)
    assert serialization.load_pem_private_key(mended, None).public_key() == key.public_key()


def encrypted(key):
    password = serialization.BestAvailableEncryption(b"password")
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, password)


def another(key):
    other = ec.generate_private_key(key.curve)
    return other.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (encrypted, "the key is encrypted"),
        (another, "do not match"),
        (lambda key: under_pkcs8_heading(key)[:90], "not a matching, unencrypted PEM pair"),
    ],
)
def test_other_keys_get_their_own_cause(with_key, change, cause):
    assert cause in capi_sync("apf", with_key(change)).stderr
