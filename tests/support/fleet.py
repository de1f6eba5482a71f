"""A Cluster in a management plane, with its Nodes in a workload plane."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from envtest import ApiError
from tests.support.process import let_reconciles_end
from tests.support.waiting import wait_for

POOL = "node.cluster.x-k8s.io/pool"
RACK = "node.cluster.x-k8s.io/rack"
SYSTEM = "capi-sync-system"
GATE = {"key": "capi-sync.io/uninitialized", "effect": "NoSchedule"}
_WRITES = ("create", "update", "patch", "delete")


class Fleet:
    def __init__(self, management, workload, capi="v1beta2", name="orchard", namespace="fleet"):
        self.management, self.workload = management, workload
        self.capi, self.name, self.namespace = capi, name, namespace
        self.key = f"{namespace}/{name}"

    def create_namespaces(self):
        for namespace in (self.namespace, SYSTEM):
            with suppress(ApiError):
                self.management.api.create(
                    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
                )

    def create(self, *, labels=None, secret=True, initialized=True):
        self.create_namespaces()
        # The Secret first, or a running manager may find it missing and record an Event.
        if secret:
            self.set_kubeconfig(self.workload.kubeconfig.read_text())
        self.add("Cluster", self.name, {"paused": False}, labels=labels)
        if initialized:
            self.initialize()
        return self

    def initialize(self):
        """Say, as Cluster API would, that the control plane has come up."""
        status = {"initialization": {"controlPlaneInitialized": True}}
        if self.capi == "v1beta1":
            status = {"controlPlaneReady": True}
        self.edit("Cluster", self.name, {"status": status}, subresource="status")

    def set_kubeconfig(self, text, key="value"):
        self.management.api.apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": f"{self.name}-kubeconfig", "namespace": self.namespace},
                "data": {key: base64.b64encode(text.encode()).decode()},
            }
        )

    def add(self, kind, name, spec, labels=None, annotations=None, **metadata):
        metadata |= {"labels": labels or {}, "annotations": annotations or {}}
        return self.management.api.create(
            {
                "apiVersion": f"cluster.x-k8s.io/{self.capi}",
                "kind": kind,
                "metadata": {"name": name, "namespace": self.namespace, **metadata},
                "spec": spec,
            }
        )

    def edit(self, kind, name, patch, **options):
        return self.management.api.patch(kind, name, patch, self.namespace, **options)

    def label(self, kind, name, labels):
        return self.edit(kind, name, {"metadata": {"labels": labels}})

    def annotate(self, kind, name, annotations):
        return self.edit(kind, name, {"metadata": {"annotations": annotations}})

    def delete(self, kind, name):
        self.management.api.delete(kind, name, self.namespace)

    def each(self, add, names):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, names))

    def provider_id(self, name):
        return f"example://{self.name}/{name}"

    def _machine_spec(self):
        reference = {"kind": "ExampleMachine", "name": "example"}
        if self.capi == "v1beta1":
            reference["apiVersion"] = "infrastructure.example.com/v1"
        else:
            reference["apiGroup"] = "infrastructure.example.com"
        return {
            "clusterName": self.name,
            "bootstrap": {"dataSecretName": "bootstrap"},
            "infrastructureRef": reference,
        }

    def add_machine(self, name, labels=None, annotations=None, *, deployment=None, **spec):
        """Add a Machine that matches the Node of the same name."""
        if deployment:
            labels = {"cluster.x-k8s.io/deployment-name": deployment, **(labels or {})}
        spec = self._machine_spec() | {"providerID": self.provider_id(name)} | spec
        spec = {field: value for field, value in spec.items() if value is not None}
        return self.add("Machine", name, spec, labels, annotations)

    def _template(self, labels, annotations, **spec):
        metadata = {"labels": {"group": "any", **(labels or {})}, "annotations": annotations or {}}
        return {"metadata": metadata, "spec": self._machine_spec() | spec}

    def add_deployment(self, name, labels=None, annotations=None, **machine_spec):
        spec = {
            "clusterName": self.name,
            "replicas": 0,
            "selector": {"matchLabels": {"group": "any"}},
            "template": self._template(labels, annotations, **machine_spec),
        }
        return self.add("MachineDeployment", name, spec)

    def add_pool(self, name, labels, nodes=()):
        spec = {
            "clusterName": self.name,
            "providerIDList": [self.provider_id(node) for node in nodes],
            "template": self._template(labels, None),
        }
        return self.add("MachinePool", name, spec)

    def label_template(self, name, labels, kind="MachineDeployment"):
        self.edit(kind, name, {"spec": {"template": {"metadata": {"labels": labels}}}})

    def apply_policy(self, name, namespace=None, **spec):
        return self.management.api.apply(a_policy(name, namespace or self.namespace, **spec))

    def apply_budget(self, name, namespace=None, **spec):
        return self.management.api.apply(a_budget(name, namespace or self.namespace, **spec))

    def budget(self, name, namespace=None):
        return self.management.api.get("NodeChangeBudget", name, namespace or self.namespace)

    def policy(self, name, namespace=None):
        return self.management.api.get("NodeLabelPolicy", name, namespace or self.namespace)

    def wait_for_policy(self, name, reason="Synced", namespace=None):
        return _wait_for_reason(lambda: self.policy(name, namespace), reason)

    def wait_for_budget(self, name, reason="Enforced", namespace=None):
        return _wait_for_reason(lambda: self.budget(name, namespace), reason)

    def add_node(self, name, labels=None, annotations=None, *, status=None, **spec):
        spec = {"providerID": self.provider_id(name)} | spec
        metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}
        return self.workload.api.create(node | {"status": status or {}}, manager="kubelet")

    def add_daemon_set(self, name, node_selector):
        pod = {"nodeSelector": node_selector, "containers": [{"name": name, "image": name}]}
        spec = {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        }
        self.workload.api.create(
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}
        )

    def add_pair(self, name, labels=None, **machine):
        self.add_node(name, {"kubernetes.io/hostname": name})
        self.add_machine(name, labels, **machine)

    def node(self, name):
        return self.workload.api.get("Node", name)

    def edit_node(self, name, patch, manager="kubectl-label", **options):
        return self.workload.api.patch("Node", name, patch, manager=manager, **options)

    def label_node(self, name, labels, manager="kubectl-label"):
        return self.edit_node(name, {"metadata": {"labels": labels}}, manager)

    def annotate_node(self, name, annotations):
        return self.edit_node(name, {"metadata": {"annotations": annotations}}, "kubectl-annotate")

    def labels(self, name):
        return labels_of(self.node(name))

    def annotations(self, name):
        return self.node(name)["metadata"].get("annotations", {})

    def taints(self, name):
        return taints_of(self.node(name))

    def ledger(self, name, annotation="applied"):
        text = self.annotations(name).get(f"capi-sync.io/{annotation}")
        return json.loads(text)["sources"] if text else {}

    def owners(self, name, label):
        return {
            (entry["manager"], entry["operation"])
            for entry in self.node(name)["metadata"].get("managedFields", [])
            if f"f:{label}" in entry["fieldsV1"].get("f:metadata", {}).get("f:labels", {})
        }

    def wait_for_labels(self, name, wanted):
        """Wait until each label has its value, or is absent for None."""
        wait_until_equal(lambda: {key: self.labels(name).get(key) for key in wanted}, wanted)

    def wait_for_taints(self, name, wanted):
        wait_until_equal(lambda: self.taints(name), wanted)

    def node_writes(self):
        return [
            event
            for event in self.workload.audit_log()
            if event.resource == "nodes"
            and event.verb in _WRITES
            and event.user_agent.startswith("capi-sync")
        ]

    @contextmanager
    def no_writes(self, name=None):
        with self.counting_writes() as writes:
            yield
        unwanted = [write for write in writes if name in (None, write.name)]
        assert not unwanted, unwanted

    @contextmanager
    def counting_writes(self):
        """Yields a list, which has the block's writes to Nodes once the block has ended."""
        # A test may see a Node's labels while its reconcile is still writing its taints. That
        # write belongs to the step in which the reconcile began, so both ends wait for it.
        let_reconciles_end()
        began, writes = datetime.now(UTC), []
        yield writes
        let_reconciles_end()
        writes += [write for write in self.node_writes() if write.time >= began]

    def wait_for_event(self, reason, plane=None):
        def found():
            events = (plane or self.management).api.list("events.k8s.io/v1/Event")
            return [event for event in events if event["reason"] == reason]

        return wait_for(found, message=f"an Event with reason {reason}")[0]


def a_policy(name, namespace="fleet", **spec):
    return {
        "apiVersion": "capi-sync.io/v1alpha1",
        "kind": "NodeLabelPolicy",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"clusterSelector": {}, **spec},
    }


def a_budget(name, namespace="fleet", **spec):
    return a_policy(name, namespace, **spec) | {"kind": "NodeChangeBudget"}


def _wait_for_reason(read, reason):
    """Wait until Ready has this reason for the current generation, and return the status."""

    def reached():
        obj = read()
        status = obj.get("status", {})
        assert status.get("observedGeneration") == obj["metadata"]["generation"], status
        assert status["conditions"][0]["reason"] == reason, status
        return status

    return wait_for(reached)


def labels_of(node):
    return node["metadata"].get("labels", {})


def taints_of(node):
    """A Node's taints as {"key:Effect": value}, without the one that admission adds."""
    return {
        f"{taint['key']}:{taint['effect']}": taint.get("value", "")
        for taint in node["spec"].get("taints", [])
        if taint["key"] != "node.kubernetes.io/not-ready"
    }


def wait_until_equal(read, wanted, timeout=30):
    def equal():
        found = read()
        assert found == wanted, f"wanted {wanted}, found {found}"
        return True

    wait_for(equal, timeout=timeout)
