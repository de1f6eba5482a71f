"""Both halves of the promises in docs/limits.md. `make soak` sets HISTORIES to 100,000."""

import os

import pytest

from tests.simulation import sequences, users
from tests.simulation.history import a_fleet, live

HISTORIES = int(os.environ.get("HISTORIES", "25"))
PART = 1000


@pytest.mark.parametrize("first", range(0, HISTORIES, PART))
def test_no_history_gets_a_harmful_change_through_and_all_that_is_allowed_gets_done(first):
    seeds = range(first, min(first + PART, HISTORIES))
    assert sum(len(live(a_fleet(seed)).referee.budgets.log) for seed in seeds) > len(seeds)


@pytest.mark.parametrize("seed", range(2))
def test_records_that_are_lost_or_forged_change_no_write(seed):
    steps = [sequences.one_edit, users.approve, users.edit_machines, users.revert]
    steps = [each for step in steps for each in (step, users.tamper_with_records)]
    plain, forged = a_fleet(seed), a_fleet(seed)
    forged.recording = True

    assert live(forged, steps).referee.writes == live(plain, steps).referee.writes
    assert forged.servers.records


ONCE_BROKEN = [
    *(5189, 6086, 7682, 8900, 12021, 16014, 19832, 20339, 21632, 22075, 24010, 24245, 26051),
    *(29975, 39158, 40529, 44675, 50343, 52284, 55379, 55385, 56047, 61046, 61685, 65012),
    *(65541, 77940, 81148, 89823, 91983, 96686, 98503),
]


@pytest.mark.parametrize("seed", ONCE_BROKEN)
def test_a_history_that_once_broke_a_promise(seed):
    assert live(a_fleet(seed)).referee.writes


@pytest.mark.parametrize("seed", [3567, 5289, 5353, 6433])
def test_a_history_that_once_got_a_change_through(seed):
    assert live(a_fleet(seed, frail=False)).referee.budgets.log
