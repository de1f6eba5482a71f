"""The promise of docs/limits.md, judged with none of the product's code.

It sees what a user could see: the objects, each write that lands, and the holds in status. Where
the promise leaves the manager a choice, the model allows both.
"""

import json
import math
from dataclasses import dataclass, field

WINDOW = 600
POOL = "node.cluster.x-k8s.io/pool"
LABELS, TAINTS = (POOL, "a"), ("t:NoExecute", "s:NoSchedule")
KEYS = LABELS + TAINTS
DRIFT = "drift"


@dataclass(eq=False)
class Approval:
    nodes: int
    spec: str
    changes: set | None
    """Each with its new value."""
    now: bool
    words: str = ""
    """Its annotation's text."""
    used: set = field(default_factory=set)


@dataclass(eq=False)
class Guard:
    """A policy, or a budget if it has no `keys`."""

    name: str
    limit: int | str | None
    batch: int | None
    interval: int
    keys: dict | None = None
    priority: int = 0
    role: str | None = None
    deleted: bool = False
    specs: dict = field(default_factory=dict)
    """When each of its specs was first in force."""
    approvals: dict = field(default_factory=dict)
    """By annotation."""
    holds: dict = field(default_factory=dict)
    """By cluster, the changes that status has said are held. None stands for all."""

    @property
    def spec(self):
        return repr((sorted((self.keys or {}).items()), self.role))

    def counts(self, change):
        limited = self.limit is not None or self.batch is not None
        return limited and (self.keys is None or not change.startswith("NoScheduleAdded"))


@dataclass(eq=False)
class Host:
    """A Node with its Machine. It stays the same Host when the Node is restored."""

    cluster: str
    name: str
    born: float
    role: str
    pool: str | None
    keys: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    written: dict = field(default_factory=dict)
    """The value that the manager last gave each key."""
    undone: set = field(default_factory=set)
    """What admission took out of a disruptive write, although the Node's evidence names it."""
    unproven: set = field(default_factory=set)
    """Those of them that only a process that has since ended knew about."""
    gone: bool = False

    def ledger(self):
        texts = (self.annotations.get(f"capi-sync.io/{name}") for name in ("applied", "taints"))
        return {
            key: source
            for text in filter(None, texts)
            for source, fields in json.loads(text)["sources"].items()
            for keys in fields.values()
            for key in keys
        }


def change_of(key, old, new):
    if old == new or (old is None and key in LABELS):
        return None
    if key in LABELS:
        return f"Label{'Removed' if new is None else 'Changed'} {key}"
    return f"{'TaintRemoved' if new is None else key.partition(':')[2] + 'Added'} {key}"


class Model:
    def __init__(self):
        self.hosts, self.guards = {}, {}
        self.disruptions = 0
        self._largest = {}
        self._log = []
        """Each disruption's (time, guard, host, approval)."""
        self._attempts = []
        """The (time, cluster, Node's uid) of whatever the manager may take for a disruption."""
        self._named = {}

    def wanted(self, host):
        """Return each key's (value, source)."""
        keys = {}
        for each in sorted(self.guards.values(), key=lambda each: each.priority):
            if each.keys and not each.deleted and each.role in (None, host.role):
                keys |= {key: (value, each.name) for key, value in each.keys.items()}
        return keys | ({POOL: (host.pool, "Machine")} if host.pool else {})

    def wrong(self, host):
        """Return the wanted value of each key that lacks it."""
        wanted, listed = self.wanted(host), host.ledger()
        found = {key: wanted.get(key, (None,))[0] for key in KEYS}
        return {
            key: value
            for key, value in found.items()
            if value != host.keys.get(key)
            # Another writer's value stays when we no longer want the key.
            and (value or (key in listed and host.keys[key] != DRIFT))
        }

    def in_cluster(self, cluster):
        return [host for host in self.hosts.values() if host.cluster == cluster]

    def hurt(self, hosts):
        """Return each (change, new value) that could count, for each Host that has any."""
        found = {
            host: {
                (change, new)
                for key, new in self.wrong(host).items()
                if (change := change_of(key, host.keys.get(key), new))
            }
            for host in hosts
        }
        return {host: changes for host, changes in found.items() if changes}

    def charged(self, host, key, new, now):
        """Return the change, and the guards against which it must count."""
        old, holder = host.keys.get(key), host.ledger().get(key)
        change = change_of(key, old, new)
        taker = self.guards.get(self.wanted(host).get(key, (None, None))[1])
        if not holder:
            exempt = now - host.born < WINDOW and (not taker or host.born > taker.specs[taker.spec])
        elif key in host.undone:
            exempt = key in host.unproven and new is not None
        else:
            exempt = new is not None and (old is None or host.written.get(key) == new)
        budgets = [each for each in self.guards.values() if each.keys is None]
        guards = {self.guards.get(holder), taker, *budgets} - {None}
        return change, [each for each in guards if change and not exempt and each.counts(change)]

    def attempted(self, host, uid, now):
        self._attempts.append((now, host.cluster, uid))

    def landed(self, host, values, record, now):
        """The first half of the promise. Call this before the Host changes."""
        for key, new in values.items():
            assert new == self.wanted(host).get(key, (None,))[0], f"{key} is not wanted"
            change, guards = self.charged(host, key, new, now)
            for guard in guards:
                self._judge(guard, host, change, new, json.loads(record or "{}"), now)

    def _judge(self, guard, host, change, new, record, now):
        self.disruptions += 1
        named = record.get("budgets", {}).get(guard.name, {}).get("approval")
        approval = self._approval(guard, (change, new), named)
        self._log.append((now, guard, host, approval))
        log = [each for each in self._log if each[1] is guard and each[2].cluster == host.cluster]
        if approval:
            approval.used.add(host)
            assert len(approval.used) <= approval.nodes, f"{guard.name}: past its approval"
        else:
            held = any(each is None or change in each for each in guard.holds.values())
            assert not held, f"{guard.name}: a held change went through"
            hosts = {each for at, _, each, given in log if now - at < WINDOW and not given}
            limit = self._limit(guard, self._largest[host.cluster])
            assert len(hosts) <= limit, f"{guard.name}: past its limit"
        if guard.batch and not (approval and approval.now):
            paced = [each for each in log if not (each[3] and each[3].now)]
            hosts = {each for at, _, each, _ in paced if now - at < guard.interval - 0.01}
            assert len(hosts) <= guard.batch, f"{guard.name}: past its batch"

    def _approval(self, guard, change, named):
        """The Node's record names an approval. Believe it only if a user gave one that fits."""
        # Sorted, because an approval by hand goes before one from Git.
        for _, each in sorted(guard.approvals.items()) if named else ():
            fits = each.spec == guard.spec and (each.changes is None or change in each.changes)
            # The same words, given again after `kubectl replace`, may get the same name.
            if fits and self._named.setdefault((guard, named), each).words == each.words:
                self._named[guard, named] = each
                return each
        return None

    def _limit(self, guard, nodes):
        if isinstance(guard.limit, str):
            return math.ceil(int(guard.limit[:-1]) * nodes / 100)
        return math.inf if guard.limit is None else guard.limit

    def says_held(self, guard, cluster, changes):
        guard.holds[cluster] = changes

    def begins_to_hold(self, guard, cluster, now):
        """Part of the second half: only a change that can pass the limit is held."""
        hosts = self.in_cluster(cluster)
        used = {uid for at, where, uid in self._attempts if where == cluster and now - at <= WINDOW}
        most = len(used) + len(self.hurt(hosts))
        assert most > self._limit(guard, len(hosts)), f"{guard.name}: held within its limit"

    def changed(self, now):
        """Call this after every event. A hold may end once nothing that it holds is pending."""
        for cluster in {host.cluster for host in self.hosts.values()}:
            self._largest[cluster] = max(
                self._largest.get(cluster, 0), len(self.in_cluster(cluster))
            )
        for guard in self.guards.values():
            for cluster, held in list(guard.holds.items()):
                found = (
                    self.charged(host, key, new, now)
                    for host in self.in_cluster(cluster)
                    for key, new in self.wrong(host).items()
                )
                pending = {change for change, guards in found if guard in guards}
                if guard.approvals or not (left := pending if held is None else pending & held):
                    del guard.holds[cluster]
                elif held is not None:
                    guard.holds[cluster] = left

    def restarted(self, cluster):
        """The promise's one exception: a restart forgets the Nodes that have been deleted."""

        def forgotten(host):
            return host.gone and host.cluster == cluster

        self._log = [each for each in self._log if not forgotten(each[2])]
        for approval in self._named.values():
            approval.used = {host for host in approval.used if not forgotten(host)}
        for host in self.in_cluster(cluster):
            host.unproven = set(host.undone)
