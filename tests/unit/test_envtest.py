"""The parts of envtest that need no server."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from envtest import ApiError, Environment, EnvtestError, _binaries, _cache, wait_for
from envtest._binaries import find_binary
from envtest._manifests import read_objects
from envtest._settings import Settings
from envtest._version import Version

VARIABLES = [
    "ENVTEST_INDEX_URL",
    "ENVTEST_KUBERNETES_VERSION",
    "KUBEBUILDER_ASSETS",
    "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT",
    "KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT",
    "TEST_ASSET_ETCD",
    "TEST_ASSET_KUBE_APISERVER",
    "TEST_ASSET_KUBECTL",
]


def binaries(directory: Path, version: str = "1.30.1") -> Path:
    directory.mkdir(parents=True)
    for name in ("etcd", "kube-apiserver", "kubectl"):
        (directory / name).write_text(f"#!/bin/sh\necho Kubernetes v{version}\n")
        (directory / name).chmod(0o755)
    return directory


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """Hide this machine's binaries, and record fetches in place of making them."""
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("ENVTEST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_binaries, "_KUBEBUILDER_DIRECTORY", tmp_path / "kubebuilder")
    requested = []

    def download(version, staging):
        requested.append(str(version))
        full = ".".join(map(str, (*version.parts, 3)[:3]))
        binaries(staging / "prefix" / "bin", full)
        return full

    monkeypatch.setattr(_cache, "_download", download)
    return requested


def test_each_place_of_lookup_outranks_the_last(tmp_path, monkeypatch):
    assert find_binary("etcd", None, None).parent.parent.name == "1.34.3"

    default = binaries(tmp_path / "kubebuilder")
    assert find_binary("etcd", None, None) == default / "etcd"

    configured = binaries(tmp_path / "configured")
    assert find_binary("etcd", None, configured) == configured / "etcd"

    assets = binaries(tmp_path / "assets")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(assets))
    assert find_binary("etcd", None, configured) == assets / "etcd"

    single = binaries(tmp_path / "single") / "kube-apiserver"
    monkeypatch.setenv("TEST_ASSET_KUBE_APISERVER", str(single))
    assert find_binary("kube-apiserver", None, configured) == single
    assert find_binary("etcd", None, configured) == assets / "etcd"


def test_supplied_server_of_another_version_is_passed_over(tmp_path, monkeypatch, downloads):
    assets = binaries(tmp_path / "assets", "1.30.1")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(assets))

    assert find_binary("kube-apiserver", Version.parse("v1.30"), None).parent == assets
    assert find_binary("kube-apiserver", Version.parse("1.3"), None).parent != assets
    assert find_binary("kube-apiserver", Version.parse("1.30.2"), None).parent != assets
    assert downloads == ["1.3", "1.30.2"]


@pytest.mark.parametrize("variable", ["TEST_ASSET_ETCD", "KUBEBUILDER_ASSETS"])
def test_variable_that_points_nowhere_is_an_error(variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "missing"))
    with pytest.raises(EnvtestError, match=f"{variable} is .*missing"):
        find_binary("etcd", None, None)


def test_concurrent_first_uses_fetch_once(downloads):
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda _: find_binary("etcd", None, None), range(8)))
    assert len(found) == 1
    assert downloads == ["1.34"]


def test_minor_version_takes_the_newest_cached_patch(downloads):
    for version in ("1.31.10", "1.31.9"):
        find_binary("etcd", Version.parse(version), None)
    assert find_binary("etcd", Version.parse("1.31"), None).parent.parent.name == "1.31.10"
    assert downloads == ["1.31.10", "1.31.9"]


def test_interrupted_fetch_is_not_taken_for_a_finished_one(monkeypatch, downloads):
    def interrupted(version, staging):
        binaries(staging / "prefix" / "bin")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_cache, "_download", interrupted)
        with pytest.raises(KeyboardInterrupt):
            find_binary("etcd", None, None)

    assert find_binary("etcd", None, None).exists()
    assert downloads == ["1.34"]


def test_importing_envtest_does_not_import_rattler():
    code = "import sys, envtest; print('rattler' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("version", ["", "1", "latest", "1.34.x", "1.34.3.1", 1.30])
def test_malformed_version_is_refused(version):
    with pytest.raises(EnvtestError, match="Give a string such as"):
        Environment(version)


def test_malformed_version_variable_is_named(monkeypatch):
    monkeypatch.setenv("ENVTEST_KUBERNETES_VERSION", "newest")
    with pytest.raises(EnvtestError, match="ENVTEST_KUBERNETES_VERSION is 'newest'"):
        Environment()


@pytest.mark.parametrize("flags", [["--secure-port=1"], ["--etcd-prefix", "/a"], "--v=2"])
def test_unusable_flags_are_refused(flags):
    with pytest.raises(EnvtestError, match="apiserver_flags"):
        Environment(apiserver_flags=flags)


def test_use_before_start_says_to_start():
    with pytest.raises(EnvtestError, match=r"Call start\(\)"):
        Environment().reset()


def test_timeouts_are_go_durations(monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "1m30s")
    settings = Settings.from_environ()
    assert (settings.start_timeout, settings.stop_timeout) == (90, 20)


@pytest.mark.parametrize("value", ["30", "soon", "-1s", "0"])
def test_malformed_timeout_is_named(value, monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT", value)
    with pytest.raises(EnvtestError, match="KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT"):
        Settings.from_environ()


def test_crds_are_picked_out_of_a_directory(tmp_path):
    crd = "kind: CustomResourceDefinition\nmetadata: {name: a}\nspec: [=, 2024-01-01]\n"
    (tmp_path / "a.yaml").write_text(f"---\n---\nkind: Namespace\n---\n{crd}")
    (tmp_path / "b.json").write_text('{"kind":"CustomResourceDefinition","metadata":{"name":"b"}}')
    (tmp_path / "README.md").write_text("{ not YAML")

    first, second = read_objects([tmp_path], ["CustomResourceDefinition"])

    assert first["spec"] == ["=", "2024-01-01"]
    assert second["metadata"]["name"] == "b"


@pytest.mark.parametrize("content", [None, "", "kind: Namespace", "{ not YAML"])
def test_source_without_crds_is_an_error(content, tmp_path):
    path = tmp_path / "crds.yaml"
    if content is not None:
        path.write_text(content)
    with pytest.raises(EnvtestError, match=r"crds\.yaml"):
        read_objects([path], ["CustomResourceDefinition"])


def test_wait_for_outlasts_assertions_and_404s():
    outcomes = [AssertionError(), ApiError(404, {}), None, "done"]

    def condition():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    assert wait_for(condition) == "done"


def test_wait_for_passes_other_errors_on():
    def condition():
        raise ApiError(403, {"reason": "Forbidden", "message": "not for you"}, "GET /api")

    with pytest.raises(ApiError, match=r"^GET /api: 403 Forbidden: not for you$"):
        wait_for(condition)


def test_wait_for_timeout_shows_the_last_state():
    def condition():
        raise AssertionError("only 2 Nodes")

    with pytest.raises(TimeoutError, match=r"(?s)three Nodes.*only 2 Nodes"):
        wait_for(condition, timeout=0, message="three Nodes")
    with pytest.raises(EnvtestError, match=r"it returned \[\]"):
        wait_for(list, timeout=0)
