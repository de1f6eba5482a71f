"""Admission in a workload cluster refuses or alters some of our keys."""

import base64
import itertools
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonpatch
import pytest

from envtest import ApiError
from tests.integration.policies.steps import edit, message, source, taint, wait_for_message
from tests.support.fleet import GATE, POOL, RACK, labels_of, taints_of, wait_until_equal
from tests.support.process import capi_sync
from tests.support.sizes import heavy
from tests.support.waiting import wait_for

RESERVED, TEAM = "example.com/reserved", "example.com/team"
GROUP = "admissionregistration.k8s.io/v1"
NODES = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}


def wait_for_admission(fleet, refuses):
    """The API server takes a moment to act on a new policy."""

    def probe():
        try:
            path, patch = (
                "/api/v1/nodes/probe?dryRun=All",
                {"metadata": {"labels": {RESERVED: "1"}}},
            )
            headers = {"Content-Type": "application/merge-patch+json"}
            fleet.workload.api.request("PATCH", path, patch, headers=headers)
        except ApiError:
            return refuses
        return not refuses

    wait_for(probe)


def reserve_label(fleet):
    expression = f"!has(object.metadata.labels) || !('{RESERVED}' in object.metadata.labels)"
    rule = {
        "expression": expression,
        "message": "it belongs to the provider",
        "reason": "Forbidden",
    }
    for kind, spec in {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [NODES]},
            "validations": [rule],
        },
        "ValidatingAdmissionPolicyBinding": {
            "policyName": "reserved",
            "validationActions": ["Deny"],
        },
    }.items():
        obj = {"apiVersion": GROUP, "kind": kind, "metadata": {"name": "reserved"}, "spec": spec}
        fleet.workload.api.create(obj)
    fleet.add_node("probe")
    wait_for_admission(fleet, refuses=True)
    fleet.workload.api.delete("Node", "probe")


@contextmanager
def webhook(fleet, kind, answer):
    """`answer` takes the old and the new Node, and returns fields of the AdmissionResponse.

    It yields a list, which gets the new Node of each request that is no dry run.
    """
    meant = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            meant.extend([] if request["dryRun"] else [request["object"]])
            fields = answer(request["oldObject"], request["object"]) or {}
            review["response"] = {"uid": request["uid"], "allowed": True, **fields}
            body = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    certificates, tls = fleet.workload.webhook_cert_dir, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        hook = {
            "name": "nodes.example.com",
            "rules": [NODES | {"resources": ["nodes", "nodes/status"]}],
            "clientConfig": {"service": {"name": "any", "namespace": "default", "path": "/"}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        configuration = {
            "apiVersion": GROUP,
            "kind": f"{kind}WebhookConfiguration",
            "webhooks": [hook],
        }
        configuration["metadata"] = {"name": "nodes"}
        fleet.workload.install_webhooks(configuration, port=server.server_address[1])
        try:
            yield meant
        finally:
            server.shutdown()


def deny(code):
    """The message names no key, so only trying can find it."""
    return {"allowed": False, "status": {"code": code, "message": "not here"}}


def test_a_label_that_a_policy_of_the_cluster_refuses_holds_up_no_other(fleet, run):
    if tuple(map(int, fleet.workload.version.split(".")[:2])) < (1, 30):
        pytest.skip("ValidatingAdmissionPolicy is generally available from Kubernetes 1.30")
    reserve_label(fleet)
    fleet.apply_policy("reserved", labels={RESERVED: "1", TEAM: "db"})
    manager = run()
    fleet.add_machine("a", {POOL: "db"})
    fleet.add_node("a", taints=[GATE])
    fleet.wait_for_taints("a", {})
    assert fleet.labels("a") == {POOL: "db", TEAM: "db"}
    assert fleet.ledger("a")[source("reserved")] == {"labels": [TEAM]}

    status = fleet.wait_for_policy("reserved", "InvalidValue")
    note = fleet.wait_for_event("Refused", fleet.workload)["note"]
    for text in (message(status), note):
        assert (RESERVED in text, "it belongs to the provider" in text, "RBAC" in text) == (
            True,
            True,
            False,
        )
    assert manager.metric("capi_sync_rejected_keys") == 1
    assert manager.metric("capi_sync_nodes_out_of_sync") == 1
    assert not manager.logged(reason="WriteFailed")

    # Asking again writes nothing, and says nothing new.
    version, asked = fleet.node("a")["metadata"]["resourceVersion"], len(fleet.node_writes())
    again = wait_for(lambda: fleet.node_writes()[asked:])
    assert all("dryRun=All" in each.uri for each in again)
    assert fleet.node("a")["metadata"]["resourceVersion"] == version
    assert len(manager.logged(reason="Refused")) == 1

    fleet.workload.api.delete("ValidatingAdmissionPolicyBinding", "reserved")
    fleet.wait_for_labels("a", {RESERVED: "1"})
    fleet.wait_for_policy("reserved")


@pytest.mark.parametrize("code", [400, heavy(409), heavy(500)])
def test_a_webhook_refuses_keys_of_every_type_with_any_code(fleet, run, code):
    def answer(_, node):
        annotations = node["metadata"].get("annotations", {})
        names = [*labels_of(node), *annotations, *taints_of(node)]
        return any(name.startswith(RESERVED) for name in names) and deny(code)

    fleet.add_node("a", taints=[GATE])
    fleet.add_machine("a", {POOL: "db"})
    keys = {RESERVED: "1", f"{RESERVED}-too": "1", TEAM: "db"}
    fleet.apply_policy("both", labels=keys, annotations=keys, taints=[taint(RESERVED), taint(TEAM)])
    with webhook(fleet, "Validating", answer):
        manager = run()
        fleet.wait_for_taints("a", {f"{TEAM}:NoSchedule": "v", f"{GATE['key']}:NoSchedule": ""})
        wait_for_message(fleet, "both", "not here", "InvalidValue")
        assert wait_for(lambda: fleet.annotations("a")[TEAM]) == "db"
        fleet.wait_for_labels(
            "a", {POOL: "db", TEAM: "db", RESERVED: None, f"{RESERVED}-too": None}
        )
        wait_for(lambda: manager.metric("capi_sync_rejected_keys") == 5)


def test_a_refused_change_or_removal_keeps_its_key_in_the_manager_and_in_prune(fleet, run):
    def answer(old, new):
        return any(
            labels_of(old).get(key) != labels_of(new).get(key) for key in (RESERVED, RACK)
        ) and deny(403)

    fleet.add_pair("a", {POOL: "db", RACK: "r1"})
    fleet.apply_policy("both", labels={RESERVED: "1", TEAM: "db"})
    manager = run()
    fleet.wait_for_policy("both")
    with webhook(fleet, "Validating", answer):
        fleet.label("Machine", "a", {POOL: "web", RACK: "r2"})
        edit(fleet, "both", labels={RESERVED: None, TEAM: "web"})
        fleet.wait_for_labels("a", {POOL: "web", RACK: "r1", RESERVED: "1", TEAM: "web"})
        wait_for_message(fleet, "both", RESERVED, "InvalidValue")
        assert RACK in fleet.wait_for_event("Refused")["note"]
        manager.stop()

        pruned = capi_sync(
            "prune", "--yes", "-ojson", f"--kubeconfig={fleet.management.kubeconfig}"
        )
    assert (pruned.returncode, len(json.loads(pruned.stdout)["skipped"])) == (1, 2)
    assert fleet.labels("a") == {"kubernetes.io/hostname": "a", RACK: "r1", RESERVED: "1"}
    assert fleet.ledger("a") == {
        "Machine/fleet/a": {"labels": [RACK]},
        source("both"): {"labels": [RESERVED]},
    }


def test_a_webhook_that_refuses_every_write_blames_no_key(fleet, run):
    fleet.add_pair("a", {POOL: "db"})
    with webhook(fleet, "Validating", lambda *_: deny(403)):
        manager = run()
        note = fleet.wait_for_event("WriteFailed")["note"]
    assert ("not here" in note, "RBAC" in note, manager.logged(reason="Refused")) == (
        True,
        False,
        [],
    )


def pin_label(metadata, _):
    metadata["labels"][TEAM] = "pinned"


def strip_label(metadata, _):
    metadata["labels"].pop(TEAM, None)


def strip_taint(_, spec):
    spec["taints"] = [each for each in spec["taints"] if each["key"] != TEAM]


def keep_gate(_, spec):
    spec["taints"] += [] if GATE in spec["taints"] else [GATE]


def strip_ledger(metadata, _):
    metadata["annotations"].pop("capi-sync.io/applied", None)


@pytest.mark.parametrize(
    "alter", [pin_label, keep_gate, *map(heavy, (strip_label, strip_taint, strip_ledger))]
)
def test_what_a_mutating_webhook_undoes_is_contested_and_left_alone(fleet, run, alter):
    def answer(_, node):
        wanted = json.loads(json.dumps(node))
        wanted["metadata"].setdefault("annotations", {})["example.com/stamp"] = str(time.time())
        alter(wanted["metadata"], wanted["spec"])
        patch = jsonpatch.make_patch(node, wanted).to_string().encode()
        return {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}

    fleet.add_node("a", {"kubernetes.io/hostname": "a"}, taints=[GATE])
    fleet.add_machine("a", {POOL: "db"})
    fleet.apply_policy("team", labels={TEAM: "db"}, taints=[taint(TEAM)], conflictPolicy="Force")
    with webhook(fleet, "Mutating", answer):
        manager = run()
        assert "admission changes it" in manager.wait_for_log(reason="Contested")["event"]
        manager.wait_until_idle()
        assert len([each for each in fleet.node_writes() if "dryRun" not in each.uri]) <= 3
        if alter in (pin_label, strip_label, strip_taint):
            wait_for_message(fleet, "team", "admission changes it", "Conflict")
            assert not [each for each in manager.logged("changed") if each["key"].startswith(TEAM)][
                1:
            ]

        # The Node's other keys still follow their sources, at one write each.
        with fleet.counting_writes() as writes:
            fleet.label("Machine", "a", {POOL: "web"})
            fleet.wait_for_labels("a", {POOL: "web"})
            manager.wait_until_idle()
        assert len(writes) == 1


def objecting(fleet, kind, undo):
    """A webhook that applies `undo` to each Node, or that refuses what it would change."""

    def answer(_, node):
        wanted = json.loads(json.dumps(node))
        undo(wanted)
        patch = jsonpatch.make_patch(node, wanted)
        if kind == "Validating" or not patch:
            return patch and deny(403)
        encoded = base64.b64encode(patch.to_string().encode()).decode()
        return {"patchType": "JSONPatch", "patch": encoded}

    return webhook(fleet, kind, answer)


EITHER_WEBHOOK = pytest.mark.parametrize("kind", ["Validating", "Mutating"])


@EITHER_WEBHOOK
def test_nothing_follows_from_a_selected_label_that_does_not_land(fleet, run, kind):
    def undo(node):
        labels_of(node)[POOL] = "web"

    fleet.add_pair("a", {POOL: "web"})
    evicts = taint(TEAM, effect="NoExecute")
    fleet.apply_policy("db", nodeSelector={"matchLabels": {POOL: "db"}}, taints=[evicts])
    fleet.apply_policy("web", nodeSelector={"matchLabels": {POOL: "web"}}, labels={TEAM: "web"})
    manager = run()
    fleet.wait_for_labels("a", {TEAM: "web"})
    fleet.wait_for_policy("web")
    with objecting(fleet, kind, undo) as meant:
        fleet.label("Machine", "a", {POOL: "db"})
        manager.wait_for_log(reason="Refused" if kind == "Validating" else "Contested")
        manager.wait_until_idle()
    # The label is harmless by itself, so it may be tried alone before the rest has its verdict.
    assert {labels_of(each).get(TEAM) for each in meant} <= {"web"}
    assert TEAM not in [taint["key"] for each in meant for taint in each["spec"]["taints"]]
    assert (fleet.labels("a")[TEAM], fleet.taints("a")) == ("web", {})


def prune(fleet):
    result = capi_sync("prune", "--yes", "-ojson", f"--kubeconfig={fleet.management.kubeconfig}")
    return result.returncode, json.loads(result.stdout)


def test_prune_keeps_the_entry_of_a_set_once_key_that_it_may_not_remove(fleet, run):
    fleet.apply_policy("once", labels={RESERVED: "1", TEAM: "db"}, propagation="OnInitialization")
    manager = run()
    fleet.wait_for_policy("once")
    fleet.add_node("a")
    fleet.wait_for_labels("a", {TEAM: "db"})
    manager.stop()
    with webhook(fleet, "Validating", lambda _, new: RESERVED not in labels_of(new) and deny(403)):
        assert prune(fleet)[0] == 1
    assert fleet.labels("a") == {RESERVED: "1"}
    assert (fleet.ledger("a"), fleet.ledger("a", "once")) == (
        {},
        {source("once"): {"labels": [RESERVED]}},
    )


def test_prune_names_a_key_that_a_webhook_puts_back(fleet, run):
    fleet.add_pair("a", {POOL: "db", RACK: "r1"})
    manager = run()
    fleet.wait_for_labels("a", {POOL: "db"})
    manager.stop()
    with objecting(fleet, "Mutating", lambda node: labels_of(node).update({POOL: "db"})):
        code, result = prune(fleet)
    assert (code, [each["key"] for each in result["changes"]]) == (1, [RACK])
    assert [each["object"] for each in result["skipped"]] == [f"label {POOL} on Node {fleet.key}/a"]


def test_the_search_ends_on_a_node_that_changes_with_every_refusal(fleet, run):
    refusals = itertools.count()

    def answer(_, node):
        if any(name.startswith(RESERVED) for name in labels_of(node)):
            # The first is the real write, which a change would turn into a plain conflict.
            if beat := next(refusals):
                fleet.annotate_node("a", {"example.com/beat": str(beat)})
            return deny(403)
        return None

    fleet.add_machine("a", {POOL: "db"})
    fleet.add_node("a", taints=[GATE])
    fleet.apply_policy("many", labels={f"{RESERVED}{n}": "1" for n in range(4)} | {TEAM: "db"})
    with webhook(fleet, "Validating", answer):
        run()
        fleet.wait_for_taints("a", {})
        assert fleet.labels("a") == {POOL: "db", TEAM: "db"}


@EITHER_WEBHOOK
def test_a_set_once_key_that_does_not_land_is_reported_and_set_later(fleet, run, kind):
    fleet.add_node("probe")
    fleet.apply_policy("once", labels={RESERVED: "1", TEAM: "db"}, propagation="OnInitialization")
    manager = run()
    fleet.wait_for_policy("once")
    with objecting(fleet, kind, lambda node: labels_of(node).pop(RESERVED, None)):
        fleet.add_node("a")
        wait_for(lambda: '"unset"' in fleet.annotations("a").get("capi-sync.io/once", ""))
        wait_for_message(
            fleet, "once", RESERVED, "Conflict" if kind == "Mutating" else "InvalidValue"
        )
        manager.stop()
    fleet.workload.api.delete(f"{kind}WebhookConfiguration", "nodes")
    wait_for_admission(fleet, refuses=False)
    fleet.label_node("a", {TEAM: None})
    run()
    wait_until_equal(lambda: fleet.labels("a"), {RESERVED: "1"})


@EITHER_WEBHOOK
def test_a_taint_keeps_its_effect_while_the_new_one_does_not_land(fleet, run, kind):
    def undo(node):
        taints = node["spec"]["taints"]
        taints[:] = [each for each in taints if each["effect"] != "PreferNoSchedule"]

    fleet.add_node("a")
    fleet.apply_policy("team", taints=[taint(TEAM)])
    manager = run()
    fleet.wait_for_taints("a", {f"{TEAM}:NoSchedule": "v"})
    with objecting(fleet, kind, undo):
        edit(fleet, "team", taints=[taint(TEAM, effect="PreferNoSchedule")])
        manager.wait_for_log(reason="Refused" if kind == "Validating" else "Contested")
        assert fleet.taints("a") == {f"{TEAM}:NoSchedule": "v"}


@pytest.mark.parametrize("kind", ["Validating", "Mutating"])
def test_a_dedicated_node_keeps_its_gate_while_its_taint_is_not_admitted(fleet, run, kind):
    def answer(_, new):
        taints = new["spec"].get("taints", [])
        if (kept := [each for each in taints if each["key"] != "dedicated"]) == taints:
            return None
        patch = json.dumps([{"op": "replace", "path": "/spec/taints", "value": kept}])
        undo = {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        return deny(403) if kind == "Validating" else undo

    def admitted():
        try:
            taints = [{"key": "dedicated", "effect": "NoSchedule"}]
            return "dedicated" in str(
                taints_of(fleet.edit_node("probe", {"spec": {"taints": taints}}))
            )
        except ApiError:
            return False
        finally:
            fleet.edit_node("probe", {"spec": {"taints": None}})

    fleet.apply_policy(
        "d", labels={TEAM: "db"}, taints=[{"key": "dedicated", "effect": "NoSchedule"}]
    )
    fleet.add_node("probe")
    fleet.add_node("a", taints=[GATE])
    fleet.add_machine("a")
    with webhook(fleet, kind, answer):
        wait_for(lambda: not admitted())
        manager = run()
        event = fleet.wait_for_event("AwaitingTaint", fleet.workload)
        assert "stays until taint dedicated:NoSchedule is set" in event["note"]
        fleet.wait_for_labels("a", {TEAM: "db"})
        manager.stop()
        assert set(fleet.taints("a")) == {f"{GATE['key']}:NoSchedule"}
        fleet.workload.api.delete(f"{kind}WebhookConfiguration", "nodes")
        wait_for(admitted)
    run()
    fleet.wait_for_taints("a", {"dedicated:NoSchedule": ""})
