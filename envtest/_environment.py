"""The public face of a control plane."""

import atexit
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from envtest._api import Api
from envtest._audit import AuditEvent
from envtest._binaries import find_binary
from envtest._control_plane import ControlPlane, StartFailed
from envtest._errors import EnvtestError
from envtest._flags import check_apiserver_flags, child_environ
from envtest._manifests import Source, read_objects
from envtest._settings import Settings
from envtest._version import Version
from envtest._webhooks import KINDS, localised, wait_for_admission

_START_ATTEMPTS = 5
_VERSION_VARIABLE = "ENVTEST_KUBERNETES_VERSION"


class Environment:
    """An etcd and a kube-apiserver on loopback, with no controllers and no kubelet.

    `version` is like "1.34" or "1.34.3". `binary_directory` may hold the binaries. Each of
    `apiserver_flags` replaces the default flag of its name. Methods block, and are thread-safe.
    """

    def __init__(
        self,
        version: str | None = None,
        *,
        binary_directory: str | os.PathLike[str] | None = None,
        apiserver_flags: Sequence[str] = (),
        audit: bool = True,
    ) -> None:
        check_apiserver_flags(apiserver_flags)
        self._requested: Version | None = None
        if version is not None:
            self._requested = Version.parse(version)
        elif from_environ := os.environ.get(_VERSION_VARIABLE):
            self._requested = Version.parse(from_environ, _VERSION_VARIABLE)
        self._binary_directory = Path(binary_directory) if binary_directory else None
        self._flags = tuple(apiserver_flags)
        self._audit = audit
        self._lock = threading.Lock()
        self._running: ControlPlane | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start the servers, unless they are running, and wait until they are ready."""
        with self._lock:
            if self._running is None:
                self._running = self._start()
                atexit.register(self.stop)
        return self

    def stop(self) -> None:
        """Stop the servers, if they are running, and remove their data and every kubeconfig."""
        with self._lock:
            running, self._running = self._running, None
            if running is not None:
                atexit.unregister(self.stop)
                running.stop()

    @property
    def kubeconfig(self) -> Path:
        """A self-contained kubeconfig for a member of system:masters."""
        return self._plane.kubeconfig

    @property
    def url(self) -> str:
        return self._plane.url

    @property
    def version(self) -> str:
        """The version that the server reports, such as "1.34.3"."""
        return self._plane.version

    @property
    def pids(self) -> dict[str, int]:
        """The process ids of "etcd" and "kube-apiserver"."""
        return dict(self._plane.pids)

    @property
    def api(self) -> Api:
        """A client with the administrator's rights."""
        return self._plane.api

    def add_user(self, name: str, groups: Sequence[str] = ()) -> Path:
        """Return a self-contained kubeconfig for a user, who has the rights RBAC grants."""
        if not name or isinstance(groups, str):
            raise EnvtestError('add_user needs a name and a list of groups: add_user("a", ["b"]).')
        return self._plane.add_user(name, groups)

    def install_crds(self, *sources: Source) -> None:
        """Create or update CRDs from dicts, files or directories, and wait until they are served.

        They survive `reset`.
        """
        crds = read_objects(sources, ["CustomResourceDefinition"])
        names = [crd["metadata"]["name"] for crd in crds]
        with self._lock:
            plane = self._plane
            for crd in crds:
                plane.crds.write(crd)
            for name in names:
                plane.crds.wait_until_served(name)
            plane.baseline.keep_crds(names)
            plane.discovery.forget()

    @property
    def webhook_cert_dir(self) -> Path:
        """Holds `tls.crt` and `tls.key` for a webhook server on loopback, and their `ca.crt`."""
        return self._plane.webhook_cert_dir

    def install_webhooks(self, *sources: Source, port: int, inject_ca: bool = True) -> None:
        """Apply webhook configurations, each webhook pointed at its own path on a loopback port.

        With `inject_ca`, they trust the certificate in `webhook_cert_dir`. `reset` removes them.
        """
        plane = self._plane
        authority = (plane.webhook_cert_dir / "ca.crt").read_bytes() if inject_ca else None
        for configuration in read_objects(sources, KINDS):
            plane.api.apply(localised(configuration, port, authority))
        wait_for_admission(plane.api)

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Stop the API server for the block. It comes back ready, on its port, with its data."""
        plane = self._plane
        plane.stop_api_server()
        try:
            yield
        finally:
            plane.start_api_server()

    def audit_log(self) -> list[AuditEvent]:
        """Return the requests made and completed since the start or the last reset."""
        audit = self._plane.audit
        if audit is None:
            raise EnvtestError("This Environment keeps no audit log. Create it with audit=True.")
        return audit.read()

    def reset(self) -> None:
        """Return to the state after `start`, keeping installed CRDs. Stop other writers first."""
        with self._lock:
            plane = self._plane
            plane.baseline.restore()
            plane.discovery.forget()
            if plane.audit:
                plane.audit.clear()

    def kubectl(
        self, *args: str | os.PathLike[str], input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator, and capture its output."""
        plane = self._plane
        # By minor version, since a supplied server's patch release may have no build to fetch.
        minor = Version.parse(".".join(plane.version.split(".")[:2]))
        binary = find_binary("kubectl", minor, self._binary_directory)
        own = {
            "KUBECONFIG": str(plane.kubeconfig),
            "KUBECACHEDIR": str(plane.directory / "kubectl-cache"),
            "HOME": str(plane.directory),  # Keeps it from reading or writing ~/.kube.
        }
        result = subprocess.run(
            [binary, *args],
            input=input or "",
            env=child_environ() | own,
            capture_output=True,
            encoding="utf-8",
        )
        if check and result.returncode != 0:
            error = subprocess.CalledProcessError(
                result.returncode, result.args, result.stdout, result.stderr
            )
            error.add_note(result.stderr.strip())
            raise error
        return result

    @property
    def _plane(self) -> ControlPlane:
        running = self._running
        if running is None:
            raise EnvtestError("The Environment is not running. Call start(), or use `with`.")
        return running

    def _start(self) -> ControlPlane:
        if os.name != "posix":
            raise EnvtestError("envtest runs on Linux and macOS. On Windows, use WSL.")
        settings = Settings.from_environ()
        apiserver = find_binary("kube-apiserver", self._requested, self._binary_directory)
        etcd = find_binary("etcd", self._requested, self._binary_directory)
        for _ in range(_START_ATTEMPTS):
            try:
                return ControlPlane(etcd, apiserver, self._flags, self._audit, settings)
            except StartFailed as error:
                failure = str(error)
        raise EnvtestError(f"The control plane did not start in {_START_ATTEMPTS} tries: {failure}")
