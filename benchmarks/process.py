"""`capi-sync run` as a process, and what it and the API server report about themselves."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from envtest import Environment, wait_for


class ManagerProcess:
    def __init__(self, management: Environment, *flags: str, command: str = "run") -> None:
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [
                *(sys.executable, "-m", "capi_sync", command, *flags),
                f"--kubeconfig={management.kubeconfig}",
                "--metrics-bind-address=127.0.0.1:0",
                "--health-probe-bind-address=0",
            ],
            stderr=self._log,
            env={name: value for name, value in os.environ.items() if "CAPI_SYNC" not in name},
        )
        self.pid = self._process.pid
        self.cpu_seconds = 0.0
        """Known once the process has stopped."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._process.terminate()
        try:
            self._process.wait(40)
        finally:
            self._process.kill()
            self._log.close()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def peak_megabytes(self) -> float | None:
        """Return the peak resident memory, where /proc tells it."""
        status = Path(f"/proc/{self._process.pid}/status")
        lines = status.read_text().splitlines() if status.exists() else []
        return next((int(line.split()[1]) / 1024 for line in lines if "VmHWM" in line), None)

    def logged(self, event: str) -> dict[str, str]:
        def first() -> dict[str, str]:
            with Path(self._log.name).open() as lines:
                found = (line for line in lines if f'"{event}"' in line and line.endswith("\n"))
                return dict(json.loads(next(found, "{}")))

        return wait_for(first, timeout=300, message=f"the log line {event!r}")

    def wait_for_reconciles(self, count: int) -> None:
        """Wait until so many reconciles have ended and the queue is empty."""
        url = f"http://{self.logged('serving metrics')['address']}/metrics"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def idle() -> bool:
            with direct.open(url, timeout=30) as response:
                metrics = response.read().decode()
            done = total(metrics, "controller_runtime_reconcile_total", controller="nodes")
            return count <= done == total(metrics, "workqueue_adds_total", controller="nodes")

        wait_for(idle, timeout=300, message=f"{count} reconciles")


def cpu_seconds(pid: int) -> float:
    """Return a running process's CPU time so far. This needs Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def total(metrics: str, name: str, **labels: str) -> float:
    lines = "".join(line for line in metrics.splitlines(True) if line.startswith(name))
    return sum(
        sample.value
        for family in text_string_to_metric_families(lines)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def node_writes(plane: Environment) -> int:
    """Return how many requests to change a Node the API server has had, refused ones too."""
    metrics = plane.api.request("GET", "/metrics")
    verbs = ("APPLY", "PATCH", "PUT", "POST", "DELETE")
    return round(
        sum(total(metrics, "apiserver_request_total", resource="nodes", verb=v) for v in verbs)
    )
