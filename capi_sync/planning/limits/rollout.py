"""Pacing one policy's disruptions in one cluster. The caller supplies the time."""

from collections.abc import Set
from dataclasses import dataclass, field

from capi_sync.api.duration import parse_duration
from capi_sync.api.policy import Rollout
from capi_sync.planning.limits.disruption import node_count

WINDOW = 600.0
"""For so many seconds a disrupted Node counts against the limit."""
DEFAULT_INTERVAL = "1m"


def over_limit(rollout: Rollout, disrupted: int, population: int) -> bool:
    limit = rollout.max_disrupted_nodes
    return limit is not None and disrupted > node_count(limit, population)


@dataclass
class Pace:
    resumed_at: float | None = None
    """When the manager started, if an earlier one may just have let a batch through."""
    granted: set[str] = field(default_factory=set)
    """The Nodes that may be disrupted now."""
    _disrupted: dict[str, float] = field(default_factory=dict)
    _batched: dict[str, float] = field(default_factory=dict)
    _population: int = 0

    def disrupted(self, node: str, now: float) -> None:
        self._disrupted[node] = now
        if node in self.granted:
            self._batched[node] = now

    def exceeded(
        self, rollout: Rollout, waiting: Set[str], population: Set[str], now: float
    ) -> bool:
        self._disrupted = {node: at for node, at in self._disrupted.items() if now - at < WINDOW}
        recent = self._disrupted.keys()
        return bool(waiting) and over_limit(
            rollout, len(waiting | recent), len(population | recent)
        )

    def grant(
        self, rollout: Rollout, waiting: Set[str], population: Set[str], now: float
    ) -> tuple[list[str], float | None]:
        """Return the Nodes that may go now, and the seconds until more may."""
        self.granted &= waiting
        candidates = sorted(waiting - self.granted)
        # Batches keep their size while a removal shrinks the population.
        self._population = max(self._population, len(population)) if waiting else 0
        if rollout.batch_size is None:
            self.granted.update(candidates)
            return candidates, None

        interval = parse_duration(rollout.interval or DEFAULT_INTERVAL)
        if self.resumed_at is not None and now - self.resumed_at < interval:
            return [], self.resumed_at + interval - now if candidates else None
        # A Node that cannot be written uses up one place in one batch, and so stops no other.
        if now - max(self._batched.values(), default=now) >= interval:
            self._batched.clear()
        size = node_count(rollout.batch_size, self._population, round_up=True)
        batch = candidates[: max(size - len(self._batched), 0)]
        self.granted.update(batch)
        self._batched.update(dict.fromkeys(batch, now))
        if len(batch) == len(candidates):
            return batch, None
        return batch, max(self._batched.values(), default=now) + interval - now
