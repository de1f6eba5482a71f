"""Programs from conda-forge, fetched once. `python -m tests.support.tools helm` prints a path."""

import asyncio
import fcntl
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

PACKAGES = {
    "actionlint": ("actionlint", "1.7.12"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "kind": ("kubernetes-kind", "0.31.0"),
    "kubectl": ("kubernetes-client", "1.34.3"),
    "kustomize": ("kustomize", "5.8.1"),
    "promtool": ("prometheus", "2.34.0"),
}
ROOT = Path(__file__).parents[2]


@cache
def tool(name):
    """Return the program's path. The variable TEST_ASSET_HELM, and so on, supplies one."""
    variable = f"TEST_ASSET_{name.upper()}"
    if supplied := os.environ.get(variable):
        return Path(supplied)
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    package, version = PACKAGES[name]
    prefix = home / "capi-sync" / f"{sys.platform}-{platform.machine()}" / f"{package}-{version}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            print(f"fetching {package} {version} from conda-forge, once", file=sys.stderr)
            fetch = [sys.executable, "-P", __file__, "--fetch", f"{package} =={version}", prefix]
            result = subprocess.run(fetch, capture_output=True, text=True, timeout=240)
            if result.returncode != 0:
                cause = result.stderr.strip()
                raise RuntimeError(f"cannot fetch {name}: {cause}\nSet {variable} to your own.")
    return prefix / "bin" / name


def run_tool(name, *args, check=True, **options):
    """Run it in the project's root. It sees no kubeconfig unless `env` names one."""
    options.setdefault("env", os.environ | {"KUBECONFIG": os.devnull})
    command = [tool(name), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert not check or result.returncode == 0, f"{name} {args}:\n{result.stdout}{result.stderr}"
    return result


async def _fetch(spec, prefix):
    import rattler

    staging = Path(f"{prefix}.staging")
    shutil.rmtree(staging, ignore_errors=True)
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, staging / "prefix", cache_dir=staging / "packages", show_progress=False
    )
    (staging / "prefix").rename(prefix)
    shutil.rmtree(staging)


if __name__ == "__main__":
    if sys.argv[1] != "--fetch":
        print(tool(sys.argv[1]))
        sys.exit()
    status = 0
    try:
        asyncio.run(_fetch(sys.argv[2], Path(sys.argv[3])))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    # rattler's threads may still call into Python, which aborts an interpreter that is finalizing.
    os._exit(status)
