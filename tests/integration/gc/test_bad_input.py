import pytest
from typer.testing import CliRunner

from capi_sync.cli.app import build_app


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gc-interval=0", "--gc-interval: must be longer than zero"),
        ("--gc-interval=-1m", "--gc-interval: must be longer than zero"),
        ("--gc-grace=-1s", "--gc-grace: must be zero or longer"),
        ("--gc-resource=nodes=name", "Nodes themselves are never collected"),
        ("--gc-resource=default/Node=label:a", "Nodes themselves are never collected"),
        ("--gc-resource=pods", "say where an object names its Node"),
        ("--gc-resource=CSINode=name", "lower-case plural"),
        ("--gc-resource=/pods=name", "not a namespace's name"),
        ("--gc-resource=pods=label:a b", "a key's name may hold only"),
        ("--gc-resource=pods=field:spec.nodes[0]", "such as spec.nodeName"),
        ("--gc-resource=a/nodefeatures.nfd.k8s-sigs.io=name", "is collected already"),
        ("--gc-resource=a/pods=name,a/pods=label:b", "is collected already"),
        ("--gc-resource=leases.coordination.k8s.io=name", "Leases that elect leaders"),
        ("--gc-resource=team/leases.coordination.k8s.io=name", "Leases that elect leaders"),
        ("--gc-resource=leases.coordination.k8s.io=field:metadata.name", "that elect leaders"),
        ("--gc-resource=secrets=name", "would delete all secrets that are not named after"),
        ("--gc-resource=namespaces=name", "would delete all namespaces"),
        ("--gc-resource=kube-system/configmaps=name", "would delete all kube-system/configmaps"),
        ("--gc-resource=machines.cluster.x-k8s.io=name", "would delete all machines"),
        ("--output=json", "only --once prints a summary"),
    ],
)
def test_a_mistake_gets_one_message(flag, message, tmp_path):
    result = CliRunner().invoke(build_app(), ["gc", f"--kubeconfig={tmp_path / 'absent'}", flag])
    assert result.exit_code == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
