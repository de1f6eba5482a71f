"""Change a label's value in a policy over 2,000 Nodes, first without a budget and then with one.

The NodeChangeBudget lets 10% of the Nodes go each second, and its limit of 100% holds nothing. One
capi-sync makes both changes, and its CPU is counted from each edit until the policy's status says
Synced. A Node counted against the budget if its annotation capi-sync.io/disrupted names it.
"""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.fleet import BUDGETS, Fleet
from benchmarks.labelling import new_wave, settle, time_policy_edit
from benchmarks.manager import Manager
from benchmarks.objects import NAMESPACE, budget, policy
from benchmarks.observer import observe
from benchmarks.results import Run, Target
from capi_sync.decision.evidence import DISRUPTED, parse_record

TARGETS = [
    Target("CPU paced / CPU without a budget", "at most", 1.2),
    Target("no budget: writes for each Node", "always", 1),
    Target("paced: writes for each Node", "always", 1),
    Target("paced: Nodes that the budget did not count", "always", 0),
]
_BUDGET = "paced"


class _Edit(NamedTuple):
    seconds: float
    cpu: float
    writes_per_node: float

    def figures(self, name: str) -> Run:
        return {
            f"{name}: wall s": self.seconds,
            f"{name}: CPU s": self.cpu,
            f"{name}: writes for each Node": self.writes_per_node,
        }


async def _edit(fleet: Fleet, manager: Manager) -> _Edit:
    await settle(fleet, manager)
    writes, cpu = await fleet.workload.node_writes(), manager.cpu_seconds()
    async with observe(fleet.workload.session) as observer:
        seconds = await time_policy_edit(fleet, manager, observer)
    await settle(fleet, manager)
    cpu = manager.cpu_seconds() - cpu
    return _Edit(seconds, cpu, (await fleet.workload.node_writes() - writes) / len(fleet.names))


async def _enforce_budget(fleet: Fleet, manager: Manager) -> None:
    async def enforced() -> bool:
        path, whole = f"{BUDGETS}/{_BUDGET}", {"Accept": "application/json"}
        async with fleet.management.session.get(path, headers=whole) as response:
            status = (await response.json()).get("status", {})
        return any(each["reason"] == "Enforced" for each in status.get("conditions", ()))

    terms = budget(_BUDGET, maxDisruptedNodes="100%", batchSize="10%", interval="1s")
    await fleet.management.create(BUDGETS, [terms])
    await manager.poll(enforced)


async def _uncounted(fleet: Fleet) -> int:
    """A change that the budget exempts would be cheap, and would measure nothing."""
    name = f"NodeChangeBudget/{NAMESPACE}/{_BUDGET}"
    texts = (
        each["annotations"].get(DISRUPTED.name, "") for each in await fleet.workload.metadata()
    )
    return sum(name not in (parse_record(text) or {}) for text in texts)


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    for _ in bench.runs:
        # Stripped for each run, or the last run's records would be part of the unpaced change.
        fleet = await bench.fleet()
        await fleet.apply_policy(policy("wave", new_wave()))
        with bench.manager(fleet.kubeconfig) as manager:
            free = await _edit(fleet, manager)
            await _enforce_budget(fleet, manager)
            paced = await _edit(fleet, manager)
        yield {
            **free.figures("no budget"),
            **paced.figures("paced"),
            "paced: Nodes that the budget did not count": await _uncounted(fleet),
            "CPU paced / CPU without a budget": paced.cpu / free.cpu,
        }
