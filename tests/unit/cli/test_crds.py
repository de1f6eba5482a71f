import json
from pathlib import Path

import pytest
import yaml

from capi_sync.api.policy_crd import budget_crd, change_crd, policy_crd
from capi_sync.cli.files.manifests import read_manifests
from tests.support.validation import invoke

API = Path(__file__).parents[3] / "api"


@pytest.mark.parametrize(
    ("which", "crd"), [("policy", policy_crd()), ("budget", budget_crd()), ("change", change_crd())]
)
def test_each_generated_file_is_up_to_date(which, crd):
    file = API / f"capi-sync.io_{crd['spec']['names']['plural']}.yaml"
    current = file.read_text() == invoke("crds", which).stdout
    assert current, f"api/{file.name} is out of date: run `make generate` and commit it"
    assert [document.data for document in read_manifests([str(file)])] == [crd]
    assert json.loads(invoke("crds", which, "-o", "json").stdout) == crd
    assert "clusterctl.cluster.x-k8s.io/move" in crd["metadata"]["labels"]


def test_every_format_gives_all_crds():
    crds = [policy_crd(), budget_crd(), change_crd()]
    assert list(yaml.safe_load_all(invoke("crds").stdout)) == crds
    listed = json.loads(invoke("crds", "all", "-o", "json").stdout)
    assert listed == {"apiVersion": "v1", "kind": "List", "items": crds}
    _, *rows = invoke("crds", "-o", "table").stdout.strip().splitlines()
    assert [row.split()[:3] for row in rows] == [
        ["nodelabelpolicies.capi-sync.io", "NodeLabelPolicy", "nlp"],
        ["nodechangebudgets.capi-sync.io", "NodeChangeBudget", "ncb"],
        ["nodechanges.capi-sync.io", "NodeChange", "nc"],
    ]


def test_plain_json_is_the_policys_crd_and_says_how_to_get_all():
    result = invoke("crds", "-o", "json")
    assert json.loads(result.stdout) == policy_crd()
    assert "crds all -o json" in result.stderr


def test_the_examples_are_valid():
    result = invoke("validate", "-f", API / "examples")
    assert result.stdout == "Valid: 5 objects checked, 0 errors, 0 warnings\n"
