"""Both halves of the promise in docs/limits.md. `make soak` sets HISTORIES to 100,000."""

import os
from dataclasses import replace

import pytest

from capi_sync.disruption import budgets, limits, marks, queue, review, stored
from capi_sync.disruption.budget import Budget
from tests.simulation.world import World

HISTORIES = int(os.environ.get("HISTORIES", "150"))
PART = 1000


def live(seeds):
    disruptions = 0
    for seed in seeds:
        world = World(seed)
        try:
            world.run()
        except Exception as error:
            error.add_note(f"seed {seed}\n{world.told()}")
            raise
        disruptions += world.model.disruptions
    return disruptions


@pytest.mark.parametrize("first", range(0, HISTORIES, PART))
def test_no_history_passes_a_budget_and_all_that_is_allowed_gets_done(first):
    seeds = range(first, min(first + PART, HISTORIES))
    assert live(seeds) > len(seeds)


def test_an_approval_may_be_given_again_in_the_same_words_after_a_replace():
    assert live([30956])


def the_record_on_the_node_is_not_read(patch):
    patch(marks, "parse_record", lambda text: {})


def each_budget_gives_places_by_itself(patch):
    sound = review.gate

    def gate(waiting, budgets, usage, now):
        result = sound(waiting, budgets, usage, now)
        for name in budgets:
            alone = {n: t if n == name else replace(t, batch=None) for n, t in budgets.items()}
            if budgets[name].batch:
                result.going |= sound(waiting, alone, usage, now).going
        return result

    patch(review, "gate", gate)


def a_refused_node_keeps_its_place(patch):
    sound = queue.ClusterQueue.settle

    def settle(self, node, sent, result, now):
        place = self.places.get(node)
        sound(self, node, sent, result, now)
        if place and result is queue.WriteResult.REFUSED:
            self.places[node] = queue.Place(place.changes, now + 600)
            for tried in self.marks._refused.values():
                tried[node] = self.__dict__.setdefault("first", {}).setdefault(node, now)

    patch(queue.ClusterQueue, "settle", settle)
    patch(review, "_usage", lambda situation, budget, now: situation.marks.usage(budget.name, now))


def only_the_taker_is_charged(patch):
    sound = budgets.Budgets.touched
    patch(budgets.Budgets, "touched", lambda *args: sound(*args[:2], args[2]._replace(holder="")))


def a_young_node_is_new_to_every_spec(patch):
    sound = stored.read
    patch(stored, "read", lambda *args: replace(sound(*args), spec_seen=1.0))


def a_hold_is_only_in_status(patch):
    sound = Budget.update

    def update(self, obj, *args):
        first = self.approved_at < 0
        sound(self, obj, *args)
        if first and obj.status is None:
            for name in list(self.entries.own):
                self.entries.put(stored.Entry(cluster=name))

    patch(Budget, "update", update)


def a_hold_never_ends_by_itself(patch):
    sound = limits.Limits.review
    patch(limits.Limits, "review", lambda *args: sound(*args, complete=False))


def an_approval_has_no_ceiling(patch):
    patch(Budget, "approval", property(lambda self: self.stored.approved))


PASSED = "past its|a held change went through"


@pytest.mark.parametrize(
    ("plant", "complaint", "first"),
    [
        (the_record_on_the_node_is_not_read, PASSED, 0),
        (each_budget_gives_places_by_itself, "past its batch", 0),
        (a_refused_node_keeps_its_place, "past its batch", 180),
        (only_the_taker_is_charged, PASSED, 0),
        (a_young_node_is_new_to_every_spec, PASSED, 0),
        (a_hold_is_only_in_status, "a held change went through", 70),
        (a_hold_never_ends_by_itself, "still held|never done", 0),
        (an_approval_has_no_ceiling, "past its approval", 0),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, complaint, first):
    """The first six break the six rules, in order. To save time, some start at a later seed."""
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=complaint):
        live(range(first, first + PART))
