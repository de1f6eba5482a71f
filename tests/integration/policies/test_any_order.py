"""For random sources, foreign keys and orders of events, against a real API server."""

import asyncio
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from capi_sync.api.cluster_api import Cluster, Machine
from capi_sync.api.core import Node
from capi_sync.api.meta import ObjectKey
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.decision.context import NodeContext, Workload
from capi_sync.decision.keys import Key, value_on
from capi_sync.decision.ledger import read_ledger
from capi_sync.decision.node_plan import plan_node
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.decision.requests import requests_for
from capi_sync.fleet import fleet as product
from capi_sync.fleet.writer import Search, write
from capi_sync.settings import Settings
from capi_sync.sources.policy.prepared import EffectiveMode, prepare
from capi_sync.sources.policy.values.providers import Providers
from tests.support.clients import connect
from tests.support.fleet import POOL, RACK, Fleet, a_policy

CLUSTER = Cluster.model_validate({"metadata": {"name": "orchard", "namespace": "fleet"}})
TYPES = ("label", "annotation", "taint")
FREE = (POOL, RACK)
"""Any source may want these, and no other writer has them."""
DISPUTED = "example.com/disputed"
"""Another writer may have had this first, and only Report policies want it."""
FOREIGN = "node.cluster.x-k8s.io/foreign"
"""Another writer sets this at any time, and no source wants it."""
VALUES = st.sampled_from(["1", "2", ""])


def key_sets(*names):
    """By type, some of these names with their values."""
    return st.fixed_dictionaries(
        dict.fromkeys(TYPES, st.dictionaries(st.sampled_from(names), VALUES))
    )


def taints(keys, **more):
    return [
        {"key": k, "value": v, "effect": "NoSchedule", **more} for k, v in keys["taint"].items()
    ]


@st.composite
def machines(draw):
    keys = draw(key_sets(*FREE))
    labels = keys["label"] | {"size": draw(VALUES)}
    metadata = {"name": "m", "namespace": "fleet", "annotations": keys["annotation"]}
    spec = {"clusterName": "orchard", "taints": taints(keys, propagation="Always")}
    return Machine.model_validate({"metadata": metadata | {"labels": labels}, "spec": spec})


@st.composite
def policies(draw, name):
    force = draw(st.booleans())
    keys = draw(key_sets(*FREE) if force else key_sets(*FREE, DISPUTED))
    spec = {
        "labels": keys["label"],
        "annotations": keys["annotation"],
        "taints": taints(keys),
        "priority": draw(st.integers(0, 1)),
        "conflictPolicy": "Force" if force else "Report",
        "machineSelector": draw(st.sampled_from([None, None, {"matchLabels": {"size": "1"}}])),
    }
    obj = NodeLabelPolicy.model_validate(a_policy(name, **spec))
    mode = draw(st.sampled_from([EffectiveMode.ENFORCE] * 3 + [EffectiveMode.DELETE]))
    return prepare(obj, mode, ProtectedKeys(), Providers(Settings()))


@st.composite
def histories(draw):
    """Each writer's versions in turn, and two ways in which they may interleave."""
    writers = {"machine": machines(), "foreign": key_sets(FOREIGN)}
    writers |= {name: policies(name) for name in "abc"}
    versions = {
        writer: draw(st.lists(version, min_size=1, max_size=2))
        for writer, version in writers.items()
    }
    turns = [writer for writer, each in versions.items() for _ in each]
    return versions, [draw(st.permutations(turns)) for _ in range(2)]


class Replay:
    def __init__(self, fleet, client, name, disputed):
        self.fleet, self.client, self.name = fleet, client, name
        self.machine, self.planner = None, product.Fleet(Settings())
        self.foreign = {}
        fleet.add_node(name, disputed["label"], disputed["annotation"], taints=taints(disputed))
        self._expect(DISPUTED, disputed, absent=False)

    def _expect(self, name, keys, *, absent):
        for key_type, values in keys.items():
            if absent or name in values:
                key = Key(key_type, f"{name}:NoSchedule" if key_type == "taint" else name)
                self.foreign[key] = values.get(name)

    def happen(self, writer, version):
        if writer == "machine":
            self.machine = version
        elif writer == "foreign":
            metadata = {f"{each}s": {FOREIGN: version[each].get(FOREIGN)} for each in TYPES[:2]}
            rest = [t for t in self.fleet.node(self.name)["spec"]["taints"] if t["key"] != FOREIGN]
            patch = {"metadata": metadata, "spec": {"taints": rest + taints(version)}}
            self.fleet.edit_node(self.name, patch)
            self._expect(FOREIGN, version, absent=True)
        else:
            self.planner.policies.put(version)

    def _requests(self, node):
        context = NodeContext(CLUSTER, Workload(), node, self.machine)
        plan = plan_node(self.planner.sources, context, read_ledger(node))
        return requests_for(plan.decision)

    async def reconcile(self):
        versions = [await self.client.get(Node, ObjectKey("", self.name))]
        requests = self._requests(versions[0])
        await write(
            self.client, versions[0], requests, lambda node, _: versions.append(node), Search()
        )
        for node in versions:
            assert {key: value_on(node, key) for key in self.foreign} == self.foreign
        node = versions[-1]
        assert self._requests(node) == [], "a second pass writes"
        on_node = {taint.id: taint.value for taint in node.spec.taints}
        return node.metadata.labels, node.metadata.annotations, on_node


def test_order_does_not_matter_a_second_pass_is_free_and_foreign_keys_stay(workload):
    fleet, names = Fleet(None, workload), (f"node-{number}" for number in count())

    async def check(client, history, disputed):
        versions, orders = history
        direct = Replay(fleet, client, next(names), disputed)
        for writer, each in versions.items():
            direct.happen(writer, each[-1])
        expected = await direct.reconcile()
        for order in orders:
            replay = Replay(fleet, client, next(names), disputed)
            remaining = {writer: iter(each) for writer, each in versions.items()}
            for writer in order:
                replay.happen(writer, next(remaining[writer]))
                result = await replay.reconcile()
            assert result == expected

    @settings(max_examples=20)
    @given(histories(), key_sets(DISPUTED))
    def holds(history, disputed):
        async def connected():
            async with connect(workload.kubeconfig) as client:
                await check(client, history, disputed)

        asyncio.run(connected())

    holds()
