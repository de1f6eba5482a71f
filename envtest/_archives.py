"""Fetching the archives that controller-tools publishes for envtest, as `setup-envtest` does."""

import hashlib
import http.client
import os
import platform
import shutil
import sys
import tarfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import yaml

from envtest._version import Version

INDEX_VARIABLE = "ENVTEST_INDEX_URL"
_INDEX = (
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml"
)
_BINARIES = ("etcd", "kube-apiserver", "kubectl")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_TIMEOUT = 60.0
_MOST_INDEX_BYTES, _MOST_ARCHIVE_BYTES = 4 << 20, 1 << 30


def install(version: Version, directory: Path) -> str:
    """Fill `directory`/prefix/bin and return the full version, or raise LookupError."""
    index = os.environ.get(INDEX_VARIABLE) or _INDEX
    _say(f"looking for Kubernetes {version} among controller-tools' archives")
    found, link, checksum = _choose(_releases(index), version)
    url, archive, digest = urljoin(index, link), directory / "archive.tar.gz", hashlib.sha512()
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
    """A mirror's address may hold a password or a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _get(url: str, limit: int) -> Iterator[bytes]:
    try:
        with urllib.request.build_opener().open(url, timeout=_TIMEOUT) as response:
            size = 0
            while chunk := response.read(1 << 20):
                if (size := size + len(chunk)) > limit:
                    raise LookupError(f"{_shown(url)} is larger than {limit >> 20} MiB.")
                yield chunk
    except (ValueError, http.client.InvalidURL):
        raise LookupError(
            f"cannot use the address in {INDEX_VARIABLE}. Give a plain https:// URL."
        ) from None
    except (OSError, http.client.HTTPException) as error:
        raise LookupError(f"cannot get {_shown(url)}: {error}.") from None


def _releases(index: str) -> dict[str, tuple[str, str]]:
    """Return each archive's link and checksum, by its file name."""
    try:
        releases = yaml.safe_load(b"".join(_get(index, _MOST_INDEX_BYTES)))["releases"]
        return {
            str(name): (str(entry["selfLink"]), str(entry["hash"]))
            for archives in releases.values()
            for name, entry in archives.items()
        }
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        raise LookupError(f"{_shown(index)} is not an index of envtest releases.") from None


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
