"""Change a label's value in a policy over 2,000 Nodes, and then remove the label from the policy.

capi-sync runs and is idle before each edit. The time is from sending the edit until a separate
watch has seen every Node. capi-sync then puts the label back, untimed, and is stopped. The bare
loop sends the same applies with another value, and then those that remove the label. The policy
keeps a second label throughout, since it may not be empty.
"""

import time
from collections.abc import AsyncGenerator, Mapping

from benchmarks.bench import Bench
from benchmarks.fleet import Fleet
from benchmarks.labelling import new_wave, settle, time_bare
from benchmarks.manager import Manager
from benchmarks.objects import LABELS, policy
from benchmarks.observer import observe
from benchmarks.results import Run, Target

TARGETS = [
    Target("change: time / bare applies", "at most", 1.4),
    Target("removal: time / bare applies", "at most", 1.4),
]
_KEPT = {"example.com/team": "db"}


def _edits() -> dict[str, Mapping[str, str | None]]:
    return {"change": new_wave(), "removal": dict.fromkeys(new_wave())}


async def _edit(fleet: Fleet, manager: Manager, labels: Mapping[str, str | None]) -> Run:
    """Give the policy these labels beside the one that it keeps. None removes a label."""
    given = {key: value for key, value in labels.items() if value is not None}
    cpu = manager.cpu_seconds()
    async with observe(fleet.workload.session) as observer:
        shown, started = observer.expect(labels, fleet.names), time.monotonic()
        await fleet.apply_policy(policy("wave", _KEPT | given))
        seconds = await manager.until(shown) - started
    await settle(fleet, manager)
    return {"wall s": seconds, "CPU s": manager.cpu_seconds() - cpu}


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    fleet = await bench.fleet()
    for _ in bench.runs:
        await fleet.apply_policy(policy("wave", _KEPT | new_wave()))
        with bench.manager(fleet.kubeconfig) as manager:
            await settle(fleet, manager)
            ours, ledgers = {}, {}
            for edit, labels in _edits().items():
                ours[edit] = await _edit(fleet, manager, labels)
                ledgers[edit] = await fleet.workload.ledgers()
            await _edit(fleet, manager, new_wave())
        run: Run = {}
        for edit, labels in _edits().items():
            _, applies = await time_bare(
                fleet, {**LABELS, **_KEPT, **labels}, ledgers=ledgers[edit]
            )
            run |= {
                f"{edit}: bare applies s": applies,
                **{f"{edit}: capi-sync {key}": value for key, value in ours[edit].items()},
                f"{edit}: time / bare applies": ours[edit]["wall s"] / applies,
            }
        yield run
