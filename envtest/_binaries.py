"""Finding etcd, kube-apiserver and kubectl."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envtest._cache import cached_binaries, uses_archives
from envtest._errors import EnvtestError, NotAvailable
from envtest._version import Version

VERSION_VARIABLE = "ENVTEST_KUBERNETES_VERSION"
_DEFAULT_VERSION = Version((1, 34))
_KUBEBUILDER_DIRECTORY = Path("/usr/local/kubebuilder/bin")
_NOT_IN_ARCHIVES = ("kube-controller-manager", "kube-scheduler")


def find_binary(name: str, version: Version | None, directory: Path | None) -> Path:
    """Return a binary the user supplied, or else one from the cache.

    With a `version`, a supplied kube-apiserver of another version is passed over.
    """
    passed_over = []
    for path in _supplied(name, directory):
        if name != "kube-apiserver" or version is None:
            return path
        actual = _version_of(path)
        if version.accepts(actual):
            return path
        passed_over.append(f"\n{path} was not used: it is {actual}, not {version}.")
    if name in _NOT_IN_ARCHIVES and uses_archives():
        raise NotAvailable(
            f"controller-tools' archives have no {name}. Build it from Kubernetes' source with "
            f"`make WHAT=cmd/{name}`, and set {_variable(name)} to it."
        )
    try:
        return cached_binaries(version or _DEFAULT_VERSION) / name
    except EnvtestError as error:
        raise EnvtestError(f"{error}{''.join(passed_over)}") from None


def _variable(name: str) -> str:
    return "TEST_ASSET_" + name.upper().replace("-", "_")


def _supplied(name: str, directory: Path | None) -> Iterator[Path]:
    variable = _variable(name)
    if value := os.environ.get(variable):
        if not _is_executable(Path(value)):
            raise EnvtestError(
                f"{variable} is {value}, which is not an executable file. Correct or unset it."
            )
        yield Path(value).absolute()

    for origin, place in (
        ("KUBEBUILDER_ASSETS", os.environ.get("KUBEBUILDER_ASSETS")),
        ("binary_directory", directory),
    ):
        if not place:
            continue
        if not Path(place).is_dir():
            raise EnvtestError(
                f"{origin} is {place}, which is not a directory. Correct or unset it."
            )
        path = Path(place, name).absolute()
        if _is_executable(path):
            yield path
        elif path.exists():
            raise EnvtestError(f"{path}, from {origin}, is not executable. Run chmod +x on it.")

    if _is_executable(_KUBEBUILDER_DIRECTORY / name):
        yield _KUBEBUILDER_DIRECTORY / name


def _is_executable(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _version_of(apiserver: Path) -> Version:
    try:
        output = subprocess.run(
            [apiserver, "--version"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=60,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        output = str(error)
    version = Version.search(output)
    if version is None:
        raise EnvtestError(
            f"{apiserver} --version gave no version: {output.strip()!r}. "
            "Supply a kube-apiserver built for this platform."
        )
    return version


if __name__ == "__main__":
    # `make demo` fills the cache while pip works. The demo tries again, and reports a failure.
    with suppress(EnvtestError):
        asked = os.environ.get(VERSION_VARIABLE)
        find_binary("kube-apiserver", Version.parse(asked) if asked else None, None)
