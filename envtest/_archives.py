"""Fetching the archives that controller-tools publishes for envtest, as `setup-envtest` does."""

import hashlib
import http.client
import os
import platform
import re
import shutil
import ssl
import sys
import tarfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

import yaml

from envtest._version import Version

INDEX_VARIABLE = "ENVTEST_INDEX_URL"
_INDEX = (
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml"
)
_PLAIN_URL = re.compile(r"https?://[^/@\s]+(/\S*)?")
_BINARIES = ("etcd", "kube-apiserver", "kubectl")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_TIMEOUT, _DEADLINE = 60.0, 1800.0
"""Seconds for which a download may stall, and that it may take in all."""
_PROGRESS_INTERVAL = 5.0
_NO_AUTHORITIES = (
    " With python.org's Python on macOS, run its `Install Certificates.command`. "
    "Behind a proxy, set SSL_CERT_FILE to the proxy's authority."
)
_MOST_INDEX_BYTES, _MOST_ARCHIVE_BYTES = 4 << 20, 1 << 30


def install(version: Version, directory: Path) -> str:
    """Fill `directory`/prefix/bin and return the full version, or raise LookupError."""
    index = os.environ.get(INDEX_VARIABLE) or _INDEX
    if not _PLAIN_URL.fullmatch(index):
        raise LookupError(f"{INDEX_VARIABLE} must be an http:// or https:// URL with no password.")
    _say(f"looking for Kubernetes {version} among controller-tools' archives")
    found, url, checksum = _choose(_releases(index), version)
    archive, digest = directory / "archive.tar.gz", hashlib.sha512()
    _say(f"fetching Kubernetes {found} and etcd, once")
    (target := directory / "prefix" / "bin").mkdir(parents=True)
    with archive.open("wb") as file:
        for chunk in _get(url, _MOST_ARCHIVE_BYTES):
            file.write(chunk)
            digest.update(chunk)
    if digest.hexdigest() != checksum.lower():
        raise LookupError(
            f"{_shown(url)} does not have its published SHA-512 checksum, so it was not used. "
            "Try again, in case it was cut short."
        )
    _unpack(archive, target)
    return str(found)


def _say(text: str) -> None:
    print(f"envtest: {text}", file=sys.stderr, flush=True)


def _shown(url: str) -> str:
    """A mirror's address may have a token in its query."""
    return url.partition("?")[0]


def _get(url: str, limit: int) -> Iterator[bytes]:
    size, began = 0, time.monotonic()
    said = began
    try:
        with urllib.request.build_opener().open(url, timeout=_TIMEOUT) as response:
            while chunk := response.read1(1 << 20):
                if (size := size + len(chunk)) > limit:
                    raise LookupError(f"{_shown(url)} is larger than {limit >> 20} MiB.")
                if (now := time.monotonic()) - began > _DEADLINE:
                    raise LookupError(f"{_shown(url)} takes more than {_DEADLINE:g} seconds.")
                if now - said > _PROGRESS_INTERVAL:
                    said = now
                    _say(f"{size / 1e6:.0f} MB so far")
                yield chunk
    except (OSError, ValueError, http.client.HTTPException) as error:
        untrusted = isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
        remedy = _NO_AUTHORITIES if untrusted else ""
        raise LookupError(f"cannot get {_shown(url)}: {error}.{remedy}") from None


def _releases(index: str) -> dict[str, tuple[str, str]]:
    """Return each archive's address and checksum, by its file name."""
    try:
        versions = yaml.safe_load(b"".join(_get(index, _MOST_INDEX_BYTES)))["releases"].values()
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise LookupError(f"{_shown(index)} is not an index of envtest releases.") from None
    releases = {}
    for archives in versions:
        for name, entry in archives.items() if isinstance(archives, dict) else ():
            # A broken entry is probably for another version or platform.
            with suppress(KeyError, TypeError, ValueError):
                if _PLAIN_URL.fullmatch(url := urljoin(index, entry["selfLink"])):
                    releases[str(name)] = url, str(entry["hash"])
    return releases


def _choose(releases: dict[str, tuple[str, str]], version: Version) -> tuple[Version, str, str]:
    machine = platform.machine().lower()
    suffix = f"-{sys.platform}-{_ARCHITECTURES.get(machine, machine)}.tar.gz"
    # Comparing the whole name leaves out the alphas and betas.
    built = {
        found: entry
        for name, entry in releases.items()
        if (found := Version.search(name)) and name == f"envtest-v{found}{suffix}"
    }
    if matching := [each for each in built if version.accepts(each)]:
        return max(matching), *built[max(matching)]
    minors = ", ".join(map(str, sorted({Version(each.parts[:2]) for each in built})))
    raise LookupError(
        f"controller-tools has no archive of that version for this platform. It has {minors}."
        if minors
        else "controller-tools has no archives for this platform."
    )


def _unpack(archive: Path, target: Path) -> None:
    """Copy out the three programs by name, so that no path in the archive is ever used."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = member.name.rpartition("/")[2]
                if name in _BINARIES and member.isfile() and (content := tar.extractfile(member)):
                    with (target / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                    (target / name).chmod(0o755)
    except (tarfile.TarError, EOFError) as error:
        raise LookupError(f"the archive cannot be read: {error}.") from None
    if missing := [name for name in _BINARIES if not (target / name).exists()]:
        raise LookupError(f"the archive lacks {', '.join(missing)}.")
