"""`--metrics-secure` where the reviews could fail. tests/e2e has it as the chart installs it."""

from tests.support.sites import scrape, token_of
from tests.support.waiting import wait_for


def grant(plane, name, subject, rule):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    plane.api.create(rbac | {"kind": "ClusterRole", "rules": [rule]})
    plane.api.create(rbac | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]})


def test_a_dry_run_refuses_everyone_until_it_may_review_them(management, launch):
    everything = {"apiGroups": ["*"], "resources": ["*"]}
    user, group = {"kind": "User", "name": "ours"}, "system:serviceaccounts:default"
    grant(management, "read", user, everything | {"verbs": ["get", "list", "watch"]})
    metrics = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
    grant(management, "scrape", {"kind": "Group", "name": group}, metrics)
    management.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}})
    token = token_of(management, "default", "a")

    manager = launch(management.add_user("ours"), "--dry-run", "--metrics-secure")
    assert "capi_sync" not in scrape(manager, token, expect=500)
    assert "tokenreviews" in manager.wait_for_log("cannot tell who may read the metrics")["error"]
    grant(management, "review", user, everything | {"verbs": ["create"]})
    assert "capi_sync_build_info" in wait_for(lambda: scrape(manager, token, expect=200))
    assert token not in str(manager.log)
