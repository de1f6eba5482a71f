"""The cluster of the current kubeconfig, in place of a control plane of our own."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from envtest._api import Api
from envtest._crds import Crds
from envtest._discovery import Discovery
from envtest._errors import ApiError, EnvtestError
from envtest._settings import Settings
from envtest._supervisor import Supervisor
from envtest._transport import Transport
from envtest._wait import wait_for

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"


class _Tracking(Transport):
    """Notes what it creates, since nothing else in a real cluster is ours to delete."""

    def __init__(self, socket: Path) -> None:
        super().__init__(socket)
        self.created: list[tuple[str, str]] = []

    def _answered(self, method: str, path: str, status: int, body: Any) -> None:
        path, _, query = path.partition("?")
        metadata = body.get("metadata", {}) if isinstance(body, Mapping) else {}
        if status == 201 and "dryRun" not in query and metadata.get("uid"):
            item = f"{path}/{metadata['name']}" if method == "POST" else path
            self.created.append((item, metadata["uid"]))


class ExistingCluster:
    """`kubectl proxy` does the authenticating, on a socket that only this user can reach."""

    def __init__(self, kubectl: Path, settings: Settings) -> None:
        view = [str(kubectl), "config", "view", "--minify", "--flatten"]
        current = subprocess.run(view, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if current.returncode != 0:
            cause = current.stderr.strip()
            raise EnvtestError(f"USE_EXISTING_CLUSTER is set, but kubectl has no cluster: {cause}")
        config = yaml.safe_load(current.stdout)
        self.url: str = config["clusters"][0]["cluster"]["server"]
        print(f"envtest: using context {config['current-context']} at {self.url}", file=sys.stderr)

        with contextlib.ExitStack() as cleanup:
            self.supervisor = Supervisor(settings)
            cleanup.callback(self.supervisor.stop)
            self.directory, self.pids = self.supervisor.directory, dict[str, int]()
            self.kubeconfig, socket = self.directory / "kubeconfig", self.directory / "socket"
            self.kubeconfig.touch(0o600)
            self.kubeconfig.write_text(current.stdout)
            proxy = ["proxy", f"--kubeconfig={self.kubeconfig}", f"--unix-socket={socket}"]
            self.supervisor.spawn("kubectl", [str(kubectl), *proxy], dict(os.environ))
            wait_for(socket.is_socket, timeout=settings.start_timeout, message="kubectl proxy")

            self._transport = cleanup.enter_context(contextlib.closing(_Tracking(socket)))
            version = self._transport.request("GET", "/version")["gitVersion"]
            self.version: str = version.removeprefix("v")
            self.discovery = Discovery(self._transport)
            self.api = Api(self._transport, self.discovery)
            self.crds = Crds(self._transport, self.discovery)
            self._kept: set[str] = set()
            self._cleanup = cleanup.pop_all()

    def keep_crds(self, names: list[str]) -> None:
        self._kept.update(_CRDS + name for name in names)

    def reset(self) -> None:
        created = self._transport.created
        for path, uid in reversed([each for each in created if each[0] not in self._kept]):
            options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
            try:
                self._transport.request("DELETE", path, options)
            except ApiError as error:
                if error.status not in (404, 405, 409):
                    raise
            created.remove((path, uid))

    def stop(self) -> None:
        with self._cleanup:
            self._kept.clear()
            self.reset()
