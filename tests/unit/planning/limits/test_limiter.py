"""Holds and approvals, on supplied time."""

import pytest

from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import APPROVED_ANNOTATION, NodeLabelPolicy
from capi_sync.api.policy_status import Hold
from capi_sync.planning.limits.limiter import LONGEST_BURST, QUIET, Limiter, approval_text
from capi_sync.planning.limits.rollout import WINDOW
from capi_sync.planning.policy_status import PolicyNodeStatus, Progress
from capi_sync.planning.summary import ClusterReport
from tests.support.fleet import a_policy

EU, US = ObjectKey("fleet", "eu"), ObjectKey("fleet", "us")


def policy(limit=2, approved=None, status=None):
    obj = a_policy("gpu", rollout={"maxDisruptedNodes": limit})
    annotations = {} if approved is None else {APPROVED_ANNOTATION: approved}
    obj["metadata"] |= {"generation": 2, "annotations": annotations}
    return NodeLabelPolicy.model_validate(obj | {"status": status})


def waiting(nodes, cluster=EU, **options):
    status = PolicyNodeStatus(True, True, Progress.PENDING, disrupts=True)
    return ClusterReport(cluster, dict.fromkeys(nodes, status), **options)


def granted(limiter, obj, *reports, now=0):
    """The Nodes that are let through once the burst is over."""
    reviews = [limiter.review(obj, reports, now + wait) for wait in (0, QUIET)]
    return "".join(node for review in reviews for _, node in review.granted)


def test_a_burst_is_counted_whole_before_any_node_goes():
    obj = policy()
    limiter = Limiter(obj, 0)
    for step, nodes in enumerate(["a", "ab", "abc"]):
        assert limiter.review(obj, [waiting(nodes)], step * QUIET * 0.8).granted == []
    assert limiter.hold == Hold(nodes=3, clusters=("fleet/eu",))


def test_an_endless_burst_does_not_stop_a_change_within_the_limit():
    obj = policy(limit=100)
    limiter, step = Limiter(obj, 0), QUIET / 2
    steps = range(int(LONGEST_BURST / step) + 1)
    reviews = [limiter.review(obj, [waiting(map(str, range(n + 1)))], n * step) for n in steps]
    assert [bool(review.granted) for review in reviews[-2:]] == [False, True]


def test_the_limit_is_per_cluster_and_an_undecided_one_waits_alone():
    obj = policy()
    assert granted(Limiter(obj, 0), obj, waiting("ab"), waiting("cd", US)) == "abcd"
    assert granted(Limiter(obj, 0), obj, waiting("ab", decided=False), waiting("c", US)) == "c"


def test_a_hold_covers_every_cluster_and_lasts_until_nothing_is_pending():
    obj = policy()
    limiter = Limiter(obj, 0)
    assert granted(limiter, obj, waiting("abc"), waiting("d", US)) == ""
    assert granted(limiter, policy(limit=9), waiting("a"), now=2 * WINDOW) == ""
    granted(limiter, obj, ClusterReport(EU, unreachable=True), now=3 * WINDOW)
    assert limiter.hold == Hold(nodes=1, clusters=("fleet/eu",))
    granted(limiter, obj, waiting(""), now=4 * WINDOW)
    assert limiter.hold is None


def test_a_hold_and_a_half_used_approval_are_read_back_from_status():
    held = policy(status={"hold": {"nodes": 1, "clusters": ["fleet/eu"]}})
    assert granted(Limiter(held, 0), held, waiting("a")) == ""
    used = {"approval": {"generation": 2, "nodes": 5, "disruptedNodes": 2}}
    obj = policy(approved=approval_text(2, 5), status=used)
    assert granted(Limiter(obj, 0), obj, waiting("abc")) == "abc"
    assert granted(Limiter(obj, 0), obj, waiting("abcd")) == ""


@pytest.mark.parametrize("text", ["", "yes", "{}", approval_text(1, 9), approval_text(2, 2)])
def test_an_approval_that_does_not_fit_lapses(text):
    obj = policy(approved=text)
    limiter = Limiter(obj, 0)
    assert limiter.review(obj, [waiting("abc")], 0).lapsed
    assert limiter.hold is not None


def test_a_spent_approval_is_not_adopted_again_while_its_annotation_lingers():
    obj = policy(approved=approval_text(2, 3))
    limiter = Limiter(obj, 0)
    for node in granted(limiter, obj, waiting("abc")):
        limiter.disrupted(EU, node, 1)
    assert granted(limiter, obj, waiting("def"), now=2) == ""

    # The same words, given anew, are a new approval.
    granted(limiter, policy(), waiting("def"), now=3)
    assert granted(limiter, obj, waiting("def"), now=4) == "def"
