import pytest
from tests.integration.commands.conftest import Commands


@pytest.fixture
def cli(fleet):
    return Commands(fleet.management.kubeconfig)
