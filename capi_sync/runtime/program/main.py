"""The entry point of a controller program."""

import inspect
import re
import sys
import zlib
from argparse import Namespace
from collections.abc import Callable, Sequence

from capi_sync.api.built_in import as_kind
from capi_sync.api.cluster_api import GROUP, VERSIONS, WATCH_FILTER_LABEL
from capi_sync.api.meta import Object
from capi_sync.api.text import printable
from capi_sync.kube.config.kubeconfig import Kubeconfig, Server, User
from capi_sync.kube.errors import KubeError
from capi_sync.runtime.logs import configure_logs
from capi_sync.runtime.manager import Manager, ManagerOptions
from capi_sync.runtime.options import LeaderElection
from capi_sync.runtime.program.flags import parser


def main(
    name: str,
    setup: Callable[[Manager], object],
    *,
    kinds: Sequence[type[Object]] = (),
    contract: str | None = None,
) -> None:
    """Run the manager that `setup` fills, or print its manifests, as the command line says.

    `kinds` are the models whose CRDs the program brings. With `contract`, they are marked as
    fulfilling that version of Cluster API's provider contract.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z]([-a-z0-9]{0,48}[a-z0-9])?", name):
        raise ValueError("main's first argument names the program, such as 'my-provider'")
    if not callable(setup) or inspect.iscoroutinefunction(setup):
        raise TypeError("setup is a plain function that takes the manager: def setup(manager)")
    if contract not in (None, *VERSIONS):
        raise ValueError(f"the contract is {' or '.join(map(repr, VERSIONS))}")
    flags = parser(name)
    given = flags.parse_args()
    groups = {GROUP, *(as_kind(each).resource.group for each in kinds)}
    try:
        options = _options(name, given, groups)
    except ValueError as error:
        flags.error(str(error))
    configure_logs(given.log_format, given.log_level)

    if given.command == "manifests":
        from capi_sync.runtime.program.manifests import Program

        # The manager never starts, so it needs no cluster.
        nowhere = Kubeconfig("manifests", Server(server="https://127.0.0.1"), User())
        setup(manager := Manager(name, nowhere, options))
        program = Program(manager, kinds, contract, given.image, given.watch_filter)
        sys.stdout.write(program.as_yaml())
        return
    try:
        manager = Manager(name, given.kubeconfig, options)
    except KubeError as error:
        raise SystemExit(f"error: {printable(str(error))}") from None
    setup(manager)
    manager.main()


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
