"""What becomes of one key on one Node."""

from collections.abc import Mapping
from typing import NamedTuple

from capi_sync.decision.intent import Keep, State
from capi_sync.decision.keys import Key, KeyValue


class Outcome(NamedTuple):
    key: Key
    state: State
    source: str
    """The source that won the key, or else the one that held it."""
    old: str | None
    new: str | None
    old_claim: str | None
    new_claim: str | None
    """The source under which the ledger is to list the key."""
    reason: str = ""
    losers: tuple[tuple[str, str], ...] = ()
    """The later sources that want the key, each with its value."""
    repair: bool = False
    """The change undoes another writer's."""

    @property
    def changed(self) -> bool:
        return self.old != self.new

    @property
    def stale(self) -> bool:
        """Whether a key of ours is on the Node without its source."""
        return self.state == State.STALE and None not in (self.old, self.old_claim)

    @property
    def lacks_value(self) -> bool:
        return self.state == State.REJECTED and self.key.type == "label" and self.new is None

    @property
    def may_be_fight(self) -> bool:
        """Nothing that we read tells who changed an extended resource, so each change counts."""
        return self.repair or (self.key.type == "resource" and self.changed)

    @property
    def taint_of_source(self) -> tuple[str, str]:
        """What a source's taint has in common with the one of another effect that replaces it."""
        return self.source, self.key.name.rpartition(":")[0]

    def unless(self, kept: Mapping[KeyValue, Keep]) -> "Outcome":
        keep = kept.get((self.key, self.new)) if self.changed else None
        return self.kept(*keep) if keep else self

    def kept(self, state: State, reason: str) -> "Outcome":
        """Return this outcome with the key, and its place in the ledger, left as they are."""
        return self._replace(
            state=state, reason=reason, new=self.old, new_claim=self.old_claim, repair=False
        )
