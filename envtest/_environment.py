"""The public face of a control plane."""

import atexit
import copy
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from envtest._api import Api
from envtest._audit import AuditEvent
from envtest._binaries import VERSION_VARIABLE, find_binary
from envtest._control_plane import ControlPlane, StartFailed
from envtest._errors import ApiError, EnvtestError
from envtest._existing import ExistingCluster
from envtest._flags import check_apiserver_flags, child_environ
from envtest._manifests import Source, read_objects
from envtest._settings import Settings
from envtest._transport import Object
from envtest._version import Version
from envtest._webhooks import KINDS, localised, wait_for_admission

_START_ATTEMPTS = 5


class Environment:
    """An etcd and a kube-apiserver on loopback, with no controllers and no kubelet.

    `version` is like "1.34" or "1.34.3". `binary_directory` may hold the binaries. Each of
    `apiserver_flags` replaces the default flag of its name. Methods block, and are thread-safe.
    `use_existing_cluster` defaults to the variable USE_EXISTING_CLUSTER.
    """

    def __init__(
        self,
        version: str | None = None,
        *,
        binary_directory: str | os.PathLike[str] | None = None,
        apiserver_flags: Sequence[str] = (),
        audit: bool = True,
        use_existing_cluster: bool | None = None,
    ) -> None:
        if use_existing_cluster is None:
            use_existing_cluster = os.environ.get("USE_EXISTING_CLUSTER", "").lower() == "true"
        self._existing = use_existing_cluster
        self._installed: dict[str, Object] = {}
        self._log_starts: dict[str, int] = {}
        check_apiserver_flags(apiserver_flags)
        self._requested: Version | None = None
        if version is not None:
            self._requested = Version.parse(version)
        elif from_environ := os.environ.get(VERSION_VARIABLE):
            self._requested = Version.parse(from_environ, VERSION_VARIABLE)
        self._binary_directory = Path(binary_directory) if binary_directory else None
        self._flags = tuple(apiserver_flags)
        self._audit = audit
        self._lock = threading.Lock()
        self._running: ControlPlane | ExistingCluster | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Start the servers, unless they are running, and wait until they are ready."""
        with self._lock:
            if self._running is None:
                self._running = self._start()
                self._installed, self._log_starts = {}, {}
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
        return self._own("add_user").add_user(name, groups)

    def install_crds(self, *sources: Source) -> None:
        """Create or update CRDs from dicts, files or directories, and wait until they are served.

        They survive `reset`.
        """
        crds = [
            crd for crd in read_objects(sources, ["CustomResourceDefinition"]) if not self._has(crd)
        ]
        names = [crd["metadata"]["name"] for crd in crds]
        with self._lock:
            plane = self._plane
            for crd in crds:
                plane.crds.write(crd)
            for name in names:
                plane.crds.wait_until_served(name)
            plane.keep_crds(names)
            for crd, name in zip(crds, names, strict=True):
                self._installed[name] = {
                    "given": copy.deepcopy(crd),
                    "stored": _identity(plane.crds.get(name)),
                }
            plane.discovery.forget()

    @property
    def webhook_cert_dir(self) -> Path:
        """Holds `tls.crt` and `tls.key` for a webhook server on loopback, and their `ca.crt`."""
        return self._own("webhook_cert_dir").webhook_cert_dir

    def install_webhooks(self, *sources: Source, port: int, inject_ca: bool = True) -> None:
        """Apply webhook configurations, each webhook pointed at its own path on a loopback port.

        With `inject_ca`, they trust the certificate in `webhook_cert_dir`. `reset` removes them.
        """
        plane = self._own("install_webhooks")
        authority = (plane.webhook_cert_dir / "ca.crt").read_bytes() if inject_ca else None
        for configuration in read_objects(sources, KINDS):
            plane.api.apply(localised(configuration, port, authority))
        wait_for_admission(plane.api)

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Stop the API server for the block. It comes back ready, on its port, with its data."""
        plane = self._own("outage")
        plane.stop_api_server()
        try:
            yield
        finally:
            plane.start_api_server()

    def backup(self) -> Path:
        """Copy etcd's data, for `restore`. The copy lasts until the next `reset`."""
        with self._lock:
            return self._own("backup").backup()

    def restore(self, backup: str | os.PathLike[str]) -> None:
        """Restart both servers on a backup. Every object goes back, and so do resourceVersions."""
        with self._lock:
            self._own("restore").restore(Path(backup))

    def audit_log(self) -> list[AuditEvent]:
        """Return the requests made and completed since the start or the last reset."""
        audit = self._own("audit_log").audit
        if audit is None:
            raise EnvtestError("This Environment keeps no audit log. Create it with audit=True.")
        return audit.read()

    def reset(self) -> None:
        """Return to the state after `start`, keeping installed CRDs. Stop other writers first."""
        with self._lock:
            plane = self._plane
            plane.reset()
            self._log_starts = {log.stem: log.stat().st_size for log in self._log_files()}

    def logs(self) -> dict[str, str]:
        """Return what each server has logged since the start or the last reset."""
        return {
            log.stem: log.read_bytes()[self._log_starts.get(log.stem, 0) :].decode(errors="replace")
            for log in self._log_files()
        }

    def start_controller_manager(self) -> None:
        """Run kube-controller-manager until the next `reset`. Install CRDs before this.

        Owner references then cascade and namespaces finish deleting. No Node is marked unreachable.
        """
        plane, name = self._own("start_controller_manager"), "kube-controller-manager"
        key = f"--service-account-private-key-file={plane.directory / 'service-account.key'}"
        plane.start_component(self._binary(name), name, "--controllers=*,-nodelifecycle", key)
        plane.wait_until_served(name, "/api/v1/namespaces/default/serviceaccounts/default")

    def start_scheduler(self) -> None:
        """Run kube-scheduler until the next `reset`."""
        plane = self._own("start_scheduler")
        plane.start_component(self._binary("kube-scheduler"), "kube-scheduler")

    def kubectl(
        self, *args: str | os.PathLike[str], input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator, and capture its output."""
        plane = self._plane
        binary = self._binary("kubectl")
        own = {
            "KUBECONFIG": str(plane.kubeconfig),
            "KUBECACHEDIR": str(plane.directory / "kubectl-cache"),
            "HOME": str(plane.directory),  # Keeps it from reading or writing ~/.kube.
        }
        result = subprocess.run(
            [binary, *args],
            input=input or "",
            # An existing cluster's credential plugin may need the user's own variables.
            env=os.environ | {"KUBECONFIG": own["KUBECONFIG"]}
            if self._existing
            else child_environ() | own,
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
    def _plane(self) -> ControlPlane | ExistingCluster:
        running = self._running
        if running is None:
            raise EnvtestError("The Environment is not running. Call start(), or use `with`.")
        return running

    def _own(self, what: str) -> ControlPlane:
        if not isinstance(plane := self._plane, ControlPlane):
            raise EnvtestError(
                f"{what} needs a control plane of its own. Unset USE_EXISTING_CLUSTER."
            )
        return plane

    def _binary(self, name: str) -> Path:
        # By minor version, since a supplied server's patch release may have no build to fetch.
        minor = None if self._existing else Version.parse(".".join(self.version.split(".")[:2]))
        return find_binary(name, minor, self._binary_directory)

    def _has(self, crd: Object) -> bool:
        """Whether it was installed just so, and is unchanged. Tests may then install it freely."""
        name = crd["metadata"]["name"]
        if (known := self._installed.get(name)) is None or known["given"] != crd:
            return False
        with suppress(ApiError):
            return bool(known["stored"] == _identity(self._plane.crds.get(name)))
        return False

    def _log_files(self) -> list[Path]:
        logs = self._running.directory.glob("*.log") if self._running else ()
        return sorted(log for log in logs if log.stem != "audit")

    def _start(self) -> ControlPlane | ExistingCluster:
        if os.name != "posix":
            raise EnvtestError("envtest runs on Linux and macOS. On Windows, use WSL.")
        settings = Settings.from_environ()
        if self._existing:
            return ExistingCluster(self._binary("kubectl"), settings)
        apiserver = find_binary("kube-apiserver", self._requested, self._binary_directory)
        etcd = find_binary("etcd", self._requested, self._binary_directory)
        for _ in range(_START_ATTEMPTS):
            try:
                return ControlPlane(etcd, apiserver, self._flags, self._audit, settings)
            except StartFailed as error:
                failure = str(error)
        raise EnvtestError(f"The control plane did not start in {_START_ATTEMPTS} tries: {failure}")


def _identity(crd: Object) -> tuple[str, int]:
    return crd["metadata"]["uid"], crd["metadata"]["generation"]
