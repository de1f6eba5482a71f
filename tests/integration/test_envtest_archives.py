"""Binaries for macOS and Arm Linux, from a local server that is laid out as controller-tools'."""

import hashlib
import io
import platform
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import yaml

from envtest import Environment, EnvtestError, NotAvailable, _archives, _binaries, _cache
from envtest._binaries import find_binary
from envtest._version import Version
from tests.support.process import capi_sync

NAMES = ("etcd", "kube-apiserver", "kubectl")


class Site:
    def __init__(self, folder, url):
        self.folder, self.url, self.releases = folder, url, {}

    def publish(self, version, system, files=None, **entry):
        name = f"envtest-v{version}-{system}.tar.gz"
        files = files or {each: f"{each} {version} {system}" for each in NAMES}
        with tarfile.open(self.folder / name, "w:gz") as tar:
            for path, text in files.items():
                member = tarfile.TarInfo(f"controller-tools/envtest/{path}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        checksum = hashlib.sha512((self.folder / name).read_bytes()).hexdigest()
        entry = {"hash": checksum, "selfLink": f"{self.url}/{name}"} | entry
        self.releases.setdefault(f"v{version}", {})[name] = entry
        (self.folder / "index.yaml").write_text(yaml.safe_dump({"releases": self.releases}))
        return self.folder / name


@pytest.fixture(scope="module")
def real():
    return {name: find_binary(name, None, None) for name in NAMES}


@pytest.fixture
def site(real, tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = Site(folder, f"http://127.0.0.1:{server.server_port}")
        for variable in ("KUBEBUILDER_ASSETS", "ENVTEST_INDEX_URL", "TEST_ASSET_KUBE_SCHEDULER"):
            monkeypatch.delenv(variable, raising=False)
        for name in NAMES:
            monkeypatch.delenv(_binaries._variable(name), raising=False)
        monkeypatch.setenv("ENVTEST_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_binaries, "_KUBEBUILDER_DIRECTORY", tmp_path / "none")
        monkeypatch.setattr(_archives, "_INDEX", f"{site.url}/index.yaml")
        yield site
        server.shutdown()


@pytest.fixture
def pretend(monkeypatch):
    def pretend(system="darwin", machine="arm64"):
        for module in (_archives, _cache):
            monkeypatch.setattr(module, "sys", SimpleNamespace(platform=system, stderr=sys.stderr))
            monkeypatch.setattr(module, "platform", SimpleNamespace(machine=lambda: machine))

    return pretend


@pytest.mark.parametrize(
    ("system", "machine", "archive"),
    [
        ("darwin", "arm64", "darwin-arm64"),
        ("darwin", "x86_64", "darwin-amd64"),
        ("linux", "aarch64", "linux-arm64"),
    ],
)
def test_a_laptop_gets_the_newest_patch_for_its_platform_once(
    site, pretend, system, machine, archive
):
    pretend(system, machine)
    for version in ("1.34.2", "1.34.10", "1.34.11-beta.0", "1.35.0"):
        for each in ("darwin-arm64", "darwin-amd64", "linux-arm64", "linux-amd64"):
            site.publish(version, each)
    assert find_binary("etcd", None, None).read_text() == f"etcd 1.34.10 {archive}"
    (site.folder / "index.yaml").unlink()
    assert _binaries._is_executable(find_binary("kubectl", None, None))
    with pytest.raises(NotAvailable, match="set TEST_ASSET_KUBE_SCHEDULER"):
        find_binary("kube-scheduler", None, None)


def cut_short(site):
    archive = site.publish("1.34.1", "darwin-arm64")
    archive.write_bytes(archive.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("arrange", "cause"),
    [
        (cut_short, "does not have its published SHA-512 checksum"),
        (lambda site: site.publish("1.34.1", "darwin-arm64", hash=None), "SHA-512"),
        (lambda site: site.publish("1.34.1", "darwin-arm64").unlink(), r"tar\.gz: HTTP Error 404"),
        (lambda site: site.publish("1.34.1", "darwin-arm64", {"etcd": "x"}), "lacks kube-api"),
        (lambda site: site.publish("1.33.0", "darwin-arm64"), r"It has 1\.33\."),
        (lambda site: site.publish("1.34.1", "linux-arm64"), "no archives for this platform"),
        (lambda site: (site.folder / "index.yaml").write_text("<p>Sign in"), "is not an index"),
        (
            lambda site: (site.folder / "index.yaml").write_text("releases: 2020-13-45"),
            "not an index",
        ),
        (lambda site: site.publish("1.34.1", "darwin-arm64", selfLink="http://[a/"), "no archives"),
        (lambda site: site.publish("1.34.1", "darwin-arm64", selfLink="file:///a"), "no archives"),
        (lambda site: None, r"index\.yaml: HTTP Error 404"),
    ],
)
def test_a_failure_names_its_cause_and_what_to_install(site, pretend, arrange, cause):
    pretend()
    arrange(site)
    with pytest.raises(EnvtestError, match=f"(?s)darwin-arm64: .*{cause}.*install setup-envtest"):
        find_binary("etcd", None, None)
    site.publish("1.34.1", "darwin-arm64")
    assert find_binary("etcd", None, None).read_text() == "etcd 1.34.1 darwin-arm64"


def test_a_broken_entry_spoils_no_other_and_a_link_may_be_relative(site, pretend):
    pretend()
    site.releases |= {"v1.35.0": None, "v1.34.0": {"envtest-v1.34.0-windows-amd64.tar.gz": {}}}
    site.publish("1.34.1", "darwin-arm64", selfLink="envtest-v1.34.1-darwin-arm64.tar.gz")
    assert find_binary("etcd", None, None).read_text() == "etcd 1.34.1 darwin-arm64"


@pytest.mark.parametrize("index", ["127.0.0.1/index.yaml", "http://me:secret@127.0.0.1/index.yaml"])
def test_an_unusable_address_is_refused_and_not_shown(site, monkeypatch, index):
    monkeypatch.setenv("ENVTEST_INDEX_URL", index)
    with pytest.raises(EnvtestError, match="ENVTEST_INDEX_URL must be") as refused:
        find_binary("etcd", None, None)
    assert "secret" not in str(refused.value)


def test_a_download_has_a_deadline(site, pretend, monkeypatch):
    pretend()
    site.publish("1.34.1", "darwin-arm64")
    monkeypatch.setattr(_archives, "_DEADLINE", 0)
    with pytest.raises(EnvtestError, match="takes more than 0 seconds"):
        find_binary("etcd", None, None)


def test_the_demo_tries_a_failed_download_once(site, tmp_path):
    variables = {"ENVTEST_INDEX_URL": f"{site.url}/index.yaml"}
    site.publish("1.33.0", "plan9-mips")
    result = capi_sync("demo", env=variables)
    assert (result.returncode, result.stderr.count("looking for Kubernetes")) == (2, 1)
    assert "install setup-envtest" in result.stderr


def test_no_path_in_an_archive_is_followed(site, pretend, tmp_path):
    pretend()
    site.publish("1.34.1", "darwin-arm64", {f"../../../../../{name}": "x" for name in NAMES})
    assert [find_binary("etcd", None, None)] == list(tmp_path.rglob("etcd"))


def test_a_control_plane_runs_from_a_mirrors_archive(site, real, monkeypatch):
    machine = _archives._ARCHITECTURES.get(platform.machine(), platform.machine())
    version = _binaries._version_of(real["kube-apiserver"])
    scripts = {name: f'#!/bin/sh\nexec "{path}" "$@"\n' for name, path in real.items()}
    site.publish(version, f"{sys.platform}-{machine}", scripts)
    monkeypatch.setattr(_archives, "_INDEX", f"{site.url}/not-this.yaml")
    monkeypatch.setenv("ENVTEST_INDEX_URL", f"{site.url}/index.yaml")
    with Environment(str(version), use_existing_cluster=False) as plane:
        assert "namespace/default" in plane.kubectl("get", "namespaces", "-o=name").stdout
        assert Version.search(plane.version) == version
        with pytest.raises(NotAvailable):
            plane.start_scheduler()
