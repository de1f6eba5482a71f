"""The on-disk cache of fetched binaries, shared by every process of a user."""

import os
import platform
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from envtest import _archives
from envtest._errors import EnvtestError
from envtest._version import Version

_FETCHING = threading.Lock()
"""Threads wait in silence, since their own process is showing the progress."""
_CONDA_FORGE_PLATFORM = "linux-x86_64"
_HOW_TO_SUPPLY = (
    "To supply the binaries yourself, install setup-envtest with `go install "
    "sigs.k8s.io/controller-runtime/tools/setup-envtest@latest`, and run `export "
    "KUBEBUILDER_ASSETS=$(setup-envtest use -p path)`. Any directory that holds etcd, "
    "kube-apiserver and kubectl will do, and TEST_ASSET_ETCD, TEST_ASSET_KUBE_APISERVER and "
    "TEST_ASSET_KUBECTL name one each."
)


def uses_archives() -> bool:
    """conda-forge's packages are preferred where they are tested, since they have more programs."""
    return _platform() != _CONDA_FORGE_PLATFORM or bool(os.environ.get(_archives.INDEX_VARIABLE))


def cached_binaries(version: Version) -> Path:
    """Return the directory with the binaries of `version`, fetching them the first time."""
    root = _root()
    try:
        if found := _newest(root, version):
            return found
        with _FETCHING:
            return _fetch_once(root, version)
    except OSError as error:
        raise EnvtestError(
            f"Cannot use the cache {root}: {error}. Set ENVTEST_CACHE_DIR to a writable directory."
        ) from error


def _platform() -> str:
    return f"{sys.platform}-{platform.machine()}"


def _root() -> Path:
    base = os.environ.get("ENVTEST_CACHE_DIR") or Path(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "envtest"
    )
    # An archive must not pass for conda-forge's fuller set of the same version.
    apart = "-archives" if _platform() == _CONDA_FORGE_PLATFORM and uses_archives() else ""
    return Path(base).expanduser().absolute() / f"{_platform()}{apart}"


def _newest(root: Path, version: Version) -> Path | None:
    matching = [
        (found, path)
        for path in root.glob("[0-9]*/bin")
        if (found := Version.search(path.parent.name)) and version.accepts(found)
    ]
    return max(matching)[1] if matching else None


def _fetch_once(root: Path, version: Version) -> Path:
    import fcntl  # Not at the top, so that Windows gets as far as Environment.start's message.

    root.mkdir(parents=True, exist_ok=True)
    minor = Version(version.parts[:2])
    with (root / f".lock-{minor}").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"envtest: waiting for another fetch of Kubernetes {minor}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if found := _newest(root, version):
            return found

        staging = root / f".staging-{minor}"
        shutil.rmtree(staging, ignore_errors=True)  # What a killed fetch left.
        try:
            target = root / _download(version, staging)
            # The rename marks completion: readers take no lock and never see half a version.
            (staging / "prefix").rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return target / "bin"


def _download(version: Version, staging: Path) -> str:
    """Fill `staging`/prefix and return the full version."""
    try:
        return (_archives.install if uses_archives() else _from_conda_forge)(version, staging)
    except LookupError as cause:
        raise EnvtestError(
            f"Cannot fetch Kubernetes {version} for {_platform()}: {cause}\n{_HOW_TO_SUPPLY}"
        ) from None


def _from_conda_forge(version: Version, staging: Path) -> str:
    """A process of its own keeps rattler's threads and event loop out of the caller's."""
    script = Path(__file__).with_name("_download.py")
    with subprocess.Popen(
        [sys.executable, "-P", script, str(version), staging],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            output = process.stdout.read().strip()
            process.wait()
        finally:
            process.kill()
    if process.returncode != 0:
        raise LookupError(output or f"the download exited with status {process.returncode}")
    return output
