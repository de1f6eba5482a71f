"""The test proxy itself, seen by kubectl."""

import json

from envtest import Proxy


def test_requests_are_passed_on_recorded_and_refused(workload):
    with Proxy(workload.kubeconfig) as proxy:
        get = ("--kubeconfig", str(proxy.kubeconfig), "get", "--raw", "/api/v1/namespaces/default")
        proxy.answer(403, "get", "namespaces", times=1)
        assert "injected 403" in workload.kubectl(*get, check=False).stderr
        assert json.loads(workload.kubectl(*get).stdout)["kind"] == "Namespace"
        assert workload.kubectl(*get, "--token=other", check=False).returncode == 1
        seen = [(each.name, each.status) for each in proxy.requests("get", "namespaces")]
        assert seen == [("default", 403), ("default", 200), ("default", 401)]
