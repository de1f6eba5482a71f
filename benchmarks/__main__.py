"""Measure capi-sync beside its peers, and judge it by its targets. Exits with 1 on a miss."""

import argparse
import asyncio
import math
import signal
import sys
import time
import traceback
from contextlib import aclosing
from pathlib import Path

from benchmarks import network
from benchmarks.bench import Bench
from benchmarks.peers import Skipped, add_arguments, given_peers
from benchmarks.plane import fetch_binaries
from benchmarks.report import report
from benchmarks.results import Result, load, save, this_machine
from benchmarks.scenarios import SCENARIOS
from envtest import EnvtestError

_ISOLATED = "--in-new-network-namespace"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, output = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"default: {' '.join(SCENARIOS)}")
    add("--runs", type=int, default=3, metavar="N", help="of each scenario; default: 3")
    add("--scale", type=float, default=1.0, metavar="FACTOR", help="of every size, such as 0.05")
    output("--json", type=Path, metavar="FILE", help="merge the results into it, after each run")
    output("--show", type=Path, metavar="FILE", help="print saved results, and measure nothing")
    output("--profile", type=Path, metavar="DIR", help="save cProfile stats of each capi-sync")
    add_arguments(parser)
    add(_ISOLATED, dest="isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is named {unknown[0]}. Choose from: {', '.join(SCENARIOS)}")
    if arguments.runs < 1 or not 0 < arguments.scale < math.inf:
        parser.error("--runs and --scale must be above 0")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: {arguments.json.parent} is not a directory")
    if arguments.show and not arguments.show.is_file():
        parser.error(f"--show: {arguments.show} is not a file")
    if sys.platform != "linux" and not arguments.show:
        parser.error("measuring needs Linux's /proc")
    try:
        arguments.peers = given_peers(arguments)
    except ValueError as error:
        parser.error(str(error))
    return arguments


def _isolate(arguments: argparse.Namespace) -> None:
    """Return only in a network namespace of our own, which the first call executes us again in."""
    if arguments.isolated:
        network.bring_up_loopback()
        return
    fetch_binaries()  # Nothing can be fetched from inside.
    network.execute_isolated([sys.executable, "-m", "benchmarks", _ISOLATED, *sys.argv[1:]])


async def _measure(names: list[str], arguments: argparse.Namespace) -> bool:
    met = True
    async with Bench(arguments.runs, arguments.scale, arguments.profile, arguments.peers) as bench:
        for name in names:
            bench.begin(name)
            result = Result(scale=arguments.scale, machine=this_machine(), runs=[])
            started = time.monotonic()
            try:
                async with aclosing(SCENARIOS[name].measure(bench)) as runs:
                    async for run in runs:
                        result["runs"].append(run)
                        if arguments.json:
                            save(arguments.json, name, result)
                        progress = f"run {len(result['runs'])} of {arguments.runs}"
                        elapsed = time.monotonic() - started
                        print(f"{name}: {progress} after {elapsed:.0f} s", file=sys.stderr)
            except Skipped as reason:
                print(f"\n{name}: skipped. {reason}", flush=True)
            except Exception:
                # One broken scenario must not cost the others their results.
                traceback.print_exc()
                print(f"\n{name}: FAILED", flush=True)
                met = False
            else:
                met &= report(name, result)
    return met


def main() -> int:
    arguments = _arguments()
    names = arguments.scenarios or list(SCENARIOS)
    if arguments.show:
        saved = load(arguments.show)
        verdicts = [report(name, saved[name]) for name in names if name in saved]
        return 0 if verdicts and all(verdicts) else 1
    if arguments.peers:
        try:
            _isolate(arguments)
        except (network.NotIsolated, EnvtestError) as error:
            print(f"python -m benchmarks: error: {error}", file=sys.stderr)
            return 2
    # As for Ctrl-C, asyncio then cancels the scenario, which ends its processes.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        return 0 if asyncio.run(_measure(names, arguments)) else 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
