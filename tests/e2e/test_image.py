"""The image as a kubelet would run it. `make image-e2e` builds it, and then runs this."""

import base64
import json
import os
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.fleet import POOL, SYSTEM, Fleet, a_policy
from tests.support.process import ManagerProcess
from tests.support.waiting import wait_for

IMAGE = os.environ.get("E2E_BUILDAH_IMAGE")
# /var/run is a link to /run, which buildah would follow outside the image.
ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"
USER = 65532

pytestmark = pytest.mark.skipif(not IMAGE, reason="opt-in: make image-e2e")


def buildah(*args):
    return subprocess.check_output(["buildah", *args], text=True, timeout=120).strip()


@pytest.fixture(scope="module")
def container():
    name = buildah("from", "--pull-never", IMAGE)
    yield name
    buildah("rm", name)


class Pod(ManagerProcess):
    """The image's entry point, with the files and variables that a kubelet gives a Pod."""

    def __init__(self, container, kubeconfig, args):
        config, files = yaml.safe_load(kubeconfig.read_text()), kubeconfig.with_suffix(".account")
        cluster = config["clusters"][0]["cluster"]
        files.mkdir(mode=0o755)
        (files / "token").write_text(config["users"][0]["user"]["token"])
        (files / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
        (files / "namespace").write_text(SYSTEM)
        port = urlsplit(cluster["server"]).port
        options = [
            f"--volume={files}:{ACCOUNT}:ro",
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
            f"--env=KUBERNETES_SERVICE_PORT={port}",
        ]
        image = json.loads(buildah("inspect", container))["OCIv1"]["config"]
        command = ["buildah", "run", *options, container, "--", *image["Entrypoint"], *args]
        self._follow(lambda nothing, log: subprocess.Popen(command, stdin=nothing, stderr=log))

    @property
    def pid(self):
        """That of capi-sync itself, which is buildah's last descendant."""
        pid = self.process.pid
        while below := "".join(f.read_text() for f in Path(f"/proc/{pid}/task").glob("*/children")):
            pid = int(below.split()[0])
        return pid

    def stop(self):
        if self.process.poll() is None:
            os.kill(self.pid, signal.SIGTERM)
            self.process.wait(timeout=40)
        return super().stop()


def test_it_is_small_and_its_user_cannot_change_it(container):
    def inside(*command):
        return buildah("run", container, "--", *command)

    assert inside("capi-sync", "--version").startswith("capi-sync ")
    assert "NodeLabelPolicy" in inside("capi-sync", "crds")
    assert inside("id", "-u") == str(USER)
    assert inside("find", "/opt/capi-sync", "-writable", "-not", "-type", "l") == ""
    megabytes = int(inside("du", "-sm", "/opt/capi-sync").split()[0])
    print(f"The installed environment takes {megabytes} MB.")
    assert megabytes < 90
    # Every module must load without the packages that were left out.
    inside("python", "-c", EVERY_MODULE)


EVERY_MODULE = """
import importlib, importlib.util, pkgutil, capi_sync
assert not importlib.util.find_spec("kubernetes")
for module in pkgutil.walk_packages(capi_sync.__path__, "capi_sync."):
    if ".demo." not in module.name:
        importlib.import_module(module.name)
"""


def test_the_manager_and_the_webhooks_run_from_it(container, processes, workload):
    site = processes
    site.launch = lambda kubeconfig, args: Pod(container, kubeconfig, args)
    site.release("install", {"webhook": {"preStopSeconds": 1}})
    fleet = Fleet(site.plane, workload).create()
    fleet.add_pair("a", {POOL: "gpu"})
    site.start("capi-sync")
    pod = site.running["capi-sync"]
    assert Path(f"/proc/{pod.pid}").stat().st_uid == USER

    site.route_webhooks()
    policy = a_policy("team", labels={"example.com/team": "ml"})
    wait_for(lambda: site.create(policy, check=False).returncode == 0)
    protected = a_policy("bad", labels={"kubernetes.io/os": "x"})
    assert "denied the request" in site.create(protected, check=False).stderr
    fleet.wait_for_labels("a", {POOL: "gpu", "example.com/team": "ml"})
    fleet.wait_for_policy("team")
    assert not site.refusals()

    [spec] = site.get("deployment/capi-sync")["spec"]["template"]["spec"]["containers"]
    buildah("run", container, "--", *spec["lifecycle"]["preStop"]["exec"]["command"])
    assert pod.stop() == 0
    assert pod.logged("stopped")
