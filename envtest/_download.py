"""A script that installs one Kubernetes version from conda-forge: _download.py VERSION DIRECTORY.

It prints the full version, or the cause of a failure, to stdout, and progress to stderr.
"""

import asyncio
import os
import sys
import threading
from pathlib import Path

_BINARIES = {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"}


async def _install(version: str, directory: Path) -> str:
    import rattler
    from rattler.exceptions import SolverError
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True, highlight=False)
    console.print(f"envtest: looking for Kubernetes {version} on conda-forge")
    try:
        solved = await rattler.solve(
            ["conda-forge"],
            [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd"],
            gateway=rattler.Gateway(cache_dir=directory / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    except SolverError as error:
        raise LookupError(
            "conda-forge has no build of that version for this platform. "
            f"Choose another version.\n{str(error).strip()}"
        ) from error

    # kubernetes-server depends on the kubelet's package, which no control plane needs.
    records = {r.name.normalized: r for r in solved if r.name.normalized != "kubernetes-node"}
    full_version = str(records["kubernetes-server"].version)
    size = sum(record.size or 0 for record in records.values())
    console.print(
        f"envtest: fetching Kubernetes {full_version} and etcd, once ({size / 1e6:.0f} MB)"
    )

    columns = ("envtest:", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=size)
        received: dict[int, int] = {}
        names: dict[int, str] = {}

        class Reporter(rattler.InstallerReporter):
            def on_populate_cache_start(self, operation: int, package_name: str) -> int:
                names[operation] = package_name
                return operation

            def on_download_start(self, cache_entry: int) -> int:
                return cache_entry

            def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
                progress.advance(task, done - received.get(download_idx, 0))
                received[download_idx] = done

            def on_download_completed(self, download_idx: int) -> None:
                if not console.is_terminal:
                    console.print(f"envtest: fetched {names[download_idx]}")

        await rattler.install(
            list(records.values()),
            directory / "prefix",
            cache_dir=directory / "packages",
            show_progress=False,
            reporter=Reporter(),  # type: ignore[abstract]  # The other callbacks default to no-ops.
        )

    _keep_only_binaries(directory / "prefix" / "bin")
    return full_version


def _keep_only_binaries(directory: Path) -> None:
    for path in directory.iterdir():
        if path.name not in _BINARIES:
            path.unlink()
    if missing := [name for name in sorted(_BINARIES) if not (directory / name).exists()]:
        raise LookupError(f"conda-forge's build for this platform lacks {', '.join(missing)}.")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    status = 1
    try:
        print(asyncio.run(_install(sys.argv[1], Path(sys.argv[2]))))
        status = 0
    except ImportError as error:
        print(f"{error}. Run `pip install 'capi-sync[envtest]'`.")
    except LookupError as error:
        print(error)
    except Exception as error:
        print(f"{str(error).strip()}\nCheck that conda-forge is reachable and the disk has room.")
    sys.stdout.flush()
    # rattler's threads may still call into Python, which aborts an interpreter that is finalizing.
    os._exit(status)


if __name__ == "__main__":
    _main()
