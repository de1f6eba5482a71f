"""One seeded history: random edits and faults, and then the second half of the promise."""

import json
import math
from itertools import count
from random import Random

from capi_sync.disruption.approval import change_id
from capi_sync.disruption.changes import Disruption
from tests.simulation.model import DRIFT, KEYS, POOL, Approval, Guard, Host, Model
from tests.simulation.process import Crash, Process
from tests.simulation.servers import Servers

BY_HAND, FROM_GIT = "capi-sync.io/approved", "capi-sync.io/approved-change"
VALUES, ROLES, CLUSTERS = ("1", "2"), ("web", "db"), {"eu": 4, "us": 2}
PAUSES = (0.05, 0.05, 1, 1, 3, 25, 25, 100, 650, 650)
FAULTS = ("lost reply", "lost request", "refused", "refused", "altered", "stale", "crash")
EVENTS = 10


class World:
    def __init__(self, seed):
        self.random, self.model, self.story = Random(seed), Model(), []
        self.servers, self._serial = Servers(self.model), count()
        self._fault, self._from_git = (None, 0, 0), {}
        self.processes = {}
        self.shards = ("", "b") if self.random.random() < 0.3 else ("",)
        for name, shard in zip(CLUSTERS, (self.shards[0], self.shards[-1]), strict=True):
            self.servers.put_cluster(name, shard)
        for number in range(2):
            keys = {key: self.random.choice(VALUES) for key in self.random.sample(KEYS, 2)}
            role = self.random.choice([None, *ROLES])
            self._add_guard(f"NodeLabelPolicy/fleet/p{number}", keys, number, role)
        for number in range(self.random.choice([0, 1, 1, 2])):
            self._add_guard(f"NodeChangeBudget/fleet/b{number}")
        self._start()
        self._wait(2)
        for cluster, size in CLUSTERS.items():
            for _ in range(size):
                self._add_host(cluster)
        self._wait(self.random.choice([5, 700]))

    def run(self):
        events = [
            *[self.edit_policy, self.edit_machines, self.begin_fault] * 4,
            *[self.approve, self.restart] * 2,
            *[self.edit_selector, self.delete_policy, self.join, self.go, self.restore],
            *[self.drift, self.move, self.replace, self.stop_shard, self.change_shard],
        ]
        # A history with few kinds of event repeats each, and so gets further than a mix of all.
        kinds = [each for each in dict.fromkeys(events) if self.random.random() < 0.4]
        events = [each for each in events if each in (*kinds, self.edit_machines)]
        for _ in range(EVENTS):
            self._note((event := self.random.choice(events)).__name__, event())
            self.model.changed(self.servers.now)
            self._wait(self.random.choice(PAUSES))
        self._finish()

    def _finish(self):
        """Whatever is allowed gets done, and whatever is not says so and can be approved."""
        self._fault, hosts = (None, 0, 0), self.model.hosts.values()
        self._start()
        for _ in range(3 * len(self.model.guards) * len(KEYS)):
            self._wait(3000)
            held = {
                guard: status["hold"]["clusters"]
                for guard, stored in self.servers.stored.items()
                if "hold" in (status := stored["status"])
            }
            for guard, clusters in held.items():
                for cluster in clusters:
                    pending = self.model.hurt(self.model.in_cluster(cluster.partition("/")[2]))
                    assert pending, f"{guard.name}: still held with nothing pending"
            if not held:
                break
            guard = self.random.choice(list(held))
            self._note("approve", self.approve(guard, len(hosts)))
        wrong = {host.name: found for host in hosts if (found := self.model.wrong(host))}
        assert not wrong, f"never done: {wrong}"

    # What users do.

    def edit_policy(self):
        guard, key = self._policy(), self.random.choice(KEYS)
        guard.keys.pop(key, None)
        guard.keys |= self.random.choice([{}, *({key: value} for value in VALUES)])
        return self._edited(guard)

    def edit_selector(self):
        guard = self._policy()
        guard.role = self.random.choice([None, *ROLES])
        return self._edited(guard)

    def delete_policy(self):
        guard = self._policy()
        guard.deleted = True
        return self._edited(guard)

    def edit_machines(self):
        hosts = list(self.model.hosts.values())
        hosts = self.random.sample(hosts, min(len(hosts), self.random.choice([1, 2, 2, 9])))
        edit = self.random.choice(
            [*(("role", r) for r in ROLES), *(("pool", v) for v in (*VALUES, None))]
        )
        for host in hosts:
            setattr(host, *edit)
            self.servers.put_machine(host)
            self._tell(Process.decide, host)
        return edit, [host.name for host in hosts]

    def approve(self, guard=None, nodes=None):
        guards = list(self.model.guards.values())
        guard = guard or self.random.choice([each for each in guards if each.holds] or guards)
        hurt = self.model.hurt(self.model.hosts.values())
        changes = sorted(set().union(*hurt.values()), key=str)
        if not changes or "" not in self.processes:
            return None
        spec, some = self.processes[""].limits.budgets[guard.name].rule.spec, None
        way = "all" if nodes else self.random.choice(["all", "some", "now", "git"])
        if way in ("some", "git"):
            some = set(self.random.sample(changes, self.random.randint(1, len(changes))))
        nodes = nodes or self.random.choice([len(hurt), len(hurt), 2])
        approval = Approval(nodes, guard.spec, some, way == "now")
        shown = [Disruption(change, *[None] * 4, value) for change, value in some or ()]
        if way == "git":
            name, text = FROM_GIT, change_id(spec, shown, nodes)
            approval = self._from_git.setdefault((guard, text), approval)
        else:
            fields = {"generation": self.servers.stored[guard]["generation"], "nodes": nodes}
            fields |= {"change": change_id(spec, shown, nodes)} if some else {}
            name, text = BY_HAND, json.dumps(fields | {"now": approval.now})
            if text == self.servers.stored[guard]["annotations"].get(name):
                return None
        guard.approvals[name], approval.words = approval, text
        self.annotate(guard, {name: text})
        return guard.name, text

    def move(self):
        """As `clusterctl move` does it, which keeps annotations and drops status."""
        # Ten minutes on, nothing but a stored hold remembers that a limit was passed.
        self._wait(self.random.choice([0, 650]))
        self.processes.clear()
        for guard in self.model.guards.values():
            self.servers.create_guard(guard)
            self.servers.put_guard(guard)
        self._start()

    def replace(self):
        """As `kubectl replace` does it, which keeps status and drops annotations."""
        if self.random.random() < 0.5:
            self.processes.clear()
        guard = self.random.choice(list(self.model.guards.values()))
        annotations = self.servers.stored[guard]["annotations"]
        self.annotate(guard, dict.fromkeys(annotations.keys() - {FROM_GIT}))
        self._start()
        return guard.name

    def change_shard(self):
        name, shard = self.random.choice(list(CLUSTERS)), self.random.choice(self.shards)
        self.servers.put_cluster(name, shard)
        self._tell(Process.saw_cluster, name)
        return name, shard

    # What happens to Nodes and to processes.

    def join(self):
        host = self._add_host(self.random.choice(list(CLUSTERS)))
        if self._is_served(host):
            self._wait(0.01)
            assert not self.model.wrong(host), "a joining Node waited"
        return host.name

    def go(self):
        host = self.random.choice(list(self.model.hosts.values()))
        if len(self.model.in_cluster(host.cluster)) > 1:
            host.gone = self.model.hosts.pop(host.name) is host
            self._tell(Process.saw_node, host, deleted=self.servers.delete_node(host))
        return host.name

    def restore(self):
        host = self.random.choice(list(self.model.hosts.values()))
        self._tell(Process.saw_node, host, deleted=self.servers.delete_node(host))
        host.born, host.unproven = self.servers.now, set(host.undone)
        node = self.servers.create_node(host)
        self.model.attempted(host, node.metadata.uid, self.servers.now)
        self._tell(Process.saw_node, host, joining=True)
        return host.name

    def drift(self):
        host, key = self.random.choice(list(self.model.hosts.values())), self.random.choice(KEYS)
        value = host.keys.get(key)
        if value is None or key in self.model.wrong(host) or key not in self.model.wanted(host):
            return None
        self.servers.edit_node(
            host, {key: self.random.choice([None, DRIFT])}, ("kubectl", "Update")
        )
        self.servers.put_node(host)
        self._tell(Process.saw_node, host)
        if self._is_served(host) and key not in host.undone:
            self._wait(0.01)
            assert host.keys.get(key) == value, "a repair waited"
        return host.name, key

    def begin_fault(self):
        kind, share = self.random.choice(FAULTS), self.random.choice([0.5, 1])
        share = min(share, 0.5) if kind in ("stale", "crash") else share
        self._fault = kind, share, self.servers.now + self.random.choice([2, 50, 200])
        return self._fault

    def restart(self):
        self.stop_shard()
        self._start()

    def stop_shard(self):
        self.processes.pop(shard := self.random.choice(self.shards), None)
        return shard

    # What the processes call.

    def fault(self, host):
        kind, share, until = self._fault
        kind = kind if self.servers.now < until and self.random.random() < share else None
        self._note(f"  {host.name} is written", kind)
        return kind

    def annotate(self, guard, changes):
        stored = self.servers.stored[guard]
        merged = stored["annotations"] | changes
        stored["annotations"] = {name: text for name, text in merged.items() if text is not None}
        guard.approvals = {n: each for n, each in guard.approvals.items() if merged[n] is not None}
        self._note(f"  {guard.name} is annotated", changes)
        self._put(guard)

    def publish(self, guard, status, entries):
        """An entry's cluster and changes are the hold that status shows, told apart by cluster."""
        self.servers.stored[guard]["status"] = status
        served = set().union(*(each.clusters for each in self.processes.values()))
        for entry in entries:
            name = entry.cluster.partition("/")[2]
            if entry.held and name in served:
                self.model.says_held(
                    guard, name, None if guard.keys is not None else set(entry.held)
                )
        self.model.changed(self.servers.now)
        self._put(guard)

    def _add_guard(self, name, *policy):
        limit = self.random.choice([None, None, 0, 1, 2, 3, 3 if policy else "40%"])
        batch = self.random.choice([None, 1, 2] if policy or limit is not None else [1, 2])
        guard = Guard(name, limit, batch, self.random.choice([20, 45]), *policy)
        self.model.guards[name], guard.specs[guard.spec] = guard, self.servers.now
        self.servers.create_guard(guard)
        self.servers.put_guard(guard)

    def _add_host(self, cluster):
        role, pool = self.random.choice(ROLES), self.random.choice([*VALUES, None])
        host = Host(cluster, f"{cluster}{next(self._serial)}", self.servers.now, role, pool)
        self.model.hosts[host.name] = host
        # The kubelet's own value, which the first write may have to overwrite.
        host.keys |= {POOL: "image"} if pool and self.random.random() < 0.3 else {}
        self.servers.put_machine(host)
        self.servers.create_node(host)
        self.model.changed(self.servers.now)
        self._tell(Process.saw_node, host, joining=True)
        return host

    def _policy(self):
        return self.random.choice([g for g in self.model.guards.values() if g.keys is not None])

    def _edited(self, guard):
        guard.specs.setdefault(guard.spec, self.servers.now)
        self.servers.stored[guard]["generation"] += 1
        self._put(guard)
        for host in self.model.hosts.values():
            self._tell(Process.decide, host)
        return guard.name, guard.spec, guard.deleted

    def _put(self, guard):
        self.servers.put_guard(guard)
        self._tell(Process.saw_guard, guard)

    def _tell(self, method, *args, **options):
        for process in self.processes.values():
            method(process, *args, **options)

    def _is_served(self, host):
        calm = self.servers.now >= self._fault[2]
        return calm and any(host.cluster in each.clusters for each in self.processes.values())

    def _start(self):
        for shard in self.shards:
            if shard not in self.processes:
                self.processes[shard] = Process(self, shard)

    def _wait(self, seconds):
        end = self.servers.now + seconds
        for _ in range(5000):
            due = ((each.next(), shard) for shard, each in self.processes.items())
            (at, *_), shard = min(due, default=((math.inf,), ""))
            if at > end:
                self.servers.now = end
                return
            self.servers.now = at
            try:
                self.processes[shard].step()
            except Crash:
                self.processes[shard] = Process(self, shard)
        raise AssertionError("the manager never comes to rest")

    def _note(self, what, detail):
        self.story.append((self.servers.now, what, detail))

    def told(self):
        guards = [(g.name, g.limit, g.batch, g.interval) for g in self.model.guards.values()]
        lines = [f"{at % 1e6:9.2f} {what} {detail or ''}" for at, what, detail in self.story]
        return "\n".join([f"limit, batch and interval: {guards}", *lines])
