import pytest

from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.store import Store
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import HARMLESS
from capi_sync.disruption.review import Ask
from capi_sync.operations.order import Share, order_of
from tests.support.fleet import a_budget
from tests.support.limits import a_change

STAGES = [
    {"name": name, "clusterSelector": {"matchLabels": {"env": name}}, "soak": soak}
    for name, soak in (("test", "100s"), ("staging", "1000s"))
]


@pytest.mark.parametrize(
    ("nodes", "stages", "seconds"),
    [
        ({"test": 2, "staging": 1, "prod": 1}, ["test", "staging", "the rest"], 1100),
        ({"test": 3, "staging": 1, "prod": 5, "eu": 3}, ["test", "staging", "the rest"], 1130),
        ({"test": 1, "prod": 1}, ["test", "the rest"], 100),
        ({"test": 1, "staging": 1}, ["test", "staging"], 100),
        ({"staging": 5}, ["staging"], 20),
    ],
)
def test_the_least_time_is_each_stages_batches_and_the_soaks_between(nodes, stages, seconds):
    budgets, shares, change = Budgets("system", Store(), None), [], a_change("key")
    obj = a_budget("order", stages=STAGES, batchSize=2, interval="10s")
    budget = budgets.update(NodeChangeBudget.model_validate(obj), 0)
    for env, number in nodes.items():
        metadata = {"name": env, "namespace": "fleet", "labels": {"env": env}}
        cluster = Cluster.model_validate({"metadata": metadata})
        charge = budgets.charge(cluster, change, HARMLESS)
        shares.append(
            Share(cluster, budget, [Ask(str(n), change, charge) for n in range(number)], 2)
        )
    order = order_of(shares)
    assert ([each.stage for each in order.stages], order.seconds) == (stages, seconds)
