"""`capi-sync snapshot`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from capi_sync.api.text import count
from capi_sync.cli import options
from capi_sync.cli.errors import COULD_NOT_TELL, CommandError
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session
from capi_sync.cli.terminal import console, text
from capi_sync.cli.views.changes import print_warnings
from capi_sync.operations.snapshot.format import SnapshotError
from capi_sync.operations.snapshot.writer import write_snapshot
from capi_sync.runtime.failures import root_cause


@options.with_options(options.FLEET)
async def snapshot(
    invocation: typer.Context,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", help="The file to write, or - for standard output.", metavar="FILE"
        ),
    ],
) -> None:
    """Save what plan, explain and status read, to use offline.

    The file holds no Secret and no Pod's environment. It is written even if a cluster is
    unreachable: it then says so, and the exit code is 2.
    """
    if output in list(Format):
        raise CommandError("here -o names the file to write, as in -o fleet.snapshot")
    try:
        with _whole_or_not_at_all(output) as file:
            async with (
                open_session(invocation.params, predicts=True) as session,
                session.read() as reader,
            ):
                taken = await write_snapshot(reader, session.default_namespace, file)
    except Exception as raised:
        if isinstance(error := root_cause(raised), SnapshotError):
            raise CommandError(str(error)) from None
        if isinstance(error, OSError):
            raise CommandError(f"cannot write {output}: {error.strerror}") from None
        raise
    out = console(stderr=True)
    held = f"{count(taken.nodes, 'Node')} and {count(taken.pods, 'Pod')}"
    out.print(text(f"Saved {held} of {count(taken.clusters, 'cluster')}.", "bold"), soft_wrap=True)
    print_warnings(out, taken.warnings, taken.unreachable)
    if taken.unreachable:
        raise typer.Exit(COULD_NOT_TELL)


@contextmanager
def _whole_or_not_at_all(name: str) -> Iterator[IO[bytes]]:
    """A run that fails leaves the last good snapshot in place."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if Path(name).exists() and not Path(name).is_file():  # A device or a pipe cannot be replaced.
        with Path(name).open("wb") as file:
            yield file
        return
    path = Path(name).resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
