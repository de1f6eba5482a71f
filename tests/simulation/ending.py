"""The second half of the promise: what is allowed gets done, and the rest can be approved."""

import math
from functools import partial

from tests.simulation import mishaps, users
from tests.simulation.model.objects import EVICTING, WINDOW

_ROUND, _PATIENCE = 70, 60
"""Seconds, and the rounds in which some Node must be changed. Each batch may be held as unhealthy
for ten minutes, so no number of rounds would be enough for a whole change."""


def mend(world):
    world.faults = None, 0, 0
    users.resume(world)
    mishaps.end_surge(world)
    for site in [each for each in world.state.sites.values() if each.down]:
        mishaps.toggle_cluster(world, site)
    world.start()


def _make_way(world):
    """A plain approval only tries the evictions again, so remove what refuses them."""
    for site in world.state.sites.values():
        if site.blind:
            mishaps.toggle_pod_rights(world, site)
        for each in site.workloads:
            each.may_lack = None


def _is_idle(world, site):
    """While another object holds an edit, more may be pending than the specs say."""
    several = len(world.held()) > 1
    return not (world.referee.may_be_pending(site) if several else world.state.pending_in(site))


def finish(world):
    world.note("finish", None)
    mend(world)
    state, idle, excused = world.state, {}, set()
    fewest, rounds = math.inf, 0
    while rounds < _PATIENCE:
        world.wait(_ROUND)
        rounds = 1 if len(state.pending) < fewest else rounds + 1
        fewest = min(fewest, len(state.pending))
        held = world.held()
        closed = any(each.gated or EVICTING in each.keys for each in state.hosts.values())
        if not (held or state.pending or closed):
            return
        for guard, sites in held.items():
            # A change that is unhealthy in one cluster is held for the sake of the others.
            for site in () if world.halts(guard) else filter(partial(_is_idle, world), sites):
                assert (guard, site) not in idle, f"{guard.name}: still held with nothing pending"
                idle[guard, site] = world.now
        if halting := [each for each in held if world.halts(each)]:
            _make_way(world)
            shown = {
                (guard, cluster, step.change, symptom)
                for guard in halting
                for cluster, step in world.halts(guard)
                for symptom in step.symptoms
            }
            assert excused.isdisjoint(shown), "held again for a symptom that was approved"
            excused |= shown
        for guard in halting or world.random.sample(list(held), min(len(held), 1)):
            users.approve(world, guard, "all", len(state.hosts))
    raise AssertionError(f"never done: {[(e.host.name, e.change) for e in state.pending]}")


def rest(world):
    """Finish all, and wait until nothing of it counts any more."""
    finish(world)
    for guard in world.state.guards.values():
        if users.FROM_GIT in guard.approvals:
            world.annotate(guard, {users.FROM_GIT: None})
    world.wait(WINDOW + 50)
    # An edit that changes no Node of a later stage can still be held for an earlier one's health.
    if any(map(world.halts, world.held())):
        rest(world)
