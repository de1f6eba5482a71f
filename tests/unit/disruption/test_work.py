"""The work for a change to every Cluster grows with the Clusters, and not with their square.

It is counted in function calls, which do not depend on the machine.
"""

import sys

import pytest

from capi_sync import Store
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.changes import Harm
from capi_sync.disruption.limits import Limits
from capi_sync.disruption.queue import Basis
from capi_sync.disruption.review import Asking
from capi_sync.disruption.upkeep import upkeep
from tests.support.limits import Connections, a_change

CHANGE = a_change("a")
ASKING = Asking(frozenset([CHANGE]))


def cluster(number, **labels):
    metadata = {"name": f"c{number}", "namespace": "fleet", "labels": labels}
    return Cluster.model_validate({"metadata": metadata})


def budget(namespace, **annotations):
    metadata = {"name": "b", "namespace": namespace, "generation": 1, "annotations": annotations}
    spec = {"clusterSelector": {"matchLabels": {"env": "prod"}}, "maxDisruptedNodes": 0}
    return NodeChangeBudget.model_validate({"metadata": metadata, "spec": spec})


def calls(size, others, env):
    """Relabel every Cluster, hold a change in each, and approve it."""
    clusters = Store(cluster(number, env="prod") for number in range(size))
    limits, made = Limits(Budgets("system", clusters, ""), Connections()), 0
    for namespace in ("fleet", *(f"other-{number}" for number in range(others))):
        limits.update(budget(namespace), 0)
    guard = limits.budgets["NodeChangeBudget/fleet/b"]

    def store(**more):
        kept = guard.object.metadata.annotations
        changes = upkeep(limits, guard, 10).annotations
        limits.update(budget("fleet", **{**kept, **changes, **more}), 10)

    def review_all():
        return [node for each in clusters for node in limits.review(each, 10).nodes]

    def count(*_):
        nonlocal made
        made += 1

    for each in clusters:
        queue = limits.connected(each.key, [], lambda _: "n", 0)
        queue.ask("n", ASKING)
        queue.judged({"n": {CHANGE: Harm()}}, Basis({}, set()), 0, 0)
    store()
    sys.setprofile(count)
    try:
        for number in range(size):
            clusters.put(relabelled := cluster(number, env=env, new="label"))
            limits.cluster_changed(relabelled.key, 1, served=True)
        assert (review_all(), guard.held_nodes) == ([], size)
        store(**{"capi-sync.io/approved": f'{{"generation":1,"nodes":{size}}}'})
        review_all()
        store()
        assert review_all() == []  # What is released is judged again.
        for queue in limits.queues.values():
            queue.judged({"n": {CHANGE: Harm()}}, Basis({}, set()), 10, 10)
        assert len(review_all()) == size
    finally:
        sys.setprofile(None)
    return made


@pytest.mark.parametrize("env", ["prod", "typo"])
def test_the_work_is_linear_in_clusters(env):
    assert calls(200, 5, env) < 4.1 * calls(50, 5, env)


def test_the_work_is_linear_in_budgets():
    # The first run fills the cache of parsed annotations.
    _, none, some, many = (calls(20, others, "prod") for others in (0, 0, 25, 100))
    assert many - none < 4.1 * (some - none)
