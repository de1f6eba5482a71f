"""Deployment and test tools, each fetched once. `python -m charts.tools helm` prints a path."""

import asyncio
import fcntl
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

CONDA_FORGE = {
    "actionlint": "actionlint=1.7.12",
    "helm": "kubernetes-helm=4.2.0",
    "kind": "kubernetes-kind=0.31.0",
    "kubectl": "kubernetes-client=1.34.3",
    "kustomize": "kustomize=5.8.1",
    "uv": "uv=0.12.21",
}
# conda-forge's prometheus lacks promtool. Newer Debian releases give it a package of its own.
DEBIAN = {"promtool": ("promtool", "prometheus")}
ROOT = Path(__file__).parents[1]


@cache
def tool(name: str) -> Path:
    """Return the program's path. The variable TEST_ASSET_HELM, and so on, supplies one."""
    variable = f"TEST_ASSET_{name.upper()}"
    if supplied := os.environ.get(variable) or (name in DEBIAN and shutil.which(name)):
        return Path(supplied)
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    package = name if name in DEBIAN else CONDA_FORGE[name].replace("=", "-")
    prefix = home / "capi-sync" / f"{sys.platform}-{platform.machine()}" / package
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            print(f"fetching {package}, once", file=sys.stderr)
            fetch = [sys.executable, "-P", __file__, "--fetch", name, str(prefix)]
            result = subprocess.run(fetch, capture_output=True, text=True, timeout=240)
            if result.returncode != 0:
                cause = result.stderr.strip()
                raise RuntimeError(f"cannot fetch {name}: {cause}\nSet {variable} to your own.")
    return prefix / "bin" / name


def run_tool(
    name: str, *args: object, check: bool = True, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run it in the project's root. It sees no kubeconfig unless `env` names one."""
    options.setdefault("env", os.environ | {"KUBECONFIG": os.devnull})
    command = [str(each) for each in (tool(name), *args)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert not check or result.returncode == 0, f"{name} {args}:\n{result.stdout}{result.stderr}"
    return result


def _fetch(name: str, prefix: Path) -> None:
    staging = Path(f"{prefix}.staging")
    shutil.rmtree(staging, ignore_errors=True)
    if name in DEBIAN:
        _from_debian(DEBIAN[name], staging)
    else:
        asyncio.run(_from_conda_forge(CONDA_FORGE[name], staging, prefix.parent / "index"))
    if not (staging / "usr/bin" / name).exists():
        raise LookupError("its package does not hold it")
    (staging / "usr").rename(prefix)
    shutil.rmtree(staging)


async def _from_conda_forge(package: str, staging: Path, index: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package.replace("=", " ==")],
        gateway=rattler.Gateway(cache_dir=index),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, staging / "usr", cache_dir=staging / "packages", show_progress=False
    )


def _from_debian(packages: tuple[str, ...], staging: Path) -> None:
    """Unpack the first that exists. This needs no root, and installs and starts nothing."""
    (staging / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", f"-oDir::State::Lists={staging}/lists", f"-oDir::Cache={staging}"]
    subprocess.run([*apt, "update"], check=True)
    for package in packages:
        if subprocess.run([*apt, "download", package], cwd=staging).returncode == 0:
            [archive] = staging.glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", archive, staging], check=True)
            return


if __name__ == "__main__":
    if sys.argv[1] != "--fetch":
        print(tool(sys.argv[1]))
        sys.exit()
    status = 0
    try:
        _fetch(sys.argv[2], Path(sys.argv[3]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    # rattler's threads may still call into Python, which aborts an interpreter that is finalizing.
    os._exit(status)
