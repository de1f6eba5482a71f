import json

import pytest
import yaml

from tests.support.fleet import Fleet
from tests.support.nfd import NAMESPACE, nfd_crds
from tests.support.process import capi_sync


@pytest.fixture
def fleet(management, other_workload):
    """Cluster fleet/orchard, on the plane that keeps NFD's CRDs."""
    other_workload.install_crds(*nfd_crds())
    other_workload.api.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    )
    return Fleet(management, other_workload).create()


@pytest.fixture
def api(fleet):
    return fleet.workload.api


@pytest.fixture
def cli(management):
    def cli(*args, code=0, files=(), output="json"):
        flags = [f"--kubeconfig={management.kubeconfig}", "-o", output]
        flags += ["-f", "-"] if files else []
        result = capi_sync(*args, *flags, input=yaml.safe_dump_all(files))
        assert result.returncode == code, result.stdout + result.stderr
        return json.loads(result.stdout) if output == "json" else result.stdout

    return cli
