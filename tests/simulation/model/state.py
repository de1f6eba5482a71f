"""The fleet as users have made it, and what each Node should therefore have."""

from typing import NamedTuple

from tests.simulation.model.objects import DRIFT, KEYS, POOL, WINDOW, Host, change_of


class Write(NamedTuple):
    """One key of one Node, pending or landing."""

    host: Host
    key: str
    new: str | None
    change: str
    policies: tuple
    """The one that gives the key, and the one that held it."""


class State:
    def __init__(self):
        self.sites, self.hosts, self.guards = {}, {}, {}
        self.pending = {}
        """Each Write that is still to be made, with the time since which it has been."""
        self.paused_edits = set()
        """The policies and clusters whose edit was made during a pause that still lasts."""

    @property
    def policies(self):
        return [each for each in self.guards.values() if each.spec]

    @property
    def budgets(self):
        return [each for each in self.guards.values() if not each.spec]

    def hosts_of(self, site):
        return [host for host in self.hosts.values() if host.site is site]

    def wanted(self, host, specs=None):
        """Return each key's (value, policy). `specs` stand in for some policies' own."""
        keys = {}
        for each in self.policies:  # They are made in the order of their priority.
            given = (specs or {}).get(each, each.spec).on(host)
            keys |= {key: (value, each) for key, value in given.items()}
        return keys | ({POOL: (host.pool, None)} if host.pool else {})

    def wrong(self, host, specs=None):
        """Return the wanted value of each key that lacks it."""
        wanted, listed = self.wanted(host, specs), host.ledger()
        found = {key: wanted.get(key, (None,))[0] for key in KEYS if host.has_machine}
        return {
            key: value
            for key, value in found.items()
            if value != host.keys.get(key)
            # Another writer's value stays when we no longer want the key.
            and (value or (key in listed and host.keys[key] != DRIFT))
        }

    def write(self, host, key, new, specs=None):
        taker = self.wanted(host, specs).get(key, (None, None))[1]
        policies = dict.fromkeys(filter(None, (taker, self.guards.get(host.ledger().get(key)))))
        return Write(host, key, new, change_of(key, host.keys.get(key), new), tuple(policies))

    def refresh(self, now):
        hosts = self.hosts.values()
        found = (self.write(host, *each) for host in hosts for each in self.wrong(host).items())
        self.pending = {each: self.pending.get(each, now) for each in found}

    def pending_in(self, site):
        return [each for each in self.pending if each.host.site is site]

    def guarding(self, site, now):
        """A budget keeps a relabelled Cluster for ten minutes, and while that change waits."""

        def keeps(budget):
            if (at := site.strayed_at.get(budget)) is None:
                return False
            waits = (self.pending[each] <= at for each in self.pending_in(site))
            return now - at < WINDOW or any(waits)

        return [each for each in self.budgets if each.env in (None, site.env) or keeps(each)]

    def guards_of(self, write, now):
        return [*write.policies, *self.guarding(write.host.site, now)]
