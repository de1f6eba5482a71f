"""The entry point of a controller program."""

import inspect
import os
import re
import sys
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from capi_sync.api.built_in import as_kind
from capi_sync.api.cluster_api import GROUP, VERSIONS, WATCH_FILTER_LABEL
from capi_sync.api.contract import breaches
from capi_sync.api.text import printable
from capi_sync.kube.config.kubeconfig import Kubeconfig, Server, User
from capi_sync.kube.errors import KubeError
from capi_sync.runtime.logs import configure_logs
from capi_sync.runtime.manager import Manager, ManagerOptions
from capi_sync.runtime.options import LeaderElection
from capi_sync.runtime.program.definitions import definitions
from capi_sync.runtime.program.flags import OWN_NAMESPACE, parser, taken_by


def main(
    name: str,
    setup: Callable[[Manager], object],
    *,
    kinds: Sequence[Any] = (),
    contract: str | None = None,
    columns: Mapping[Any, Sequence[Mapping[str, Any]]] | None = None,
    flags: Callable[[ArgumentParser], object] | None = None,
) -> None:
    """Run the manager that `setup` fills, or print its manifests, as the command line says.

    `kinds` are the models whose CRDs the program brings. With `contract`, they are marked as
    fulfilling that version of Cluster API's provider contract, and checked against it. `flags`
    adds the author's own to a parser, and `manager.flags` has their values.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z]([-a-z0-9]{0,48}[a-z0-9])?", name):
        raise ValueError("main's first argument names the program, such as 'my-provider'")
    if not callable(setup) or inspect.iscoroutinefunction(setup):
        raise TypeError("setup is a plain function that takes the manager: def setup(manager)")
    if contract not in (None, *VERSIONS):
        raise ValueError(f"the contract is {' or '.join(map(repr, VERSIONS))}")
    own = ArgumentParser(add_help=False, allow_abbrev=False)
    if flags is not None:
        flags(own)
    every = parser(name, own)
    given = every.parse_args()
    runs = given.command == "run"
    given.system_namespace = (
        given.system_namespace or (runs and os.environ.get(OWN_NAMESPACE)) or f"{name}-system"
    )
    groups = {GROUP, *(as_kind(each).resource.group for each in kinds)}
    try:
        options = _options(name, given, groups)
    except ValueError as error:
        every.error(str(error))
    configure_logs(given.log_format, given.log_level)

    # For the manifests the manager never starts, so it needs no cluster.
    nowhere = Kubeconfig("manifests", Server(server="https://127.0.0.1"), User())
    try:
        manager = Manager(name, given.kubeconfig if runs else nowhere, options)
    except KubeError as error:
        raise SystemExit(f"error: {printable(str(error))}") from None
    manager.flags = given
    setup(manager)
    crds = [*definitions(manager, kinds, contract, columns or {})] if contract or not runs else []
    if contract:
        _check(crds, contract, warns=not runs)
    if runs:
        manager.main()
        return

    from capi_sync.runtime.program.manifests import Program

    logs = {
        "log-level": given.log_level != "info" and given.log_level,
        "log-format": given.log_format,
    }
    own_flags = [*(f"--{k}={v}" for k, v in logs.items() if v), *taken_by(own, sys.argv[1:])]
    program = Program(manager, kinds, contract, given.image, given.watch_filter, crds, own_flags)
    if contract and (elsewhere := program.foreign_namespaces()):
        _warn(
            f"clusterctl would move the Role in {', '.join(elsewhere)} to the program's own "
            "namespace. Install this with kubectl, or watch every namespace"
        )
    if contract and not re.fullmatch(r"([^/]*[.:][^/]*|localhost)/.+:[^/]+", given.image):
        _warn("clusterctl needs an image with its registry and tag, as in example.com/name:0.1")
    sys.stdout.write(program.as_yaml())


def _check(crds: Sequence[Mapping[str, Any]], contract: str, *, warns: bool) -> None:
    found = list(breaches(crds, contract))
    if broken := [f"  {each}" for each in found if not each.optional]:
        heading = f"error: these kinds break Cluster API's contract {contract}:"
        raise SystemExit("\n".join([heading, *broken]))
    for each in found if warns else ():
        _warn(str(each))


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def _options(name: str, given: Namespace, groups: set[str]) -> ManagerOptions:
    election = None
    if given.leader_elect == "true":
        # Instances that serve different objects must not wait for each other.
        scope = f"{given.namespace}/{given.watch_filter}"
        election = LeaderElection(
            given.system_namespace,
            name if scope == "/" else f"{name}-{zlib.crc32(scope.encode()):08x}",
            given.leader_elect_lease_duration,
            given.leader_elect_renew_deadline,
            given.leader_elect_retry_period,
        )
    selector = f"{WATCH_FILTER_LABEL}={given.watch_filter}" if given.watch_filter else ""
    return ManagerOptions(
        metrics_address=given.diagnostics_address,
        metrics_secure=given.metrics_secure,
        probe_address=given.health_addr,
        election=election,
        namespace=given.namespace,
        selectors=dict.fromkeys(groups, selector),
        webhook_address=given.webhook_port,
        webhook_cert_dir=given.webhook_cert_dir,
        system_namespace=given.system_namespace,
    )
