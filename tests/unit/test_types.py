"""mypy accepts what is right in a program, and finds the usual mistakes."""

import re
import subprocess
import sys

import pytest

from charts.tools import ROOT

PROGRAM = """
from typing import assert_type

from kubernetes.client import V1Pod

from capi_sync import Manager, ObjectKey, Objects, WorkloadClusters, condition
from capi_sync import cluster_api as capi
from examples.provider.provider import PodCluster, PodMachine


class Right:
    def find(self) -> capi.Instance | None: ...
    def create(self, data: bytes, zone: str | None) -> None: ...
    async def delete(self) -> None: ...


class TakesText(Right):
    def create(self, data: str, zone: str | None) -> None: ...  # type: ignore[override]


class FindsText(Right):
    def find(self) -> str: ...  # type: ignore[override]


async def connect(obj: PodMachine, cluster: capi.Cluster) -> Right:
    return Right()


async def program(manager: Manager, key: ObjectKey, obj: PodMachine) -> None:
    pods, ours = manager.watch(V1Pod), manager.watch(PodMachine)
    assert_type(pods, Objects[V1Pod])
    assert_type(WorkloadClusters(manager).watch(V1Pod).of(key), Objects[V1Pod] | None)
    assert_type(await ours.set_finalizer(obj, "a", present=True), PodMachine)
    ready = condition(obj, "Ready", True, "Ready")
    await ours.apply_status(obj, capi.MachineStatus(conditions=(ready,)))
    await ours.apply_status(obj, {"conditions": [ready]})
    capi.reconcile_machines(manager, PodMachine, connect)

    print([pod.spek for pod in pods])  # wrong
    print(ours.get(key).spec)  # wrong
    print((await ours.set_finalizer(obj, "a", present=False)).key)  # wrong
    await ours.apply_status(obj, "Ready")  # wrong
    await pods.delete(obj)  # wrong
    capi.reconcile_machines(manager, PodCluster, connect)  # wrong
    capi.reconcile_machines(manager, PodMachine, lambda obj, cluster: TakesText())  # wrong
    capi.reconcile_machines(manager, PodMachine, lambda obj, cluster: FindsText())  # wrong
"""


@pytest.mark.heavy
def test_mypy_finds_the_mistakes_and_nothing_else(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--disable-error-code=empty-body", program]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"(?m)program\.py:(\d+): error", output)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, output
