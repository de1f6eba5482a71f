"""One run of etcd and kube-apiserver."""

import contextlib
import json
import os
import shutil
import signal
import socket
import ssl
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from envtest._api import Api
from envtest._audit import POLICY, AuditLog
from envtest._baseline import Baseline
from envtest._certificates import Authority, signing_key
from envtest._crds import Crds
from envtest._discovery import Discovery
from envtest._errors import EnvtestError
from envtest._etcd import Etcd
from envtest._flags import apiserver_flags, child_environ, etcd_flags
from envtest._kubeconfig import write_kubeconfig
from envtest._settings import Settings
from envtest._supervisor import Supervisor
from envtest._transport import Transport

_ADMIN = "envtest-admin"
_LOG_LINES = 30
_POLL_PAUSE = 0.05

# The server makes these in the background, so /readyz can be ok before they exist.
_BOOTSTRAP_OBJECTS = (
    "/api/v1/namespaces/default",
    "/api/v1/namespaces/kube-system",
    "/api/v1/namespaces/kube-public",
    "/api/v1/namespaces/kube-node-lease",
    "/api/v1/namespaces/default/services/kubernetes",
)


class StartFailed(EnvtestError):
    """A server exited or stayed unready. Another try, on other ports, may work."""


class ControlPlane:
    """Ready once constructed. If that fails, nothing is left running."""

    def __init__(
        self, etcd: Path, apiserver: Path, flags: Sequence[str], audit: bool, settings: Settings
    ) -> None:
        self._settings = settings
        self._authority = Authority()
        with contextlib.ExitStack() as cleanup:
            self.supervisor = Supervisor(settings)
            cleanup.callback(self.supervisor.stop)
            self.directory = self.supervisor.directory
            self.pids = self.supervisor.pids

            etcd_port, port = _free_ports(2)
            storage = cleanup.enter_context(contextlib.closing(Transport(etcd_port)))
            self._etcd = [str(etcd), *etcd_flags(self.directory, storage.url)]
            self._storage = storage
            self._start_etcd()

            transport = cleanup.enter_context(
                contextlib.closing(Transport(port, self._set_up_tls()))
            )
            self.url = transport.url
            (self.directory / "audit-policy.json").write_text(json.dumps(POLICY))
            # If another control plane's etcd won the race for the port, we must not write among
            # its keys in the moment before we notice.
            prefix = f"/{self.directory.name}"
            flags = apiserver_flags(self.directory, port, storage.url, prefix, audit, flags)
            self._api_server, self._transport = [str(apiserver), *flags], transport
            self.start_api_server()

            self.version: str = transport.request("GET", "/version")["gitVersion"].removeprefix("v")
            self.kubeconfig = self.add_user(_ADMIN, ["system:masters"])
            self.discovery = Discovery(transport)
            self.api = Api(transport, self.discovery)
            self.crds = Crds(transport, self.discovery)
            self._baseline = Baseline(Etcd(storage, prefix), self.crds)
            self.audit = AuditLog(self.directory / "audit.log", transport) if audit else None
            if self.audit:
                self.audit.clear()
            self._cleanup = cleanup.pop_all()

    def add_user(self, name: str, groups: Sequence[str]) -> Path:
        pair = self._authority.client(name, groups)
        return write_kubeconfig(self.directory, self.url, self._authority.certificate, name, pair)

    @cached_property
    def webhook_cert_dir(self) -> Path:
        directory, pair = self.directory / "webhook", self._authority.server()
        directory.mkdir()
        (directory / "tls.crt").write_bytes(pair.certificate)
        (directory / "tls.key").write_bytes(pair.key)
        (directory / "ca.crt").write_bytes(self._authority.certificate)
        return directory

    def start_api_server(self) -> None:
        self._run("kube-apiserver", self._api_server)
        self._wait_until_ready("kube-apiserver", self._transport, ["/readyz", *_BOOTSTRAP_OBJECTS])

    def stop_api_server(self) -> None:
        self.supervisor.kill("kube-apiserver")
        self._transport.disconnect()

    def backup(self) -> Path:
        copy = Path(tempfile.mkdtemp(prefix="backup-", dir=self.directory))
        # Frozen, etcd's files are as after a crash, from which it is built to recover.
        os.kill(self.pids["etcd"], signal.SIGSTOP)
        try:
            # The log's next file is made ahead of time, and is large and empty.
            unused = shutil.ignore_patterns("*.tmp")
            shutil.copytree(self.directory / "etcd", copy, ignore=unused, dirs_exist_ok=True)
        finally:
            os.kill(self.pids["etcd"], signal.SIGCONT)
        return copy

    def restore(self, backup: Path) -> None:
        if backup.parent != self.directory or not (backup / "member").is_dir():
            raise EnvtestError(
                f"{backup} is no backup of this Environment. Pass what its backup() returned "
                "since the last reset."
            )
        self.stop_api_server()
        self.supervisor.kill("etcd")
        self._storage.disconnect()
        shutil.rmtree(self.directory / "etcd")
        shutil.copytree(backup, self.directory / "etcd")
        self._start_etcd()
        self.start_api_server()
        self.discovery.forget()

    def start_component(self, binary: Path, name: str, *flags: str) -> None:
        if name not in self.pids:
            common = f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"
            self._run(name, [str(binary), *common, *flags])

    def wait_until_served(self, name: str, path: str) -> None:
        self._wait_until_ready(name, self._transport, [path])

    def keep_crds(self, names: list[str]) -> None:
        self._baseline.keep_crds(names)

    def reset(self) -> None:
        for name in self.pids.keys() - {"etcd", "kube-apiserver"}:
            self.supervisor.kill(name)
        for backup in self.directory.glob("backup-*"):
            shutil.rmtree(backup)
        self.discovery.forget(but=self._baseline.restore())
        if self.audit:
            self.audit.clear()

    def stop(self) -> None:
        self._cleanup.close()

    def _start_etcd(self) -> None:
        self._run("etcd", self._etcd)
        self._wait_until_ready("etcd", self._storage, ["/health"])

    def _run(self, name: str, argv: list[str]) -> None:
        self.supervisor.spawn(name, argv, child_environ())

    def _set_up_tls(self) -> ssl.SSLContext:
        """Write the server's keys, and return a context that speaks to it as the administrator."""
        server = self._authority.server()
        admin = self._authority.client(_ADMIN, ["system:masters"])
        for name, content in {
            "ca.crt": self._authority.certificate,
            "server.pem": server.certificate + server.key,
            "admin.pem": admin.certificate + admin.key,
            "service-account.key": signing_key(),
        }.items():
            (self.directory / name).write_bytes(content)
        context = ssl.create_default_context(cadata=self._authority.certificate.decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_cert_chain(self.directory / "admin.pem")
        return context

    def _wait_until_ready(self, name: str, transport: Transport, paths: list[str]) -> None:
        timeout = self._settings.start_timeout
        deadline = time.monotonic() + timeout
        while True:
            problem = _first_problem(transport, paths)
            for server, status in self.supervisor.exited().items():
                raise self._failure(server, f"exited with status {status}")
            if problem is None:
                return
            if time.monotonic() > deadline:
                raise self._failure(
                    name,
                    f"was not ready after {timeout:g}s; on a slow machine, raise "
                    f"KUBEBUILDER_CONTROLPLANE_START_TIMEOUT. Last seen: {problem}",
                )
            time.sleep(_POLL_PAUSE)

    def _failure(self, name: str, what: str) -> StartFailed:
        lines = self.supervisor.log(name).strip().splitlines()
        if len(lines) > 2 * _LOG_LINES:
            # A bad flag is reported before the usage text, and a crash after everything else.
            lines[_LOG_LINES:-_LOG_LINES] = ["..."]
        return StartFailed("\n".join([f"{name} {what}", f"Log of {name}:", *lines]))


def _first_problem(transport: Transport, paths: list[str]) -> str | None:
    try:
        for path in paths:
            transport.request("GET", path, timeout=2)
    except EnvtestError as error:
        # An unready /readyz lists every check, and marks those that pass with "[+]".
        return " ".join(line for line in str(error).splitlines() if not line.startswith("[+]"))
    return None


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]
