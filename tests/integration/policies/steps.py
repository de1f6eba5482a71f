"""What the policy tests do again and again."""

from capi_sync.api.policy import APPROVED_ANNOTATION
from capi_sync.disruption.approval import approval_text
from tests.support.fleet import wait_until_equal
from tests.support.waiting import wait_for

KIND = "NodeLabelPolicy"
GPU, TIER, ZONE = "example.com/gpu", "example.com/tier", "example.com/zone"


def match(**labels):
    return {"matchLabels": labels}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def taint(key, value="v", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def from_field(key, kind, path):
    return {"key": key, "kind": kind, "fieldPath": path}


def source(policy, namespace="fleet"):
    return f"{KIND}/{namespace}/{policy}"


def message(status):
    return status["conditions"][0]["message"]


def counts(status):
    return status["matchedNodes"], status["syncedNodes"], status["conflictedNodes"]


def edit(fleet, policy, **spec):
    return fleet.edit(KIND, policy, {"spec": spec})


def values(fleet, key):
    """The Nodes that have a label, each with its value."""
    nodes = fleet.workload.api.list("Node", selector=key)
    return {node["metadata"]["name"]: node["metadata"]["labels"][key] for node in nodes}


def wait_for_values(fleet, key, wanted):
    wait_until_equal(lambda: values(fleet, key), wanted)


def wait_for_message(fleet, policy, text, reason):
    return wait_for(
        lambda: text in message(status := fleet.wait_for_policy(policy, reason)) and status
    )


def wait_for_hold(fleet, policy, nodes):
    return wait_for_message(fleet, policy, f"{nodes} Node", "ApprovalRequired")


def wait_until_gone(fleet, policy):
    api = fleet.management.api
    wait_for(lambda: policy not in [each["metadata"]["name"] for each in api.list(KIND)])


def approve(fleet, policy, nodes, generation=None):
    text = approval_text(generation or fleet.policy(policy)["metadata"]["generation"], nodes)
    fleet.annotate(KIND, policy, {APPROVED_ANNOTATION: text})


def wait_for_lapse(fleet, policy):
    wait_for(
        lambda: APPROVED_ANNOTATION not in fleet.policy(policy)["metadata"].get("annotations", {})
    )


def lose(fleet, policy):
    """Take a policy away as a restore from an older backup does. The manager must be stopped."""
    fleet.edit(KIND, policy, {"metadata": {"finalizers": None}})
    fleet.delete(KIND, policy)


def status_writes(fleet):
    return [
        event
        for event in fleet.management.audit_log()
        if (event.resource, event.subresource) == ("nodelabelpolicies", "status")
        and event.user_agent.startswith("capi-sync")
    ]
