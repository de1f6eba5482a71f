"""What a running Environment offers, on the default, the oldest and a middle version."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import yaml

from envtest import ApiError, Environment, EnvtestError, wait_for
from tests.support.sizes import heavy

VERSIONS = [heavy("1.25"), heavy("1.29"), "v1.34"]
FINALIZERS = ["example.test/hold"]


def obj(kind, name, api_version="v1", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}


def crd(kind, group="example.test", versions=("v1",)):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return obj("CustomResourceDefinition", f"{plural}.{group}", "apiextensions.k8s.io/v1") | {
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == "v1",
                    "schema": schema,
                    "subresources": {"status": {}},
                }
                for version in versions
            ],
        }
    }


def widget(name, **metadata):
    return obj("Widget", name, "example.test/v1", **metadata)


def names(objects):
    return [each["metadata"]["name"] for each in objects]


@pytest.fixture(scope="module", params=VERSIONS)
def running(request):
    with Environment(request.param) as environment:
        assert environment.version.startswith(request.param.removeprefix("v") + ".")
        environment.install_crds(crd("Widget"))
        yield environment


@pytest.fixture
def env(running):
    running.reset()
    return running


def test_objects_can_be_written_and_read(env):
    env.api.create(obj("ConfigMap", "a", labels={"pool": "gpu"}), manager="creator")
    env.api.apply(obj("ConfigMap", "b", namespace="kube-public", labels={"pool": "cpu"}))
    env.api.patch("ConfigMap", "a", {"data": {"x": "😀"}})
    env.api.patch("ConfigMap", "a", [{"op": "add", "path": "/data/y", "value": "2"}], manager="p")

    found = env.api.get("ConfigMap", "a")
    assert found["data"] == {"x": "😀", "y": "2"}
    assert {f["manager"] for f in found["metadata"]["managedFields"]} == {"creator", "envtest", "p"}
    assert env.api.list("ConfigMap", selector={"pool": "gpu"}) == [found]
    assert names(env.api.list("ConfigMap", selector="pool")) == ["a", "b"]
    assert names(env.api.list("ConfigMap", "kube-public")) == ["b"]

    env.api.delete("ConfigMap", "a")
    with pytest.raises(ApiError, match='configmaps "a" not found') as error:
        env.api.get("ConfigMap", "a")
    assert (error.value.status, error.value.reason) == (404, "NotFound")
    assert env.api.request("GET", "/readyz") == "ok"


def test_apply_forces_unless_told_not_to(env):
    env.api.apply(widget("a") | {"spec": {"size": 1}}, manager="first")
    with pytest.raises(ApiError, match="409 Conflict"):
        env.api.apply(widget("a") | {"spec": {"size": 2}}, force=False)
    env.api.apply(widget("a") | {"spec": {"size": 2}})
    applied = env.api.apply(widget("a") | {"status": {"ready": True}}, subresource="status")
    assert (applied["spec"], applied["status"]) == ({"size": 2}, {"ready": True})


def test_delete_without_a_name_spares_the_collection(env):
    env.api.create(obj("Node", "a"))
    with pytest.raises(EnvtestError, match="no name"):
        env.api.delete("Node", "")
    assert names(env.api.list("Node")) == ["a"]


def test_kinds_resolve_by_discovery(env):
    env.api.list("Event")
    env.api.list("events.k8s.io/v1/Event")
    assert [event.uri for event in env.audit_log() if event.verb == "list"] == [
        "/api/v1/events",
        "/apis/events.k8s.io/v1/events",
    ]
    with pytest.raises(EnvtestError, match="no kind 'Nod'"):
        env.api.list("Nod")

    env.api.create(crd("Widget", "other.test"))
    wait_for(lambda: env.api.list("other.test/v1/Widget") == [])
    wait_for(lambda: "other.test" in str(env.api.request("GET", "/apis")))
    with pytest.raises(EnvtestError, match="Several groups"):
        env.api.list("Widget")


def test_client_is_thread_safe(env):
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda i: env.api.create(obj("Node", f"n{i}")), range(40)))
    assert names(created) == [f"n{i}" for i in range(40)]


def test_watch_has_every_later_event_when_the_block_ends(env):
    env.api.create(widget("earlier"))
    with env.api.watch("Widget") as watch:
        env.api.create(widget("later"))
        env.api.patch("Widget", "later", {"spec": {"size": 1}})
        env.api.delete("Widget", "earlier")
    assert [(kind, each["metadata"]["name"]) for kind, each in watch.events] == [
        ("ADDED", "later"),
        ("MODIFIED", "later"),
        ("DELETED", "earlier"),
    ]


def test_installing_again_updates_a_crd(env, tmp_path):
    env.install_crds(crd("Gadget", "update.test"))
    with env.api.watch("Gadget") as watch:
        env.api.create(obj("Gadget", "a", "update.test/v1"))
    assert len(watch.events) == 1
    (tmp_path / "gadget.yaml").write_text(yaml.dump(crd("Gadget", "update.test", ["v1", "v2"])))

    env.install_crds(tmp_path)

    assert wait_for(lambda: env.api.get("update.test/v2/Gadget", "a"))["kind"] == "Gadget"


def test_added_user_has_only_the_rights_granted(env):
    user = "system:serviceaccount:a-namespace-with-a-long-name:and-an-account-to-match"
    as_user = ("--kubeconfig", env.add_user(user, ["readers"]))
    with pytest.raises(subprocess.CalledProcessError) as error:
        env.kubectl(*as_user, "get", "--raw", "/api/v1/nodes")
    assert "Forbidden" in error.value.stderr

    env.kubectl(
        "create", "clusterrolebinding", "r", "--clusterrole=cluster-admin", "--group=readers"
    )
    wait_for(lambda: not env.kubectl(*as_user, "get", "nodes", check=False).returncode)

    codes = {e.code for e in env.audit_log() if (e.user, e.resource) == (user, "nodes")}
    assert codes == {403, 200}


def test_kubeconfig_is_self_contained_and_private(env):
    config = yaml.safe_load(env.kubeconfig.read_text())
    assert config["clusters"][0]["cluster"].keys() == {"server", "certificate-authority-data"}
    assert config["clusters"][0]["cluster"]["server"] == env.url
    assert config["users"][0]["user"].keys() == {"client-certificate-data", "client-key-data"}
    assert env.kubeconfig.stat().st_mode & 0o077 == 0


def test_kubectl_ignores_home_and_proxies(env, tmp_path, monkeypatch):
    # The cache of binaries must not move with HOME.
    cache = os.environ.get("XDG_CACHE_HOME") or str(tmp_path.home() / ".cache")
    monkeypatch.setenv("XDG_CACHE_HOME", cache)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("HTTPS_PROXY", env.url)  # The API server would refuse to act as one.

    env.kubectl("create", "--validate=false", "-f", "-", input=yaml.dump(obj("Node", "a")))

    assert names(env.api.list("Node")) == ["a"]
    assert list(tmp_path.iterdir()) == []


def test_audit_log_has_each_request_as_soon_as_it_is_answered(env):
    assert env.audit_log() == []
    began = datetime.now(UTC)
    env.api.create(widget("a"))
    for count in range(1, 21):
        env.api.patch("Widget", "a", {"status": {"count": count}}, subresource="status")
        patches = [event for event in env.audit_log() if event.verb == "patch"]
        assert len(patches) == count

    last = patches[-1]
    assert (last.resource, last.subresource) == ("widgets", "status")
    assert (last.namespace, last.name, last.code) == ("default", "a", 200)
    assert began <= last.time <= datetime.now(UTC)
    assert {(e.user, e.user_agent) for e in env.audit_log()} == {("envtest-admin", "envtest")}


def test_reset_lets_the_next_test_use_the_same_names(env):
    ports = {"ports": [{"port": 80, "nodePort": 30080}], "type": "NodePort"}
    service = obj("Service", "a", namespace="team") | {"spec": ports | {"clusterIP": "127.99.0.9"}}
    for _ in range(3):
        env.api.create(obj("Namespace", "team"))
        assert env.api.list("Widget") == []
        env.api.create(obj("Node", "a", finalizers=FINALIZERS))
        env.api.create(widget("a", namespace="team", finalizers=FINALIZERS))
        env.api.create(service)
        env.api.delete("Node", "a")
        env.api.delete("Namespace", "team")
        env.reset()
    assert env.audit_log() == []
    assert env.api.list("Node") == []


def test_reset_is_seen_by_watchers(env):
    env.api.create(obj("Node", "a"))
    with env.api.watch("Node") as watch:
        env.reset()
    assert [kind for kind, _ in watch.events] == ["DELETED"]


def test_reset_restores_bootstrap_objects(env):
    roles = names(env.api.list("ClusterRole"))
    env.api.patch("Namespace", "default", {"metadata": {"labels": {"left": "over"}}})
    env.api.delete("ClusterRole", "system:heapster")

    env.reset()

    assert "left" not in env.api.get("Namespace", "default")["metadata"]["labels"]
    assert names(env.api.list("ClusterRole")) == roles


def test_reset_keeps_only_installed_crds(env):
    env.api.create(crd("Gizmo"))
    wait_for(lambda: env.api.apply(obj("Gizmo", "a", "example.test/v1", finalizers=FINALIZERS)))

    env.reset()

    assert env.api.list("Widget") == []
    with pytest.raises(EnvtestError, match="no kind"):
        env.api.list("Gizmo")
    env.api.create(crd("Gizmo"))
    wait_for(lambda: env.api.list("Gizmo") == [])


def test_reset_is_not_stopped_by_admission(env):
    env.api.create(obj("Node", "a"))
    hook = {
        "name": "deny.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        # The server does not trust its own certificate, so the webhook fails closed.
        "clientConfig": {"url": env.url},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": ["nodes"]}
        ],
    }
    kind = "ValidatingWebhookConfiguration"
    env.api.create(obj(kind, "deny", "admissionregistration.k8s.io/v1") | {"webhooks": [hook]})
    dry_run = ("delete", "--raw", "/api/v1/nodes/a?dryRun=All")
    wait_for(lambda: "webhook" in env.kubectl(*dry_run, check=False).stderr)

    env.reset()

    assert env.api.list("Node") == []
