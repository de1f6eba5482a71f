"""The commands, as a user runs them."""

import json

import yaml

from tests.support.process import capi_sync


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

    def json(self, *args, **options):
        return json.loads(self(*args, "-o", "json", **options).stdout)
