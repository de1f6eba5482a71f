import pytest

from envtest import Proxy


@pytest.fixture
def proxy(fleet):
    """The manager reaches the workload cluster through this."""
    with Proxy(fleet.workload.kubeconfig) as proxy:
        fleet.set_kubeconfig(proxy.kubeconfig.read_text())
        yield proxy
