"""How an API server divides its seats among priority levels."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from capi_sync.apf.models import LevelSpec, PriorityLevelConfiguration
from capi_sync.apf.stock import stock_levels


class Seats(NamedTuple):
    nominal: int
    lower: int
    """What the level keeps when it has lent all that it may: its guarantee."""
    upper: int


class SeatClaim(NamedTuple):
    """The part of a level's spec that the arithmetic reads."""

    shares: int = 0
    lendable_percent: int = 0
    borrowing_percent: int | None = None
    queued: bool = False

    def nominal(self, server_seats: int, total: int) -> int:
        return -(-server_seats * self.shares // total) if total else 0

    def lower(self, server_seats: int, total: int) -> int:
        nominal = self.nominal(server_seats, total)
        return nominal - _percent_of(nominal, self.lendable_percent)

    def seats(self, server_seats: int, total: int) -> Seats:
        nominal, limit = self.nominal(server_seats, total), self.borrowing_percent
        borrowing = server_seats if limit is None else _percent_of(nominal, limit)
        return Seats(nominal, self.lower(server_seats, total), nominal + borrowing)


class Division:
    """Every level's claim on one server."""

    __slots__ = ("claims", "server_seats", "total")

    def __init__(self, claims: Mapping[str, SeatClaim], server_seats: int) -> None:
        self.claims = claims
        self.server_seats = server_seats
        self.total = sum([claim.shares for claim in claims.values()])

    def replacing(self, name: str, claim: SeatClaim | None) -> "Division":
        claims = dict(self.claims)
        if claim is None:
            claims.pop(name, None)
        else:
            claims[name] = claim
        return Division(claims, self.server_seats)

    def lower(self, name: str) -> int:
        return self.claims.get(name, _NO_CLAIM).lower(self.server_seats, self.total)

    def percent(self, name: str) -> float:
        """Return a level's part of all shares."""
        return 100 * self.claims.get(name, _NO_CLAIM).shares / self.total if self.total else 0

    def seats(self, name: str) -> Seats:
        return self.claims.get(name, _NO_CLAIM).seats(self.server_seats, self.total)


_NO_CLAIM = SeatClaim()


def claim_of(spec: LevelSpec) -> SeatClaim:
    if limited := spec.limited:
        return SeatClaim(
            limited.nominal_concurrency_shares,
            limited.lendable_percent,
            limited.borrowing_limit_percent,
            limited.limit_response.queuing is not None,
        )
    if exempt := spec.exempt:
        return SeatClaim(exempt.nominal_concurrency_shares, exempt.lendable_percent)
    return _NO_CLAIM


def divide(levels: Iterable[PriorityLevelConfiguration], server_seats: int) -> Division:
    return Division({level.metadata.name: claim_of(level.spec) for level in levels}, server_seats)


@lru_cache(maxsize=8)
def stock_division(server_seats: int) -> Division:
    return divide(stock_levels().values(), server_seats)


def _percent_of(seats: int, percent: int) -> int:
    # Go rounds a half up, and Python's round() goes to the even neighbour.
    return (seats * percent + 50) // 100
