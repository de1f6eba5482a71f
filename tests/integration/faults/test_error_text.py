"""A workload cluster's Secret or error holds what a terminal would obey."""

import json

from tests.support.process import capi_sync
from tests.support.waiting import wait_for

RAW, SHOWN = "no\x1b[2J\r\u202eon", r"no\x1b[2J\r\u202eon"


def test_a_name_in_a_secret_stays_text_in_the_status_and_the_log(fleet, launch):
    fleet.add_pair("a")
    fleet.apply_policy("team", labels={"team": "ml"})
    broken = {"current-context": "a", "contexts": [{"name": RAW}], "clusters": [{"name": "a"}]}
    fleet.set_kubeconfig(json.dumps(broken))
    manager = launch(fleet.management.kubeconfig)
    wait_for(lambda: SHOWN in " ".join(messages(fleet.policy("team"))))
    wait_for(lambda: any(SHOWN in line.get("error", "") for line in manager.log))


def messages(policy):
    return [each["message"] for each in policy["status"].get("conditions", ())]


def test_a_servers_error_stays_text_in_an_event_and_in_the_commands(fleet, proxy, launch):
    fleet.add_pair("a")
    proxy.answer(403, body=json.dumps({"kind": "Status", "message": RAW}).encode())
    launch(fleet.management.kubeconfig)
    assert SHOWN in fleet.wait_for_event("Unreachable")["note"]
    for command, kubeconfig in [
        ("status", fleet.management.kubeconfig),
        ("plan", fleet.management.kubeconfig),
        ("apf", proxy.kubeconfig),
    ]:
        result = capi_sync(command, f"--kubeconfig={kubeconfig}")
        assert SHOWN in result.stdout + result.stderr
        assert RAW[2:6] not in result.stdout + result.stderr
