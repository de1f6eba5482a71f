import pytest

from capi_sync.api.change import NodeChange
from capi_sync.cli.commands.history import parse_since
from capi_sync.cli.errors import CommandError
from capi_sync.cli.terminal import console
from capi_sync.cli.views.history import print_history, print_open
from capi_sync.disruption.changes import Change
from capi_sync.operations.history import History

POOL, DAY = Change("label pool"), 86400


def a_record(name, day, key="pool", old="a", new="b", phase="Done", nodes=("n1",), done=1, **spec):
    at = f"1970-01-{day + 1:02}T00:00:00Z"
    cluster = {"name": "fleet/eu", "phase": phase, "done": done, "nodes": nodes}
    keys = [{"type": "label", "key": key, "old": old, "new": new}]
    return NodeChange.model_validate(
        {
            "metadata": {"name": name},
            "spec": {"source": "Machine/fleet/m", "key": f"label {key}", "startedAt": at, **spec},
            "status": {"phase": phase, "endedAt": at, "keys": keys, "clusters": [cluster]},
        }
    )


HISTORY = History(
    [
        a_record("open", 1, key="rack", phase="Held", done=0),
        a_record("first", 2),
        a_record("huge", 3, key="out:NoExecute", nodes=("n2",), done=5000),
        a_record("back", 4, old="b", new="a"),
        a_record("withdrawn", 5, new="c", phase="Withdrawn", done=0),
    ]
)


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({}, "withdrawn back huge first open"),
        ({"cluster": "fleet/us"}, ""),
        ({"cluster": "fleet/eu", "node": "n9"}, "huge"),
        ({"key": "pool"}, "withdrawn back first"),
        ({"key": "out"}, "huge"),
        ({"key": "out:NoSchedule"}, ""),
        ({"since": 4 * DAY}, "withdrawn back open"),
    ],
)
def test_filters(filters, names):
    assert [each.metadata.name for each in HISTORY.select(**filters)] == names.split()


def test_a_keys_last_change_is_not_one_that_was_withdrawn_unwritten():
    last = {("label", "pool"): "back", ("label", "rack"): "open"}
    assert HISTORY.last_changes("fleet/eu", "n1") == last


def test_a_revert_is_told_from_a_new_change():
    assert [each.metadata.name for each in HISTORY if HISTORY.is_revert(each)] == ["back"]


@pytest.mark.parametrize(("phase", "attempt"), [("Held", 0), ("Done", 1), ("Withdrawn", 1)])
def test_a_change_that_is_made_again_has_the_next_name(phase, attempt):
    history = History([a_record(POOL.name(), 0, phase=phase)])
    assert history.name_of(POOL, DAY) == POOL.name(attempt)


def test_a_name_needs_no_record_and_an_edited_one_leads_nowhere_else():
    assert History().find(POOL.name(7), [Change("label rack"), POOL]) == POOL
    assert History([a_record(POOL.name(), 0, key="rack")]).find(POOL.name(), []) is None


@pytest.mark.parametrize(
    ("text", "day"),
    [("48h", 8), ("7d", 3), ("1970-01-02", 1), ("1970-01-02T02:00:00+02:00", 1)],
)
def test_since(text, day):
    assert parse_since(text, 10 * DAY) == day * DAY


@pytest.mark.parametrize("text", ["", "-1h", "5", "yesterday", "1970-13-01"])
def test_a_bad_since_is_named(text):
    with pytest.raises(CommandError, match=f"--since: '{text}' is neither"):
        parse_since(text, 0)


@pytest.mark.parametrize("started", ["", "0001-01-01T00:00:00", "9999-12-31T23:59:59-23:00"])
def test_a_records_text_stays_text(started, capsys):
    text = "[red]\x1b[2J"
    records = list(
        History([a_record("x", 0, new=text, source=text, author=text, startedAt=started)])
    )
    print_history(console(), records)
    print_open(console(), records)
    assert capsys.readouterr().out.count(r"[red]\x1b[2J") == 4
