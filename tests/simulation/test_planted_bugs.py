"""The model notices when any one rule is broken.

To save time, each bug meets only the steps that can show it, from a seed that is known to. If a
change to the histories moves the seeds, the search goes on from there.
"""

import pytest

from tests.simulation import mishaps, rollouts, users
from tests.simulation import planted_bugs as bug
from tests.simulation import sequences as run
from tests.simulation.history import a_fleet, live

EDIT, PASSED = users.edit_policy, "past its|a held change went through|stranded"
CASES = [
    (bug.the_record_on_the_node_is_not_read, [run.trickle_between_restarts], 3, PASSED),
    (bug.each_budget_gives_places_by_itself, [EDIT, users.approve, EDIT], 1, "past its batch"),
    (bug.a_refused_node_keeps_its_place, [run.refuse_writes_for_some_batches], 3, "its batch"),
    (bug.only_the_taker_is_charged, [users.delete_policy], 19, PASSED),
    (bug.a_young_node_is_new_to_every_spec, [EDIT, EDIT], 1, PASSED),
    (bug.a_hold_is_only_in_status, [*[users.edit_machines] * 2, users.move] * 2, 37, "a held"),
    (bug.a_hold_never_ends_by_itself, [EDIT, users.revert, users.edit_machines], 41, "still held"),
    (bug.an_approval_has_no_ceiling, [run.approve_too_few], 3, "past its approval"),
    (bug.an_approval_covers_every_pool, [run.reuse_an_approval], 19, PASSED),
    (bug.an_approval_covers_every_budget, [run.rename_with_an_approval], 3, PASSED),
    (bug.joining_nodes_use_up_an_approval, [run.join_during_a_hold], 4, "approval lapse"),
    (bug.a_relabelled_cluster_is_not_guarded, [run.relabel_and_rename], 13, PASSED),
    (bug.a_deleted_budget_goes_at_once, [run.prune_policy_and_budget], 1, "gone while"),
    (bug.a_cluster_that_is_down_keeps_its_hold, [run.revert_while_a_cluster_is_down], 2, "way out"),
    (bug.no_pod_is_ever_harmed, [run.one_edit], 0, PASSED),
    (bug.no_workload_is_ever_stranded, [run.one_edit], 0, "stranded"),
    (bug.every_change_is_harm, [run.one_edit], 2, "harmless"),
    (bug.a_new_label_is_never_judged, [run.one_edit], 28, PASSED),
    (bug.no_key_has_a_known_effect, [run.one_edit], 18, PASSED),
    (bug.unread_pods_are_not_there, [mishaps.toggle_pod_rights, run.one_edit], 8, PASSED),
    (bug.a_verdict_lasts_for_ever, [run.deploy_while_writes_fail], 80, PASSED),
    (bug.a_percentage_is_of_all_nodes, [run.edit_during_a_surge], 10, PASSED),
    (bug.putting_back_an_evicting_taint_is_exempt, [run.lift_taints_while_down], 2, PASSED),
    (bug.a_node_is_new_for_ten_minutes, [run.relabel_after_joins], 1, PASSED),
    (bug.a_joining_node_has_to_ask, [users.pause, mishaps.join], 1, "a joining Node"),
    (bug.going_back_has_to_ask, [run.undo_halfway], 3, "going back waited"),
    (bug.going_back_is_free_when_a_change_is_done, [run.revert_when_done], 7, PASSED),
    (bug.an_edit_is_held_key_by_key, [run.one_edit], 0, "a part of a held edit"),
    (bug.a_joining_node_follows_a_held_edit, [run.join_during_a_hold], 4, "joining Node|withheld"),
    (bug.no_cluster_waits_for_another, [run.one_edit], 162, "a part of a held edit"),
    (bug.a_pause_lets_repairs_through, [users.pause, *[mishaps.drift] * 2], 2, "during a pause"),
    (bug.a_pause_stops_nothing_that_asks, [users.pause, users.edit_machines], 2, "during a pause"),
]
HEALTHY, UNHEALTHY = [rollouts.healthy_change], [rollouts.unhealthy_change]
MENDED = [rollouts.mend_with_another_edit]
FRAIL_CASES = [
    (bug.every_stage_is_due, HEALTHY, 0, "before its stage"),
    (bug.a_silent_cluster_has_passed, HEALTHY, 0, "before its stage"),
    (bug.no_stage_soaks, HEALTHY, 0, "during the soak"),
    (bug.a_stage_passes_unwell, UNHEALTHY, 8, "before its stage, with .* unhealthy"),
    (bug.a_batch_needs_no_new_reading, UNHEALTHY, 6, "with .* unhealthy"),
    (bug.a_node_is_always_ready, UNHEALTHY, 6, "with .* unhealthy"),
    (bug.no_pod_was_ever_ready, UNHEALTHY, 8, "with .* unhealthy"),
    (bug.every_pod_was_ready_before, HEALTHY, 0, "held a healthy change"),
    (bug.no_workload_is_scaled_down, HEALTHY, 20, "held a healthy change"),
    (bug.an_approval_excuses_nothing, UNHEALTHY, 4, "held again"),
    (bug.an_unhealthy_hold_stops_nothing, UNHEALTHY, 10, "went on"),
    (bug.an_edit_answers_for_its_predecessor_at_once, MENDED, 14, "mends is held"),
    (bug.a_stage_waits_for_the_health_of_a_later_one, MENDED, 10, "mends is held"),
    (bug.nothing_is_hurried, [rollouts.hurry], 6, "--now waited"),
    (bug.no_pod_is_protected, [rollouts.evicting_change], 4, "PodDisruptionBudget"),
    (bug.a_refused_eviction_counts_as_made, [rollouts.evicting_change], 30, "PodDisruptionBudget"),
    (bug.a_revert_leaves_the_evicting_taint, [rollouts.evicting_change], 6, "outlasted"),
]


def search(steps, first, *, frail):
    for seed in range(first, first + 400, 2):  # Odd seeds have limits of their own.
        live(a_fleet(seed, frail=frail), steps)


@pytest.mark.parametrize(
    ("plant", "steps", "first", "complaint", "frail"),
    [pytest.param(*e, e in FRAIL_CASES, id=e[0].__name__) for e in (*CASES, *FRAIL_CASES)],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, steps, first, complaint, frail):
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=complaint):
        search(steps, first, frail=frail)
