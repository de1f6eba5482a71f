"""Status says what is on the Nodes, and costs few writes."""

from itertools import pairwise

from tests.integration.policies.steps import (
    GPU,
    TIER,
    ZONE,
    counts,
    edit,
    from_field,
    message,
    status_writes,
    values,
    wait_for_message,
)
from tests.support.fleet import Fleet
from tests.support.waiting import wait_for


def test_ready_means_applied_and_status_is_written_only_on_change(fleet, proxy, run):
    for name in "abc":
        fleet.add_pair(name)
    fleet.apply_policy("gpu", labels={GPU: "1"})
    manager = run()
    assert counts(fleet.wait_for_policy("gpu")) == (3, 3, 0)

    def kubectl_wait(timeout):
        arguments = ("wait", "nlp/gpu", "-n", "fleet", "--for=condition=Ready")
        return fleet.management.kubectl(*arguments, f"--timeout={timeout}", check=False).returncode

    with proxy.hold("patch", "nodes", name="c"):
        edit(fleet, "gpu", labels={GPU: "2"})
        assert kubectl_wait("0s") != 0
        status = wait_for_message(fleet, "gpu", "1 Node to go", "Progressing")
        assert counts(status) == (3, 2, 0)
    assert kubectl_wait("30s") == 0
    assert values(fleet, GPU) == dict.fromkeys("abc", "2")

    entries = fleet.policy("gpu")["metadata"]["managedFields"]
    owners = [(e["manager"], e["operation"]) for e in entries if e.get("subresource") == "status"]
    assert owners == [("capi-sync", "Apply")]
    writes = status_writes(fleet)
    assert all((b.time - a.time).total_seconds() > 0.7 for a, b in pairwise(writes))

    manager.stop()
    with fleet.no_writes():
        manager = run()
        manager.wait_until_idle()
        # A policy that is made later is looked at later.
        fleet.apply_policy("later", mode="DryRun", labels={GPU: "2"})
        fleet.wait_for_policy("later")
    assert [each for each in status_writes(fleet) if each.name == "gpu"] == writes


def test_many_policies_take_turns_to_report_progress(fleet, run):
    names = [f"p{number}" for number in range(30)]
    fleet.add_pair("a")
    fleet.annotate_node("a", {"capi-sync.io/paused": ""})
    for name in names:
        fleet.apply_policy(name, labels={f"example.com/{name}": "1"})
    run()
    for name in names:
        wait_for_message(fleet, name, "1 Node to go", "Progressing")

    fleet.add_pair("b")
    wait_for(lambda: counts(fleet.policy("p0")["status"]) == (2, 1, 0))
    before, last = [each for each in status_writes(fleet) if each.name == "p0"][-2:]
    assert (last.time - before.time).total_seconds() > 2.5
    fleet.annotate_node("a", {"capi-sync.io/paused": None})
    assert counts(fleet.wait_for_policy("p0")) == (2, 2, 0)


def test_ready_gives_the_first_reason_that_applies(fleet, run):
    Fleet(fleet.management, fleet.workload, name="lost").create(secret=False)
    for name in "abc":
        fleet.add_pair(name)
    fleet.annotate_node("c", {"capi-sync.io/paused": ""})
    for name in "ab":
        fleet.label_node(name, {GPU: "theirs"})
    zone = from_field(ZONE, "Machine", "spec.failureDomain")
    fleet.apply_policy("all", labels={GPU: "1", TIER: "1"}, labelsFrom=[zone])
    run()
    status = fleet.wait_for_policy("all", "Conflict")
    assert message(status) == f"{GPU} belongs to kubectl-label on orchard/a and 1 more"
    assert (*counts(status), status["unreachableClusters"]) == (3, 0, 2, 1)
    fleet.wait_for_labels("a", {TIER: "1"})

    edit(fleet, "all", labels={TIER: "2"}, rollout={"maxDisruptedNodes": 0})
    fleet.wait_for_policy("all", "ApprovalRequired")
    edit(fleet, "all", labels={GPU: None, TIER: "1"})
    fleet.wait_for_policy("all", "InvalidValue")
    edit(fleet, "all", labelsFrom=None)
    why = "cannot reach fleet/lost: Secret fleet/lost-kubeconfig does not exist"
    assert message(fleet.wait_for_policy("all", "Unreachable")).startswith(why)
    fleet.delete("Cluster", "lost")
    assert "the Node is paused on orchard/c" in message(fleet.wait_for_policy("all", "Progressing"))
    fleet.annotate_node("c", {"capi-sync.io/paused": None})
    assert counts(fleet.wait_for_policy("all")) == (3, 3, 0)


def test_a_node_that_keeps_refusing_writes_does_not_make_status_flap(fleet, proxy, run):
    fleet.add_pair("a")
    fleet.add_pair("b")
    fleet.apply_policy("gpu", labels={GPU: "true"})
    refused = "writes are refused with HTTP 403 on orchard/b"
    slow = False
    with (
        proxy.hold("patch", "nodes", name="b", when=lambda _: slow) as attempt,
        proxy.answer(403, "patch", "nodes", name="b"),
    ):
        run()
        wait_for_message(fleet, "gpu", f"1 Node to go; {refused}", "Progressing")

        # Another Node changes status while the next attempt is under way.
        slow = True
        fleet.label_node("b", {"retry": "now"})
        wait_for(lambda: attempt.waiting)
        fleet.add_pair("c")
        wait_for(lambda: counts(fleet.policy("gpu")["status"]) == (3, 2, 0))
        assert message(fleet.policy("gpu")["status"]) == f"1 Node to go; {refused}"
    fleet.label_node("b", {"retry": "again"})
    assert counts(fleet.wait_for_policy("gpu")) == (3, 3, 0)
