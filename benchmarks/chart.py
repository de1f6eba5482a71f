"""Draw the cold start of saved results as an SVG that reads on light and dark backgrounds."""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import number
from benchmarks.results import Run, load
from benchmarks.scenarios.cold_start import PROGRAMS

_PANELS = {"wall s": "Wall time, s", "CPU s": "CPU, s", "peak MB": "Peak memory, MB"}
_NAMES, _PANEL, _BAR, _TOP, _ROW = 80, 220, 165, 30, 26
# Each has a contrast of about 4 on white and on near-black.
_INK, _OURS = "#767d86", "#2f7de1"


def _panel(runs: list[Run], figure: str, left: int) -> Iterator[str]:
    yield f'<text x="{left}" y="16" font-weight="600">{_PANELS[figure]}</text>'
    values = {name: [run[f"{name}: {figure}"] for run in runs] for name in PROGRAMS}
    unit = _BAR / max(map(max, values.values()))
    for row, (name, each) in enumerate(values.items()):
        top, median = _TOP + row * _ROW, statistics.median(each)
        least, most = left + unit * min(each), left + unit * max(each)
        paint = f'fill="{_OURS}"' if name == "capi-sync" else 'fill-opacity="0.5"'
        yield f'<rect x="{left}" y="{top}" width="{unit * median:.1f}" height="16" {paint}/>'
        yield f'<path d="M{least:.1f} {top + 8}H{most:.1f}" stroke="{_INK}" stroke-width="2"/>'
        yield f'<text x="{most + 6:.1f}" y="{top + 13}">{number(median)}</text>'


def draw(runs: list[Run]) -> str:
    width, bottom = _NAMES + _PANEL * len(_PANELS), _TOP + _ROW * len(PROGRAMS)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 20}" '
        f'viewBox="0 0 {width} {bottom + 20}" role="img" fill="{_INK}" '
        'font-family="system-ui, sans-serif" font-size="13">',
        "<title>Wall time, CPU and peak memory of a cold start</title>",
    ]
    for row, name in enumerate(PROGRAMS):
        y = _TOP + row * _ROW + 13
        lines.append(f'<text x="{_NAMES - 10}" y="{y}" text-anchor="end">{name}</text>')
    for column, figure in enumerate(_PANELS):
        lines += _panel(runs, figure, _NAMES + column * _PANEL)
    note = f"Shorter is better. Bars are medians of {len(runs)} runs, and lines their range."
    lines.append(f'<text x="{_NAMES}" y="{bottom + 12}" font-size="12">{note}</text>')
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="from `python -m benchmarks --json`")
    parser.add_argument("svg", type=Path, help="the file to write")
    arguments = parser.parse_args()
    if not arguments.results.is_file() or "cold-start" not in (results := load(arguments.results)):
        parser.error(f"first run: python -m benchmarks cold-start --json {arguments.results}")
    arguments.svg.write_text(draw(results["cold-start"]["runs"]))


if __name__ == "__main__":
    main()
