"""What the commands that read a fleet share: a client, the manager's settings, and progress."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn

from capi_sync.api.meta import ObjectKey
from capi_sync.cli.configuration import cluster_and_settings, load_settings
from capi_sync.cli.terminal import console, note
from capi_sync.fleet.lists import FleetReader
from capi_sync.fleet.published import NAME, PUBLISHED, read_published
from capi_sync.kube.client import Client
from capi_sync.kube.errors import Forbidden
from capi_sync.kube.transport import ClientOptions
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
    async def read(self, doing: str = "Reading clusters") -> AsyncIterator[FleetReader]:
        """Read the management cluster, and show progress until the block ends."""
        with _progress_bar(doing) as bar:
            task = bar.add_task("", total=None)
            yield await FleetReader.read(
                self.client,
                self.settings,
                lambda done, total: bar.update(task, completed=done, total=total),
            )


@asynccontextmanager
async def open_session(flags: Mapping[str, Any], *, writes: bool = False) -> AsyncIterator[Session]:
    cluster, settings = cluster_and_settings(flags)
    options = ClientOptions(
        qps=settings.kube_api_qps,
        burst=settings.kube_api_burst,
        read_only=not writes,
        patience=settings.cluster_timeout,
    )
    async with Client(cluster, options) as client:
        await client.probe(options.timeout)
        where = f"ConfigMap {ObjectKey(settings.system_namespace, NAME)}"
        try:
            published, why = await read_published(client, settings.system_namespace), "is not there"
        except Forbidden:
            published, why = None, "may not be read by this user"
        if published is None:
            note(f"using the default settings and those given here, because {where} {why}")
        else:
            if unknown := sorted(published.keys() - PUBLISHED):
                names = ", ".join(name.replace("_", "-") for name in unknown)
                note(f"the manager has settings that this release ignores: {names}. Upgrade it")
            known = {name: value for name, value in published.items() if name in PUBLISHED}
            settings = load_settings(flags, cluster, known)
        yield Session(client, settings, published is not None)


@contextmanager
def _progress_bar(doing: str) -> Iterator[Progress]:
    stderr = console(stderr=True)
    columns = SpinnerColumn(), doing, BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, console=stderr, transient=True, redirect_stdout=False)
    if stderr.is_interactive:
        with bar:
            yield bar
    else:
        yield bar
