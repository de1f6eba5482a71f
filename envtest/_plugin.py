"""The pytest plugin. It imports and starts nothing until a test asks for a fixture."""

from collections.abc import Generator, Iterator
from itertools import count
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from envtest._environment import Environment
    from envtest._fleet import Fleet
    from envtest._pool import Pool
    from envtest._proxy import Proxy

_POOL = pytest.StashKey["Pool"]()
_LOG_LINES = 40


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "The Kubernetes version of envtest's control planes, such as 1.34."
    parser.getgroup("envtest").addoption("--envtest-version", metavar="VERSION", help=about)
    parser.addini("envtest_version", about)
    parser.addini("envtest_crds", "Files or directories of CRDs to install.", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "envtest(version): the Kubernetes version for this test")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (pool := item.config.stash.get(_POOL, None)):
        for environment in pool.lent.values():
            for name, log in environment.logs().items():
                tail = "\n".join(log.splitlines()[-_LOG_LINES:])
                report.sections += [(f"envtest: {name} at {environment.url}", tail)] if tail else []
    return report


@pytest.fixture(scope="session")
def _envtest_session(pytestconfig: pytest.Config) -> Iterator["Pool"]:
    from envtest._pool import Pool

    pool = pytestconfig.stash[_POOL] = Pool()
    yield pool
    pool.close()


@pytest.fixture
def _envtest_pool(_envtest_session: "Pool") -> Iterator["Pool"]:
    yield _envtest_session
    _envtest_session.take_back()


@pytest.fixture
def envtest(request: pytest.FixtureRequest, _envtest_pool: "Pool") -> "Environment":
    """A real control plane, shared by the session and reset after the test."""
    environment = _envtest_pool.lend("main", _version(request), may_exist=True)
    if crds := request.config.getini("envtest_crds"):
        environment.install_crds(*crds)
    return environment


@pytest.fixture
def envtest_fleet(
    request: pytest.FixtureRequest, envtest: "Environment", _envtest_pool: "Pool"
) -> "Fleet":
    """`envtest` as a Cluster API management cluster. Each Cluster gets its own control plane."""
    from envtest._fleet import Fleet

    numbers, version = count(), _version(request)
    return Fleet(envtest, lambda: _envtest_pool.lend(f"workload-{next(numbers)}", version))


@pytest.fixture
def envtest_proxy(envtest: "Environment") -> Iterator["Proxy"]:
    """A proxy to `envtest` that records requests and injects faults."""
    from envtest._proxy import Proxy

    with Proxy(envtest.kubeconfig) as proxy:
        yield proxy


def _version(request: pytest.FixtureRequest) -> str | None:
    config, marker = request.config, request.node.get_closest_marker("envtest")
    marked = marker and (marker.kwargs.get("version") or next(iter(marker.args), None))
    return marked or config.getoption("envtest_version") or config.getini("envtest_version") or None
