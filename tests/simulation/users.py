"""What users do, each as one step of a history."""

from capi_sync.disruption.approval import approval_text, change_id
from tests.simulation.model.objects import KEYS, NO_BALANCER, POOL, TAINTS, Approval, Guard, Spec
from tests.simulation.model.pods import Workload
from tests.simulation.world import PAUSED

BY_HAND, FROM_GIT = "capi-sync.io/approved", "capi-sync.io/approved-change"
VALUES, ROLES = ("1", "2"), ("web", "db")
_MOST_POLICIES = 3


def a_key(world):
    return world.random.choice([*KEYS, *(each for each in KEYS if each != NO_BALANCER)])


def a_policy(world):
    return world.random.choice(world.state.policies)


def a_site(world):
    return world.random.choice(list(world.state.sites.values()))


def a_host(world):
    return world.random.choice([each for each in world.state.hosts.values() if each.has_machine])


def _limits(world, *, of_policy):
    limit = world.random.choice([None, None, 0, 1, 2, 3, 3 if of_policy else "40%"])
    batch = world.random.choice([None, 1, 2] if of_policy or limit is not None else [1, 2])
    return limit, batch, world.random.choice([20, 45])


# Policies, Machines and Clusters.


def create_policy(world, *, limited=False):
    if (number := len(world.state.policies)) < _MOST_POLICIES:
        random = world.random
        spec = Spec((), random.choice([None, *ROLES]), random.choice([None, "prod"]))
        for _ in range(2):
            spec = spec.giving(a_key(world), random.choice(VALUES))
        limits = _limits(world, of_policy=True) if limited else (None, None, 0)
        world.add_guard(Guard(f"NodeLabelPolicy/fleet/p{number}", *limits, spec, number))
        world.note(f"  p{number} is created", spec)


def edit_policy(world):
    spec = (policy := a_policy(world)).spec
    for _ in range(world.random.choice([1, 1, 2])):
        spec = spec.giving(a_key(world), world.random.choice([None, *VALUES]))
    world.edit(policy, spec)


def edit_selector(world):
    policy, random = a_policy(world), world.random
    role, env = random.choice([None, *ROLES]), random.choice([None, "prod", "prod", "porod"])
    world.edit(policy, policy.spec._replace(role=role, env=env))


def delete_policy(world):
    policy = a_policy(world)
    world.edit(policy, policy.spec._replace(deleted=True))


def revert(world):
    """Put an earlier spec back, as Git or `undo` does."""
    policy = a_policy(world)
    if not policy.spec.deleted:
        world.edit(policy, world.random.choice(list(policy.since)[-3:]))


def edit_machines(world):
    hosts, random = list(world.state.hosts.values()), world.random
    edits = [*({"role": each} for each in ROLES), *({"pool": each} for each in (*VALUES, None))]
    edit = random.choice(edits)
    for host in random.sample(hosts, min(len(hosts), random.choice([1, 2, 2, 9]))):
        world.edit_machine(host, **edit)


def relabel_cluster(world, site=None):
    site = site or a_site(world)
    if seen := world.is_served(site):
        world.wait(1)  # A budget can keep only a Cluster that a manager has seen it select.
    leaving = [each for each in world.state.budgets if each.env == site.env and seen]
    if world.shards[1:]:  # A deleted budget lets each shard go once that is calm.
        leaving = [e for e in leaving if world.now - (e.deleted_at or world.now) < 10]
    site.strayed_at = dict.fromkeys(leaving, world.now)
    site.env, site.relabelled_at = "porod" if site.env == "prod" else "prod", world.now
    world.put_site(site)
    return site.name, site.env


# Workloads.


def deploy(world, site=None):
    site, random = site or a_site(world), world.random
    kind = random.choice(["DaemonSet", "DaemonSet", "Deployment", "Deployment", "CronJob"])
    labels = random.sample([POOL, "a"], random.choice([0, 1, 1, 1, 2]))
    values = {k: [None, *(h.keys.get(k) for h in world.state.hosts_of(site))] for k in labels}
    workload = Workload(
        kind,
        f"w{next(world.serial)}",
        world.now,
        needs=tuple((key, random.choice(values[key])) for key in labels),
        tolerates=tuple(
            (e, random.choice([None, *VALUES])) for e in TAINTS if random.random() < 0.6
        ),
        replicas=random.choice([1, 2, 3]) * (kind == "Deployment"),
        suspended=kind == "CronJob" and random.random() < 0.3,
    )
    site.workloads.append(workload)
    world.changed()
    world.note(f"  {site.name} gets", workload)


# Budgets.


def create_budget(world):
    name, env = f"NodeChangeBudget/fleet/b{next(world.serial)}", world.random.choice([None, "prod"])
    world.add_guard(Guard(name, *_limits(world, of_policy=False), env=env))


def delete_budget(world, budget=None):
    budget = budget or world.random.choice(world.state.budgets)
    if budget.deleted_at is None:
        budget.deleted_at = world.now
        world.servers.stored[budget]["generation"] += 1
        budget.approvals.pop(BY_HAND, None)
        world.put_guard(budget)
    return budget.name


def rename_budget(world):
    """The new file has the old one's approval from Git, which nobody has given to this budget."""
    own = [e for e in world.state.budgets if not e.built_in and e.deleted_at is None]
    for old in world.random.sample(own, min(len(own), 1)):
        name = f"NodeChangeBudget/fleet/b{next(world.serial)}"
        text = world.servers.stored[old]["annotations"].get(FROM_GIT)
        new = Guard(name, old.limit, old.batch, old.interval, env=old.env)
        new.stages, new.timeout = old.stages, old.timeout
        world.add_guard(new, {FROM_GIT: text} if text else {})
        return delete_budget(world, old), name
    return None


def pause(world, guard=None):
    guard = guard or world.random.choice([world.built_in, *world.state.guards.values()])
    world.annotate(guard, {PAUSED: "true"})


def resume(world):
    for guard in [each for each in world.state.guards.values() if each.paused]:
        world.annotate(guard, {PAUSED: None})


def approve(world, guard=None, way=None, nodes=None):
    """The changes are shown as the managers know them. The model keeps its own copy."""
    guards, random = list(world.state.guards.values()), world.random
    guard = guard or random.choice(list(world.held()) or guards)
    shown, halts = _shown(world), [step for _, step in world.halts(guard)]
    if not ((shown or halts) and "" in world.processes):
        return None
    way = way or random.choice(["all", "some", "now", "git"])
    if way in ("some", "git") and shown and not nodes:
        kinds = sorted({each.change for _, each in shown})
        kinds = random.sample(kinds, random.randint(1, len(kinds)))
        shown = [each for each in shown if each[1].change in kinds]
    asking = len({each.host for each in world.state.pending}) or 1
    nodes = nodes or random.choice([asking, asking, 2])
    approval = Approval(nodes, guard.terms, None, set(), way == "now")
    change = ""
    if way in ("some", "git") or halts:
        rule = world.processes[""].limits.budgets[guard.name].rule
        change = change_id(rule, shown, nodes, unhealthy=halts)
        approval.changes = {_as_told(world, each) for _, each in shown}
        approval.pools = {(c.partition("/")[2], e.group.rpartition("-")[2]) for c, e in shown}
    world.referee.stages.excused |= bool(halts)
    name, text, stored = FROM_GIT, change, world.servers.stored[guard]
    if way == "git":
        approval = world.from_git.setdefault((guard, text), approval)
    else:
        name = BY_HAND
        text = approval_text(
            stored["generation"], nodes, change, now=approval.now, at=str(world.now)
        )
    guard.approvals[name], approval.words = approval, text
    world.annotate(guard, {name: text})
    return guard.name, way, nodes


def _shown(world):
    return [
        (str(key), each)
        for process in world.processes.values()
        for key, queue in process.limits.queues.items()
        for known in queue.waiting.values()
        for each in sorted(known.asking.changes, key=repr)
    ]


def _as_told(world, each):
    policy = world.state.guards.get(each.part_of.subject)
    return each.change, each.value, (policy, policy and policy.spec), each.cause == "edit"


# The management cluster.


def move(world):
    """As `clusterctl move` does it, which keeps annotations and drops status."""
    # Ten minutes on, nothing but a stored hold remembers that a limit was passed.
    world.wait(world.random.choice([0, 650]))
    world.processes.clear()
    for guard in world.state.guards.values():
        world.servers.create_guard(guard)
        world.servers.put_guard(guard)
    world.start()


def replace(world):
    """As `kubectl replace` does it, which keeps status and drops what the file does not have."""
    if world.random.random() < 0.5:
        world.processes.clear()
    guard = world.random.choice(list(world.state.guards.values()))
    annotations = world.servers.stored[guard]["annotations"]
    guard.halts = {}  # The Nodes' baselines show the trouble again, if it lasts.
    world.may_have_lost_specs |= bool(guard.spec)
    world.annotate(guard, dict.fromkeys(sorted(annotations.keys() - {FROM_GIT, PAUSED})))
    for site in world.state.sites.values():
        if site not in guard.holds:  # Status names only the Clusters that cause a hold.
            site.strayed_at.pop(guard, None)
    world.start()
    return guard.name


def change_shard(world):
    site = a_site(world)
    site.shard = world.random.choice(world.shards)
    world.put_site(site)
    return site.name, site.shard


def tamper_with_records(world):
    """Lose every NodeChange, or make each say that it is approved and done."""
    records, lose = world.servers.records, world.random.random() < 0.5
    for name, record in list(records.items()):
        status = record.status.model_copy(update={"phase": "Done", "approved_by": "someone"})
        spec = record.spec.model_copy(update={"earlier_spec": '{"clusterSelector":{}}'})
        records[name] = record.model_copy(update={"spec": spec, "status": status})
        if lose:
            del records[name]
