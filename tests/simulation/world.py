"""The model, the servers and the managers, joined by one virtual clock."""

import math
from itertools import count
from operator import attrgetter
from random import Random

from tests.simulation.model.objects import BUILT_IN, EVICTING, GATE, KEYS, Guard, Host, Site
from tests.simulation.model.referee import Referee
from tests.simulation.process import Crash, Process
from tests.simulation.servers import Servers

PAUSED = "capi-sync.io/paused"
_SETTLING, _LONGEST_RETRY = 5, 65


class World:
    def __init__(self, seed, shards=("",)):
        self.random, self.serial, self.story = Random(seed), count(), [(0, "seed", str(seed))]
        self.referee, self.shards = Referee(), shards
        self.state, self.servers = self.referee.state, Servers(self.referee)
        self.processes, self.faults, self.from_git = {}, (None, 0, 0), {}
        self.may_have_lost_specs = self.frail = False
        self.recording = False
        """Whether the managers keep NodeChanges, which takes time and decides nothing."""
        self.add_guard(Guard(BUILT_IN, "10%", "10%", 30))

    @property
    def now(self):
        return self.servers.now

    @property
    def built_in(self):
        return self.state.guards[BUILT_IN]

    # Making objects.

    def add_site(self, name, shard=""):
        self.state.sites[name] = site = Site(name, shard)
        self.put_site(site)
        return site

    def put_site(self, site):
        self.servers.put_cluster(site)
        self.tell(Process.saw_cluster, site)
        self.changed()

    def add_guard(self, guard, annotations=None):
        self.state.guards[guard.name], guard.since[guard.spec] = guard, self.now
        guard.edited_at = self.now
        self.servers.create_guard(guard)
        self.servers.stored[guard]["annotations"] = annotations or {}
        self.put_guard(guard)
        self.decide_all()
        return guard

    def put_guard(self, guard):
        self.servers.put_guard(guard)
        self.tell(Process.saw_guard, guard)

    def edit(self, policy, spec):
        if spec != policy.spec:
            self.referee.edits.editing(policy, self.now)
            policy.spec, policy.edited_at = spec, self.now
            for each in (policy.terms, spec):
                policy.since.setdefault(each, self.now)
            self.servers.stored[policy]["generation"] += 1
            self.put_guard(policy)
            self.decide_all()
            self.note(f"  {policy.name} is edited", spec)

    def add_host(self, site, role, pool, group, keys=None, *, has_machine=True):
        host = Host(site, f"{site.name}{next(self.serial)}", self.now, role, pool, group)
        self.state.hosts[host.name], host.keys, host.has_machine = host, keys or {}, has_machine
        if has_machine:
            self.servers.put_machine(host)
        self.servers.create_node(host)
        self.changed()
        self.tell(Process.saw_node, host, joining=True)
        self.note(f"  {host.name} joins", (role, pool, group, dict(host.keys)))
        return host

    def edit_machine(self, host, **fields):
        if fields.get("has_machine", host.has_machine):
            vars(host).update(fields)
            self.servers.put_machine(host)
            self.tell(Process.decide, host)
            self.changed()
            self.note(f"  {host.name}'s Machine is edited", fields)

    def annotate(self, guard, changes):
        stored = self.servers.stored[guard]
        merged = stored["annotations"] | changes
        stored["annotations"] = {name: text for name, text in merged.items() if text is not None}
        guard.approvals = {n: each for n, each in guard.approvals.items() if merged[n] is not None}
        guard.paused = PAUSED in stored["annotations"]
        self.note(f"  {guard.name} is annotated", changes)
        self.put_guard(guard)
        if any(name.startswith((PAUSED, "capi-sync.io/approved")) for name in changes):
            self.changed()

    # What the processes call.

    def changed(self):
        self.referee.changed(self.now)

    def fault(self, host, request):
        kind, share, until = self.faults
        kind = kind if self.now < until and self.random.random() < share else None
        host.site.failed_at = self.now if kind else host.site.failed_at
        shown = *KEYS, GATE, EVICTING
        values = {k.name: v for k, v in request.values.items() if k.name in shown}
        self.note(f"  {host.name} is written", f"{values} {kind or ''}")
        return kind

    def evict(self, host, workload):
        self.note(f"  {workload.name} is evicted", host.name)
        del host.pods[workload]
        self.changed()

    def begins_to_hold(self, guard, site, message):
        self.note(f"  {guard.name} holds", message)
        self.referee.begins_to_hold(guard, site, self.now)

    def begins_to_halt(self, guard, message):
        self.note(f"  {guard.name} halts", message)
        unseen = [each for each in self.state.sites.values() if not self.is_connected(each)]
        self.referee.health.begins_to_halt(guard, unseen, self.now)

    def publish(self, guard, status, entries):
        """An entry's cluster and changes are the hold that status shows, told apart by cluster."""
        self.servers.stored[guard]["status"] = status
        for entry in entries:
            site = self.state.sites[entry.cluster.partition("/")[2]]
            if entry.held and self.is_connected(site):
                guard.holds[site] = None if "*" in entry.held else set(entry.held)
        self.changed()
        self.put_guard(guard)

    def publish_halts(self, guard, subjects):
        for name in subjects:
            policy = self.state.guards.get(name)
            self.referee.stages.halted(guard, policy or name.removeprefix("label "))
        self.changed() if subjects else None

    def release(self, budget):
        """Take a deleted budget's finalizer off. The manager makes the built-in one again."""
        self.referee.released(budget, self.now)
        del self.state.guards[budget.name]
        self.servers.delete_budget(budget)
        self.tell(Process.saw_deletion, budget)
        self.note(f"  {budget.name} is gone", None)
        if budget.built_in:
            self.add_guard(Guard(BUILT_IN, "10%", "10%", 30))

    # Running.

    def tell(self, method, *args, **options):
        for process in self.processes.values():
            method(process, *args, **options)

    def decide_all(self):
        for host in self.state.hosts.values():
            self.tell(Process.decide, host)
        self.changed()

    def start(self):
        for shard in self.shards:
            if shard not in self.processes:
                self.processes[shard] = Process(self, shard)

    def is_connected(self, site):
        return any(site in each.sites for each in self.processes.values())

    def is_served(self, site):
        """Whether its writes work too."""
        return self.now >= self.faults[2] and self.is_connected(site)

    @property
    def is_healthy(self):
        running = len(self.processes) == len(self.shards)
        paused = any(each.paused for each in self.state.guards.values())
        return running and not paused and all(map(self.is_served, self.state.sites.values()))

    def held(self):
        """Return, by guard, the clusters for whose sake its status shows a hold."""
        found = {g: each.get("status", {}).get("hold") for g, each in self.servers.stored.items()}
        return {
            guard: [self.state.sites[name.partition("/")[2]] for name in hold["clusters"]]
            for guard, hold in found.items()
            if hold
        }

    def halts(self, guard):
        """Return the steps that a guard holds as unhealthy, each with its cluster's name."""
        main = self.processes.get("")
        return main.limits.budgets[guard.name].halts if main else []

    def wait(self, seconds):
        end, calm = self.now + seconds, self.is_healthy and not self.state.pending
        has_time = self.is_healthy and seconds >= _LONGEST_RETRY
        tainted = self.referee.health.needlessly_tainted() if has_time else set()
        for _ in range(5000):
            due = ((each.next(), shard) for shard, each in self.processes.items())
            (at, *_), shard = min(due, default=((math.inf,), ""))
            if at > end:
                break
            self.servers.now = at
            try:
                self.processes[shard].step()
            except Crash:
                self.processes[shard] = Process(self, shard)
        else:
            raise AssertionError("the manager never comes to rest")
        self.servers.now = end
        tainted = tainted and tainted & self.referee.health.needlessly_tainted()
        assert not tainted, f"{EVICTING} has outlasted its reason on {sorted(tainted)}"
        if seconds >= 1 and all(map(self.is_connected, self.state.sites.values())):
            self.referee.exemptions.stored_until(end - 1)
        if calm and seconds >= _SETTLING and not self.held():
            self.referee.rested(self.now)

    def note(self, what, detail):
        self.story.append((self.now, what, detail))

    def told(self):
        terms = attrgetter("name", "limit", "batch", "interval", "env", "stages", "timeout")
        guards = list(map(terms, self.state.guards.values()))
        lines = [f"{at % 1e6:9.2f} {what} {detail or ''}" for at, what, detail in self.story]
        return "\n".join([f"shards: {self.shards}", f"limits: {guards}", *lines])
