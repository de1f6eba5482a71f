import pytest

from tests.compatibility.releases import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def fleet(release, management, other_workload):
    """What the release stored. Its Nodes are on the plane that keeps NFD's CRDs."""
    return release.load(management, other_workload)
