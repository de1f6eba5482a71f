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


def _make_way(world):
    """A plain approval only tries the evictions again, so remove what refuses them."""
    for site in world.state.sites.values():
        if site.blind:
            mishaps.toggle_pod_rights(world, site)
        for each in site.workloads:
            each.may_lack = None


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
            # A change that is unhealthy in one cluster is held for the sake of the others.
            for site in (e for e in sites if not (state.pending_in(e) or world.halts(guard))):
                assert (guard, site) not in idle, f"{guard.name}: still held with nothing pending"
                idle[guard, site] = world.now
        if halting := [each for each in held if world.halts(each)]:
            _make_way(world)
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
