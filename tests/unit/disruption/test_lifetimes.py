"""How long a relabelled Cluster stays guarded, and an approval waits, in virtual time."""

import pytest

from capi_sync import Store
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.limits import Limits
from capi_sync.disruption.review import Asking
from capi_sync.disruption.upkeep import upkeep
from tests.support.limits import Connections, a_change

CHANGE = a_change("a")
ASKING = Asking(frozenset([CHANGE]))


def cluster(env, **spec):
    metadata = {"name": "eu", "namespace": "fleet", "labels": {"env": env}}
    return Cluster.model_validate({"metadata": metadata, "spec": spec})


def start(annotations=None):
    clusters = Store([cluster("prod")])
    limits = Limits(Budgets("capi-sync-system", clusters, ""), Connections(down=True))
    metadata = {"name": "b", "namespace": "fleet", "generation": 1}
    spec = {"clusterSelector": {"matchLabels": {"env": "prod"}}, "maxDisruptedNodes": 0}
    obj = {"metadata": metadata | {"annotations": annotations or {}}, "spec": spec}
    limits.update(NodeChangeBudget.model_validate(obj), 0)
    return clusters, limits, limits.budgets["NodeChangeBudget/fleet/b"]


@pytest.mark.parametrize(
    ("state", "now", "guarded"),
    [
        ("calm", 599, True),
        ("calm", 600, False),
        ("a change waits", 9000, True),
        ("paused", 9000, True),
        ("unreachable", 9000, True),
    ],
)
def test_a_relabelled_cluster_is_let_go_after_ten_calm_minutes(state, now, guarded):
    clusters, limits, budget = start()
    clusters.put(relabelled := cluster("prd", paused=state == "paused"))
    queue = limits.connected(relabelled.key, [], lambda _: (), 0)
    limits.cluster_changed(relabelled.key, 0, served=True)
    limits.review(relabelled, 0)
    upkeep(limits, budget, 0)
    if state == "a change waits":
        queue.ask("a", ASKING)
    if state == "unreachable":
        queue.disconnected()
    upkeep(limits, budget, now)
    assert (budget in limits.budgets.guarding(relabelled)) == guarded


@pytest.mark.parametrize(("held", "waits"), [("[]", False), ('["LabelRemoved a"]', True)])
def test_an_approval_outlasts_an_unseen_cluster_that_holds_something(held, waits):
    entry = f'{{"cluster":"fleet/eu","held":{held}}}'
    _, limits, budget = start(
        {
            "limits.capi-sync.io/fa5fecebc4ef62f1": entry,
            "capi-sync.io/approved": '{"generation":1,"nodes":4}',
        }
    )
    assert (upkeep(limits, budget, 9000).ending is None) == waits


def test_a_damaged_time_is_named_and_the_spec_counts_from_now():
    _, limits, _ = start()
    metadata = {"name": "p", "namespace": "fleet", "annotations": {"capi-sync.io/spec-seen": "{"}}
    obj = NodeLabelPolicy.model_validate({"metadata": metadata, "spec": {"clusterSelector": {}}})
    policy = limits.budgets.update(obj, 700)
    assert policy.spec_seen == 700
    assert ["spec-seen is malformed" in each.message for each in policy.stored.flaws] == [True]
