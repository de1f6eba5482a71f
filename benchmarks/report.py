"""A scenario's result as text."""

import statistics
import textwrap

from benchmarks.results import Result
from benchmarks.scenarios import SCENARIOS


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def report(name: str, result: Result) -> bool:
    """Print each figure's median and range, and then the targets. Return whether all are met."""
    scenario, runs = SCENARIOS[name], result["runs"]
    size = "full size" if result["scale"] == 1 else f"scale {result['scale']:g}, NOT FULL SIZE"
    print(f"\n{name}: median (least to most) of {len(runs)}; {size}; {result['machine']}")
    print(textwrap.indent(str(scenario.__doc__).strip(), "  "))

    def line(figure: str) -> str:
        values = [run[figure] for run in runs]
        spread = f"({number(min(values))} to {number(max(values))})"
        return f"    {figure:<50}{number(statistics.median(values)):>7}  {spread:<20}"

    judged = {target.figure for target in scenario.TARGETS}
    for figure in runs[0]:
        if figure not in judged:
            print(line(figure).rstrip())
    for target in scenario.TARGETS:
        verdict = "met" if target.met(runs) else "MISSED"
        print(f"{line(target.figure)}{verdict}: {target.relation} {target.limit:g}", flush=True)
    return all(target.met(runs) for target in scenario.TARGETS)
