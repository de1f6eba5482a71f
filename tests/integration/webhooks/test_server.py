"""The admission server itself: bad requests, mutation, and misuse."""

import asyncio
import copy
import json
import socket

import pytest
import yaml

from capi_sync.api.core import ConfigMap
from capi_sync.api.findings import Finding, Reason
from capi_sync.kube.config.kubeconfig import find_kubeconfig
from capi_sync.runtime.admission.webhooks import Webhooks
from capi_sync.runtime.endpoints import Address
from capi_sync.runtime.manager import Manager
from envtest import ApiError
from tests.support.fleet import a_policy
from tests.support.process import capi_sync
from tests.support.webhooks import CONFIGURATION, LEVELS, a_review, post_review


def test_a_bad_review_is_refused_and_the_server_goes_on(workload, serve):
    server = serve(workload)
    authority = (workload.webhook_cert_dir / "ca.crt").read_text()

    def post(body, **options):
        return post_review(server.port("webhooks"), authority, LEVELS, body, **options)

    level = workload.api.get("PriorityLevelConfiguration", "exempt")
    good = a_review(level, level)
    text = json.dumps(good).encode()
    nested = text.replace(b'"spec": {', b'"spec": {"x": ' + b"[" * 10**5 + b"]" * 10**5 + b",", 1)
    for body, code, uid, words in [
        (b"", 400, "", "not an AdmissionReview"),
        (b"\xff\x00", 400, "", "not an AdmissionReview"),
        (b"[]", 400, "", "not an AdmissionReview"),
        (text[:-9], 400, "1234", "not an AdmissionReview"),
        (nested, 400, "1234", "recursion limit"),
        (good | {"request": None}, 400, "", "request"),
        (good | {"apiVersion": "admission.k8s.io/v1beta1"}, 400, "1234", "apiVersion"),
        (a_review(a_policy("x")), 400, "1234", "not NodeLabelPolicy"),
        (a_review(level | {"spec": "text"}), 400, "1234", "request.object.spec"),
        (a_review(level, operation="UPDATE"), 400, "1234", "needs request.oldObject"),
        (text + b" " * 7 * 2**20, 413, "1234", "7 MiB"),
    ]:
        response = post(body)
        assert (response["allowed"], response["status"]["code"]) == (False, code)
        assert response["uid"] == uid
        assert words in response["status"]["message"]
    assert "Content-Type" in post(good, headers={"Content-Type": "text/plain"})["status"]["message"]
    assert post(text + b" " * 2**21) == {"uid": "1234", "allowed": True}

    harmful = copy.deepcopy(level)
    harmful["spec"]["exempt"]["nominalConcurrencyShares"] = 10000
    assert not post(a_review(harmful, level))["allowed"]
    assert post(a_review(harmful, level, user="system:apiserver"))["allowed"]


async def test_a_handler_mutates_denies_or_crashes(workload):
    async def stamp(review, document):
        if "crash" in review.object.data:
            raise KeyError("secret detail")
        if "deny" in review.object.data:
            return [Finding(("data", "deny"), Reason.FORBIDDEN, "not that")]
        document["data"]["a"] = review.user_info.username
        return None

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = Address(*free.getsockname())
    manager = Manager("example", find_kubeconfig(workload.kubeconfig))
    server = Webhooks(manager, address, cert_dir=workload.webhook_cert_dir)
    server.mutate(ConfigMap, stamp)
    with pytest.raises(ValueError, match="has a handler already"):
        server.mutate(ConfigMap, stamp)
    with pytest.raises(TypeError, match="async def"):
        server.validate(ConfigMap, lambda review: [])

    configuration = yaml.safe_load(CONFIGURATION.read_text())
    webhook = configuration["webhooks"][2] | {"matchConditions": []}
    webhook["clientConfig"]["service"]["path"] = "/mutate--v1-configmap"
    webhook["rules"][0] |= {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    configuration |= {"kind": "MutatingWebhookConfiguration", "webhooks": [webhook]}

    def create(key):
        body = {"metadata": {"name": key}, "data": {key: "1"}, "binaryData": {"b": "AA=="}}
        return workload.api.create({"apiVersion": "v1", "kind": "ConfigMap", **body})

    def check():
        workload.install_webhooks(configuration, port=address.port)
        stored = create("fine")
        assert stored["data"] == {"fine": "1", "a": "envtest-admin"}
        assert stored["binaryData"] == {"b": "AA=="}
        with pytest.raises(ApiError, match=r"data\.deny: not that"):
            create("deny")
        with pytest.raises(ApiError, match="unexpected KeyError: see its log") as crashed:
            create("crash")
        assert crashed.value.status == 500

    stop = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(manager.run(stop))
        await asyncio.to_thread(check)
        stop.set()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--webhook-cert-dir=/nonexistent", "cannot read /nonexistent/tls.crt"),
        ("--system-namespace=absent", "Create that namespace"),
        ("--webhook-bind-address=0", "nothing to serve"),
        ("--webhook-cert-lifetime=1s", "must be from 10s"),
    ],
)
def test_a_mistake_stops_start_up_with_one_message(workload, flag, words):
    off = ["--metrics-bind-address=0", "--health-probe-bind-address=0", "--log-level=error"]
    off.append("--webhook-bind-address=127.0.0.1:0")
    result = capi_sync("webhook", f"--kubeconfig={workload.kubeconfig}", *off, flag)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr
