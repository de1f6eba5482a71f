"""Priority levels and flow schemas for tests, as manifests."""

import json

V1 = "flowcontrol.apiserver.k8s.io/v1"
AUTOUPDATE = "apf.kubernetes.io/autoupdate-spec"


def manifest(kind, name, spec, autoupdate=None):
    metadata = {"name": name} | ({"annotations": {AUTOUPDATE: autoupdate}} if autoupdate else {})
    return {"apiVersion": V1, "kind": kind, "metadata": metadata, "spec": spec}


def exempt_level(shares, lendable=0):
    block = {"nominalConcurrencyShares": shares, "lendablePercent": lendable}
    return manifest("PriorityLevelConfiguration", "exempt", {"type": "Exempt", "exempt": block})


def limited_level(name, shares, lendable=0, *, queues=None, borrowing=None, autoupdate=None):
    queuing = {"type": "Queue", "queuing": {"queues": queues, "handSize": 1}}
    block = {
        "nominalConcurrencyShares": shares,
        "lendablePercent": lendable,
        "borrowingLimitPercent": borrowing,
        "limitResponse": queuing if queues else {"type": "Reject"},
    }
    spec = {"type": "Limited", "limited": block}
    return manifest("PriorityLevelConfiguration", name, spec, autoupdate)


def subject(kind, name, **more):
    return {"kind": kind, kind[0].lower() + kind[1:]: {"name": name, **more}}


def flow_schema(level, precedence, *subjects, name="mine", urls=("*",), autoupdate=None):
    rule = {"subjects": subjects, "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": urls}]}
    spec = {
        "priorityLevelConfiguration": {"name": level},
        "matchingPrecedence": precedence,
        "rules": [rule],
    }
    return manifest("FlowSchema", name, spec, autoupdate)


def as_file(*objects):
    return "\n---\n".join(map(json.dumps, objects))
