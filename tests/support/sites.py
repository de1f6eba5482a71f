"""Where capi-sync gets installed: a cluster with kubelets, or a control plane and processes."""

import json
import os
import re
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import yaml

from charts.generate import CHART
from charts.tools import run_tool
from tests.support.fleet import SYSTEM
from tests.support.process import ManagerProcess, capi_sync, http_get
from tests.support.waiting import wait_for
from tests.support.webhooks import CONFIGURATION

ACCOUNTS = f"system:serviceaccount:{SYSTEM}:"


def token_of(plane, namespace, account):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    return plane.api.request("POST", path, {"spec": {}})["status"]["token"]


def kubeconfig_with(plane, token):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    return yaml.safe_dump(config)


def scrape(manager, token, *, expect):
    """Read the metrics as the PodMonitor does."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    port = manager.port("metrics")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with closing(HTTPSConnection("127.0.0.1", port, timeout=20, context=tls)) as connection:
        connection.request("GET", "/metrics", headers=headers)
        response = connection.getresponse()
        text = response.read().decode()
    assert response.status == expect, text
    return text


class Site:
    """Driven by kubectl and helm alone, as an operator would."""

    def __init__(self, kubeconfig, scratch):
        self.scratch = scratch
        homes = ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")
        self.env = os.environ | dict.fromkeys(homes, str(scratch)) | {"KUBECONFIG": str(kubeconfig)}
        self.values = {}

    def kubectl(self, *args, **options):
        return run_tool("kubectl", *args, env=self.env, **options)

    def helm(self, *args, **options):
        return run_tool("helm", *args, f"--namespace={SYSTEM}", env=self.env, **options)

    def release(self, verb, values):
        flags = ["--create-namespace", "--values=-"]
        self.helm(verb, "capi-sync", CHART, *flags, input=json.dumps(self.values | values))

    def create(self, *objects, check=True):
        return self.kubectl("create", "-f-", input=yaml.safe_dump_all(objects), check=check)

    def get(self, *what):
        """Return None if it does not exist."""
        found = self.kubectl("get", *what, f"-n={SYSTEM}", "--ignore-not-found", "-o=json")
        return json.loads(found.stdout or "null")

    def may(self, account, verb, resource, namespace="default"):
        """Ask by a review, since `kubectl auth can-i` needs the kind to be served."""
        resource, _, group = resource.partition(".")
        attributes = {"verb": verb, "resource": resource, "group": group, "namespace": namespace}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": ACCOUNTS + account, "resourceAttributes": attributes},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        reply = self.kubectl("create", f"--raw={path}", "-f-", input=json.dumps(review))
        return json.loads(reply.stdout)["status"]["allowed"]


class ExistingCluster(Site):
    """The current context. Its kubelets run the image that E2E_IMAGE names."""

    def __init__(self, scratch):
        super().__init__(os.environ.get("KUBECONFIG") or Path.home() / ".kube/config", scratch)
        print("using the context", self.kubectl("config", "current-context").stdout)
        if image := os.environ.get("E2E_IMAGE"):
            repository, _, tag = image.rpartition(":")
            self.values = {"image": {"repository": repository, "tag": tag}}

    def start(self, *deployments):
        for name in deployments:
            self.kubectl("rollout", "status", f"deployment/{name}", f"-n={SYSTEM}", "--timeout=2m")

    def route_webhooks(self):
        """The Service does."""

    def refusals(self):
        pods = "--selector=app.kubernetes.io/name=capi-sync"
        log = self.kubectl("logs", pods, f"-n={SYSTEM}", "--tail=-1").stdout
        return [line for line in log.splitlines() if "forbidden" in line.lower()]

    def wait_until_stopped(self):
        wait_for(lambda: not (self.get("pods") or {}).get("items"), timeout=90)


class Processes(Site):
    """Does a kubelet's job: runs a stored Pod template's arguments under its ServiceAccount."""

    def __init__(self, plane, scratch):
        super().__init__(plane.kubeconfig, scratch)
        self.plane, self.running = plane, {}

    def _pod(self, kind, name):
        pod = self.plane.api.get(kind, name, SYSTEM)["spec"]["template"]["spec"]
        token = token_of(self.plane, SYSTEM, pod["serviceAccountName"])
        kubeconfig = self.scratch / f"{name}.kubeconfig"
        kubeconfig.write_text(kubeconfig_with(self.plane, token))
        args = pod["containers"][0]["args"]
        return kubeconfig, [re.sub(r"-address=:\d+$", "-address=127.0.0.1:0", arg) for arg in args]

    def launch(self, kubeconfig, args):
        return ManagerProcess(kubeconfig, *args[1:], command=args[0])

    def start(self, *deployments):
        for name in deployments:
            assert name not in self.running
            self.running[name] = self.launch(*self._pod("Deployment", name))
        for name in deployments:
            self.running[name].wait_for_log("started")
            self._wait_until_ready(name)

    def _wait_until_ready(self, name):
        pod = self.plane.api.get("Deployment", name, SYSTEM)["spec"]["template"]["spec"]
        server = f"http://127.0.0.1:{self.running[name].port('health probes')}"

        def ready():
            try:
                probes = [each for field, each in pod["containers"][0].items() if "Probe" in field]
                return [http_get(server + probe["httpGet"]["path"]) for probe in probes]
            except OSError as error:
                raise AssertionError(error) from None

        wait_for(ready)

    def run_job(self, name):
        kubeconfig, args = self._pod("Job", name)
        return capi_sync(*args, f"--kubeconfig={kubeconfig}")

    def route_webhooks(self, deployment="capi-sync"):
        """No Service can lead to loopback, so the configuration gets URLs in its place."""
        self.plane.api.delete("ValidatingWebhookConfiguration", "capi-sync")
        port = self.running[deployment].port("webhooks")
        self.plane.install_webhooks(CONFIGURATION, port=port, inject_ca=False)

    def requests(self):
        return [event for event in self.plane.audit_log() if event.user.startswith(ACCOUNTS)]

    def refusals(self):
        requests = self.requests()
        assert requests
        return [event for event in requests if event.code == 403]

    def wait_until_stopped(self):
        """Signal only once the manager has felt the uninstall, the worst case for labels."""
        self.running["capi-sync"].wait_for_log("cannot update the lease")
        self.stop()

    def stop(self):
        stopped, self.running = self.running, {}
        for process in stopped.values():
            process.stop()
            print(*process.log, sep="\n")  # Shown if the test failed.
        assert not [line for each in stopped.values() for line in each.log if "exception" in line]
