"""The guardrails on how seats are divided."""

from collections.abc import Iterator
from typing import NamedTuple

from capi_sync.apf.breach import Breach, Severity, severity_above, short, some
from capi_sync.apf.models import EXEMPT
from capi_sync.apf.seats import Division, SeatClaim, stock_division
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.api.findings import Path

PROTECTED = ("leader-election", "node-high", "system")
"""The levels that keep the control plane's leases and the Nodes' heartbeats going."""

_FIELDS = {"shares": "nominalConcurrencyShares", "lendable_percent": "lendablePercent"}


class _Remedy(NamedTuple):
    field: str
    advice: str


class SeatRules:
    def __init__(self, settings: FlowControlSettings) -> None:
        self._settings = settings
        self._stock = stock_division(settings.server_seats)

    def standing(self, now: Division) -> Iterator[tuple[str, Breach]]:
        """Yield each level that breaks a rule as things are."""
        for name in now.claims:
            if severity := self._share_severity(now, name):
                message = f"holds {self._share(now, name, severity)}"
                yield name, Breach(_share_rule(name), severity, (), message)
            if name in PROTECTED and (severity := self._guarantee_severity(now, name)):
                message = (
                    f"is guaranteed {now.lower(name)} seats, below "
                    f"{self._floor(severity):g}% of the stock {self._stock.lower(name)}"
                )
                yield name, Breach("guarantee", severity, (), message)
            if self._starved(now, name):
                message = "queues requests but is guaranteed no seat, so they may wait to time out"
                yield name, Breach("no-seats", "warning", (), message)

    def worsened(self, before: Division, after: Division, name: str) -> Iterator[Breach]:
        """Yield what a change to the level `name` makes worse."""
        share, fallen = self._harm(before, after, name)
        remedy = _Remedy(_likely_field(before, after, name), "")
        if share == "error" or "error" in fallen.values():
            remedy = self._remedy(before, after, name) or remedy._replace(
                advice=". No one value passes: change both shares and lendablePercent"
            )
        block = "exempt" if name == EXEMPT else "limited"
        path = ("spec", block, _FIELDS[remedy.field]) if name in after.claims else ()
        advice = {"error": remedy.advice, "warning": ""}
        if share:
            message = (
                f"the level would hold {self._share(after, name, share)}. Its seats go from "
                f"{before.seats(name).nominal} to {after.seats(name).nominal}, and those "
                f"guaranteed to {_move(before, after, PROTECTED[0])}{advice[share]}"
            )
            yield Breach(_share_rule(name), share, path, message)
        for severity in sorted(set(fallen.values())):
            moves = [_move(before, after, each) for each in fallen if fallen[each] == severity]
            message = (
                f"guaranteed seats would fall below {self._floor(severity):g}% of stock: "
                f"{', '.join(moves)}{advice[severity]}"
            )
            yield Breach("guarantee", severity, path, message)
        yield from self._side_effects(before, after, name, path)

    def _side_effects(
        self, before: Division, after: Division, name: str, path: Path
    ) -> Iterator[Breach]:
        # Only a larger total takes seats from the other levels.
        exposed = after.claims if after.total > before.total else (name,)
        starved = [n for n in exposed if self._starved(after, n) and not self._starved(before, n)]
        if starved:
            message = (
                f"{some(starved)} would queue requests with no guaranteed seat, "
                "so on a busy server they may wait until they time out"
            )
            yield Breach("no-seats", "warning", path, message)
        if after.total >= before.total:
            return
        # Giving up shares raises every other level's part, but it also raises every guarantee.
        # Denying that would block the repair of a cluster with two oversized levels.
        for other in after.claims:
            severity = self._share_severity(after, other) if other != name else None
            if severity and severity != self._share_severity(before, other):
                message = f"{short(other)} would then hold {self._share(after, other, severity)}"
                yield Breach(_share_rule(other), "warning", path, message)

    def _harm(
        self, before: Division, after: Division, name: str
    ) -> tuple[Severity | None, dict[str, Severity]]:
        """Return how grave the level's own growth is, and each fall of a protected guarantee."""
        share = self._share_severity(after, name) if after.total > before.total else None
        fallen = {
            each: severity
            for each in PROTECTED
            if each in after.claims
            and (severity := self._guarantee_severity(after, each))
            and after.lower(each) < before.lower(each)
        }
        return share, fallen

    def _remedy(self, before: Division, after: Division, name: str) -> _Remedy | None:
        """Find the value of one field that passes and is nearest to the one asked for."""
        asked = after.claims[name]

        seats, others = after.server_seats, after.total - asked.shares
        # The errors of `_harm`, with what does not depend on the value worked out once.
        floors = [
            (each, min(100 * before.lower(each), self._stock.lower(each) * self._floor("error")))
            for each in PROTECTED
            if each in after.claims
        ]
        cap = self._share_limits(name)[1]

        def passes(field: str, value: int) -> bool:
            shares, lent = (
                (value, asked.lendable_percent) if field == "shares" else (asked.shares, value)
            )
            total = others + shares
            if total > before.total and 100 * shares / total > cap:
                return False
            for each, floor in floors:
                claim = SeatClaim(shares, lent) if each == name else after.claims[each]
                if 100 * claim.lower(seats, total) < floor:
                    return False
            return True

        for known in (before.claims.get(name), self._stock.claims.get(name), SeatClaim()):
            for field in _FIELDS:
                if known is None or not passes(field, good := getattr(known, field)):
                    continue
                bad = getattr(asked, field)
                while abs(bad - good) > 1:
                    middle = (good + bad) // 2
                    good, bad = (middle, bad) if passes(field, middle) else (good, middle)
                extreme = "largest" if good < bad else "smallest"
                return _Remedy(field, f". The {extreme} value that passes is {good}")
        return None

    def _share_limits(self, name: str) -> tuple[float, float]:
        settings = self._settings
        if name == EXEMPT:
            return settings.apf_exempt_warn_percent, settings.apf_exempt_deny_percent
        if name in self._stock.claims:
            return 100, 100
        return settings.apf_level_warn_percent, settings.apf_level_deny_percent

    def _share_severity(self, division: Division, name: str) -> Severity | None:
        return severity_above(division.percent(name), *self._share_limits(name))

    def _share(self, division: Division, name: str, severity: Severity) -> str:
        warn, deny = self._share_limits(name)
        limit = deny if severity == "error" else warn
        return f"{division.percent(name):.1f}% of all shares, above {limit:g}%"

    def _floor(self, severity: Severity) -> float:
        if severity == "error":
            return self._settings.apf_guarantee_deny_percent
        return self._settings.apf_guarantee_warn_percent

    def _guarantee_severity(self, division: Division, name: str) -> Severity | None:
        kept, stock = 100 * division.lower(name), self._stock.lower(name)
        if kept < stock * self._settings.apf_guarantee_deny_percent:
            return "error"
        return "warning" if kept < stock * self._settings.apf_guarantee_warn_percent else None

    def _starved(self, division: Division, name: str) -> bool:
        claim = division.claims.get(name)
        if claim is None or not claim.queued or division.lower(name):
            return False
        # On a very small server, even a stock level rounds to nothing.
        return name not in self._stock.claims or self._stock.lower(name) > 0


def _share_rule(name: str) -> str:
    return "exempt-share" if name == EXEMPT else "level-share"


def _likely_field(before: Division, after: Division, name: str) -> str:
    old, new = before.claims.get(name, SeatClaim()), after.claims.get(name, SeatClaim())
    only_lends = old.shares == new.shares and new.lendable_percent > old.lendable_percent
    return "lendable_percent" if only_lends else "shares"


def _move(before: Division, after: Division, name: str) -> str:
    return f"{name} from {before.lower(name)} to {after.lower(name)}"
