"""Mistakes that take several steps in the right order, which random steps would seldom find.

Each is itself a step of a history, and so meets whatever fleet the steps before it have left. The
model watches every write as always. Some sequences add what must have happened by their end.
"""

from tests.simulation import mishaps, users
from tests.simulation.ending import rest
from tests.simulation.mishaps import ANSWER
from tests.simulation.model import forecast
from tests.simulation.model.objects import NO_BALANCER, TAINTS, WINDOW
from tests.simulation.users import VALUES, a_policy, a_site

EVICTING = TAINTS[0]


def _is_default(world):
    own = (each for each in world.state.guards.values() if not each.built_in)
    return not any(each.limit is not None or each.batch or each.stages for each in own)


def _is_through(world):
    """Whether nothing is pending, unless for a cluster's health."""
    return not (world.state.pending and world.referee.health.has_been_well)


def _lose_selector(world):
    policy = a_policy(world)
    spec = policy.spec.giving(world.random.choice(TAINTS), "2").giving("a", "2")
    world.edit(policy, spec._replace(role=None))


def _leave_load_balancers(world):
    policy = a_policy(world)
    world.edit(policy, policy.spec.giving(NO_BALANCER, "1"))


def _a_mistake(world):
    edits = users.edit_policy, users.edit_selector, users.delete_policy, users.create_policy
    world.random.choice([*edits, users.edit_policy, _lose_selector, _leave_load_balancers])(world)


def one_edit(world):
    """At rest, a default install holds an edit whole if it must, and otherwise makes it at once."""
    rest(world)
    _a_mistake(world)
    offenders, before = forecast.offenders(world.state, world.now), dict(world.state.pending)
    goes_back = world.referee.exemptions.goes_back
    exact = _is_default(world) and not any(goes_back(each, world.now) for each in before)
    world.wait(ANSWER)
    if exact and offenders:
        assert world.built_in in world.held(), "a harmful edit is not held"
        # A shard does not wait for another's verdict.
        shards = {site.shard for site in offenders}
        made = before.keys() - world.state.pending.keys()
        made = [e.change for e in made if e.host.site.shard in shards and e.host.in_service]
        assert not made, f"a part of a held edit was made: {made}"
    elif exact and not any(site.blind for site in world.state.sites.values()):
        assert not world.held(), "a harmless edit is held"
        assert not world.state.pending, "a harmless edit waited"


def join_during_a_hold(world):
    """Nodes that join get the last good spec, and an approval for the others still does."""
    one_edit(world)
    nodes = len({each.host for each in world.state.pending})
    for _ in range(2):
        mishaps.join(world)
    if _is_default(world) and world.held():
        users.approve(world, world.built_in, world.random.choice(["all", "git"]), nodes)
        world.wait(30 * len(world.state.hosts) + 30)
        assert _is_through(world), "Nodes that joined made an approval lapse"


def clear_taints_during_a_hold(world):
    policy, taint = a_policy(world), world.random.choice(TAINTS)
    world.edit(policy, policy.spec.giving(taint, "1"))
    rest(world)
    world.edit(policy, policy.spec.giving(taint, "2"))
    world.wait(ANSWER)
    for host in [each for each in world.state.hosts.values() if taint in each.keys]:
        mishaps.overwrite(world, host, {taint: None})


def lift_taints_while_down(world):
    policy = a_policy(world)
    world.edit(policy, policy.spec.giving(EVICTING, "1"))
    rest(world)
    world.processes.clear()
    for host in [each for each in world.state.hosts.values() if EVICTING in each.keys]:
        mishaps.overwrite(world, host, {EVICTING: None})
    users.deploy(world)
    world.wait(100)
    world.start()


def undo_halfway(world):
    """The Nodes that an unfinished edit has touched go back at once."""
    rest(world)
    specs = {each: each.spec for each in world.state.policies}
    users.edit_policy(world)
    world.wait(ANSWER)
    for guard in world.held():
        users.approve(world, guard, "all", len(world.state.hosts))
    world.wait(ANSWER)
    if world.random.random() < 0.5:
        mishaps.restart(world)
        world.wait(ANSWER)
    everywhere = all(map(world.state.pending_in, world.state.sites.values()))
    for policy, spec in specs.items():
        world.edit(policy, spec)
    world.wait(ANSWER)
    assert not (everywhere and world.state.pending), "going back waited"


def revert_when_done(world):
    """Pods may have come to depend on a change that is finished, so its revert is a new one."""
    specs = {each: each.spec for each in world.state.policies if not each.spec.deleted}
    world.random.choice([users.edit_policy, _lose_selector])(world)
    world.faults = "crash", 0.5, world.now + world.random.choice([0, 10])
    world.wait(ANSWER)
    for guard in world.held():
        users.approve(world, guard, "now", len(world.state.hosts))
    world.wait(ANSWER)
    users.deploy(world)
    world.wait(100)
    for policy, spec in specs.items():
        world.edit(policy, spec._replace(deleted=policy.spec.deleted))


def trickle_and_revert(world):
    """A typo reaches the Machines one by one. Once it is held, every Machine is reverted."""
    rest(world)
    pools = {each: each.pool for each in world.state.hosts_of(a_site(world))}
    for host in pools:
        world.edit_machine(host, pool="typo")
        world.wait(world.random.choice([1, 35]))
    unfinished = _is_default(world) and world.held()
    for host, pool in pools.items():
        world.edit_machine(host, pool=pool)
        world.wait(world.random.choice([0, 1]))
    world.wait(ANSWER)
    # A label that was added before anything waited has no record, and needs a verdict to go.
    waiting = [e for e in world.state.pending if e.new or not e.host.site.blind]
    assert not (unfinished and waiting), "going back waited"


def flip_roles(world):
    """Machines leave a policy's selector, which is approved and done, and then come back."""
    roles = {each: each.role for each in world.state.hosts.values()}
    role = world.random.choice(users.ROLES)
    for host in roles:
        world.edit_machine(host, role=role)
    world.wait(ANSWER)
    for guard in world.held():
        users.approve(world, guard, "now", len(roles))
    world.wait(ANSWER)
    users.deploy(world)
    world.wait(100)
    for host, old in roles.items():
        world.edit_machine(host, role=old)


def prune_policy_and_budget(world):
    steps = [users.delete_policy, users.delete_budget]
    for step in world.random.sample(steps, 2):
        step(world)
        world.wait(world.random.choice([0, 1]))


def relabel_after_joins(world):
    """A Cluster's new label makes an older policy select Nodes that have just gone into service."""
    policy, site = a_policy(world), a_site(world)
    other = "porod" if site.env == "prod" else "prod"
    world.edit(policy, policy.spec.giving(EVICTING, "1")._replace(role=None, env=other))
    rest(world)
    for _ in range(3):
        mishaps.join(world, site)
    users.deploy(world, site)
    world.wait(world.random.choice([10, 70]))
    mishaps.restart(world) if world.random.random() < 0.3 else None
    users.relabel_cluster(world, site)


def relabel_and_rename(world):
    users.relabel_cluster(world)
    world.wait(ANSWER)
    users.rename_budget(world)
    world.wait(WINDOW + 50)


def reuse_an_approval(world):
    """An approval from Git for one MachineDeployment stays in Git, and another one is edited."""
    value, site = world.random.choice([None, *VALUES]), a_site(world)
    for number, group in enumerate(world.random.sample(["test", "prod"], 2)):
        for host in (each for each in world.state.hosts_of(site) if each.group == group):
            world.edit_machine(host, pool=value)
        world.wait(ANSWER)
        for guard in () if number else world.held():
            users.approve(world, guard, "git", len(world.state.hosts))
        world.wait(world.random.choice([0, 100]))
        users.rename_budget(world) if world.random.random() < 0.5 else None


def revert_while_a_cluster_is_down(world):
    """There is always a way out of a hold."""
    rest(world)
    specs = {each: each.spec for each in world.state.policies}
    users.edit_policy(world)
    world.wait(ANSWER)
    down = {site: None for sites in world.held().values() for site in sites}
    untouched = down and all(each.host.site in down for each in world.state.pending)
    for site in down:
        mishaps.toggle_cluster(world, site)
    for policy, spec in specs.items():
        world.edit(policy, spec)
    world.wait(100)
    assert not (untouched and _is_default(world) and world.held()), "a hold has no way out"


def edit_during_a_surge(world):
    mishaps.surge(world)
    world.wait(ANSWER)
    for host in world.random.sample(list(world.state.hosts.values()), 3):
        world.edit_machine(host, pool=None)
    _a_mistake(world)


def pause_halfway(world):
    """A pause stops an approved change, outlasts a restart, and lets no approval lapse."""
    one_edit(world)
    for guard in world.held():
        users.approve(world, guard, "some", len(world.state.hosts))
    world.wait(world.random.choice([0, 1]))
    # Here a deleted policy never goes, so a Node that joins in the pause gets its keys again.
    lingers = not world.state.pending and any(each.spec.deleted for each in world.state.policies)
    users.pause(world, world.built_in)
    world.random.choice([mishaps.restart, mishaps.drift, mishaps.join])(world)
    world.wait(world.random.choice([40, WINDOW + 50]))
    users.resume(world)
    if _is_default(world) and not lingers:
        world.wait(30 * len(world.state.hosts) + 30)
        # To put back a NoExecute taint is another change, which may be held.
        pending = world.state.pending
        repairs = (
            e.new and (e.key, e.new) == (TAINTS[0], e.host.written.get(e.key)) for e in pending
        )
        assert all(repairs) or _is_through(world), "a pause made an approval lapse"


def deploy_while_writes_fail(world):
    """What was harmless when it was first judged is no longer so when it may go."""
    world.faults = "refused", 1, world.now + 100
    _a_mistake(world)
    world.wait(ANSWER)
    for site in world.state.sites.values():
        users.deploy(world, site)


def _move_all(world):
    value = world.random.choice(["typo", None])
    for host in list(world.state.hosts.values()):
        world.edit_machine(host, pool=value)
    world.wait(ANSWER)


def trickle_between_restarts(world):
    for host in world.state.hosts_of(a_site(world))[:4]:
        world.edit_machine(host, pool="typo")
        world.wait(50)
        mishaps.restart(world)


def refuse_writes_for_some_batches(world):
    world.faults = "refused", 1, world.now + 150
    _move_all(world)
    for guard in world.held():
        users.approve(world, guard, "all", len(world.state.hosts))


def approve_too_few(world):
    _move_all(world)
    for guard in world.held():
        users.approve(world, guard, world.random.choice(["all", "git"]), 1)


def rename_with_an_approval(world):
    _move_all(world)
    for guard in world.held():
        users.approve(world, guard, "git", len(world.state.hosts))
    users.rename_budget(world)


SEQUENCES = [
    *[one_edit] * 3,
    *[join_during_a_hold, clear_taints_during_a_hold, lift_taints_while_down, undo_halfway],
    *[revert_when_done, trickle_and_revert, flip_roles, prune_policy_and_budget],
    *[relabel_after_joins, relabel_and_rename, reuse_an_approval, revert_while_a_cluster_is_down],
    *[edit_during_a_surge, pause_halfway, deploy_while_writes_fail, trickle_between_restarts],
    *[refuse_writes_for_some_batches, approve_too_few, rename_with_an_approval],
]
