"""capi-sync as a process, and what it reports about itself."""

import sys
from pathlib import Path

import aiohttp

from benchmarks.metrics import total
from benchmarks.process import Process


class Manager(Process):
    def __init__(
        self, kubeconfig: Path, *flags: str, command: str = "run", profile: Path | None = None
    ) -> None:
        super().__init__(
            sys.executable,
            *(("-m", "cProfile", "-o", profile) if profile else ()),
            *("-m", "capi_sync", command, *flags),
            f"--kubeconfig={kubeconfig}",
            "--metrics-bind-address=127.0.0.1:0",
            "--health-probe-bind-address=0",
        )

    async def metrics(self) -> str:
        address = (await self.logged("serving metrics"))["address"]
        async with aiohttp.request("GET", f"http://{address}/metrics") as response:
            return await response.text()

    async def settled(self, reconciles: int = 1) -> int:
        """Wait until at least so many Node reconciles have ended and none is due. Count them."""

        async def idle() -> int:
            metrics = await self.metrics()
            done = total(metrics, "controller_runtime_reconcile_total", controller="nodes")
            added = total(metrics, "workqueue_adds_total", controller="nodes")
            return done if reconciles <= done == added else 0

        return await self.poll(idle)
