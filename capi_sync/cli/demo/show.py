"""Runs the real manager on the demo's fleet, and shows and checks each step."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import indent

from rich.text import Text

from capi_sync.api.core import Node
from capi_sync.cli.demo.fleet import NAMESPACE, NODES, POOL, DemoFleet, running_fleet
from capi_sync.cli.demo.story import STEPS, Step
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError
from capi_sync.cli.managers import build_manager
from capi_sync.cli.terminal import console, text
from capi_sync.cli.views.layout import print_rows
from capi_sync.decision.keys import Key, owners_of
from capi_sync.kube.config.kubeconfig import find_kubeconfig
from capi_sync.runtime.logs import configure_logs
from capi_sync.settings import Settings
from envtest import EnvtestError, NotAvailable, wait_for

_Expected = dict[str, dict[str, str]]

_HEADINGS = "Cluster", "Node", "Label", "Written by", ""


def show(*, keep: bool) -> None:
    out = console()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with running_fleet(out.print) as fleet:
            log = fleet.management.kubeconfig.with_name("capi-sync.log")
            with _running_manager(fleet, log) as manager:
                expected: _Expected = {name: {} for name in NODES}
                nodes: list[Node] = []
                skipped = 0
                for number, step in enumerate(STEPS, 1):
                    out.print(text(f"{number}. {step.title}", "bold"))
                    out.print(step.action, end="\n\n")
                    try:
                        printed = step.act(fleet)
                    except NotAvailable as missing:
                        out.print(f"This step is skipped: {missing}", end="\n\n")
                        skipped += 1
                        continue
                    if printed:
                        out.print(indent(printed, "    "), end="\n\n", soft_wrap=True)
                    before, nodes = nodes, _check(fleet, step, expected, manager, log)
                    if step.writes_nothing:
                        _check_unwritten(step, before, nodes)
                    print_rows(out, _HEADINGS, _rows(nodes, step))
                    out.print()
                passed = f"{len(STEPS) - skipped} of" if skipped else "All"
                out.print(text(f"{passed} {len(STEPS)} steps passed.", "bold green"))
                if keep:
                    _stay_up(fleet, log, manager)
    except EnvtestError as error:
        raise CommandError(" ".join(str(error).split())) from None


@contextmanager
def _running_manager(fleet: DemoFleet, log: Path) -> Iterator[Future[None]]:
    """Run the manager in a thread, so that it cannot outlive the demo."""
    # Built without validation, which would read the user's CAPI_SYNC_* variables.
    settings = Settings.model_construct(
        metrics_bind_address=None,
        health_probe_bind_address=None,
        features=True,
        infrastructure=True,
    )
    done = threading.Event()

    async def run() -> None:
        stop = asyncio.Event()
        manager = build_manager(find_kubeconfig(fleet.management.kubeconfig), settings)
        asyncio.get_running_loop().run_in_executor(None, done.wait).add_done_callback(
            lambda _: stop.set()
        )
        try:
            await manager.run(stop)
        finally:
            done.set()

    with log.open("w") as stream, ThreadPoolExecutor(1) as thread:
        configure_logs("text", "info", stream)
        try:
            yield thread.submit(asyncio.run, run())
        finally:
            done.set()


def _check(
    fleet: DemoFleet, step: Step, expected: _Expected, manager: Future[None], log: Path
) -> list[Node]:
    for name, changes in step.expect.items():
        merged = {**expected[name], **changes}
        expected[name] = {key: value for key, value in merged.items() if value is not None}
    found: _Expected = {}

    def converged() -> list[Node]:
        if manager.done():
            manager.result()
        nodes = [Node.model_validate(fleet.node(name)) for name in NODES]
        found.update({node.metadata.name: dict(node.metadata.labels) for node in nodes})
        return nodes if found == expected else []

    try:
        return wait_for(converged)
    except TimeoutError:
        console(stderr=True).print(log.read_text())
        raise CommandError(
            f"step {step.title!r} failed: expected {expected}, found {found}", CHANGES_OR_INVALID
        ) from None


def _check_unwritten(step: Step, before: list[Node], after: list[Node]) -> None:
    for old, new in zip(before, after, strict=True):
        if old.metadata.resource_version != new.metadata.resource_version:
            raise CommandError(
                f"step {step.title!r} failed: Node {new.metadata.name} was written",
                CHANGES_OR_INVALID,
            )


def _rows(nodes: list[Node], step: Step) -> Iterator[tuple[object, ...]]:
    for node in nodes:
        name, labels = node.metadata.name, node.metadata.labels
        touched = step.expect.get(name, {})
        where = [NODES[name][0], name]
        for key in sorted(labels.keys() | touched.keys()):
            style = "dim" if key not in touched else "green" if key in labels else "red strike"
            label = text(f"{key}={labels[key]}" if key in labels else key, style)
            managers = ", ".join(owner.manager for owner in owners_of(node, Key("label", key)))
            mark = "" if key not in touched else "<-" if key in labels else "gone"
            yield *where, label, managers, Text(mark, "bold")
            where = ["", ""]


def _stay_up(fleet: DemoFleet, log: Path, manager: Future[None]) -> None:
    lines = [
        "",
        "The fleet and the manager stay up until Ctrl-C. In another terminal:",
        "",
        f"  export KUBECONFIG={fleet.management.kubeconfig}",
        *(f"  {name.upper()}={plane.kubeconfig}" for name, plane in fleet.workloads.items()),
        f"  kubectl -n {NAMESPACE} label machine eu-gpu-1 --overwrite {POOL}=mine",
        "  kubectl --kubeconfig $EU get nodes --show-labels",
        f"  tail -f {log}",
    ]
    with suppress(KeyboardInterrupt):
        console().print("\n".join(lines), soft_wrap=True)
        manager.result()
