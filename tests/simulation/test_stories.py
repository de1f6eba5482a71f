"""Histories that once broke a promise, cut down to the steps that it took.

The model watches every write in them, and fails the test if one is not allowed.
"""

from tests.simulation import mishaps, users
from tests.simulation.ending import rest
from tests.simulation.model.objects import POOL, TAINTS, Guard, Spec
from tests.simulation.model.pods import Workload
from tests.simulation.world import World

EVICTING, REPELLING = TAINTS


def a_cluster(*specs, roles=("web",) * 4, limit=None, job=None):
    """Return a world at rest. It may have a budget with a `limit`, and a CronJob's constraints."""
    world = World(0)
    site = world.add_site("eu")
    for number, spec in enumerate(specs):
        world.add_guard(Guard(f"NodeLabelPolicy/fleet/p{number}", None, None, 0, spec, number))
    if limit is not None:
        world.add_guard(Guard("NodeChangeBudget/fleet/b", limit, None, 0))
    world.start()
    world.wait(5)
    for role in roles:
        world.add_host(site, role, "1", "prod")
    world.wait(1)
    if job is not None:
        site.workloads.append(Workload("CronJob", "job", world.now, **job))
    world.changed()
    rest(world)
    return world, list(world.state.hosts.values())


def a_staged_fleet(**soaks):
    """Return a world at rest, with its policy and a Node in each stage."""
    world = World(0)
    sites = [world.add_site(name) for name in ("eu", "us", "ap")[: len(soaks) + 1]]
    policy = world.add_guard(Guard("NodeLabelPolicy/fleet/p", None, None, 0, Spec((("a", "1"),))))
    stages = tuple(soaks.items())
    world.add_guard(Guard("NodeChangeBudget/fleet/b", None, None, 0, stages=stages, timeout=60))
    world.start()
    world.wait(5)
    hosts = [world.add_host(site, "web", "1", "prod") for site in sites]
    sites[0].workloads.append(
        Workload("DaemonSet", "agent", world.now, tolerates=((EVICTING, None),))
    )
    world.changed()
    rest(world)
    return world, policy, hosts


def test_a_removal_that_a_held_edit_hides_is_held_once_that_edit_is_reverted():
    world, hosts = a_cluster(Spec((("a", "1"), (REPELLING, "1"))), Spec((("a", "1"),)), limit=0)
    holder, taker = world.state.policies
    world.edit(taker, taker.spec.giving(REPELLING, "2"))
    world.wait(5)
    world.edit(holder, holder.spec.giving(REPELLING, None))
    world.wait(60)
    assert sum(what.endswith("holds") for _, what, _ in world.story) == 1

    world.edit(taker, taker.spec.giving(REPELLING, None))
    world.wait(60)
    assert all(REPELLING in host.keys for host in hosts)
    assert any(what.endswith("holds") for _, what, _ in world.story[-3:]), world.story


def test_machines_that_come_back_after_a_finished_change_are_held():
    world, hosts = a_cluster(Spec(((REPELLING, "1"),), role="web"), limit=0)
    give_role(world, hosts, "db")
    users.approve(world, way="all")
    world.wait(60)
    give_role(world, hosts, "web")
    world.decide_all()
    world.wait(5)

    assert not any(REPELLING in host.keys for host in hosts)


def give_role(world, hosts, role):
    for host in hosts:
        world.edit_machine(host, role=role)
    world.wait(5)


def test_a_node_that_joined_during_a_hold_counts_for_any_other_approved_change():
    world, hosts = a_cluster(Spec((("a", "1"),)), limit=0)
    [policy] = world.state.policies
    world.edit(policy, policy.spec.giving("a", "2"))
    world.wait(5)
    late = [world.add_host(hosts[0].site, "web", "1", "prod") for _ in range(3)]
    world.wait(5)
    users.approve(world, way="all", nodes=len(hosts))
    for host in late:
        world.edit_machine(host, pool="typo")
    world.wait(60)

    assert {host.keys[POOL] for host in late} == {"1"}


def test_an_old_hold_does_not_make_a_change_of_long_ago_free_to_take_back():
    job = {"needs": (("a", None),), "tolerates": ((REPELLING, None),)}
    world, hosts = a_cluster(Spec(((REPELLING, "1"),), role="web"), limit=0, job=job)
    world.add_guard(Guard("NodeLabelPolicy/fleet/held", None, None, 0, Spec((("a", "1"),)), 1))
    give_role(world, hosts[:1], "db")
    users.approve(world, world.state.budgets[-1], "all")
    world.wait(1500)
    give_role(world, hosts[1:2], "db")
    give_role(world, hosts[:1], "web")

    assert REPELLING not in hosts[0].keys


def test_two_changes_that_are_released_together_do_not_strand_a_workload_between_them():
    specs = (Spec((("a", "1"),), role=role) for role in users.ROLES)
    world, hosts = a_cluster(*specs, roles=users.ROLES, limit=0, job={})
    for policy in world.state.policies:
        world.edit(policy, policy.spec.giving(REPELLING, "1"))
        world.wait(5)
    users.approve(world, way="all")
    world.wait(60)

    assert world.built_in in world.held()
    assert not all(REPELLING in host.keys for host in hosts)


def test_a_restart_just_after_a_change_is_done_does_not_make_its_revert_free():
    world, hosts = a_cluster(Spec((("a", "1"),)), limit=0)
    [policy] = world.state.policies
    world.edit(policy, policy.spec.giving("a", "2"))
    world.wait(5)
    users.approve(world, way="all")
    while world.state.pending:
        world.wait(0.05)
    mishaps.restart(world)
    world.wait(100)
    world.edit(policy, policy.spec.giving("a", "1"))
    world.wait(5)

    assert {host.keys["a"] for host in hosts} == {"2"}


def test_a_change_whose_last_node_is_drained_is_done_and_not_withdrawn():
    world, hosts = a_cluster(Spec((("a", "1"),)), roles=users.ROLES, limit=1)
    world.edit_machine(hosts[0], pool="2")
    world.wait(5)
    world.edit_machine(hosts[1], pool="2")
    world.wait(5)
    world.edit_machine(hosts[1], leaving=True)
    world.wait(5)
    world.state.budgets[-1].limit = 0
    world.put_guard(world.state.budgets[-1])
    world.edit_machine(hosts[0], pool="1")
    world.wait(5)

    assert hosts[0].keys[POOL] == "2"


def test_a_stage_that_soaks_after_a_deletion_does_not_keep_asking_the_earlier_ones():
    world, policy, hosts = a_staged_fleet(eu=0, us=150)
    world.edit(policy, policy.spec._replace(deleted=True))
    world.wait(20)
    told = len(world.story)
    world.wait(100)

    assert ["a" in host.keys for host in hosts] == [False, False, True]
    assert world.story[told:] == []


def test_a_key_stays_while_the_edit_that_takes_it_over_is_held():
    world, hosts = a_cluster(Spec((("a", "1"),), role="web"), Spec((("b", "1"),)), limit=1)
    _, taker = world.state.policies
    world.edit(taker, taker.spec.giving("a", "1").giving(EVICTING, "1"))
    world.wait(5)
    give_role(world, hosts[:1], "db")
    world.wait(60)

    assert "a" in hosts[0].keys


def test_a_node_that_joins_unseen_gets_the_earlier_spec_of_an_edit_that_is_then_held():
    world, hosts = a_cluster(Spec((("a", "1"), (REPELLING, "1"))), limit=0)
    [policy] = world.state.policies
    mishaps.stop_shard(world)
    before = world.add_host(hosts[0].site, "web", "1", "prod")
    world.wait(5)
    world.edit(policy, policy.spec.giving("a", "2"))
    world.wait(5)
    after = world.add_host(hosts[0].site, "web", "1", "prod")
    world.wait(5)
    world.start()
    world.wait(10)

    assert world.held()
    assert before.keys == after.keys == {"a": "1", REPELLING: "1", POOL: "1"}


def test_a_policy_that_is_renamed_during_a_soak_does_not_skip_it():
    world, policy, hosts = a_staged_fleet(eu=150)
    world.edit(policy, policy.spec.giving("a", "2"))
    world.wait(20)
    world.add_guard(Guard("NodeLabelPolicy/fleet/renamed", None, None, 0, policy.spec, 1))
    world.edit(policy, policy.spec._replace(deleted=True))
    world.wait(100)
    assert [host.keys["a"] for host in hosts] == ["2", "1"]

    world.wait(200)
    assert [host.keys["a"] for host in hosts] == ["2", "2"]


def test_a_deletion_is_not_blamed_for_what_fell_ill_after_the_last_edit():
    world, policy, hosts = a_staged_fleet(eu=40)
    world.edit(policy, policy.spec.giving("a", "2"))
    world.wait(100)
    hosts[0].site.workloads[0].sick = 1
    world.changed()
    world.wait(5)
    world.edit(policy, policy.spec._replace(deleted=True))
    world.wait(100)

    assert not any("a" in host.keys for host in hosts)


def test_a_pause_does_not_use_up_the_time_for_an_eviction():
    world, _, hosts = a_staged_fleet(eu=0)
    protected = Workload("Deployment", "db", world.now, replicas=1, may_lack=0)
    hosts[1].site.workloads.append(protected)
    world.changed()
    world.add_guard(Guard("NodeLabelPolicy/fleet/t", None, None, 0, Spec(((EVICTING, "1"),))))
    while not any("evicting" in key for key in hosts[1].keys):
        world.wait(5)
        if world.held():
            users.approve(world, world.built_in, "all")
    users.pause(world, world.built_in)
    world.wait(200)
    users.resume(world)
    world.wait(30)

    assert not any(what.endswith("halts") for _, what, _ in world.story)


def test_a_hold_says_that_earlier_harm_has_used_up_the_limit():
    world, hosts = a_cluster(Spec(((EVICTING, "1"),), role="db"), roles=("web",) * 10)
    hosts[0].site.workloads.append(Workload("DaemonSet", "agent", world.now))
    world.changed()
    rest(world)
    for host in hosts[:2]:
        give_role(world, [host], "db")

    [message] = [words for _, what, words in world.story if what.endswith("holds")]
    assert "would harm Pods within ten minutes of harm on 1 Node, since it would add" in message
