"""Watches a cluster's Nodes, and judges every change that the soak did not make itself."""

import json
import time
from contextlib import contextmanager

from tests.soak.model import OURS
from tests.support.fleet import labels_of, taints_of

RECORD = "capi-sync.io/disrupted"


def keys_on(node):
    annotations = node["metadata"].get("annotations", {})
    notes = {f"@{key}": value for key, value in annotations.items() if "capi-sync.io/" not in key}
    return labels_of(node) | taints_of(node) | notes


def ours_on(node):
    return {key: value for key, value in keys_on(node).items() if key in OURS}


class Timed(list):
    def append(self, event):
        super().append((*event, time.monotonic()))


class Witness:
    def __init__(self, api):
        self.disruptions = []
        """Each Node as it was after losing one of our values, when, and whether it went back."""
        self._earlier = {}
        """By Node and key, the value before the present one."""
        self._api = api
        self._own_versions = set()
        self._nodes = {node["metadata"]["name"]: node for node in api.list("Node")}
        self._events = []
        self._open()

    def _open(self):
        self._watch = self._api.watch("Node")
        self._watch.events = Timed()
        self._watch.__enter__()

    def close(self, error=None):
        self._watch.__exit__(error)
        self._events += self._watch.events

    @contextmanager
    def away(self):
        """Nothing may write to a Node meanwhile."""
        self.close()
        yield
        self._open()

    def did(self, node):
        self._own_versions.add(node["metadata"]["resourceVersion"])

    def judge(self, always_wanted):
        """`always_wanted` has each Node's keys that have been wanted since the last judgement."""
        with self.away():
            events, self._events = self._events, []
        for kind, node, seen in events:
            name = node["metadata"]["name"]
            old, self._nodes[name] = self._nodes.get(name), node
            if kind == "DELETED" or node["metadata"]["resourceVersion"] in self._own_versions:
                continue
            assert kind != "ADDED", f"Node {name} was created"
            before, after = keys_on(old), keys_on(node)
            lost = (before.keys() - after.keys()) & always_wanted[name]
            assert not lost, f"a wanted key went: {lost} on {name}"
            foreign = {key for key, _ in before.items() ^ after.items()} - OURS
            assert not foreign, f"another writer's key changed: {foreign} on {name}"
            if lost := before.items() - after.items():
                self.disruptions.append((node, seen, self._goes_back(old, lost, after)))
            changed = {key for key, _ in before.items() ^ after.items()}
            self._earlier |= {(node["metadata"]["uid"], key): before.get(key) for key in changed}
        return len(events)

    def _goes_back(self, old, lost, after):
        """Whether all that it loses came with an unfinished change, and gives way to what was."""
        record = json.loads(old["metadata"].get("annotations", {}).get(RECORD, "{}"))
        uid, unknown = old["metadata"]["uid"], object()
        return all(
            "before" in record and self._earlier.get((uid, key), unknown) == after.get(key)
            for key, _ in lost
        )
