"""What a user installs, in a clean environment and from a project of their own."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

from capi_sync.cli.demo.story import STEPS
from charts.tools import ROOT, tool
from envtest._cache import uses_archives
from tests.support.process import environment

OWN_PACKAGES = """
from pathlib import Path

import api, capi_sync, controllers, envtest

def test_every_package_is_the_right_one():
    assert (api.OWNER, controllers.OWNER) == ("user", "user")
    for package in (capi_sync, envtest):
        home = Path(package.__file__).parent
        assert home.parent.name == "site-packages" and (home / "py.typed").exists()
"""

THE_READMES_TYPO = """
export COLUMNS=110
kubectl -n capi-sync-system wait --for=condition=Ready nodechangebudget/workloads
kubectl -n fleet patch nlp gpu-zone --type merge \\
  -p '{"spec": {"machineSelector": {"matchLabels": {"node.cluster.x-k8s.io/pool": "gup"}}}}'
kubectl -n capi-sync-system wait --for=condition=Ready=false nodechangebudget/workloads
name=$(capi-sync status | awk '$2 == "Held" {print $1}')
echo n | capi-sync approve "$name" 2>&1 || [ $? = 1 ]
capi-sync undo "$name" --yes
kubectl -n capi-sync-system wait --for=condition=Ready nodechangebudget/workloads
"""


class User:
    """Has a git repository of this tree, an empty environment, and the examples as a project."""

    def __init__(self, home):
        self.home, self.source, self.project = home, home / "source", home / "project"
        self.bin = home / "venv/bin"
        self.env = {
            name: value
            for name, value in environment().items()
            if not name.startswith(("PYTHON", "PYTEST_", "GIT_", "USE_EXISTING_CLUSTER"))
        }
        self.env["UV_CACHE_DIR"] = str(home / "cache")
        # A copy, since a git URL of the checkout would lack what is not committed yet.
        shutil.copytree(ROOT, self.source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        shutil.copytree(self.source / "examples", self.project)
        for package in ("api", "controllers"):
            (self.project / package).mkdir()
            (self.project / package / "__init__.py").write_text('OWNER = "user"\n')
        (self.project / "test_own_packages.py").write_text(OWN_PACKAGES)

        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
            self.run("git", "-C", self.source, *identity, *command)
        self.run(sys.executable, "-m", "venv", "--without-pip", home / "venv")

    def run(self, *command, status=0):
        result = subprocess.run(
            command, cwd=self.project, env=self.env, capture_output=True, text=True, timeout=280
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def pip(self, *args):
        self.run(sys.executable, "-m", "pip", "--python", self.bin / "python", *args)

    def install(self, *args):
        """With uv, since pip takes most of a minute to choose the dependencies."""
        pinned = "--constraint", ROOT / "constraints.txt"
        self.run(tool("uv"), "pip", "install", "--python", self.bin / "python", *pinned, *args)

    def installed_files(self):
        """Each file's hash, by its path, but for what the installer itself writes."""
        [record] = self.home.glob("venv/lib/*/site-packages/capi_sync-*.dist-info/RECORD")
        files = dict(line.split(",")[:2] for line in record.read_text().splitlines())
        installers = re.compile(r"^\.\./|/(INSTALLER|REQUESTED|direct_url.json|uv_\w+.json)$")
        return {path: files[path] for path in files if not installers.search(path)}


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("user"))
    user.run(
        tool("uv"), "build", "--wheel", f"--python={sys.executable}", "-o", user.home, user.source
    )
    [wheel] = user.home.glob("*.whl")
    user.install(f"{wheel}[envtest]")
    yield user
    shutil.rmtree(user.home)


def on_the_demos_fleet(user, shown, script):
    pasted = re.findall(r"(?m)^  ((?:export )?[A-Z]+=/\S+)$", shown)
    path = f"PATH={user.bin}:{tool('kubectl').parent}:{user.env['PATH']}"
    script = "\n".join([*pasted, script])
    return user.run("env", path, f"KUBECACHEDIR={user.home}/kubectl", "bash", "-ec", script)


def follow_getting_started(user, shown):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```$", read("docs/getting-started.md"))
    # A plan with changes exits with 1, as the page says.
    script = re.sub(r"(?m)^capi-sync plan.*", r"\g<0> || [ $? = 1 ]", "\n".join(blocks))
    return on_the_demos_fleet(user, shown, script)


def sample(page):
    return re.search(r"(?s)```console\n(.*?)```", read(page))[1]


def check_the_readmes_sample(user, shown):
    printed = on_the_demos_fleet(user, shown, THE_READMES_TYPO)
    printed, promised = (
        re.sub(r"gpu-zone-\w+", "NAME", each) for each in (printed, sample("README.md"))
    )
    # The commands, the answer and the marks for omitted lines are not output.
    lines = re.sub(r"(?m)^[$…].*|(?<=\[y/N\] )n$", "", promised).splitlines()
    assert "Unschedulable  Deployment default/inference" in promised
    assert not [line for line in lines if line not in printed], printed


def test_the_demo_passes_stays_up_and_cleans_up(user):
    command = [user.bin / "capi-sync", "demo", "--keep"]
    options = {"cwd": user.project, "env": user.env, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if "tail -f" in line:
                    break
            kubeconfigs = [Path(path) for path in re.findall(r"[A-Z]=(/\S+)", output)]
            assert [path.exists() for path in kubeconfigs] == [True] * 3, output
            check_the_readmes_sample(user, output)
            tried = follow_getting_started(user, output)
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0
    assert re.search(r"(?m)^eu-gpu-1 .* ml$", tried)
    assert re.search(r"capi-sync-system/workloads .* ApprovalRequired", tried)
    assert all(step.title in output for step in STEPS)
    if uses_archives() and "This step is skipped" in output:
        assert f"{len(STEPS) - 1} of {len(STEPS)} steps passed" in output
    else:
        assert re.search(r"(?s)Pod train is Pending.*Pod train is scheduled on eu-gpu-2", output)
        assert f"All {len(STEPS)} steps passed" in output
    assert re.search(r"(?s)follows the host.*us-web-1 +dc.example.com/rack=r7 +capi-sync", output)
    held, undone = re.search(r"(?s)A typo is held\n(.*)The typo is undone\n(.*)", output).groups()
    name = re.search(r"capi-sync approve (gpu-zone-\w+)", held)[1]
    assert "would strand Deployment default/inference" in held
    assert re.search(rf"(?s)capi-sync undo {name}.*Git must follow.*Synced: on 2 Nodes", undone)
    for shown in (held, undone):
        assert re.findall(r"(\S+) +example.com/zone=eu-a ", shown) == ["eu-gpu-1", "eu-gpu-2"]
    assert "Unschedulable Deployment default/inference" in sample("docs/preview.md")
    assert indent(sample("docs/preview.md"), "    ") in output
    assert not any(path.exists() for path in kubeconfigs)


def test_the_wheel_has_the_two_packages_and_nothing_else(user):
    roots = {path.partition("/")[0].partition("-")[0] for path in user.installed_files()}
    assert roots == {"capi_sync", "envtest"}


def test_the_examples_pass(user):
    user.install("pytest", "pytest-asyncio", "kopf")
    # The tutorial's test runs the provider's.
    assert "5 passed" in user.run(user.bin / "pytest", "-q", "--ignore=provider")


@pytest.mark.heavy
def test_a_git_url_installs_the_wheels_files(user):
    from_wheel = user.installed_files()
    user.pip("uninstall", "--yes", "capi-sync")
    # Older versions of pip refuse a URL that has no host.
    url = f"capi-sync[envtest] @ git+{user.source.as_uri().replace('//', '//localhost', 1)}"
    user.pip("install", "--no-compile", url)
    # The same bytes, so what passes with one passes with the other.
    assert user.installed_files() == from_wheel
    assert user.run(user.bin / "capi-sync", "--version").startswith("capi-sync ")


@pytest.mark.heavy
def test_the_tutorial_leads_from_an_empty_folder_to_the_example_provider(user):
    # The environment has no pip of its own.
    script = [f'pip() {{ {sys.executable} -m pip --python {user.bin}/python "$@"; }}']
    for kind, block in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```$", read("docs/tutorial.md")):
        file = "test_provider.py" if "def test_" in block else "provider.py"
        script += [block if kind == "sh" else f"cat >> {file} <<'END'\n{block}\n\nEND"]
    variables = f"PATH={user.bin}:{user.env['PATH']}", f"CAPI_SYNC={user.source}"
    output = user.run("env", *variables, "bash", "-ec", "\n".join([f"cd {user.home}", *script]))

    assert "1 passed" in output
    folder = user.home / "pod-provider"
    for name in ("provider.py", "test_provider.py"):
        assert (folder / name).read_text() == read(f"examples/provider/{name}") + "\n\n"
    assert "image: registry.example.com/pod-provider:0.1" in (folder / "install.yaml").read_text()


def test_the_dockerfiles_files_install_without_envtest(user):
    context = user.home / "image"
    context.mkdir()
    copied = " ".join(re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", read("Dockerfile"))).split()
    assert set(copied) == set(re.findall(r"(?m)^!(.*)", read(".dockerignore")))
    user.run("cp", "-R", *(user.source / name for name in copied), context)
    needed = user.run(sys.executable, ROOT / "charts/requirements.py")
    assert "aiohttp" in needed
    assert "kubernetes" not in needed

    target = user.home / "target"
    user.install("--no-deps", "--target", target, context)
    assert [path.parent.name for path in target.glob("*/__init__.py")] == ["capi_sync"]
    assert (target / "bin/capi-sync").exists()


def read(name):
    return (ROOT / name).read_text()
