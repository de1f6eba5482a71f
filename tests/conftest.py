import os

import pytest
from hypothesis import settings

from envtest import NotAvailable, Proxy
from tests.support.commands import Commands
from tests.support.fleet import Fleet
from tests.support.planes import Planes
from tests.support.process import ManagerProcess

# The servers are short-lived Go programs, which by default spend much of their CPU on garbage.
os.environ.setdefault("GOGC", "300")
os.environ.setdefault("GOMEMLIMIT", "900MiB")
# A dozen of them share a few cores, where their schedulers would spin looking for work.
os.environ.setdefault("GOMAXPROCS", "1")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


# Each worker takes whole files in turn. A long one that came last would leave the others idle.
LONGEST_FIRST = ("test_wheel", "test_load", "test_too_much", "test_soak", "test_install")


def pytest_collection_modifyitems(items):
    def place(item):
        return (item.path.stem not in LONGEST_FIRST, "unit" in item.path.parts)

    items.sort(key=place)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On macOS and Arm Linux there is no scheduler and no controller manager to fetch."""
    try:
        return (yield)
    except NotAvailable as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def shared_planes():
    planes = Planes()
    yield planes
    planes.stop()


@pytest.fixture
def planes(shared_planes):
    yield shared_planes
    shared_planes.reset()


@pytest.fixture
def management(planes):
    """A control plane with Cluster API's v1beta2 CRDs, and ours."""
    return planes.management()


@pytest.fixture
def workload(planes):
    """A control plane with no CRDs."""
    return planes.get("workload")


@pytest.fixture
def other_workload(planes):
    return planes.get("other-workload")


@pytest.fixture
def fleet(request, planes, workload):
    """Cluster fleet/orchard, with no Machines or Nodes yet. The parameter is the CAPI version."""
    capi = getattr(request, "param", "v1beta2")
    return Fleet(planes.management(capi), workload, capi).create()


@pytest.fixture
def launch(planes):
    """Start `capi-sync run`. It stops before the planes are reset, and must not have crashed."""
    managers = []

    def launch(kubeconfig, *flags, **options):
        managers.append(ManagerProcess(kubeconfig, *flags, **options))
        return managers[-1]

    yield launch
    for manager in managers:
        manager.stop()
        print(*manager.log, sep="\n")  # Shown if the test failed.
    crashes = [line for each in managers for line in each.log if {"exception", "text"} & set(line)]
    assert not crashes, crashes[0].get("exception") or crashes[0]


@pytest.fixture
def run(fleet, launch):
    """Start the manager on `fleet`, and wait until its Cluster is connected."""

    def run(*flags, env=None):
        manager = launch(fleet.management.kubeconfig, *flags, env=env)
        manager.wait_for_log("cluster connected", cluster=fleet.key)
        return manager

    return run


@pytest.fixture
def proxy(fleet):
    """The manager reaches the fleet's workload cluster through this."""
    with Proxy(fleet.workload.kubeconfig) as proxy:
        fleet.set_kubeconfig(proxy.kubeconfig.read_text())
        yield proxy


@pytest.fixture
def management_proxy(fleet):
    """For a manager to reach the management cluster through: pass its `kubeconfig`."""
    with Proxy(fleet.management.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
def cli(fleet):
    return Commands(fleet.management.kubeconfig)


@pytest.fixture
def commands():
    return Commands
