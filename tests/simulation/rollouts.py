"""Steps and sequences for stages, health and PodDisruptionBudgets."""

from tests.simulation import mishaps, users
from tests.simulation.ending import mend, rest
from tests.simulation.mishaps import ANSWER
from tests.simulation.model.objects import NO_BALANCER, POOL, TAINTS, Guard
from tests.simulation.model.pods import Workload
from tests.simulation.users import VALUES, a_policy, a_site

_TOLERANT = tuple((each, None) for each in TAINTS)
_UPSETS = [
    *[mishaps.restart, mishaps.stop_shard, mishaps.toggle_cluster, mishaps.begin_fault],
    *[users.move, users.replace, users.change_shard, users.edit_policy, mishaps.join],
]


def create_stages(world):
    random, names = world.random, list(world.state.sites)
    tiers = random.sample(names, random.randint(1, len(names) - 1))
    guard = Guard(f"NodeChangeBudget/fleet/b{next(world.serial)}", None, None, 20)
    guard.batch, guard.timeout = random.choice([None, 1, 2]), random.choice([None, 60, 60])
    guard.stages = tuple((each, random.choice([0, 40, 150])) for each in tiers)
    world.add_guard(guard)


def _deploy(world, site, kind, **fields):
    workload = Workload(kind, f"w{next(world.serial)}", world.now, **fields)
    site.workloads.append(workload)
    world.changed()
    world.note(f"  {site.name} gets", workload)


def deploy_sick(world, site=None):
    _deploy(world, site or a_site(world), "Deployment", tolerates=_TOLERANT, replicas=2, sick=1)


def deploy_protected(world, site=None):
    replicas, may_lack = world.random.choice([1, 2]), world.random.choice([0, 1, 1])
    _deploy(world, site or a_site(world), "Deployment", replicas=replicas, may_lack=may_lack)


def scale(world):
    found = [each for each in a_site(world).workloads if each.kind == "Deployment"]
    for each in world.random.sample(found, min(len(found), 1)):
        each.replicas = world.random.choice([0, 1, 2, 4])
        world.note("  it is scaled", each)


def _give_everywhere(world, key, value):
    if key == POOL:
        for host in list(world.state.hosts.values()):
            world.edit_machine(host, pool=value)
    else:
        policy = a_policy(world)
        world.edit(policy, policy.spec.giving(key, value)._replace(role=None, env=None))


def _roll_out(world, upsets, rounds=4):
    """Approve what is past a limit, but nothing that is unhealthy."""
    for _ in range(rounds):
        world.wait(ANSWER)
        for guard in (each for each in world.held() if not world.halts(each)):
            users.approve(world, guard, "all", len(world.state.hosts))
        world.wait(world.random.choice([0.05, 1, 25, 50]))
        if upsets:
            upset = world.random.choice(upsets)
            world.note(f"  {upset.__name__}", upset(world))
            world.changed()
            world.wait(world.random.choice([0.05, 25, 50]))
            mend(world) if world.random.random() < 0.5 else None


def _some_upsets(world):
    return world.random.sample(_UPSETS, world.random.choice([0, 1, 2, 3]))


def healthy_change(world):
    """Workloads that were unhealthy before, or that are scaled, do not stop it."""
    for site in world.state.sites.values():
        deploy_sick(world, site)
        _deploy(world, site, "Deployment", tolerates=_TOLERANT, replicas=2)
    rest(world)
    _give_everywhere(world, world.random.choice([POOL, "a", NO_BALANCER]), "good")
    _roll_out(world, [scale, *_some_upsets(world)])


def _poison(world, key):
    """Nodes or Pods fail on a value, and nothing in their spec says that they would."""
    rest(world)
    poison = key, f"bad{next(world.serial)}"
    sites = list(world.state.sites.values())
    for site in world.random.sample(sites, world.random.choice([1, len(sites)])):
        if world.random.random() < 0.5:
            site.poison = poison
        else:
            _deploy(world, site, "DaemonSet", tolerates=_TOLERANT, poison=poison)
    world.wait(100)
    _give_everywhere(world, *poison)
    return poison


def unhealthy_change(world):
    _poison(world, world.random.choice([POOL, "a", NO_BALANCER]))
    _roll_out(world, _some_upsets(world))


def mend_with_another_edit(world):
    """What an edit has broken, in whichever stage, does not hold the edit that mends it."""
    for policy in world.state.policies:  # So that the two edits change nothing else.
        world.edit(policy, policy.spec._replace(role=None, env=None))
    for site in (each for each in world.state.sites.values() if each.blind):
        mishaps.toggle_pod_rights(world, site)
    key, bad = _poison(world, NO_BALANCER)
    _roll_out(world, [], rounds=world.random.choice([3, 12]))
    [policy] = (each for each in world.state.policies if (key, bad) in each.spec.keys)
    world.edit(policy, policy.spec.giving(key, "good"))
    while any(each.key == key for each in world.state.pending):
        _roll_out(world, [], rounds=1)
        assert not any(map(world.halts, world.held())), "the edit that mends is held"
        assert world.now < policy.edited_at + 3000, "the edit that mends is never done"


def undo_in_a_later_stage(world):
    """The stages that an unfinished edit has passed go back at once too."""
    rest(world)
    specs = {each: each.spec for each in world.state.policies}
    _give_everywhere(world, "a", f"new{next(world.serial)}")
    _roll_out(world, [], rounds=world.random.choice([1, 3]))
    unfinished = bool(world.state.pending)
    for policy, spec in specs.items():
        world.edit(policy, spec)
    world.wait(ANSWER)
    assert not (unfinished and world.state.pending), "going back waited"


def hurry(world):
    """`approve --now` waits for no stage, batch, health or eviction."""
    deploy_protected(world)
    _poison(world, world.random.choice([POOL, TAINTS[0]]))
    _roll_out(world, [], rounds=world.random.choice([0, 3]))
    world.wait(ANSWER)
    for guard in list(world.state.guards.values()):
        users.approve(world, guard, "now", len(world.state.hosts))
    world.wait(10)
    assert not world.state.pending, "an approval with --now waited"


def evicting_change(world):
    """A NoExecute taint meets PodDisruptionBudgets, and may be taken back halfway."""
    policy = a_policy(world)
    world.edit(policy, policy.spec.giving(TAINTS[0], None))
    rest(world)
    for site in world.state.sites.values():
        deploy_protected(world, site)
    world.wait(100)
    before = policy.spec
    world.edit(policy, before.giving(TAINTS[0], world.random.choice(VALUES))._replace(env=None))
    _roll_out(world, _some_upsets(world), rounds=2)
    if world.random.random() < 0.5:
        world.edit(policy, before)
        world.wait(100)


STEPS = [deploy_sick, deploy_protected, scale]
SEQUENCES = [
    *[healthy_change, unhealthy_change, evicting_change] * 2,
    *[unhealthy_change, mend_with_another_edit, undo_in_a_later_stage, hurry],
]
