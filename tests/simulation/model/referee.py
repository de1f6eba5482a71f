"""The one door to the model. It is told of each event and each write, and asks each check."""

from tests.simulation.model import pods
from tests.simulation.model.budgets import Budgets
from tests.simulation.model.edits import Edits
from tests.simulation.model.exemptions import Exemptions
from tests.simulation.model.health import Health
from tests.simulation.model.objects import ledger_in
from tests.simulation.model.stages import Stages
from tests.simulation.model.state import State


class Referee:
    def __init__(self):
        self.state = State()
        self.exemptions = Exemptions(self.state)
        self.budgets = Budgets(self.state, self.exemptions)
        self.edits = Edits(self.state, self.budgets, self.exemptions)
        self.stages = Stages(self.state, self.budgets, self.exemptions)
        self.health = Health(self.state, self.edits, self.exemptions)
        self.writes = []
        """The (time, Node, key, value) of all that has landed."""

    def landed(self, host, values, annotations, now):
        """Call this before the Host changes. `annotations` are as the request leaves them."""
        record, claims = annotations.get("capi-sync.io/disrupted"), ledger_in(annotations)
        for key, new in values.items():
            # If several specs explain a write, the manager may have meant any of them, unless the
            # ledger says whose it is.
            ways = self.edits.explain(host, key, new, now)
            named = [
                e for e in ways if new and e.policies and e.policies[0].name == claims.get(key)
            ]
            write = min(named or ways, key=lambda each: self.budgets.objections(each, now))
            self.edits.landed(min(ways, key=lambda e: sum(p.paused for p in e.policies)), now)
            self.budgets.landed(write, record, now)
            self.health.landed(write, now)
            if len(set(ways)) == 1:
                self.stages.landed(write, now)
            if self.exemptions.covers(write, now):
                host.site.shaken_at = now
            for each in ways:
                self.exemptions.landed(each, now)
            self.writes.append((now, host.name, key, new))
        pods.note_write(host, values, now)

    def undone(self, host, key, new, now):
        """A write that did not count still does not when it is tried again."""
        if self.budgets.charged(self.state.write(host, key, new), now):
            host.undone.add(key)
        else:
            host.written[key] = new

    def changed(self, now):
        """Call this after every event."""
        for site in self.state.sites.values():
            pods.schedule(site, self.state.hosts_of(site), now)
        self.state.refresh(now)
        self.exemptions.changed(now)
        self.budgets.changed(now)
        self.edits.changed(now)
        self.stages.changed(now)
        self.health.changed(now)
        self.exemptions.note_arrivals(self.edits, now)

    def rested(self, now):
        # An edit that changes no Node of a later stage still waits for the earlier one's soak.
        soaks = (soak for each in self.state.budgets for _, soak in each.stages)
        if not self.writes or now - self.writes[-1][0] > max(soaks, default=0):
            self.edits.rested()
        self.stages.rested()

    def may_be_pending(self, site):
        """While one edit is withheld, another may have more to do than the objects say."""
        state = self.state
        return [
            state.write(host, key, new, specs)
            for specs in ({}, *self.edits.mixes(site))
            for host in state.hosts_of(site)
            for key, new in state.wrong(host, specs).items()
        ]

    def begins_to_hold(self, guard, site, now):
        self.budgets.begins_to_hold(guard, site, pending := self.may_be_pending(site), now)
        self.exemptions.held(guard, [e for e in pending if e not in self.state.pending], now)

    def restarted(self, site, now):
        self.budgets.restarted(site)
        self.exemptions.restarted()
        self.stages.restarted(now)
        for host in self.state.hosts_of(site):
            host.unproven = set(host.undone)
            # Nothing on a Node that has never had a key says that it has been seen before.
            host.arriving |= not host.ledger()
        self.changed(now)

    def released(self, budget, now):
        """A deleted budget goes on guarding until nothing that it guards is pending."""
        for write, since in self.state.pending.items():
            waits = since <= budget.deleted_at and budget in self.budgets.stops(write, now)
            assert not waits, f"{budget.name}: gone while {write.change} was pending"
