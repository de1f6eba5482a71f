"""The limits' side for one budget: what time has ended, and what its object is to say."""

import math
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.disruption.budget import Budget, labels_digest
from capi_sync.disruption.changes import Change
from capi_sync.disruption.entries import Entry
from capi_sync.disruption.gate import WINDOW
from capi_sync.disruption.limits import Effects, Limits
from capi_sync.disruption.rollouts import news, tidy
from capi_sync.disruption.rule import scope_of
from capi_sync.disruption.stored import RELABELLED, Notice, cluster_key

LAPSE_PATIENCE = 10.0
"""Seconds for other shards to store their entries, such as their share of an approval."""
DELETION_PATIENCE = 10.0
"""Seconds for which a deleted budget waits for whatever else the same sync deletes."""
CALM_CHECK = 30.0


class Upkeep(NamedTuple):
    annotations: dict[str, str | None]
    """What to write to the budget's object. None removes one."""
    ending: Notice | None
    """Why that ends its approval. Announce it once it is written."""
    released: bool
    """It is deleted, and guards nothing any more."""
    again_at: float
    effects: Effects


def upkeep(limits: Limits, budget: Budget, now: float) -> Upkeep:
    before, effects, rule = budget.standing, Effects(), budget.rule
    again_at = min(
        (_tend(limits, budget, entry, now) for entry in list(budget.entries.own.values())),
        default=math.inf,
    )
    released = False
    if rule.scope and rule.deleted:
        released = now >= _let_clusters_go(limits, budget, now)
        # The review that ends a wait wakes it, but the end of a pause or of an edit need not.
        waits = budget.held or limits.pending(budget)
        again_at = min(again_at, now + (CALM_CHECK if waits else 1))
    tidy(limits.budgets, budget)
    limits.changed(budget, before, effects)
    if budget.news != (latest := news(limits.budgets, limits.connections, budget)):
        budget.news = latest
        reached = limits.reached(budget)
        effects.reviews.update(key for key, _ in reached if budget.concerns(str(key)))
    ending = _ending(limits, budget, now) if limits.main else math.inf
    if not isinstance(ending, Notice):
        again_at = min(ending, again_at)
    notice = ending if isinstance(ending, Notice) else None
    done = limits.main and _edit_is_done(limits, budget)
    annotations = budget.annotation_changes(main=limits.main, ending=bool(notice), done=done)
    return Upkeep(annotations, notice, released, again_at, effects)


def _edit_is_done(limits: Limits, policy: Budget) -> bool:
    if not policy.rule.acts or policy.rule.deleted or policy.let_through == policy.rule.version:
        return False
    edit = Change(policy.name, policy.rule.version)
    if any(edit in each.held for each in limits.budgets):
        return False  # The Cluster that holds it may be on its way from another management cluster.
    edited = filter(policy.is_edited_in, limits.clusters())
    return all(map(limits.connections.never_started, edited))


def _tend(limits: Limits, budget: Budget, entry: Entry, now: float) -> float:
    """End what a Cluster that has gone, left or gone down keeps up. Return when to look again."""
    key, timer = cluster_key(entry.cluster), (budget.name, entry.cluster)
    cluster = limits.budgets.clusters.get(key)
    absent = key not in limits.queues and not (cluster and not cluster.metadata.deletion_timestamp)
    scope = budget.rule.scope
    strayed = bool(scope and cluster and entry.guarded and not scope.selects(cluster))
    silent = entry.held and (limits.connections.is_down(key) or (cluster and cluster.paused))
    if silent and (strayed or _is_outdated(limits, entry)):
        # It cannot say that its change is gone. If that is back when it is, it holds it again.
        budget.put(entry := entry.unheld())

    spent = Entry(entry.cluster, approval=entry.approval, claimed=entry.claimed)
    spent = spent._replace(finished=bool(entry.approval))
    if not ((absent and entry != spent) or strayed):
        limits.calm_since.pop(timer, None)
        return math.inf
    if not absent and not (cluster and _is_calm(limits, cluster)):
        limits.calm_since[timer] = now
    if now < (ends := limits.calm_since.setdefault(timer, now) + WINDOW):
        return ends if absent else now + CALM_CHECK
    del limits.calm_since[timer]
    budget.put(spent if absent else entry._replace(guarded=""))
    limits.budgets.reconsider(key)
    return math.inf


def _is_outdated(limits: Limits, entry: Entry) -> bool:
    """Whether all that it holds is of policies that have been edited since."""
    policies = [(limits.budgets.get(each.subject), each) for each in entry.changes]
    outdated = (policy and policy.rule.version != each.version for policy, each in policies)
    return bool(policies) and all(outdated)


def _is_calm(limits: Limits, cluster: Cluster) -> bool:
    """Whether it is known that no change is pending or paused there."""
    if (queue := limits.queues.get(cluster.key)) is None or queue.population is None:
        return limits.connections.never_started(cluster)
    if not queue.last_review.complete or queue.waiting or limits.budgets.pauses(cluster):
        return False
    for each in limits.budgets:
        policy = each.object
        if isinstance(policy, NodeLabelPolicy):
            paused = each.rule.paused or policy.spec.mode == "Paused"
            selects = scope_of(policy, each.rule.reaches_all).selects(cluster)
            if (paused and selects) or each.is_edited_in(cluster):
                return False
    return True


def _let_clusters_go(limits: Limits, budget: Budget, now: float) -> float:
    """Release a deleted budget's clusters once all are calm. Return when it may go itself."""
    calm_at = (
        limits.calm_since.setdefault((budget.object.metadata.uid, ""), now) + DELETION_PATIENCE
    )
    own = (each for each in limits.clusters() if limits.budgets.owns(str(each.key)))
    guarded = list(filter(budget.guards, own))
    calm = now >= calm_at and all(_is_calm(limits, each) for each in guarded)
    for cluster in guarded:
        entry = budget.entries.of(str(cluster.key))
        selected = budget.rule.scope and budget.rule.scope.selects(cluster)
        labels = labels_digest(cluster) if selected else entry.guarded or RELABELLED
        budget.put(entry._replace(guarded="" if calm else labels))
    timer = budget.object.metadata.uid, "free"
    if budget.held or any(each.guarded for each in budget.entries):
        limits.calm_since.pop(timer, None)
        return math.inf
    # `kubectl replace` drops the entries, and another shard needs a moment to store its own again.
    free_at = limits.calm_since.setdefault(timer, now) + LAPSE_PATIENCE * limits.budgets.sharded
    return max(calm_at, free_at)


def _ending(limits: Limits, budget: Budget, now: float) -> Notice | float:
    """Return why the budget's approval ends now, or else when to ask again."""
    if notice := budget.lapse():
        return notice
    if (approval := budget.approval) is None:
        return math.inf
    seen = {str(key): queue for key, queue in limits.reached(budget) if queue.population}
    for cluster in limits.clusters():
        name = str(cluster.key)
        if budget.rule.reaches(cluster.key) and limits.budgets.owns(name):
            review = seen[name].last_review if name in seen else None
            unsure = review and (review.at < budget.approved_at or review.unjudged)
            if unsure or not (review or limits.connections.is_down(cluster.key)):
                return now + 1
    shares, claimed = budget.claims, budget.claimed
    if not all(each.finished for each in shares) or (approval.from_git and not shares):
        return math.inf
    if claimed < approval.nodes:
        # A cluster that holds something, and that we cannot see, may yet claim its share.
        if set(budget.held_in) - seen.keys() - {each.cluster for each in shares}:
            return math.inf
        ends = budget.approved_at + LAPSE_PATIENCE
        if (limits.budgets.sharded or budget.held) and now < ends:
            return ends
    why = "its change is done" if shares else "no change that it covers is pending"
    return Notice("ApprovalLapsed", f"the approval has lapsed: {why}", warning=not shares)
