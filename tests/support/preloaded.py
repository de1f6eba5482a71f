"""Starts `capi-sync` by forking a process that has imported it, which saves each start a second.

Run as a module, this file is that process.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

SHORTER_WAITS = {
    "controllers.limits": {"RECHECK": 0.3},
    "controllers.values": {"TICK": 1.0},
    "disruption.upkeep": {"DELETION_PATIENCE": 2.0},
    "kube.client": {"WATCH_GRACE": 1.0},
}
"""Waits that only put off a second look, and that no test is about."""
_STARTING = threading.Lock()


@cache
def _server(variables):
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        options = {"stdin": subprocess.PIPE, "pass_fds": [theirs.fileno()], "env": dict(variables)}
        server = subprocess.Popen(command, **options)
    atexit.register(server.communicate)  # It ends when its input does.
    atexit.register(ours.close)
    return ours


class Forked:
    """The part of Popen that the tests use. The three streams are files."""

    def __init__(self, args, variables, streams):
        self.args, self.returncode = args, None
        news, theirs = os.pipe()
        request = json.dumps([args, str(Path.cwd())]).encode()
        # pytest changes this one with every test.
        variables = frozenset(v for v in variables.items() if v[0] != "PYTEST_CURRENT_TEST")
        with _STARTING:
            socket.send_fds(_server(variables), [request], [*(s.fileno() for s in streams), theirs])
        os.close(theirs)
        self._news = os.fdopen(news, "rb", buffering=0)
        self.pid = int(self._news.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._news], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _preload():
    from capi_sync.api.budget import NodeChangeBudget
    from capi_sync.api.meta import Model
    from capi_sync.api.policy import NodeLabelPolicy
    from capi_sync.cli.app import build_app
    from capi_sync.controllers.crds import wanted_schema

    build_app()
    import_module("capi_sync.controllers.webhooks.setup")
    models = [Model]
    while models:  # Each process would otherwise build the validators that it uses.
        models += (model := models.pop()).__subclasses__()
        model.model_rebuild(raise_errors=False)
    for model in (NodeLabelPolicy, NodeChangeBudget):
        wanted_schema(model)
    for module, waits in SHORTER_WAITS.items():
        constants = vars(import_module(f"capi_sync.{module}"))
        assert waits.keys() <= constants.keys(), module
        constants.update(waits)


def _serve(requests):
    """Return, in a new process, the arguments and streams with which it is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while select.select([requests, 0], [], [])[0] == [requests]:
        request, (*streams, news), _, _ = socket.recv_fds(requests, 2**16, 4)
        if not os.fork():
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if not (pid := os.fork()):
                os.close(news)
                return json.loads(request), streams
            for stream in streams:
                os.close(stream)
            os.write(news, b"%d\n" % pid)
            os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        for descriptor in (*streams, news):
            os.close(descriptor)
    sys.exit()


if __name__ == "__main__":
    _preload()
    gc.freeze()
    (sys.argv[1:], directory), streams = _serve(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(directory)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, 1, closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    runpy.run_module("capi_sync", run_name="__main__")
