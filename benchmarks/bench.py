"""What a scenario is given: the size, the shared fleet, the Go peers and a way to run capi-sync."""

from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

from benchmarks.fleet import Fleet, start_fleet
from benchmarks.manager import Manager
from benchmarks.peers import Peer, PeerOptions, Skipped

NODES = 2000


class Bench(AsyncExitStack):
    def __init__(
        self, runs: int, scale: float, profiles: Path | None, peers: Mapping[PeerOptions, Peer]
    ) -> None:
        super().__init__()
        self.runs = range(runs)
        self._scale, self._profiles, self._peers = scale, profiles, peers
        self._profile_paths: Iterator[Path] = iter(())
        self._fleet: Fleet | None = None

    def begin(self, scenario: str) -> None:
        if directory := self._profiles:
            directory.mkdir(parents=True, exist_ok=True)
            self._profile_paths = (directory.resolve() / f"{scenario}-{n}.pstats" for n in count(1))

    def scaled(self, full_size: int) -> int:
        return max(2, round(full_size * self._scale))

    async def fleet(self) -> Fleet:
        """Return the shared fleet. It has no policy or budget, and its Nodes are stripped."""
        if self._fleet is None:
            self._fleet = await self.enter_async_context(start_fleet(self.scaled(NODES)))
        await self._fleet.delete_policies()
        await self._fleet.delete_budgets()
        await self._fleet.workload.strip_nodes()
        return self._fleet

    def peer(self, options: PeerOptions) -> Peer:
        """Return a Go peer, or skip the scenario if it was not given."""
        if options not in self._peers:
            flags = f"{options.program_flag} PATH and {options.crds_flag} DIR"
            raise Skipped(f"To measure beside {options.title}, give {flags}.")
        return self._peers[options]

    def manager(self, kubeconfig: Path, *flags: str, command: str = "run") -> Manager:
        return Manager(kubeconfig, *flags, command=command, profile=next(self._profile_paths, None))
