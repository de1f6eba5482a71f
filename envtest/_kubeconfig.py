"""Self-contained kubeconfig files."""

import base64
import tempfile
from pathlib import Path

import yaml

from envtest._certificates import KeyPair


def write_kubeconfig(directory: Path, url: str, ca: bytes, user: str, pair: KeyPair) -> Path:
    """Write a new file that only its owner can read, and return its path."""
    cluster = {"server": url, "certificate-authority-data": _encode(ca)}
    credentials = {
        "client-certificate-data": _encode(pair.certificate),
        "client-key-data": _encode(pair.key),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "envtest", "cluster": cluster}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": "envtest", "context": {"cluster": "envtest", "user": user}}],
        "current-context": "envtest",
    }
    with tempfile.NamedTemporaryFile(
        "w", dir=directory, suffix=".kubeconfig", delete=False
    ) as file:
        yaml.safe_dump(config, file, sort_keys=False)
    return Path(file.name)


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()
