"""What the commands that read a fleet share: a client, the manager's settings, and progress."""

import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn

from capi_sync.api.meta import ObjectKey
from capi_sync.api.text import count
from capi_sync.cli.configuration import cluster_and_settings, load_settings
from capi_sync.cli.errors import CommandError
from capi_sync.cli.terminal import console, note
from capi_sync.fleet.published import NAME, PUBLISHED, read_published
from capi_sync.kube.client import Client
from capi_sync.kube.errors import Forbidden
from capi_sync.kube.transport import ClientOptions
from capi_sync.kube.warnings import WarningsOnce
from capi_sync.operations.lists import LiveReader
from capi_sync.operations.reader import FleetReader
from capi_sync.operations.snapshot.file import SnapshotFile
from capi_sync.operations.snapshot.format import SnapshotError
from capi_sync.operations.snapshot.reader import SnapshotReader
from capi_sync.settings import Settings


@dataclass(frozen=True)
class Session:
    client: Client
    settings: Settings
    published: bool
    """Whether the settings start from a manager's."""

    @property
    def default_namespace(self) -> str:
        return self.client.config.namespace or "default"

    @asynccontextmanager
    async def read(self, doing: str = "Reading clusters") -> AsyncIterator[LiveReader]:
        """Read the management cluster, and show progress until the block ends."""
        with _progress_bar(doing) as progress:
            yield await LiveReader.read(self.client, self.settings, progress)


@asynccontextmanager
async def open_session(
    flags: Mapping[str, Any], *, writes: bool = False, predicts: bool = False
) -> AsyncIterator[Session]:
    """A command that `predicts` what the manager will do must not guess at its settings."""
    cluster, settings = cluster_and_settings(flags)
    options = ClientOptions(
        qps=settings.kube_api_qps,
        burst=settings.kube_api_burst,
        read_only=not writes,
        patience=settings.cluster_timeout,
        warn=WarningsOnce(lambda text, server: note(f"the API server {server} warns: {text}")),
    )
    async with Client(cluster, options) as client:
        await client.probe(options.timeout)
        where = f"ConfigMap {ObjectKey(settings.system_namespace, NAME)}"
        try:
            published, why = await read_published(client, settings.system_namespace), "is not there"
        except Forbidden:
            published, why = None, "may not be read by this user"
            if predicts and not flags.get("config"):
                raise CommandError(
                    f"the manager's settings are unknown, because {where} {why}. "
                    "Grant `get` on it, or pass the settings with --config FILE"
                ) from None
        if published is None:
            note(f"using the default settings and those given here, because {where} {why}")
        else:
            settings = load_settings(flags, cluster, _known(published, PUBLISHED))
            system = settings.system_namespace
            if not settings.serves(system) and system in (published.get("namespace") or [system]):
                note(
                    "--namespace leaves out the fleet-wide policies, which the manager serves. "
                    f"To include them, add --namespace={system}"
                )
        yield Session(client, settings, published is not None)


class Reading(NamedTuple):
    reader: FleetReader
    default_namespace: str
    age: str = ""
    """Says when a snapshot was taken."""
    doubt: str = ""
    """A warning about that time."""


@asynccontextmanager
async def read_fleet(flags: Mapping[str, Any], *, predicts: bool = False) -> AsyncIterator[Reading]:
    """Read the snapshot that the flags name, or else the clusters."""
    if (name := flags["snapshot"]) is None:
        async with open_session(flags, predicts=predicts) as session, session.read() as reader:
            yield Reading(reader, session.default_namespace)
        return
    try:
        opened = Path(name).open("rb")  # noqa: ASYNC230, SIM115
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}. Check the path") from None
    try:
        with opened:
            file = SnapshotFile(opened, name)
            stored = _known(file.header.settings, (*PUBLISHED, "system_namespace"))
            settings, taken = load_settings(flags, None, stored), file.header.taken_at
            when = f"{taken.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
            note(age := f"the snapshot is {_age(time.time() - taken.timestamp())} old: {when}")
            with _progress_bar("Reading the snapshot") as progress:
                snapshot = SnapshotReader(file, settings, progress)
                yield Reading(snapshot, file.header.default_namespace, age, _doubt(taken))
    except SnapshotError as error:
        raise CommandError(str(error)) from None


def _doubt(taken: datetime) -> str:
    hours = (time.time() - taken.timestamp()) / 3600
    if hours < -1:
        return "the snapshot is dated in the future, so its age is unknown. Check the clocks"
    return "the snapshot is more than a day old. Take a new one" if hours > 24 else ""


def _age(seconds: float) -> str:
    units = ("day", 86400), ("hour", 3600), ("minute", 60)
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("second", 1))
    return count(max(int(seconds // size), 0), unit)


def _known(settings: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    if unknown := sorted(settings.keys() - names):
        ignored = ", ".join(name.replace("_", "-") for name in unknown)
        note(f"the manager has settings that this release ignores: {ignored}. Upgrade it")
    return {name: value for name, value in settings.items() if name in names}


@contextmanager
def _progress_bar(doing: str) -> Iterator[Callable[[int, int], None]]:
    stderr = console(stderr=True)
    columns = SpinnerColumn(), doing, BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, console=stderr, transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    with bar if stderr.is_interactive else nullcontext():
        yield lambda done, total: bar.update(task, completed=done, total=total)
