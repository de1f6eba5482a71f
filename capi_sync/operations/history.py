"""The NodeChanges, as the commands read them. Every command but `history` also works without."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from capi_sync.api.change import MOST_KEYS, ChangedKey, ClusterProgress, NodeChange
from capi_sync.disruption.changes import Change
from capi_sync.fleet.records import (
    MOST_ENDED,
    current_record,
    earlier_version,
    ended_at,
    unused_name,
)


class History:
    def __init__(self, records: Iterable[NodeChange] = (), unlisted: str = "") -> None:
        newest_first = sorted(records, key=lambda e: (started_at(e), e.key), reverse=True)
        self._by_name = {each.metadata.name: each for each in newest_first}
        self._by_change = defaultdict[Change, list[NodeChange]](list)
        for each in newest_first:
            self._by_change[Change(*each.identity)].append(each)
        self.unlisted = unlisted
        """Why the records could not be read."""

    def __iter__(self) -> Iterator[NodeChange]:
        """Yield the newest first."""
        return iter(self._by_name.values())

    def get(self, name: str) -> NodeChange | None:
        return self._by_name.get(name)

    def name_of(self, change: Change, now: float) -> str:
        """Return the name that the manager has given its record, or will."""
        record = current_record(self._by_change.get(change, ()), (), now)
        return record.metadata.name if record else unused_name(change, self._by_name)

    def find(self, name: str, live: Iterable[Change]) -> Change | None:
        """A name is a digest of its change, so an edited record cannot lead to another one."""
        recorded = [Change(*record.identity)] if (record := self.get(name)) else []
        return next((each for each in (*recorded, *live) if _is_named(each, name)), None)

    def is_revert(self, record: NodeChange) -> bool:
        """Whether it takes back the previous change of the same policy, rule or key."""
        older = (each for each in self if started_at(each) < started_at(record))
        last = next((each for each in older if each.identity[0] == record.identity[0]), None)
        if last is None:
            return False
        if record.spec.earlier_spec:
            return earlier_version(last) == record.spec.version
        # To take away what an edit or a Machine has just added is more likely a mistake.
        changed = (each for each in last.status.keys if each.old is not None)
        undone = (
            set() if last.spec.earlier_spec else {(e.type, e.key, e.new, e.old) for e in changed}
        )
        own = {(each.type, each.key, each.old, each.new) for each in record.status.keys}
        return bool(own) and own <= undone

    def select(
        self, cluster: str = "", node: str = "", key: str = "", since: float | None = None
    ) -> list[NodeChange]:
        """A record that has had to leave out names or keys may be about any, so it is included."""

        def reaches(each: ClusterProgress) -> bool:
            here = not node or node in each.nodes or len(each.nodes) < each.done + each.waiting
            return each.name == cluster and here

        def changes_key(keys: tuple[ChangedKey, ...]) -> bool:
            return len(keys) >= MOST_KEYS or any(key in (e.key, e.key.split(":")[0]) for e in keys)

        return [
            each
            for each in self
            if not cluster or any(map(reaches, each.status.clusters))
            if not key or changes_key(each.status.keys)
            if since is None or each.is_open or ended_at(each) >= since
        ]

    def last_changes(self, cluster: str, node: str) -> dict[tuple[str, str], str]:
        """Return, by each key's type and name, the latest change that is known to name the Node."""
        found: dict[tuple[str, str], str] = {}
        for record in self:
            here = (e for e in record.status.clusters if e.name == cluster and node in e.nodes)
            if any(record.is_open or each.done for each in here):
                for each in record.status.keys:
                    found.setdefault((each.type, each.key), record.metadata.name)
        return found


def started_at(record: NodeChange) -> float:
    try:
        return datetime.fromisoformat(record.spec.started_at).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        created = record.metadata.creation_timestamp
        return created.timestamp() if created else 0


def _is_named(change: Change, name: str) -> bool:
    same_words = name.rpartition("-")[0] == change.name().rpartition("-")[0]
    return same_words and name in map(change.name, range(MOST_ENDED + 1))
