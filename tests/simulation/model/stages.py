"""No cluster goes before its stage, and a change that has broken something goes no further."""

import math
from dataclasses import dataclass

from tests.simulation.model import pods
from tests.simulation.model.objects import POOL, READING_AGE, SHORTEST_SOAK, VERDICT_AGE, WINDOW
from tests.simulation.model.state import Write


@dataclass
class _Made:
    """A write that had to ask."""

    write: Write
    subject: object
    spec: object
    since: float
    """When it began to be pending."""
    at: float
    guards: list
    """Those that it did not skip with `--now`."""
    paced_by: list
    broke: list
    """The Node, or each workload whose Pod there has failed."""
    done_at: float = math.inf
    """When its change first had nothing more to do."""


def subject_of(write):
    """Return the policy or the key whose change it is a part of, or None if two could claim it."""
    if not write.policies:
        return POOL
    from_machine = write.key == POOL and write.new is not None and write.new == write.host.pool
    return None if write.policies[1:] or from_machine else write.policies[0]


def _spec(subject):
    return getattr(subject, "spec", None)


def _is_beside_edit(subject, site, since):
    """A later edit does not touch a Cluster that a new label had taken out of the policy."""
    spec = _spec(subject)
    left = spec and spec.env not in (None, site.env) and since == site.relabelled_at
    return bool(left) and subject.edited_at > since


class Stages:
    def __init__(self, state, budgets, exemptions):
        self._state, self._budgets, self._exemptions = state, budgets, exemptions
        self._made = []
        self._shared = set()
        """The (policy, Node) of each write that two policies could claim."""
        self._done_at = {}
        """By subject, since when nothing of it has been pending."""
        self._asked = {}
        """By cluster and subject, since when a manager may have taken it to wait there."""
        self.excused = False
        """Someone has approved an unhealthy change, which accepts its symptoms."""

    def _asks(self, write, now):
        host, key, new = write[:3]
        put_back = new is not None and (host.written.get(key) == new or key in host.unproven)
        return not (put_back or self._exemptions.covers(write, now))

    def landed(self, write, now):
        """Call this before the Host changes."""
        if (subject := subject_of(write)) is None:
            self._shared.update((each, write.host) for each in write.policies)
        if subject is None or not self._asks(write, now):
            return
        guards = [each for each in self._state.guards_of(write, now) if not each.hurries]
        paced_by = [e for e in self._budgets.charged(write, now) if e.batch and e in guards]
        for guard in guards:
            assert subject not in guard.halts, f"{guard.name}: went on while held as unhealthy"
            if guard.stages:
                self._check_order(guard, write.host.site, subject, now)
            if guard in paced_by:
                self._check_batch(guard, write, subject, now)
        since, broke = self._state.pending.get(write, now), pods.breaks(write, now)
        self._made.append(
            _Made(write, subject, _spec(subject), since, now, guards, paced_by, broke)
        )

    def _check_order(self, guard, site, subject, now):
        """What an earlier stage gets only later may come too late to hold this one up."""
        asked, stage = self._asked.get((site, subject), -math.inf), guard.stage_of(site)
        what = f"{guard.name}: {site.name} went before its stage"
        for write, since in self._state.pending.items():
            # Once a Cluster is relabelled, its Nodes change for that reason, and not for the edit.
            since = max(since, write.host.site.relabelled_at)
            if since <= asked and guard.stage_of(write.host.site) < stage:
                waits = subject_of(write) == subject and self._asks(write, now)
                waits &= not _is_beside_edit(subject, write.host.site, since)
                assert not waits, f"{what}, with {write.change} pending on {write.host.name}"
        for each in self._standing(guard, subject):
            place = guard.stage_of(each.write.host.site)
            if place < stage and each.since <= asked <= each.at:
                soak = guard.stages[place][1] or SHORTEST_SOAK
                soaks = each.spec == _spec(subject) and now < each.at + soak - 0.01
                assert not soaks, f"{what}, during the soak of {each.write.host.name}"
                assert not self._is_broken(each), f"{what}, with {each.write.host.name} unhealthy"

    def _check_batch(self, guard, write, subject, now):
        host, made = write.host, list(self._standing(guard, subject))
        if (subject, host) in self._shared.union((e.subject, e.write.host) for e in self._made):
            return  # It may be on its way to being mended.
        # A Node whose write has failed, or that has Pods to evict, got its place a while ago.
        is_late = now - host.site.failed_at < VERDICT_AGE or write.key.endswith("NoExecute")
        for each in made:
            if each.write.host.site is host.site and guard in each.paced_by:
                shows = now >= each.at + guard.interval * (1 + is_late) + 0.01
                stops = shows and self._is_broken(each)
                assert not stops, f"{guard.name}: went on with {each.write.host.name} unhealthy"

    def _standing(self, guard, subject):
        for each in self._made:
            host, key, new = each.write[:3]
            if each.subject == subject and guard in each.guards and not (host.gone or host.leaving):
                yield from [each] * (host.keys.get(key) == new)

    def _is_broken(self, made):
        host = made.write.host
        still = (each is host or each in host.pods for each in made.broke)
        # A Pod that is new, or has got well since the health was read, makes up for a failed one.
        offset = any(each.born >= made.at for each in self._state.hosts_of(host.site))
        offset |= made.at - READING_AGE <= host.site.mended_at < made.at
        return not (self.excused or offset) and host.site.shaken_at < made.at and any(still)

    def changed(self, now):
        self._forget_finished(now)
        for write in self._state.pending:
            subject = subject_of(write)
            for each in [subject] if subject else write.policies:
                self._asked.setdefault((write.host.site, each), now)
            # A new edit starts again from the first stage.
            if _spec(subject) and subject.since[subject.terms] == now:
                self._asked[write.host.site, subject] = now
        for guard in self._state.guards.values():
            guard.halts = {
                subject: (spec, writes)
                for subject, (spec, writes) in guard.halts.items()
                if spec == _spec(subject) and not guard.approvals
                if self._waits_for(guard, writes, now)
            }

    def _forget_finished(self, now):
        """What comes over ten minutes after a change was done is another change."""
        self._made = [e for e in self._made if now - self._done_at.get(e.subject, now) <= WINDOW]
        for each in self._made:
            # So is a policy's next edit, and whatever follows a finished one.
            of_edit = each.spec and each.since == each.subject.edited_at
            if each.subject in self._done_at and (of_edit or each.spec != _spec(each.subject)):
                each.broke = []
        pending = {subject_of(each) for each in self._state.pending}
        done = {each.subject for each in self._made} - pending
        self._done_at = {subject: self._done_at.get(subject, now) for subject in done}
        for each in self._made:
            each.done_at = min(each.done_at, self._done_at.get(each.subject, math.inf))

    def restarted(self, now):
        """A manager cannot know how soon after a change the next came, if it was not running."""
        for each in self._made:
            each.broke = [] if now - each.done_at > WINDOW else each.broke

    def halted(self, guard, subject):
        """The hold may end once none of the writes that it holds now is wanted any more."""
        writes = {each for each in self._state.pending if subject_of(each) == subject}
        guard.halts[subject] = _spec(subject), writes

    def _waits_for(self, guard, writes, now):
        found = (e for e in self._state.pending if e in writes and self._asks(e, now))
        return any(guard.stages or guard in self._budgets.charged(each, now) for each in found)

    def rested(self):
        """Call this when nothing is pending, and the manager has had the time to see that."""
        self._made, self._shared, self._asked, self.excused = [], set(), {}, False
