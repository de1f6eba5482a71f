"""`status --watch`: a bar for each stage on a terminal, and a line for each step elsewhere."""

from collections.abc import AsyncIterable, Callable, Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table

from capi_sync.api.change import NodeChange
from capi_sync.api.text import count
from capi_sync.cli.terminal import note, text
from capi_sync.cli.views.history import PHASE_STYLES
from capi_sync.operations.progress import Progress, stages_of

_Wanted = Callable[[str], bool]


async def show_progress(out: Console, updates: AsyncIterable[Progress], wanted: _Wanted) -> None:
    records = await (_bars if out.is_interactive else _lines)(out, updates, wanted)
    ended = ", ".join(f"{each.metadata.name} is {each.status.phase}" for each in records)
    out.print(text(f"{ended}." if ended else "No change is open.", "bold"), soft_wrap=True)


async def _lines(
    out: Console, updates: AsyncIterable[Progress], wanted: _Wanted
) -> list[NodeChange]:
    said, last = dict[object, str](), Progress([])
    async for progress in updates:
        if progress.failure and not last.failure:
            note(f"{progress.failure}. Trying again")
        last = progress
        for key, line in (each for record in last.records for each in _steps(record, wanted)):
            if line and said.get(key) != line:
                out.print(text(line), soft_wrap=True)
            said[key] = line
    return last.records


def _steps(record: NodeChange, wanted: _Wanted) -> Iterator[tuple[object, str]]:
    name, advice = record.metadata.name, record.status.message
    for each in stages_of(record, wanted):
        where = f"{name}, stage {each.stage}" if each.stage else name
        line = f"{where}: {each.phase}, {each.done} of {count(each.nodes, 'Node')}"
        yield where, f"{line}, {each.why}" if each.why else line
    yield (name, "advice"), advice and f"{name}: {advice}"


async def _bars(
    out: Console, updates: AsyncIterable[Progress], wanted: _Wanted
) -> list[NodeChange]:
    last = Progress([])
    with Live(console=out, auto_refresh=False) as live:
        async for last in updates:
            parts = [part for record in last.records for part in _parts(record, wanted)]
            parts += [text(f"{last.failure}. Trying again.", "red")] if last.failure else []
            live.update(Group(*parts), refresh=True)
    return last.records


def _parts(record: NodeChange, wanted: _Wanted) -> Iterator[RenderableType]:
    yield text(record.metadata.name, "bold") + text(f"  {record.spec.source}", "dim")
    stages = stages_of(record, wanted)
    width = max((len(each.stage or "all") for each in stages), default=0)
    for each in stages:
        style, row = PHASE_STYLES.get(each.phase, "dim"), Table.grid(padding=(0, 2))
        bar = ProgressBar(
            max(each.nodes, 1), each.done, 30, complete_style=style, finished_style=style
        )
        name, numbers = (each.stage or "all").ljust(width), f"{each.done}/{each.nodes}"
        row.add_row(text(name), bar, text(numbers), text(each.phase, style))
        yield Padding.indent(row, 2)
        if each.why:
            yield Padding.indent(text(each.why, "dim"), 4)
    if record.status.message:
        yield Padding.indent(text(record.status.message), 2)
