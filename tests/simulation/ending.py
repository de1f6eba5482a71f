"""The second half of the promise: what is allowed gets done, and the rest can be approved."""

from tests.simulation import mishaps, users
from tests.simulation.model.objects import WINDOW

_ROUND, _MOST_ROUNDS = 70, 60


def mend(world):
    world.faults = None, 0, 0
    users.resume(world)
    mishaps.end_surge(world)
    for site in [each for each in world.state.sites.values() if each.down]:
        mishaps.toggle_cluster(world, site)
    world.start()


def finish(world):
    world.note("finish", None)
    mend(world)
    state, idle = world.state, {}
    for _ in range(_MOST_ROUNDS):
        world.wait(_ROUND)
        held = world.held()
        if not (held or state.pending or any(each.gated for each in state.hosts.values())):
            return
        for guard, sites in held.items():
            for site in (each for each in sites if not state.pending_in(each)):
                assert (guard, site) not in idle, f"{guard.name}: still held with nothing pending"
                idle[guard, site] = world.now
        if held:
            users.approve(world, world.random.choice(list(held)), "all", len(state.hosts))
    raise AssertionError(f"never done: {[(e.host.name, e.change) for e in state.pending]}")


def rest(world):
    """Finish all, and wait until nothing of it counts any more."""
    finish(world)
    for guard in world.state.guards.values():
        if users.FROM_GIT in guard.approvals:
            world.annotate(guard, {users.FROM_GIT: None})
    world.wait(WINDOW + 50)
