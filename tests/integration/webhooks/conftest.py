import pytest

from tests.support.webhooks import CONFIGURATION


@pytest.fixture
def serve(launch):
    """Start the webhooks with a plane's certificate, and install the shipped configuration."""

    def serve(plane, *flags, command="webhook"):
        server = launch(
            plane.kubeconfig,
            "--webhook-bind-address=127.0.0.1:0",
            f"--webhook-cert-dir={plane.webhook_cert_dir}",
            *flags,
            command=command,
        )
        plane.install_webhooks(CONFIGURATION, port=server.port("webhooks"))
        server.wait_for_log("started")
        return server

    return serve
