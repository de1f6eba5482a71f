"""NodeChanges, for `history` and `status`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rich.console import Console

from capi_sync.api.change import ChangedKey, NodeChange
from capi_sync.api.text import some
from capi_sync.cli.terminal import text
from capi_sync.cli.views.changes import sign_of, value
from capi_sync.cli.views.layout import print_rows
from capi_sync.operations.history import started_at

PHASE_STYLES = {"Held": "red", "Paused": "yellow", "Progressing": "yellow", "Done": "green"}


def record_data(record: NodeChange) -> dict[str, Any]:
    spec, status = record.spec, record.status
    return {
        "name": record.metadata.name,
        "source": spec.source,
        "phase": status.phase,
        "startedAt": spec.started_at,
        "keys": keys_data(record),
        "author": spec.author,
        "approvedBy": status.approved_by,
        "nodes": status.nodes,
        "why": status.why,
    }


def keys_data(record: NodeChange) -> list[dict[str, Any]]:
    keys = record.status.keys
    return [each.model_dump(exclude=None if each.withdrawn else {"withdrawn"}) for each in keys]


def key_change(each: ChangedKey) -> str:
    values = " -> ".join(value(text) for text in (each.old, each.new) if text is not None)
    values += " (withdrawn)" if each.withdrawn else ""
    return f"{sign_of(each.old, each.new)} {each.type} {each.key}: {values}"


def print_history(out: Console, records: Sequence[NodeChange]) -> None:
    rows = [
        (
            *_lead(each),
            f"{datetime.fromtimestamp(max(started_at(each), 0), UTC):%Y-%m-%d %H:%M:%S}",
            each.spec.author,
            each.status.approved_by,
            some([key_change(key) for key in each.status.keys]),
        )
        for each in records
    ]
    more = "Started (UTC)", "Author", "Approved by", "Keys"
    print_rows(out, ("Change", "Phase", "Source", "Nodes", *more), rows)


def print_open(out: Console, records: Sequence[NodeChange]) -> None:
    rows = [(*_lead(e), ". ".join(filter(None, (e.status.why, e.status.message)))) for e in records]
    print_rows(out, ("Change", "Phase", "Source", "Nodes", "Why"), rows)


def _lead(record: NodeChange) -> tuple[object, ...]:
    phase = text(record.status.phase, PHASE_STYLES.get(record.status.phase, "dim"))
    return record.metadata.name, phase, record.spec.source, record.status.nodes
