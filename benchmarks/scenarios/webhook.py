"""Send 5,000 reviews of each kind to `capi-sync webhook`, 16 in flight, over open connections.

An empty aiohttp TLS handler gets the same requests just before.
"""

import copy
import json
import ssl
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple

import aiohttp

from benchmarks.bench import Bench
from benchmarks.objects import Json
from benchmarks.plane import start_plane
from benchmarks.process import Process, program
from benchmarks.results import Run, Target, percentile
from benchmarks.session import IN_FLIGHT, each
from envtest import Environment

REVIEWS = 5000
CASES = ("allowed level", "denied level", "flow schema", "policy", "Machine")
TARGETS = [
    *(Target(f"{case}: p99 ms", "under", 25) for case in CASES),
    *(Target(f"{case}: CPU / empty handler", "at most", 3) for case in CASES),
]


class Case(NamedTuple):
    old: Json | None
    new: Json
    allowed: bool


class Load(NamedTuple):
    p99: float
    cpu: float
    reply: bytes


def _cases(plane: Environment) -> dict[str, Case]:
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
    cases = [
        Case(exempt, with_shares(10), True),
        Case(exempt, with_shares(10000), False),
        Case(schema, moved, True),
        Case(None, policy, True),
        Case(None, machine, True),
    ]
    return dict(zip(CASES, cases, strict=True))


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


async def _load(server: Process, url: str, body: bytes, tls: ssl.SSLContext, count: int) -> Load:
    latencies: list[float] = []
    reply = b""

    async def review(_: int) -> None:
        nonlocal reply
        started = time.perf_counter()
        async with session.post(url, data=body, ssl=tls) as response:
            reply = await response.read()
        latencies.append(time.perf_counter() - started)

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        await each(range(4 * IN_FLIGHT), review)  # This opens the connections.
        latencies.clear()
        before = server.cpu_seconds()
        await each(range(count), review)
    return Load(percentile(latencies, 99), (server.cpu_seconds() - before) / count, reply)


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    # With fewer, the empty handler may not use one tick of the CPU clock.
    count = max(1000, bench.scaled(REVIEWS))
    async with start_plane() as plane:
        certificates = plane.environment.webhook_cert_dir
        tls = ssl.create_default_context(cafile=certificates / "ca.crt")
        flags = "--webhook-bind-address=127.0.0.1:0", f"--webhook-cert-dir={certificates}"
        with (
            bench.manager(plane.environment.kubeconfig, *flags, command="webhook") as manager,
            program("empty_handler", certificates) as empty,
        ):
            empty_url = f"https://127.0.0.1:{(await empty.logged('serving'))['ports'][0]}/"
            await manager.logged("started")
            url = f"https://{(await manager.logged('serving webhooks'))['address']}"
            for _ in bench.runs:
                run: Run = {}
                for name, case in _cases(plane.environment).items():
                    path, body = _request(case)
                    floor = await _load(empty, empty_url, body, tls, count)
                    ours = await _load(manager, url + path, body, tls, count)
                    if json.loads(ours.reply)["response"]["allowed"] != case.allowed:
                        raise RuntimeError(f"{name}: unexpected answer {ours.reply!r}")
                    run[f"{name}: CPU µs"] = 1e6 * ours.cpu
                    run[f"{name}: p99 ms"] = 1000 * ours.p99
                    run[f"{name}: CPU / empty handler"] = ours.cpu / floor.cpu
                yield run
