"""capi-sync as a user runs it: a process, seen through its log and its metrics."""

import json
import os
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from weakref import WeakSet

from prometheus_client.parser import text_string_to_metric_families

from tests.support.preloaded import Forked
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "capi_sync"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_MANAGERS = WeakSet()


def environment(**variables):
    """The caller's variables, without any that could point at a cluster or change a setting."""
    ambient = ("CAPI_SYNC_", "KUBE", "FORCE_COLOR", "NO_COLOR", "GITHUB_ACTIONS")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(ambient)}
    return clean | {"KUBECONFIG": "/nonexistent/kubeconfig", "COLUMNS": "200"} | variables


def _start(args, env, streams, module="capi_sync"):
    """With variables or a module of its own, it is a new interpreter. Otherwise it is a fork."""
    args = list(map(str, args))
    if not env and module == "capi_sync":
        return Forked(args, environment(), streams)
    return subprocess.Popen(
        [sys.executable, "-m", module, *args],
        **dict(zip(("stdin", "stdout", "stderr"), streams, strict=True)),
        env=environment(**env or {}),
        cwd=ROOT if module.startswith("tests.") else None,
    )


def capi_sync(*args, input="", env=None, timeout=120, module="capi_sync"):
    with TemporaryFile("w+") as given, TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        given.write(input)
        given.seek(0)
        process = _start(args, env, (given, out, err), module)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(args, code, out.read(), err.read())


def http_get(url):
    with _DIRECT.open(url, timeout=10) as response:
        return response.read().decode()


def http_status(url):
    try:
        return 200, http_get(url)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def let_reconciles_end():
    """Wait until no manager has a Node in hand, unless a test is holding its request."""
    for manager in list(_MANAGERS):
        if manager.process.poll() is None and manager.logged("serving metrics"):
            with suppress(TimeoutError, OSError):
                wait_for(manager.is_idle, timeout=2)


class ManagerProcess:
    def __init__(self, kubeconfig, *flags, env=None, command="run", module="capi_sync"):
        own = "--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=0"
        args = command, f"--kubeconfig={kubeconfig}", *own, *flags
        self._follow(lambda nothing, log: _start(args, env, (nothing, nothing, log), module))

    def _follow(self, start):
        self.log = []
        self._stderr, theirs = os.pipe()
        with Path(os.devnull).open("r+") as nothing, os.fdopen(theirs, "w") as stderr:
            self.process = start(nothing, stderr)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        _MANAGERS.add(self)

    def _read(self):
        with os.fdopen(self._stderr) as lines:
            for line in lines:
                self.log.append(json.loads(line) if line[0] == "{" else {"text": line})

    def logged(self, event=None, **fields):
        wanted = (fields | {"event": event} if event else fields).items()
        return [line for line in list(self.log) if wanted <= line.items()]

    def wait_for_log(self, event=None, **fields):
        def found():
            if not (lines := self.logged(event, **fields)) and not self._reader.is_alive():
                raise RuntimeError(f"the manager exited: {self.log[-3:]}")
            return lines

        return wait_for(found, message=f"the log line {event or ''} {fields}")[-1]

    def port(self, what):
        return int(self.wait_for_log(f"serving {what}")["address"].rpartition(":")[2])

    def samples(self, *names):
        """Parsing takes long, so only the lines that begin with one of `names` are, if any."""
        text = http_get(f"http://{self.wait_for_log('serving metrics')['address']}/metrics")
        lines = text.splitlines(keepends=True)
        text = "".join(each for each in lines if each.startswith(names)) if names else text
        return [each for family in text_string_to_metric_families(text) for each in family.samples]

    def metric(self, name, samples=None, /, **labels):
        return sum(
            sample.value
            for sample in samples or self.samples(name)
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def reconciles(self):
        return self.metric("controller_runtime_reconcile_total", controller="nodes")

    def is_idle(self, after=-1):
        """Whether more than `after` Nodes have been reconciled and no key is queued."""
        samples = self.samples("controller_runtime_reconcile_total", "workqueue_adds_total")
        done = self.metric("controller_runtime_reconcile_total", samples, controller="nodes")
        return after < done == self.metric("workqueue_adds_total", samples, controller="nodes")

    def wait_until_idle(self, after=0):
        wait_for(lambda: self.is_idle(after), message="an idle manager")

    def expect_error(self, words):
        """Check, and then excuse, the message with which the process has exited."""
        self._reader.join()
        assert words in self.log.pop()["text"]

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            self.process.send_signal(how)
        try:
            return self.process.wait(timeout=40)
        finally:
            self.process.kill()
            self._reader.join()
