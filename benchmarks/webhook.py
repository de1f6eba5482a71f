"""Reviews at 16 in flight, beside an empty aiohttp TLS handler that gets the same requests."""

import asyncio
import copy
import json
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import aiohttp

from benchmarks.fleet import Json
from benchmarks.process import ManagerProcess, cpu_seconds
from envtest import Environment

IN_FLIGHT, REVIEWS, RUNS = 16, 5000, 3
MAX_P99, MAX_CPU_RATIO = 0.025, 3.0


class Case(NamedTuple):
    name: str
    old: Json | None
    new: Json
    allowed: bool


class Result(NamedTuple):
    p99: float
    cpu: float


def _cases(plane: Environment) -> list[Case]:
    exempt = plane.api.get("PriorityLevelConfiguration", "exempt")
    schema = plane.api.get("FlowSchema", "service-accounts")

    def with_shares(shares: int) -> Json:
        level = copy.deepcopy(exempt)
        level["spec"]["exempt"]["nominalConcurrencyShares"] = shares
        return level

    policy = {
        "apiVersion": "capi-sync.io/v1alpha1",
        "kind": "NodeLabelPolicy",
        "metadata": {"name": "gpu", "namespace": "fleet"},
        "spec": {
            "clusterSelector": {"matchLabels": {"env": "prod"}},
            "labels": {"example.com/gpu": "true", "example.com/team": "ml"},
            "taints": [{"key": "example.com/gpu", "effect": "NoSchedule"}],
        },
    }
    machine = {
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Machine",
        "metadata": {"name": "a", "labels": {f"example.com/key-{n}": "x" for n in range(8)}},
    }
    moved = schema | {"spec": schema["spec"] | {"matchingPrecedence": 8999}}
    return [
        Case("level, allowed", exempt, with_shares(10), True),
        Case("level, denied", exempt, with_shares(10000), False),
        Case("flow schema", schema, moved, True),
        Case("policy", None, policy, True),
        Case("Machine", None, machine, True),
    ]


def _request(case: Case) -> tuple[str, bytes]:
    group, _, version = case.new["apiVersion"].partition("/")
    request = {
        "uid": "1234",
        "kind": {"group": group, "version": version, "kind": case.new["kind"]},
        "operation": "UPDATE" if case.old else "CREATE",
        "userInfo": {"username": "admin", "groups": ["system:masters"]},
        "object": case.new,
        "oldObject": case.old,
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    path = f"/validate-{group.replace('.', '-')}-{version}-{case.new['kind'].lower()}"
    return path, json.dumps(review).encode()


async def _load(url: str, body: bytes, tls: ssl.SSLContext, pid: int) -> tuple[Result, bytes]:
    latencies: list[float] = []
    reply = b""

    async def work(session: aiohttp.ClientSession, pending: Iterator[int]) -> None:
        nonlocal reply
        for _ in pending:
            started = time.perf_counter()
            async with session.post(url, data=body, ssl=tls) as response:
                reply = await response.read()
            latencies.append(time.perf_counter() - started)

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        # The first round opens the connections.
        for count in (4 * IN_FLIGHT, REVIEWS):
            latencies.clear()
            before, pending = cpu_seconds(pid), iter(range(count))
            await asyncio.gather(*(work(session, pending) for _ in range(IN_FLIGHT)))
    cpu = (cpu_seconds(pid) - before) / REVIEWS
    return Result(statistics.quantiles(latencies, n=100)[-1], cpu), reply


def main() -> int:
    met = True
    with Environment(audit=False) as plane:
        certificates = plane.webhook_cert_dir
        tls = ssl.create_default_context(cafile=certificates / "ca.crt")
        flags = "--webhook-bind-address=127.0.0.1:0", f"--webhook-cert-dir={certificates}"
        floor = [sys.executable, "-m", "benchmarks.empty_handler", str(certificates)]
        with (
            ManagerProcess(plane, *flags, command="webhook") as ours,
            subprocess.Popen(floor, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as empty,
        ):
            assert empty.stdout is not None
            empty_url = f"https://127.0.0.1:{int(empty.stdout.readline())}/"
            ours.logged("started")
            url = f"https://{ours.logged('serving webhooks')['address']}"
            for case in _cases(plane):
                path, body = _request(case)
                runs = []
                for _ in range(RUNS):
                    bare, _ = asyncio.run(_load(empty_url, body, tls, empty.pid))
                    result, reply = asyncio.run(_load(url + path, body, tls, ours.pid))
                    if json.loads(reply)["response"]["allowed"] != case.allowed:
                        raise RuntimeError(f"{case.name}: unexpected answer {reply!r}")
                    runs.append((result.p99, result.cpu, bare.cpu, result.cpu / bare.cpu))
                p99, cpu, bare_cpu, ratio = map(statistics.median, zip(*runs, strict=True))
                passed = p99 < MAX_P99 and ratio <= MAX_CPU_RATIO
                met &= passed
                print(
                    f"{'met' if passed else 'MISSED'}: {case.name}: p99 {p99 * 1e3:.1f} ms, "
                    f"{cpu * 1e6:.0f} us of CPU, {ratio:.2f}x the empty {bare_cpu * 1e6:.0f} us"
                )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
