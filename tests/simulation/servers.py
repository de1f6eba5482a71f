"""The model's objects as the manager reads them, and what its requests do to them."""

import json
from datetime import UTC, datetime
from itertools import count

from capi_sync import Store
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster, Machine
from capi_sync.api.core import Node
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.decision.context import Workload
from capi_sync.decision.requests import Apply
from capi_sync.fleet.fleet import Fleet
from capi_sync.settings import Settings
from tests.simulation.model import KEYS, LABELS, POOL, TAINTS, change_of

SETTINGS = Settings()
START = 1_800_000_000.0


def _time(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _keys(keys):
    taints = [(*key.split(":"), value) for key, value in keys.items() if key in TAINTS]
    return (
        {key: value for key, value in keys.items() if key in LABELS},
        [{"key": key, "effect": effect, "value": value} for key, effect, value in taints],
    )


class Servers:
    def __init__(self, model):
        self.model, self.now, self._serial = model, START, count(1)
        self.fleet, self.workloads, self.clusters = Fleet(SETTINGS), {}, {}
        for kind in (*self.fleet.kinds, NodeChangeBudget):
            self.fleet.inventory.stores[kind] = Store()
        self.fleet.policy_source.writing = True
        self.fleet.load()
        self.nodes, self.objects = {}, {}
        self.stored = {}
        """By guard, the fields that users and managers write besides the spec."""
        self._uids, self._owners = {}, {}

    def _put(self, kind, name, body, **metadata):
        metadata = {"uid": name, "resourceVersion": str(next(self._serial))} | metadata
        body = {"metadata": {"name": name, "namespace": "fleet", **metadata}, **body}
        obj, store = kind.model_validate_json(json.dumps(body)), self.fleet.inventory.of(kind)
        old = store.get(obj.key)
        store.put(obj)
        if kind is not NodeChangeBudget:
            self.fleet.changed([old, obj] if old else [obj])
        return obj

    def put_cluster(self, name, shard):
        labels = {"capi-sync.io/shard": shard} if shard else {}
        self.clusters[name] = self._put(Cluster, name, {"spec": {}}, labels=labels)
        self.workloads.setdefault(name, Workload(Store()))

    def put_machine(self, host):
        labels = {"role": host.role} | ({POOL: host.pool} if host.pool else {})
        spec = {"clusterName": host.cluster, "providerID": f"id://{host.name}"}
        self._put(Machine, host.name, {"spec": spec}, labels=labels)

    def create_guard(self, guard):
        """Also what `clusterctl move` does: the annotations are all that it keeps."""
        annotations = self.stored.get(guard, {}).get("annotations", {})
        uid = f"uid-{next(self._serial)}"
        self.stored[guard] = {"uid": uid, "generation": 1, "annotations": annotations}
        self.fleet.policy_source.uninstalling[uid] = False

    def put_guard(self, guard):
        terms = {"maxDisruptedNodes": guard.limit, "batchSize": guard.batch}
        terms = {name: value for name, value in terms.items() if value is not None}
        terms |= {"interval": f"{guard.interval}s"} if guard.batch else {}
        metadata, kind, spec = dict(self.stored[guard]), NodeChangeBudget, terms
        if guard.keys is not None:
            kind, (labels, taints) = NodeLabelPolicy, _keys(guard.keys)
            spec = {"labels": labels, "taints": taints, "rollout": terms}
            spec |= {"priority": guard.priority, "conflictPolicy": "Force"}
            spec |= {"machineSelector": {"matchLabels": {"role": guard.role}}} if guard.role else {}
            metadata |= {
                "creationTimestamp": _time(START),
                "finalizers": ["capi-sync.io/node-keys"],
            }
            metadata |= {"deletionTimestamp": _time(START)} if guard.deleted else {}
        body = {"spec": spec | {"clusterSelector": {}}, "status": metadata.pop("status", None)}
        self.objects[guard] = self._put(kind, guard.name.rpartition("/")[2], body, **metadata)

    def create_node(self, host):
        """No manager owns what a restored Node brings along."""
        self._uids[host], self._owners[host] = f"uid-{next(self._serial)}", {}
        return self.put_node(host)

    def delete_node(self, host):
        node = self.nodes.pop(host)
        self.workloads[host.cluster].nodes.remove(node.key)
        return node

    def put_node(self, host):
        (labels, taints), entries = _keys(host.keys), {}
        for key, writer in self._owners[host].items():
            fields = entries.setdefault(writer, {})
            if key == "taints":
                fields["f:spec"] = {"f:taints": {}}
            else:
                part = "f:labels" if key in LABELS else "f:annotations"
                fields.setdefault("f:metadata", {}).setdefault(part, {})[f"f:{key}"] = {}
        metadata = {
            "name": host.name,
            "uid": self._uids[host],
            "resourceVersion": str(next(self._serial)),
            "creationTimestamp": _time(host.born),
            "labels": labels,
            "annotations": host.annotations,
            "managedFields": [
                {"manager": manager, "operation": operation, "fieldsV1": fields}
                for (manager, operation), fields in entries.items()
            ],
        }
        body = {"metadata": metadata, "spec": {"providerID": f"id://{host.name}", "taints": taints}}
        self.nodes[host] = node = Node.model_validate_json(json.dumps(body))
        self.workloads[host.cluster].nodes.put(node)
        return node

    def edit_node(self, host, values, writer):
        for key, value in values.items():
            field = host.keys if key in KEYS else host.annotations
            owned = "taints" if key in TAINTS else key
            field.pop(key, None)
            self._owners[host].pop(owned, None)
            if value is not None:
                field[key] = value
            if value is not None or key in TAINTS:
                self._owners[host][owned] = writer

    def attempt(self, host, request):
        values = {key.name: value for key, value in request.values.items() if key.name in KEYS}
        if any(change_of(key, host.keys.get(key), new) for key, new in values.items()):
            self.model.attempted(host, self._uids[host], self.now)

    def carry_out(self, host, request, *, altered):
        """Return the keys to which admission gave back their old values."""
        values = {key.name: value for key, value in request.values.items()}
        writer = "capi-sync", "Apply" if isinstance(request, Apply) else "Update"
        if isinstance(request, Apply):
            ours = [key for key, owner in self._owners[host].items() if owner == writer]
            values = dict.fromkeys(ours) | {key.name: v for key, v in request.owned.items()}
        changes = {k: v for k, v in values.items() if k in KEYS and v != host.keys.get(k)}
        undone = {key: host.keys.get(key) for key, new in changes.items() if altered and new}
        landed = {key: new for key, new in changes.items() if key not in undone}
        record = (host.annotations | values).get("capi-sync.io/disrupted")
        self.model.landed(host, landed, record, self.now)
        # A write that was exempt is still exempt when it is tried again.
        host.undone |= {k for k in undone if self.model.charged(host, k, changes[k], self.now)[1]}

        self.edit_node(host, values, writer)
        for key, old in undone.items():
            del host.keys[key]
            host.keys |= {key: old} if old else {}
        for key, new in landed.items():
            host.written[key] = new
            host.undone.discard(key)
            host.unproven.discard(key)
        return {key for key in request.values if key.name in undone}
