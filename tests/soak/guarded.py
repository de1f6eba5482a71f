"""The soak with budgets, two shards and leader election, and someone who approves what is held."""

import json
import time
from collections import defaultdict
from datetime import datetime

from tests.soak.run import Soak
from tests.soak.witness import RECORD
from tests.support.process import capi_sync

LIMIT, BATCH, INTERVAL = 3, 2, 1
BUDGET = "NodeChangeBudget/fleet/all"
ELECTED = (
    "--leader-elect",
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=1s",
)


class GuardedSoak(Soak):
    roles = (ELECTED, ELECTED, (*ELECTED, "--shard=b"))
    rollout = {"batchSize": BATCH + 1, "interval": f"{INTERVAL}s"}  # noqa: RUF012

    def prepare(self):
        self.ceilings, self._approved_at = [], []
        self._fleet = fleet = self.world.management
        fleet.label("Cluster", "birch", {"capi-sync.io/shard": "b"})
        fleet.apply_budget("all", maxDisruptedNodes=LIMIT, batchSize=BATCH, interval=f"{INTERVAL}s")

    def attend(self):
        super().attend()
        if "hold" in self._fleet.budget("all").get("status", {}):
            kubeconfig = f"--kubeconfig={self._fleet.management.kubeconfig}"
            began = time.time()
            result = capi_sync("approve", "--budget", "fleet/all", "--yes", "-ojson", kubeconfig)
            if result.stdout and (answer := json.loads(result.stdout))["approved"]:
                self.ceilings.append(answer["nodes"])
                self._approved_at.append(began)
                self.world.note(f"approved {answer['change']}")

    def settle(self):
        super().settle()
        approvals = defaultdict(set)
        for name, witness in self.world.witnesses.items():
            alive = {
                n["metadata"]["uid"] for n in self.world.fleets[name].workload.api.list("Node")
            }
            # A restart forgets the Nodes that have been deleted.
            found = [each for each in witness.disruptions if each[0]["metadata"]["uid"] in alive]
            self._judge(found, self.lower[name].requests("patch", "nodes"), approvals)
        assert len(approvals) <= len(self.ceilings), "an approval was used that nobody gave"
        assert all(len(nodes) <= max(self.ceilings) for nodes in approvals.values())

    def _is_late(self, node, record):
        """A Node that joined after an edit goes with its approval, and does not name that."""
        born = datetime.fromisoformat(node["metadata"]["creationTimestamp"]).timestamp() + 1
        marks = json.loads(record)["budgets"]
        at = datetime.fromisoformat(marks[BUDGET]["at"]).timestamp()
        for name in (name for name, mark in marks.items() if mark["at"] == marks[BUDGET]["at"]):
            edits = [each for each in self.world.edited_at[name.rpartition("/")[2]] if each < at]
            if edits and edits[-1] < born and any(edits[-1] < e < at for e in self._approved_at):
                return True
        return False

    def _judge(self, disruptions, requests, approvals):
        """Each disruption took effect between its first request and the watch's report of it."""
        spans = []
        for node, seen, goes_back in disruptions:
            name, text = node["metadata"]["name"], node["metadata"]["annotations"].get(RECORD, "{}")
            mark = json.loads(text).get("budgets", {}).get(BUDGET)
            if goes_back and not mark:
                continue
            assert mark, f"{name} was disrupted without a record"
            sent = min(r.time for r in requests if r.name == name and mark["at"].encode() in r.body)
            # A Node that goes back needs no place. Its write dates the old mark by the old reply.
            age = time.time() - datetime.fromisoformat(mark["at"]).timestamp()
            sent = min(sent, time.monotonic() - age)
            spans.append((sent, seen, name, "approval" in mark or self._is_late(node, text)))
            if "approval" in mark:
                approvals[mark["approval"]].add(name)
        for start, *_ in spans:
            later = [each for each in spans if each[0] >= start]
            batch = {name for _, seen, name, _ in later if seen < start + INTERVAL}
            assert len(batch) <= BATCH, f"past the batch: {batch}"
            window = {name for _, seen, name, given in later if seen < start + 600 and not given}
            assert len(window) <= LIMIT, f"past the limit: {window}"
