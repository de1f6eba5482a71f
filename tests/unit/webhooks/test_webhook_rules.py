from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_sync.api.selector import LabelSelector
from capi_sync.controllers.webhooks.machines import meant_domain
from capi_sync.runtime.issuing import Certificates, advance
from capi_sync.sources.policy.overlap import disjoint

START, YEAR, HOSTS = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=365), {"a.b.svc", "::1"}


def test_a_certificate_is_served_only_after_its_authority_is_trusted():
    def step(state, days, trusted=True, hosts=HOSTS):
        stored = Certificates.from_files(state.to_files())
        return advance(stored, hosts, YEAR, START + timedelta(days=days), trusted=trusted)

    first = step(Certificates(), 0)
    assert step(first, 243) == first
    both = step(first, 244)
    assert (both.current, len(both.authorities)) == (first.current, 2)
    assert step(both, 244.001) == step(both, 300, trusted=False) == both
    assert step(both, 244.01).current == step(both, 366, trusted=False).current == both.next
    assert step(step(both, 245), 366).authorities == both.authorities[1:]

    moved = step(step(first, 1, hosts={"c"}), 1, hosts={"c"})
    assert moved.current.serves({"c"}, START)


@pytest.mark.parametrize("name", ["ca.crt", "tls.crt", "tls.key"])
def test_a_damaged_secret_holds_no_certificate(name):
    ours, other = (advance(Certificates(), HOSTS, YEAR, START, trusted=True) for _ in range(2))
    for content in (b"", b"junk", other.to_files()[name]):
        assert Certificates.from_files(ours.to_files() | {name: content}).current is None


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("node.cluster.k8s.io/a", "node.cluster.x-k8s.io"),
        ("nodes.cluster.x-k8s.io/a", "node.cluster.x-k8s.io"),
        ("node.cluster.x-k8s.io.example.com/a", "node.cluster.x-k8s.io"),
        ("node-role.k8s.io/a", "node-role.kubernetes.io"),
        ("noderole.kubernetes.io/a", "node-role.kubernetes.io"),
        ("gpu.node-role.kubernetes.io/a", "node-role.kubernetes.io"),
        ("node-restrictions.kubernetes.io/a", "node-restriction.kubernetes.io"),
        ("cluster.x-k8s.io/cluster-name", None),
        ("aws.cluster.x-k8s.io/a", None),
        ("topology.cluster.x-k8s.io/owned", None),
        ("node.kubernetes.io/exclude-from-external-load-balancers", None),
        ("feature.node.kubernetes.io/a", None),
        ("example.com/a", None),
    ],
)
def test_near_misses(key, meant):
    assert meant_domain("label", key) == meant


expressions = st.builds(
    lambda key, operator, values: (
        {"key": key, "operator": operator} | ({"values": values} if "In" in operator else {})
    ),
    st.sampled_from("ab"),
    st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"]),
    st.lists(st.sampled_from("12"), min_size=1),
)
selectors = st.lists(expressions, max_size=3).map(
    lambda items: LabelSelector.model_validate({"matchExpressions": items})
)


@given(selectors, selectors)
def test_selectors_are_disjoint_exactly_when_no_labels_match_both(one, other):
    values = [None, "1", "2", "3"]
    every = [{k: v for k, v in (("a", a), ("b", b)) if v} for a in values for b in values]
    assert disjoint(one, other) == all(one.unmet(each) or other.unmet(each) for each in every)
