"""While an edit is held or paused, a cluster behaves as if it had not been made."""

from itertools import product

from tests.simulation.model.objects import NO_SPEC


class Edits:
    def __init__(self, state, budgets, exemptions):
        self._state, self._budgets, self._exemptions = state, budgets, exemptions
        self._through = {}
        """By policy and cluster, the specs of which one is the last that was let through."""
        self._begun = {}
        """By policy and cluster, the spec that was let through, even if it is held again."""
        self._left = {}
        """By policy, spec and cluster, the Nodes that it had not reached when it was replaced."""

    def through(self, policy, site):
        return self._through.setdefault((policy, site), {NO_SPEC: None})

    def specs_in(self, policy, site, now):
        """Return the specs that a cluster may follow."""
        current = [] if self._is_withheld(policy, site, now) else [policy.spec]
        return list(dict.fromkeys((*current, *self.through(policy, site))))

    def was_done_for(self, host, policy, spec):
        return spec != policy.spec and host not in self._left.get((policy, spec, host.site), ())

    def choices(self, site, now):
        """Return each set of specs that a cluster may follow."""
        return self._combined(lambda policy: self.specs_in(policy, site, now))

    def mixes(self, site):
        """Return those too in which a withheld edit is made."""
        return self._combined(lambda policy: {policy.spec: None, **self.through(policy, site)})

    def _combined(self, specs_of):
        policies = self._state.policies
        found = product(*map(specs_of, policies))
        return [dict(zip(policies, specs, strict=True)) for specs in found]

    def _is_withheld(self, policy, site, now):
        if policy.spec in self.through(policy, site):
            return False
        return (policy, site) in self._state.paused_edits or any(
            (held := guard.holds.get(site, ())) is None or each.change in held
            for each in self._parts(policy, site)
            for guard in self._budgets.stops(each, now)
        )

    def _parts(self, policy, site):
        """Yield what is pending only because of the policy's edit, whichever spec was the last."""
        for write in self._state.pending_in(site):
            earlier = (
                self._state.wrong(write.host, {policy: e}) for e in self.through(policy, site)
            )
            if write.policies == (policy,) and not any(write.key in each for each in earlier):
                yield write

    def is_paused(self, site, now, policies=()):
        return any(each.paused for each in (*policies, *self._state.guarding(site, now)))

    def editing(self, policy, now):
        """Call this before a policy's spec changes."""
        for site in self._state.sites.values():
            self.through(policy, site).update(dict.fromkeys(self.specs_in(policy, site, now)))
            left = (e for e in self._state.pending_in(site) if e.policies == (policy,))
            self._left[policy, policy.spec, site] = {each.host for each in left}
            if self._begun.pop((policy, site), None) == policy.spec:
                self.through(policy, site)[policy.spec] = None
            self._state.paused_edits.update([(policy, site)] * self.is_paused(site, now, [policy]))

    def explain(self, host, key, new, now):
        """Return the write as each choice of specs that wants it would make it."""
        state = self._state
        found = [
            state.write(host, key, new, specs)
            for specs in self.choices(host.site, now)
            if state.wanted(host, specs).get(key, (None,))[0] == new
        ]
        assert found, f"{key}={new} on {host.name} is not wanted, or is part of a withheld edit"
        return found

    def landed(self, write, now):
        paused = self.is_paused(write.host.site, now, write.policies)
        joining = self._exemptions.is_first(write, now)
        assert joining or not paused, f"{write.change} on {write.host.name} during a pause"
        for each in write.policies if write in self._state.pending else ():
            self._begun[each, write.host.site] = each.spec

    def changed(self, now):
        paused = self._state.paused_edits
        paused -= {(p, site) for p, site in paused if not self.is_paused(site, now, [p])}
        for policy, site in product(self._state.policies, self._state.sites.values()):
            through = self.through(policy, site)
            unsure = policy.spec not in through and (policy, site) not in paused
            if unsure and not any(self._parts(policy, site)):
                through[policy.spec] = None

    def rested(self):
        """Call this when every edit is done, and the manager has had the time to say so."""
        for policy, site in product(self._state.policies, self._state.sites.values()):
            # Here a deleted policy never goes, so its deletion is never done.
            if not policy.spec.deleted:
                self._through[policy, site] = {policy.spec: None}
