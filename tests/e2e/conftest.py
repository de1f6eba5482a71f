import os

import pytest

from envtest import Environment
from tests.support.planes import capi_crds
from tests.support.sites import ExistingCluster, Processes

EXISTING = os.environ.get("USE_EXISTING_CLUSTER", "").lower() == "true"


@pytest.fixture(scope="module")
def bare_plane():
    """Has Cluster API's CRDs but not ours, which the installation brings."""
    # With this flag a Service without endpoints fails at once, and its address is never dialled.
    with Environment(apiserver_flags=["--enable-aggregator-routing=true"]) as plane:
        plane.install_crds(*capi_crds("v1beta2"))
        yield plane


@pytest.fixture
def processes(request, tmp_path):
    if EXISTING:
        pytest.skip("needs control planes of its own")
    site = Processes(request.getfixturevalue("bare_plane"), tmp_path)
    try:
        yield site
    finally:
        try:
            site.stop()
        finally:
            site.plane.reset()


@pytest.fixture
def site(request, tmp_path):
    return ExistingCluster(tmp_path) if EXISTING else request.getfixturevalue("processes")
