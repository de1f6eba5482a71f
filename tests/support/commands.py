"""The commands, as a user runs them."""

import json
from contextlib import contextmanager
from subprocess import PIPE, Popen
from threading import Timer

import yaml

from tests.support.process import COMMAND, capi_sync, environment


class Commands:
    """capi-sync's commands, pointed at a management cluster."""

    def __init__(self, kubeconfig, *flags):
        self.flags = [f"--kubeconfig={kubeconfig}", *flags]

    def __call__(self, *args, code=0, files=(), input="", env=None):
        if files:
            args, input = (*args, "-f", "-"), yaml.safe_dump_all(files)
        result = capi_sync(*args, *self.flags, input=input, env=env)
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    @contextmanager
    def started(self, *args):
        """For a command that goes on: its `stdout` can be read line by line."""
        command, options = [*COMMAND, *args, *self.flags], {"stdout": PIPE, "text": True}
        with Popen(command, env=environment(), **options) as process:
            deadline = Timer(60, process.kill)
            deadline.start()
            try:
                yield process
            finally:
                deadline.cancel()
                process.kill()

    def json(self, *args, **options):
        return json.loads(self(*args, "-o", "json", **options).stdout)
