import pytest

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.store import Store
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Change
from capi_sync.disruption.stages import contradiction, stage_wait
from capi_sync.disruption.steps import Step
from tests.support.fleet import a_budget, a_policy
from tests.support.limits import Connections


def ordered(*orders):
    """Each order names the clusters of one budget, which has a stage for each but the last."""
    named = ({"name": name, "namespace": "fleet", "labels": {"id": name}} for name in "abc")
    clusters = Store(Cluster.model_validate({"metadata": each}) for each in named)
    budgets = Budgets("system", clusters, None)
    for order in orders:
        stages = [{"name": e, "clusterSelector": {"matchLabels": {"id": e}}} for e in order[:-1]]
        own = {"matchExpressions": [{"key": "id", "operator": "In", "values": list(order)}]}
        obj = a_budget(order, clusterSelector=own, stages=stages)
        budgets.update(NodeChangeBudget.model_validate(obj), 0)
    return budgets


@pytest.mark.parametrize(
    ("orders", "at_odds"),
    [
        (["ab", "bc", "ac"], []),
        (["ab", "ba", "bc"], ["ab", "ba"]),
        (["ab", "bc", "ca"], ["ab", "bc", "ca"]),
    ],
)
def test_orders_that_contradict_each_other_are_named(orders, at_odds):
    budgets = ordered(*orders)
    names = contradiction(budgets, budgets.clusters)
    assert [each.rpartition("/")[2] for each in names] == at_odds
    asker = Step(Change("label key"), "waiting", 0, stage=1, round=1)
    wait = stage_wait(budgets, Connections(), budgets["NodeChangeBudget/fleet/ab"], asker)
    assert ("opposite orders" in wait) == bool(at_odds)


@pytest.mark.parametrize("is_edit", [True, False])
def test_only_an_edit_is_known_not_to_touch_a_cluster_that_its_policy_does_not_select(is_edit):
    budgets = ordered("ab")
    obj = a_policy("p", clusterSelector={"matchLabels": {"id": "b"}})
    policy = budgets.update(NodeLabelPolicy.model_validate(obj), 0)
    policy.let_through = policy.let_through if is_edit else policy.rule.version
    asker = Step(Change(policy.name, policy.rule.version), "waiting", 0, stage=1, round=1)
    wait = stage_wait(budgets, Connections(), budgets["NodeChangeBudget/fleet/ab"], asker)
    assert (wait == "") == is_edit
