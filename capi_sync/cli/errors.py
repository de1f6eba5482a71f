"""Exit codes, and turning a user's mistake into one message."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from capi_sync.api.text import printable

CHANGES_OR_INVALID = 1
COULD_NOT_TELL = 2
FAILED_ON = 3


class CommandError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""

    def __init__(self, message: str, exit_code: int = COULD_NOT_TELL) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@contextmanager
def one_message() -> Iterator[None]:
    try:
        yield
    except Exception as raised:
        from capi_sync.kube.errors import KubeError, NotServed
        from capi_sync.runtime.failures import LeadershipLost, StartupError, root_cause

        error = root_cause(raised)
        if not isinstance(error, CommandError | KubeError | StartupError | LeadershipLost):
            raise
        message = str(error)
        if isinstance(error, NotServed):
            message += (
                ". For Cluster API, point --kubeconfig at a management cluster, or run "
                "`clusterctl init`. To do without it, pass --local-cluster, or label a "
                "kubeconfig Secret capi-sync.io/cluster=true"
            )
        print(f"error: {printable(message)}", file=sys.stderr)
        raise typer.Exit(getattr(error, "exit_code", COULD_NOT_TELL)) from None
