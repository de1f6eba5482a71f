import pytest
import yaml

from capi_sync.cli.files.checks import check_files
from capi_sync.settings import Settings


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("shop-kubeconfig", "true", None),
        ("shop", "true", "is not named NAME-kubeconfig"),
        ("shop--kubeconfig", "true", "is not named NAME-kubeconfig"),
        ("shop-kubeconfig", "True", "is 'True'. Set it to"),
        ("shop-kubeconfig", True, "in quotes"),
    ],
)
def test_a_secret_that_is_meant_as_a_cluster(tmp_path, name, value, cause):
    metadata = {"name": name, "labels": {"capi-sync.io/cluster": value}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": "ENC["}}
    (file := tmp_path / "secret.yaml").write_text(yaml.safe_dump(secret))
    verdict = check_files([str(file)], Settings())
    assert verdict.checked == 1
    assert [cause in str(each.finding) for each in verdict.findings] == ([True] if cause else [])
