"""What happens to Nodes, clusters and managers, each as one step of a history."""

from tests.simulation.model.objects import DRIFT, GATE, POOL
from tests.simulation.process import Process
from tests.simulation.servers import GROUPS
from tests.simulation.users import ROLES, VALUES, a_host, a_key, a_site

FAULTS = "lost reply", "lost request", "refused", "refused", "altered", "stale", "crash"
ANSWER = 3
"""Seconds in which the manager has judged an edit, and has done all that need not wait."""


def add_host(world, site, *, gated=False, has_machine=True):
    random = world.random
    role, pool, group = map(random.choice, (ROLES, [*VALUES, None], GROUPS))
    role, pool = (role, pool) if has_machine else (None, None)
    # The kubelet's own value, which the first write may have to overwrite.
    keys = {POOL: "image"} if pool and has_machine and random.random() < 0.3 else {}
    keys |= {GATE: ""} if gated else {}
    return world.add_host(site, role, pool, group, keys, has_machine=has_machine)


def join(world, site=None):
    site = site or a_site(world)
    prompt = world.is_served(site)
    host = add_host(world, site, gated=world.random.random() < 0.3)
    if prompt:
        world.wait(ANSWER)
        choices = world.referee.edits.choices(site, world.now)
        follows = any(not world.state.wrong(host, each) for each in choices)
        assert (follows and not host.gated) or world.may_have_lost_specs, "a joining Node waited"
    return host.name


def surge(world):
    """Many Nodes join, and stay gated until their Machines come."""
    site = a_site(world)
    for _ in range(8 * all(each.has_machine for each in world.state.hosts.values())):
        add_host(world, site, gated=True, has_machine=False)


def end_surge(world):
    """One of them gets its Machine, and the others go."""
    waiting = [each for each in world.state.hosts.values() if not each.has_machine]
    for host in waiting[1:]:
        go(world, host)
    for host in waiting[:1]:
        world.edit_machine(host, has_machine=True, role=world.random.choice(ROLES))


def go(world, host=None):
    host = host or a_host(world)
    if any(each.in_service for each in world.state.hosts_of(host.site) if each is not host):
        host.gone, host.site.shaken_at = True, world.now
        del world.state.hosts[host.name]
        world.tell(Process.saw_node, host, deleted=world.servers.delete_node(host))
    return host.name


def drain(world):
    host = a_host(world)
    if any(each.in_service for each in world.state.hosts_of(host.site) if each is not host):
        host.site.shaken_at = world.now
        world.edit_machine(host, leaving=True)


def restore(world):
    host = a_host(world)
    world.tell(Process.saw_node, host, deleted=world.servers.delete_node(host))
    host.born, host.unproven, host.arriving = world.now, set(host.undone), True
    node = world.servers.create_node(host)
    world.referee.budgets.attempted(host, node.metadata.uid, world.now)
    world.tell(Process.saw_node, host, joining=True)
    return host.name


def overwrite(world, host, values):
    world.servers.edit_node(host, values, ("kubectl", "Update"))
    world.servers.put_node(host)
    host.site.shaken_at = world.now
    host.pods = dict.fromkeys(host.pods, world.now)
    world.changed()
    world.tell(Process.saw_node, host)
    world.note(f"  {host.name} is overwritten", values)


def drift(world):
    host, key = a_host(world), a_key(world)
    value, state = host.keys.get(key), world.state
    if value is None or key in state.wrong(host) or key not in state.wanted(host):
        return
    prompt = world.is_healthy and not state.pending and key not in host.undone
    overwrite(world, host, {key: world.random.choice([None, DRIFT])})
    if prompt and not key.endswith("NoExecute"):
        world.wait(ANSWER)
        assert host.keys.get(key) == value, "a repair waited"


def begin_fault(world):
    kind, share = world.random.choice(FAULTS), world.random.choice([0.5, 1])
    share = min(share, 0.5) if kind in ("stale", "crash") else share
    world.faults = kind, share, world.now + world.random.choice([2, 50, 200])
    return world.faults


def toggle_cluster(world, site=None):
    site = site or a_site(world)
    site.down = not site.down
    world.put_site(site)
    return site.name, site.down


def toggle_pod_rights(world, site=None):
    site = site or a_site(world)
    site.blind, site.blind_changed_at = not site.blind, world.now
    return site.name, site.blind


def stop_shard(world):
    world.processes.pop(shard := world.random.choice(world.shards), None)
    return shard


def restart(world):
    stop_shard(world)
    world.start()
