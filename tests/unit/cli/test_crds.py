import json
from pathlib import Path

from capi_sync.api.policy_crd import policy_crd
from capi_sync.cli.files.manifests import read_manifests
from tests.support.validation import invoke

API = Path(__file__).parents[3] / "api"
GENERATED = API / "capi-sync.io_nodelabelpolicies.yaml"


def test_the_generated_file_is_up_to_date():
    current = GENERATED.read_text() == invoke("crds").stdout
    assert current, f"api/{GENERATED.name} is out of date: run `make generate` and commit it"


def test_every_format_gives_the_same_crd():
    assert [document.data for document in read_manifests([str(GENERATED)])] == [policy_crd()]
    assert json.loads(invoke("crds", "-o", "json").stdout) == policy_crd()
    _, row = invoke("crds", "-o", "table").stdout.splitlines()
    assert row.split()[:3] == ["nodelabelpolicies.capi-sync.io", "NodeLabelPolicy", "nlp"]


def test_the_examples_are_valid():
    result = invoke("validate", "-f", API / "examples")
    assert result.stdout == "Valid: 4 objects checked, 0 errors, 0 warnings\n"
