import asyncio
import base64
import json
import shutil
import ssl

from capi_sync.runtime.admission.serving_certificate import CertificateFiles, ServingCertificate
from capi_sync.runtime.endpoints import Address, serving
from capi_sync.runtime.metrics import Metrics
from tests.support.fleet import SYSTEM, a_policy
from tests.support.waiting import wait_for
from tests.support.webhooks import CONFIGURATION, a_review, post_review, served_certificate

POLICIES = "/validate-capi-sync-io-v1alpha1-nodelabelpolicy"
SECRET = "capi-sync-webhook-cert"


def test_replicas_share_a_certificate_and_rotate_it_with_no_failed_request(fleet, launch):
    plane, policy = fleet.management, a_policy("team", labels={"a": "b"})
    flags = "--webhook-bind-address=127.0.0.1:0", "--webhook-cert-lifetime=10s"
    replicas = [launch(plane.kubeconfig, *flags, command="webhook") for _ in range(2)]
    ports = [replica.port("webhooks") for replica in replicas]
    plane.install_webhooks(CONFIGURATION, port=ports[0], inject_ca=False)

    def bundle():
        webhooks = plane.api.get("ValidatingWebhookConfiguration", "capi-sync")["webhooks"]
        bundles = {webhook["clientConfig"].get("caBundle", "") for webhook in webhooks}
        return base64.b64decode(min(bundles)).decode()

    def admitted():
        flags = "--dry-run=server", "--validate=false", "-f", "-"
        return (
            plane.kubectl("create", *flags, input=json.dumps(policy), check=False).returncode == 0
        )

    for replica in replicas:
        replica.wait_for_log("webhook certificate loaded")
    wait_for(admitted)
    first = served_certificate(ports[0])
    plane.api.delete("Secret", SECRET, SYSTEM)

    def rotated():
        # A failure here is an error, which ends the wait. Each call makes a new handshake.
        path = "/apis/capi-sync.io/v1alpha1/namespaces/fleet/nodelabelpolicies?dryRun=All"
        plane.api.request("POST", path, policy)
        for port in ports:
            post_review(port, bundle(), POLICIES, a_review(policy))
        served = {served_certificate(port) for port in ports}
        # The old authority leaves the bundle once it has expired.
        return len(served) == 1 and first not in served and bundle().count("BEGIN") == 1

    wait_for(rotated)
    assert "tls.key" in plane.api.get("Secret", SECRET, SYSTEM)["data"]


async def test_the_last_pair_serves_until_the_new_files_are_complete(
    workload, management, tmp_path, monkeypatch
):
    module = "capi_sync.runtime.admission.serving_certificate"
    for interval in ("POLL_INTERVAL", "RETRY_INTERVAL"):
        monkeypatch.setattr(f"{module}.{interval}", 0.02)
    old, new = workload.webhook_cert_dir, management.webhook_cert_dir
    shutil.copytree(old, tmp_path, dirs_exist_ok=True)
    metrics = Metrics()
    certificate = ServingCertificate(metrics)
    files = CertificateFiles(tmp_path, certificate)

    def check(port):
        def serves(directory):
            wanted = (directory / "tls.crt").read_text()
            return ssl.PEM_cert_to_DER_cert(served_certificate(port)) == (
                ssl.PEM_cert_to_DER_cert(wanted)
            )

        shutil.copy(new / "tls.crt", tmp_path)
        errors = "certwatcher_read_certificate_errors_total"
        wait_for(lambda: metrics.registry.get_sample_value(errors))
        assert serves(old)
        shutil.copy(new / "tls.key", tmp_path)
        wait_for(lambda: serves(new))

    async with serving("test", Address("127.0.0.1", 0), [], certificate.listener) as address:
        following = asyncio.create_task(files.run())
        await asyncio.to_thread(check, address.port)
        following.cancel()
