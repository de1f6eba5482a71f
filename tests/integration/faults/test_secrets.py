import base64
import json
import signal

from tests.support.clients import edited, user_of
from tests.support.fleet import POOL, SYSTEM, Fleet
from tests.support.process import capi_sync, http_get
from tests.support.waiting import wait_for


def test_no_credential_is_shown_or_left_on_disk_and_no_secret_runs_anything(
    fleet, launch, tmp_path
):
    good, marker, scratch = fleet.workload.kubeconfig, tmp_path / "ran", tmp_path / "scratch"
    scratch.mkdir()
    (token_file := tmp_path / "token").write_text("hunter2")
    broken = {
        "exec": edited(good, user={"exec": {"command": "touch", "args": [str(marker), "hunter2"]}}),
        "file": edited(good, user={"tokenFile": str(token_file)}),
        "token": edited(good, user={"token": "hunter2"}),
        "header": edited(good, user={"token": "hunter2\nX: y"}),
        "type": edited(good, user={"token": ["hunter2"]}),
        "key": edited(good, user=user_of(good) | {"client-key-data": "hunter2="}),
        "proxy": edited(good, proxy_url="http://me:hunter2@127.0.0.1:1"),
        "url": edited(good, server="https://me:hunter2@127.0.0.1:1"),
        "yaml": "token: hunter2: x",
    }
    for name, text in broken.items():
        Fleet(fleet.management, None, name=name).create(secret=False).set_kubeconfig(text)
    fleet.add_pair("a", {POOL: "gpu"})
    fleet.apply_policy("team", labels={"team": "ml"})

    home = {"TMPDIR": str(scratch), "HOME": str(scratch)}
    flags = "--log-level=debug", "--webhook-bind-address=127.0.0.1:0"
    manager = launch(fleet.management.kubeconfig, *flags, env=home)
    fleet.wait_for_labels("a", {POOL: "gpu"})
    manager.wait_for_log("webhook certificate loaded")
    wait_for(
        lambda: fleet.wait_for_policy("team", "Unreachable")["unreachableClusters"] == len(broken)
    )
    assert "--allow-kubeconfig-exec" in fleet.policy("team")["status"]["conditions"][0]["message"]
    assert "--allow-kubeconfig-exec" in manager.wait_for_log(cluster="fleet/file")["error"]
    wait_for(lambda: len(fleet.management.api.list("Event")) > len(broken))

    shown = [http_get(f"http://127.0.0.1:{manager.port('metrics')}/metrics")]
    manager.stop(signal.SIGKILL)
    for command in ("status", "plan"):
        result = capi_sync(command, f"--kubeconfig={fleet.management.kubeconfig}", env=home)
        assert all(f"fleet/{name}" in result.stdout for name in broken)
        shown += [result.stdout, result.stderr]
    kinds = "Event", "NodeLabelPolicy", "ConfigMap"
    shown.append(json.dumps([manager.log, *map(fleet.management.api.list, kinds)]))

    webhook = fleet.management.api.get("Secret", "capi-sync-webhook-cert", SYSTEM)["data"]
    keys = [
        user_of(each.kubeconfig)["client-key-data"] for each in (fleet.management, fleet.workload)
    ]
    secrets = ["hunter2", "PRIVATE KEY", base64.b64encode(good.read_bytes()).decode()[:60]]
    for key in (*keys, webhook["tls.key"]):
        secrets += [key[60:100], base64.b64decode(key).decode().splitlines()[2]]
    assert [secret for secret in secrets if secret in "".join(shown)] == []
    assert (list(scratch.iterdir()), marker.exists()) == ([], False)
