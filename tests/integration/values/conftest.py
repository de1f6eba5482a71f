import pytest

from tests.support.providers import provider_crds


@pytest.fixture(autouse=True)
def _providers(fleet):
    fleet.management.install_crds(*provider_crds())
