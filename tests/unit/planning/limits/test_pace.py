"""Batches and the ten-minute window, on supplied time."""

import pytest

from capi_sync.api.policy import Rollout
from capi_sync.planning.limits.rollout import WINDOW, Pace

TEN = set("abcdefghij")


def test_batches_round_up_keep_their_size_and_are_a_minute_apart():
    pace, rollout, waiting = Pace(), Rollout(batchSize="25%"), set(TEN)
    for now, nodes, wait in [(0, "abc", 60), (59, "", 1), (60, "def", 60), (120, "ghi", 60)]:
        # A removal shrinks the population along with the Nodes that wait.
        assert pace.grant(rollout, waiting, waiting, now) == (list(nodes), wait)
        waiting -= set(nodes)
    assert pace.grant(rollout, waiting, waiting, 180) == (["j"], None)


def test_the_interval_runs_from_the_last_write():
    pace, rollout = Pace(), Rollout(batchSize=1, interval="10s")
    pace.grant(rollout, {"a", "b"}, TEN, 0)
    pace.disrupted("a", 4)
    assert pace.grant(rollout, {"b"}, TEN, 10) == ([], 4)


def test_a_node_that_cannot_be_written_stops_no_other():
    pace, rollout = Pace(), Rollout(batchSize=1)
    assert [pace.grant(rollout, TEN, TEN, now)[0] for now in (0, 60)] == [["a"], ["b"]]


def test_a_restart_waits_one_interval_only_if_there_are_batches():
    assert Pace(resumed_at=5).grant(Rollout(batchSize=1), {"a"}, TEN, 15) == ([], 50)
    assert Pace(resumed_at=5).grant(Rollout(batchSize=1), {"a"}, TEN, 65) == (["a"], None)
    assert Pace(resumed_at=5).grant(Rollout(), {"a"}, TEN, 5) == (["a"], None)


@pytest.mark.parametrize(("limit", "most"), [(0, 0), (3, 3), ("29%", 2), ("5%", 0)])
def test_a_limit_rounds_down(limit, most):
    rollout, nodes = Rollout(maxDisruptedNodes=limit), sorted(TEN)
    assert not Pace().exceeded(rollout, set(nodes[:most]), TEN, 0)
    assert Pace().exceeded(rollout, set(nodes[: most + 1]), TEN, 0)


def test_a_disrupted_node_counts_once_and_for_ten_minutes():
    pace, rollout = Pace(), Rollout(maxDisruptedNodes=1)
    pace.disrupted("a", 0)
    assert not pace.exceeded(rollout, {"a"}, TEN, 1)
    assert pace.exceeded(rollout, {"b"}, TEN, WINDOW - 1)
    assert not pace.exceeded(rollout, {"b"}, TEN, WINDOW)
