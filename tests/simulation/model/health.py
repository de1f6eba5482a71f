"""A healthy change is never held as unhealthy, and evictions honour PodDisruptionBudgets."""

import math

from tests.simulation.model import pods
from tests.simulation.model.objects import EVICTING, TAINTS, VERDICT_AGE, WINDOW


class Health:
    def __init__(self, state, edits, exemptions):
        self._state, self._edits, self._exemptions = state, edits, exemptions
        self._best = {}
        """By workload, the most Ready Pods that it has had."""
        self._changed_blind = set()
        """The clusters with a Node that was changed while their Pods could not be read."""
        self._done_at = -math.inf
        """Since when nothing has been pending. It is infinity while something is."""
        self._unwell_until = {}
        """By cluster. It is infinity while that lasts."""

    @property
    def has_been_well(self):
        return not self._unwell_until

    def changed(self, now):
        if now - self._done_at > WINDOW + VERDICT_AGE:  # No Node is watched any longer.
            self._changed_blind.clear()
            self._best = {each: best for each, best in self._best.items() if best < math.inf}
        self._done_at = math.inf if self._state.pending else min(self._done_at, now)
        for site in self._state.sites.values():
            if self._is_unwell(site):
                self._unwell_until[site] = math.inf
            elif self._unwell_until.get(site) == math.inf:
                self._unwell_until[site] = now

    def _is_unwell(self, site):
        hosts = self._state.hosts_of(site)
        unwell = site.blind or not all(each.ready for each in hosts)
        for each in site.workloads:
            ready = len(pods.ready_hosts(each, hosts))
            # If the Pods cannot be read, nothing shows that they were unwell before.
            unknown = site.blind or site in self._changed_blind
            best = math.inf if unknown else max(self._best.get(each, 0), ready)
            self._best[each] = best
            unwell |= ready < min(best, pods.wanted_pods(each, hosts))
            if each.may_lack is not None:
                own = (host for host in hosts if each in host.pods and EVICTING in host.keys)
                unwell |= not all(pods.allows_eviction(each, host, hosts) for host in own)
        return unwell

    def begins_to_halt(self, guard, unseen, now):
        """The last word of a cluster that is `unseen` stands."""
        recent = now - 2 * VERDICT_AGE
        unwell = (at > recent or site in unseen for site, at in self._unwell_until.items())
        failing = (site.failed_at > recent for site in self._state.sites.values())
        assert any(unwell) or any(failing), f"{guard.name}: held a healthy change"

    def landed(self, write, now):
        """Call this before the Host changes."""
        self._changed_blind.update([write.host.site] * write.host.site.blind)
        if write.key != TAINTS[0] or write.new is None or self._exemptions.covers(write, now):
            return
        hurried = any(each.hurries for each in self._state.guards_of(write, now))
        for each, since in () if hurried else write.host.pods.items():
            covered = each.may_lack is not None and now - since > VERDICT_AGE
            goes = not each.bears({write.key: write.new}, write.key)
            assert not (covered and goes), f"{each.name} lost a Pod past its PodDisruptionBudget"

    def needlessly_tainted(self):
        """Return the Nodes that keep new Pods off, although no NoExecute taint is to come."""
        return {
            host.name
            for host in self._state.hosts.values()
            if EVICTING in host.keys
            if not any(
                self._state.wrong(host, e).get(TAINTS[0]) for e in self._edits.mixes(host.site)
            )
        }
