"""One bug for each rule. Each takes `monkeypatch.setattr`, and the model must catch it."""

from dataclasses import replace

from capi_sync.decision.keys import EVICTING
from capi_sync.disruption import (
    approval,
    budgets,
    edits,
    evictions,
    exemptions,
    health,
    limits,
    marks,
    queue,
    restrict,
    review,
    rollouts,
    stages,
    stored,
    upkeep,
)
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.changes import Harm
from capi_sync.fleet import health as census
from capi_sync.fleet import verdicts
from capi_sync.fleet.evictions import Evictor
from capi_sync.impact.pods import ClusterPods
from tests.simulation import process


def _wrap(patch, owner, name, spoil):
    """Pass what a function returns through `spoil`."""
    sound = getattr(owner, name)
    patch(owner, name, lambda *args, **options: spoil(sound(*args, **options)))


# Limits, batches, holds and approvals.


def the_record_on_the_node_is_not_read(patch):
    patch(marks, "parse_record", lambda text: {})


def each_budget_gives_places_by_itself(patch):
    sound = review.gate

    def gate(waiting, budgets, usage, now):
        result = sound(waiting, budgets, usage, now)
        for name in budgets:
            alone = {n: t if n == name else replace(t, batch=None) for n, t in budgets.items()}
            if budgets[name].batch:
                result.going |= sound(waiting, alone, usage, now).going
        return result

    patch(review, "gate", gate)


def a_refused_node_keeps_its_place(patch):
    sound = queue.ClusterQueue.settle

    def settle(self, node, sent, result, now):
        place = self.places.get(node)
        sound(self, node, sent, result, now)
        if place and result is queue.WriteResult.REFUSED:
            self.places[node] = queue.Place(place.changes, now + 600)
            for tried in self.marks._refused.values():
                tried[node] = self.__dict__.setdefault("first", {}).setdefault(node, now)

    patch(queue.ClusterQueue, "settle", settle)
    patch(review, "_usage", lambda situation, budget, now: situation.marks.usage(budget.name, now))


def only_the_taker_is_charged(patch):
    sound = budgets.Budgets.guards_of
    patch(budgets.Budgets, "guards_of", lambda *args: sound(*args[:2], args[2]._replace(holder="")))


def a_young_node_is_new_to_every_spec(patch):
    _wrap(patch, stored, "read", lambda found: replace(found, spec_seen=1.0))


def a_hold_is_only_in_status(patch):
    sound = Budget.update

    def update(self, obj, *args):
        first = self.approved_at < 0
        sound(self, obj, *args)
        for entry in list(self.entries.own.values()) if first and obj.status is None else ():
            self.entries.put(entry.unheld())

    patch(Budget, "update", update)


def a_hold_never_ends_by_itself(patch):
    sound = review._still_held
    patch(review, "_still_held", lambda first, *rest: sound(replace(first, complete=False), *rest))


def an_approval_has_no_ceiling(patch):
    patch(Budget, "approval", property(lambda self: self.stored.approved))


def an_approval_covers_every_pool(patch):
    patch(approval, "MOST_PLACES", -1)


def an_approval_covers_every_budget(patch):
    sound = approval.digest
    patch(approval, "digest", lambda *words: sound(*(e for e in words if "Budget/" not in e)))


def joining_nodes_use_up_an_approval(patch):
    sound = restrict.Asking
    patch(restrict, "Asking", lambda changes, late=None, **rest: sound(changes, **rest))


def a_relabelled_cluster_is_not_guarded(patch):
    patch(Budget, "guards", lambda self, e: bool(self.rule.scope and self.rule.scope.selects(e)))


def a_deleted_budget_goes_at_once(patch):
    sound = process.upkeep

    def keep(limits, budget, now):
        released = budget.rule.deleted and not budget.rule.source
        return sound(limits, budget, now)._replace(released=released)

    patch(process, "upkeep", keep)


def a_cluster_that_is_down_keeps_its_hold(patch):
    patch(upkeep, "_is_outdated", lambda *_: False)


# What a change does to Pods.


def no_pod_is_ever_harmed(patch):
    _wrap(patch, verdicts._Harm, "on", lambda harm: harm._replace(hurts=False))


def no_workload_is_ever_stranded(patch):
    _wrap(patch, verdicts._Harm, "on", lambda harm: harm._replace(strands=frozenset()))


def every_change_is_harm(patch):
    patch(verdicts, "_own_harm", lambda *_, pods: Harm(hurts=True))


def a_new_label_is_never_judged(patch):
    sound = budgets.Budgets.needs_verdict
    patch(budgets.Budgets, "needs_verdict", lambda *a: a[2].kind != "LabelAdded" and sound(*a))


def no_key_has_a_known_effect(patch):
    patch(verdicts, "what_follows", lambda *_: "")


def unread_pods_are_not_there(patch):
    sound = verdicts._own_harm
    patch(verdicts, "_own_harm", lambda *args, pods: sound(*args, pods=ClusterPods()))


def a_verdict_lasts_for_ever(patch):
    patch(queue, "VERDICT_RENEWED", 1e9)
    patch(queue, "VERDICT_LASTS", 1e9)


def a_percentage_is_of_all_nodes(patch):
    patch(process, "able_nodes", lambda fleet, key, nodes: {e.metadata.name for e in nodes})


# Exemptions.


def putting_back_an_evicting_taint_is_exempt(patch):
    def spoil(found):
        repairs = {key for key, each in found.asking.items() if each.cause == "repair"}
        asking = {key: each for key, each in found.asking.items() if key not in repairs}
        return found._replace(free=found.free | repairs, asking=asking)

    _wrap(patch, restrict, "sort_changes", spoil)


def a_node_is_new_for_ten_minutes(patch):
    def is_new(plan, seen, now):
        return now - plan.context.node.metadata.creation_timestamp.timestamp() < exemptions.YOUTH

    patch(exemptions, "_is_new", is_new)


def a_joining_node_has_to_ask(patch):
    patch(exemptions, "_is_first", lambda *_: False)


def going_back_has_to_ask(patch):
    patch(exemptions, "values_before", lambda node: {})


def going_back_is_free_when_a_change_is_done(patch):
    patch(budgets.Budgets, "open_since", lambda *_: 0)


# Edits and pauses.


def an_edit_is_held_key_by_key(patch):
    patch(Budget, "is_edited_in", lambda *_: False)


def a_joining_node_follows_a_held_edit(patch):
    _wrap(patch, edits.Edits, "_restraint", lambda found: found._replace(earlier={}))


def no_cluster_waits_for_another(patch):
    patch(limits.Limits, "_patience", lambda *_: 0)


def a_pause_lets_repairs_through(patch):
    _wrap(patch, edits.Edits, "_restraint", lambda found: found._replace(all_paused=False))


def a_pause_stops_nothing_that_asks(patch):
    _wrap(patch, budgets, "rule_of", lambda rule: replace(rule, paused=False))


# Stages, health and evictions.


def every_stage_is_due(patch):
    patch(rollouts, "stage_wait", lambda *_: "")


def a_silent_cluster_has_passed(patch):
    patch(stages, "_may_touch", lambda *_: False)


def no_stage_soaks(patch):
    patch(rollouts._Rollout, "soak", rollouts.SHORTEST_SOAK)


def a_stage_passes_unwell(patch):
    sound = rollouts._Rollout._has_passed
    patch(rollouts._Rollout, "_has_passed", lambda s, e, **rest: sound(s, e.untroubled(), **rest))


def a_batch_needs_no_new_reading(patch):
    patch(rollouts._Rollout, "_is_fresh", lambda self, _: self.reading is not None)


def a_node_is_always_ready(patch):
    _wrap(patch, health.Reading, "baseline", lambda found: found._replace(ready=False))


def no_pod_was_ever_ready(patch):
    _wrap(patch, health.Reading, "baseline", lambda found: found._replace(pods=""))


def every_pod_was_ready_before(patch):
    _wrap(patch, health.Reading, "baseline", lambda found: found._replace(pods=None))


def no_workload_is_scaled_down(patch):
    _wrap(patch, census, "_wants", lambda found: (1000, found[1]))


def an_approval_excuses_nothing(patch):
    patch(rollouts.Step, "excusing", lambda self, _: self)


def an_unhealthy_hold_stops_nothing(patch):
    _wrap(patch, review, "_terms", lambda terms: replace(terms, halted=frozenset()))


def an_edit_answers_for_its_predecessor_at_once(patch):
    patch(rollouts._Rollout, "_may_yet_mend", lambda *_: False)


def a_stage_waits_for_the_health_of_a_later_one(patch):
    patch(rollouts._Rollout, "_is_behind", lambda *_: False)


def nothing_is_hurried(patch):
    patch(Budget, "hurries", lambda *_: False)


def no_pod_is_protected(patch):
    patch(Evictor, "_covering", lambda *_: [])


def a_refused_eviction_counts_as_made(patch):
    sound = process.take_note

    def take_note(queue, look, found, now):
        return sound(queue, look, evictions.Found(False) if found.refusal else found, now)

    patch(process, "take_note", take_note)


def a_revert_leaves_the_evicting_taint(patch):
    sound = restrict._allowed_part

    def allowed_part(limits, plan, found, going, restraint, kept):
        stays = EVICTING in found.free and not any(each.evicts for each in going)
        return sound(limits, plan, found, going, restraint, {EVICTING} if stays else kept)

    patch(restrict, "_allowed_part", allowed_part)
