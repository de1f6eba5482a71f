"""Record what a release stores and offers: `python -m tests.compatibility.record [COMMIT]`."""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import yaml

import capi_sync as package
from tests.compatibility import facts, scene
from tests.compatibility.releases import BUDGET, HERE, POLICY, Release, as_stored, create_namespace
from tests.support.fleet import SYSTEM, Fleet
from tests.support.nfd import nfd_crds
from tests.support.planes import Planes
from tests.support.process import ROOT, ManagerProcess, capi_sync, http_status
from tests.support.waiting import wait_for
from tests.support.webhooks import CONFIGURATION

PINNED = "tests/unit/public_api.txt"
PRODUCT = "capi_sync", "envtest", "charts", "webhooks", "pyproject.toml", PINNED
STORED = {
    "management": (
        *("Cluster", "MachineDeployment", "MachinePool", "Machine"),
        *(POLICY, BUDGET, "ConfigMap"),
    ),
    "workload": ("NodeFeatureRule", "NodeFeature", "Node"),
}


class Recorder:
    def __init__(self, folder, scratch, stack):
        self.release, self.scratch, self.stack = Release(folder), scratch, stack
        self.planes = Planes()
        stack.callback(self.planes.stop)

    def write(self, file, content):
        if file.endswith(".txt"):
            assert content, f"nothing was seen for {file}"
            text = "".join(f"{line}\n" for line in sorted(content))
        elif file.endswith(".json"):
            text = json.dumps(content, indent=1) + "\n"
        else:
            documents = content if isinstance(content, list) else [content]
            text = yaml.safe_dump_all(documents, sort_keys=False)
        (self.release.folder / file).write_text(text)
        return self.release.folder / file

    def launch(self, *args, **options):
        manager = ManagerProcess(*args, **options)
        self.stack.callback(manager.stop)
        return manager

    def fresh_planes(self):
        self.planes.reset()
        return self.planes.management(), self.planes.get("workload")

    def record_interface(self):
        shutil.copy(ROOT / PINNED, self.release.folder)
        self.write("exports.txt", facts.exports())
        self.write("commands.txt", facts.commands())
        self.write("envtest.txt", facts.envtest_options(self.scratch))
        self.write("crd.json", json.loads(capi_sync("crds", "-o", "json").stdout))
        self.write("budget-crd.json", json.loads(capi_sync("crds", "budget", "-o", "json").stdout))
        chart = json.loads((facts.CHART / "values.schema.json").read_text())
        values = scene.chart_values(chart["properties"]["settings"]["properties"])
        self.write("chart.txt", facts.chart(self.write("chart-values.yaml", values)))

    def record_settings(self):
        flags = set(re.findall(r"(?m)^run: --(?!no-)(\S+)", "\n".join(facts.commands())))
        unset = flags - {"kubeconfig", "context", "config", *scene.EVERY_SETTING}
        assert not unset, f"add {unset} to EVERY_SETTING in scene.py"
        self.write("settings.txt", facts.settings_read(scene.EVERY_SETTING, self.scratch))
        effects = {name: self.effects(name, *config) for name, config in scene.CONFIGS.items()}
        self.write("effects.json", effects)

    def effects(self, name, settings, awaited):
        plane, _ = self.fresh_planes()
        namespace = settings.get("system-namespace", SYSTEM)
        create_namespace(plane.api, namespace)
        (folder := self.scratch / name).mkdir()
        config = f"--config={self.write(name, settings)}"
        manager = facts.start_configured(self.launch, plane, folder, config)

        def complete():
            seen = sorted(facts.effects(manager, plane))
            assert all(any(line.startswith(each) for line in seen) for each in awaited), seen
            return seen

        seen = wait_for(complete)
        manager.stop()
        if settings is scene.EVERY_SETTING:
            published = plane.api.get("ConfigMap", "capi-sync-settings", namespace)
            self.write("published.json", as_stored(published))
        return seen

    def record_objects(self):
        fleet = Fleet(*self.fresh_planes())
        fleet.workload.install_crds(*nfd_crds())
        scene.play(fleet, self.launch, self.write("manager.yaml", scene.MANAGER))
        for name, kinds in STORED.items():
            api = getattr(fleet, name).api
            found = [each for kind in kinds for each in api.list(kind)]
            found = [e for e in found if not e["metadata"].get("namespace", "").startswith("kube-")]
            found += [api.get("FlowSchema", "stray")] if name == "management" else []
            self.write(f"{name}.json", list(map(as_stored, found)))

    def record_snapshot(self):
        fleet = self.release.load(*self.fresh_planes())
        scene.add_pods(fleet)
        file = self.release.folder / "snapshot.jsonl"
        taken = capi_sync("snapshot", "-o", file, f"--kubeconfig={fleet.management.kubeconfig}")
        assert taken.returncode == 0, taken.stderr
        answers = {each: sorted(facts.answers(file, each)) for each in scene.SNAPSHOT_COMMANDS}
        self.write("snapshot-answers.json", answers)

    def record_calls(self):
        fleet = self.release.load(*self.fresh_planes())
        calls = [step | {"result": sorted(facts.call(fleet, step))} for step in scene.calls()]
        self.write("calls.json", calls)

    def record_http(self):
        fleet = self.release.load(*self.fresh_planes())
        manager = facts.start_serving(self.launch, fleet, self.release.folder / "manager.yaml")
        ready = f"http://127.0.0.1:{manager.port('health probes')}/readyz"
        wait_for(lambda: http_status(ready)[0] == 200)
        hooks = yaml.safe_load(CONFIGURATION.read_text())["webhooks"]
        requests = scene.requests(
            [hook["clientConfig"]["service"]["path"] for hook in hooks],
            self.release.objects("Machine")["gpu-1"],
            self.release.objects("MachineDeployment")["gpu"],
        )
        for each in requests:
            each["result"] = sorted(facts.route(manager, fleet.management, each))
        self.write("routes.json", requests)

        # A metric shows its labels only once it has a sample.
        documented = set(
            re.findall(r"`(capi_sync_\w+)`", (ROOT / "docs/operations.md").read_text())
        )

        def complete():
            seen = facts.metrics(manager)
            assert not [name for name in documented if not any(name in line for line in seen)]
            return seen

        fleet.wait_for_policy("approved")
        self.write("metrics.txt", wait_for(complete))
        manager.stop()

    def check_for_leaks(self):
        names = str(ROOT), str(Path.home()), gettempdir(), socket.gethostname()
        private = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in names]
        private += [r"(127\.0\.0\.1|localhost):[1-9]", "-----BEGIN", "LS0tLS1CRUdJTi"]
        for file in self.release.folder.iterdir():
            leak = re.search("|".join(private), file.read_text())
            assert not leak, f"{file.name} holds {leak[0]!r}, which belongs to this machine"


def git(*args):
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    commit = git("rev-parse", "--short=7", f"{parser.parse_args().commit}^{{commit}}")
    if (HERE / commit).exists():
        sys.exit(f"{commit} is recorded already, and a recording never changes")
    changed = git("diff", "--name-only", commit, "--", *PRODUCT)
    if changed := changed or git("ls-files", "--others", "--exclude-standard", "--", *PRODUCT):
        sys.exit(f"cannot record {commit}, since these differ from it. Check it out:\n{changed}")
    if not Path(package.__file__).is_relative_to(ROOT):
        sys.exit("capi_sync is installed from another checkout. Use this one's virtualenv")
    # Real CRDs would add their defaults, and a recording must load with and without them.
    os.environ.pop("CAPI_SYNC_UPSTREAM", None)

    with ExitStack() as stack:
        folder, scratch = (Path(stack.enter_context(TemporaryDirectory())) for _ in range(2))
        recorder = Recorder(folder, scratch, stack)
        recorder.record_interface()
        recorder.record_settings()
        recorder.record_objects()
        recorder.record_snapshot()
        recorder.record_calls()
        recorder.record_http()
        recorder.check_for_leaks()
        (HERE / commit).mkdir()
        for file in folder.iterdir():
            shutil.copy(file, HERE / commit)
    print(f"recorded {(HERE / commit).relative_to(ROOT)}")


if __name__ == "__main__":
    main()
