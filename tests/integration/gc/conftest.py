import pytest

from tests.support.nfd import nfd_crds


@pytest.fixture
def plane(other_workload):
    """A control plane with NFD's CRDs."""
    other_workload.install_crds(*nfd_crds())
    return other_workload
