"""No budget is passed, and no workload is stranded, unless someone has approved that change."""

import json

from tests.simulation.model import pods
from tests.simulation.model.objects import WINDOW, of_nodes

_ALL_OF_THEM = 0.999


class Budgets:
    def __init__(self, state, exemptions):
        self._state, self._exemptions = state, exemptions
        self.log = []
        """Each disruption's (time, guard, host, approval)."""
        self._sizes = {}
        """By cluster, the most Nodes that it has had in service."""
        self._attempts = []
        """The (time, cluster, Node's uid) of whatever the manager may take for a disruption."""
        self._named = {}

    def charged(self, write, now):
        """Return the guards against which a write must count."""
        if self._exemptions.covers(write, now):
            return []
        harms = pods.harms(write.host, {write.key: write.new}, now)
        guards = self._state.guards_of(write, now)
        return [each for each in guards if each.counts(write.change, harms)]

    def stops(self, write, now):
        """Return the guards against which a write counts, or whose approval it needs to strand."""
        guards = self.charged(write, now)
        if not self._exemptions.covers(write, now) and self._strands(write, now):
            guards += [each for each in self._state.budgets if each.built_in]
        return guards

    def objections(self, write, now):
        guards = self.stops(write, now)
        return sum(not self._fitting(each, write) for each in guards), len(guards)

    def _strands(self, write, now):
        site, values = write.host.site, {write.host: {write.key: write.new}}
        return pods.stranded(site, self._state.hosts_of(site), values, now, share=_ALL_OF_THEM)

    def attempted(self, host, uid, now):
        self._attempts.append((now, host.site, uid))

    def landed(self, write, record, now):
        """Call this before the Host changes."""
        marks = json.loads(record or "{}").get("budgets", {})
        for guard in self.charged(write, now):
            self._count(guard, write, marks.get(guard.name, {}).get("approval"), now)
        if not self._exemptions.covers(write, now) and (names := self._strands(write, now)):
            [guard] = (each for each in self._state.budgets if each.built_in)
            assert self._fitting(guard, write), f"{names} stranded by {write.change}"

    def _count(self, guard, write, named, now):
        host = write.host
        approval = self._approval(guard, write, named)
        self.log.append((now, guard, host, approval))
        log = [each for each in self.log if each[1] is guard and each[2].site is host.site]
        if approval:
            approval.used.update([host] * (not self._is_late(write)))
            assert len(approval.used) <= approval.nodes, f"{guard.name}: past its approval"
        else:
            held = any(each is None or write.change in each for each in guard.holds.values())
            assert not held, f"{guard.name}: a held change went through"
            hosts = {each for at, _, each, given in log if now - at < WINDOW and not given}
            limit = of_nodes(guard.limit, self._sizes[host.site])
            assert len(hosts) <= limit, f"{guard.name}: past its limit"
        if guard.batch and not (approval and approval.now):
            paced = [each for each in log if not (each[3] and each[3].now)]
            hosts = {each for at, _, each, _ in paced if now - at < guard.interval - 0.01}
            batch = of_nodes(guard.batch, self._sizes[host.site])
            assert len(hosts) <= batch, f"{guard.name}: past its batch"

    def _is_late(self, write):
        """A Node that joined after an edit goes with its approval, and takes none of the count."""
        return any(write.host.born > each.since[each.terms] for each in write.policies)

    def _approval(self, guard, write, named):
        """The Node's record names an approval. Believe it only if a user gave one that fits."""
        for each in self._fitting(guard, write):
            # The same words, given again after `kubectl replace`, may get the same name.
            if named and self._named.setdefault((guard, named), each).words == each.words:
                self._named[guard, named] = each
                return each
            if self._is_late(write):
                return each
        return None

    def _fitting(self, guard, write):
        def covers(approval):
            # A taint that is put back is shown for a whole cluster.
            groups = write.host.group, *[""] * (write.host.written.get(write.key) == write.new)
            here = any((write.host.site.name, each) in approval.pools for each in groups)
            # A deletion is the same change whatever the deleted policy's spec says.
            specs = (
                (e, s)
                for e in write.policies
                for s in e.since
                if s == e.spec or (s.deleted and e.spec.deleted)
            )
            sources = {(None, None), *specs}
            return approval.changes is None or any(
                (change, new) == (write.change, write.new) and source in sources and (edit or here)
                for change, new, source, edit in approval.changes
            )

        # Sorted, because an approval by hand goes before one from Git.
        given = (each for _, each in sorted(guard.approvals.items()))
        return [each for each in given if each.spec == guard.terms and covers(each)]

    def begins_to_hold(self, guard, site, pending, now):
        """A false alarm is a fault too: only a change that can pass a limit is held."""
        if guard.built_in:
            found = (pods.may_harm(each.host, {each.key: each.new}, now) for each in pending)
            assert any(found), f"{guard.name}: held a harmless change"
            return
        hosts = [each for each in self._state.hosts_of(site) if each.in_service]
        used = {uid for at, where, uid in self._attempts if where is site and now - at <= WINDOW}
        most = len(used) + len({each.host for each in pending})
        assert most > of_nodes(guard.limit, len(hosts)), f"{guard.name}: held within its limit"

    def changed(self, now):
        """A hold may end once nothing that it holds is pending."""
        for site in self._state.sites.values():
            size = sum(each.in_service for each in self._state.hosts_of(site))
            self._sizes[site] = max(self._sizes.get(site, 0), size)
        for guard in self._state.guards.values():
            for site, held in list(guard.holds.items()):
                found = self._state.pending_in(site)
                pending = {each.change for each in found if guard in self.stops(each, now)}
                left = pending if held is None else pending & held
                if guard.approvals or site.down or not left:
                    del guard.holds[site]
                elif held is not None:
                    guard.holds[site] = left

    def restarted(self, site):
        """The promise's one exception: a restart forgets the Nodes that have been deleted."""

        def forgotten(host):
            return host.gone and host.site is site

        self.log = [each for each in self.log if not forgotten(each[2])]
        for approval in self._named.values():
            approval.used = {host for host in approval.used if not forgotten(host)}
