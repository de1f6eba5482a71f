import pytest

from tests.compatibility.releases import RELEASES
from tests.support.sizes import heavy


# The first release offered and stored a part of what the next did.
@pytest.fixture(
    params=[heavy(each) if each.name == "b908a7d" else each for each in RELEASES],
    ids=lambda release: release.name,
)
def release(request):
    return request.param


@pytest.fixture
def fleet(release, management, other_workload):
    """What the release stored. Its Nodes are on the plane that keeps NFD's CRDs."""
    return release.load(management, other_workload)
