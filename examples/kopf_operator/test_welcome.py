from pathlib import Path

from kopf.testing import KopfRunner

from envtest import wait_for


def test_the_operator_runs_against_a_real_api_server(envtest, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(envtest.kubeconfig))
    # kopf logs in through the official client, which notes KUBECONFIG when it is first imported.
    monkeypatch.setattr(
        "kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", str(envtest.kubeconfig)
    )
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    metadata = {"name": "ada", "labels": {"welcome": ""}}

    with KopfRunner(["run", "-A", "--standalone", str(Path(__file__).with_name("welcome.py"))]):
        envtest.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        data = wait_for(lambda: envtest.api.get("ConfigMap", "ada").get("data"))

    assert data == {"text": "Welcome, ada!"}
