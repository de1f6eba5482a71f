"""Cold start over 2,000 Nodes with a policy that reads hosts and a table, and with a plain one.

Each Machine has an infrastructure machine and a host of 3 KB, of a provider that only its contract
label and a flag describe. Both policies set two labels. One takes them from the host, and from the
row of its serial number. Then every host sends a heartbeat, and one row is edited.
"""

from collections.abc import AsyncGenerator
from functools import partial

from benchmarks import objects
from benchmarks.bench import NODES, Bench
from benchmarks.fleet import Fleet, start_fleet
from benchmarks.labelling import Cost, new_wave, settle, time_process
from benchmarks.objects import LABELS, NAMESPACE, Json
from benchmarks.observer import observe
from benchmarks.results import Run, Target
from benchmarks.session import each, patch
from capi_sync.api.stand_ins import provider_crd

TARGETS = [
    Target("time, with / without", "at most", 1.25),
    Target("peak memory, with / without", "at most", 1.25),
    Target("reconciles for a heartbeat of every host", "always", 0),
    Target("reconciles for one edited row", "always", 1),
    Target("writes for one edited row", "always", 1),
]
_ROOT = f"/apis/example.com/v1/namespaces/{NAMESPACE}"
_FLAGS = "--infrastructure", "--infrastructure-host=Server=Host.example.com:spec.hostName"
_VENDOR = {"example.com/vendor": "acme"}


def _objects(kind: str, names: list[str]) -> list[Json]:
    def fields(name: str) -> Json:
        if kind == "Server":
            return {"spec": {"hostName": name, "image": {"url": "http://images.example.com/a"}}}
        disks = [
            {"name": f"/dev/sd{n}", "model": "Example SSD", "sizeBytes": 2**40} for n in range(8)
        ]
        nics = [
            {"name": f"eth{n}", "mac": f"00:00:5e:00:53:0{n}", "speedGbps": 25} for n in range(4)
        ]
        cpu = {"arch": "x86_64", "flags": [f"flag{n}" for n in range(150)]}
        hardware = {"vendor": "Acme", "serial": name, "storage": disks, "nics": nics, "cpu": cpu}
        return {"spec": {"online": True}, "status": {"hardware": hardware}}

    kinds = {"apiVersion": "example.com/v1", "kind": kind}
    return [kinds | {"metadata": {"name": name}} | fields(name) for name in names]


def _set_table(fleet: Fleet, waves: dict[str, str]) -> None:
    rows = "".join(f"{name},{wave},Hall 1,Example Ltd\n" for name, wave in waves.items())
    metadata = {"name": "cmdb", "namespace": NAMESPACE, "labels": {"capi-sync.io/inventory": ""}}
    data = {"hosts.csv": f"Serial,Wave,Hall,Owner\n{rows}"}
    fleet.management.environment.api.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    )


async def _cold_start(bench: Bench, fleet: Fleet, *, reading: bool) -> Cost:
    wave = new_wave()
    policy = objects.policy("wave", {} if reading else wave | _VENDOR)
    if reading:
        [(key, value)], [vendor] = wave.items(), _VENDOR
        _set_table(fleet, dict.fromkeys(fleet.names, value))
        lookup = {"configMap": "cmdb", "key": "hosts.csv", "match": "Serial", "take": "Wave"}
        host = {"kind": "Host", "transform": ["Lowercase"]}
        policy["spec"]["labelsFrom"] = [
            host | {"key": key, "fieldPath": "status.hardware.serial", "lookup": lookup},
            host | {"key": vendor, "fieldPath": "status.hardware.vendor"},
        ]
    await fleet.delete_policies()
    await fleet.workload.strip_nodes()
    await fleet.apply_policy(policy)
    start = partial(bench.manager, fleet.kubeconfig, *_FLAGS)
    return await time_process(fleet, start, LABELS | wave | _VENDOR)


async def _small_changes(bench: Bench, fleet: Fleet) -> Run:
    """The policy that reads must be in place."""
    [(key, edited)], session = new_wave().items(), fleet.management.session
    waves = {name: labels[key] for name, labels in (await fleet.workload.node_labels()).items()}

    async def beat(name: str) -> None:
        status = {"status": {"lastSeen": edited}}
        await patch(session, f"{_ROOT}/hosts/{name}", status, "merge-patch+json")

    async with observe(fleet.workload.session) as observer:
        with bench.manager(fleet.kubeconfig, *_FLAGS) as manager:
            await manager.logged("cluster connected")
            await manager.idle()
            await settle(fleet, manager)
            before = await manager.settled()
            await each(fleet.names, beat)
            await manager.idle()
            beaten, writes = await manager.settled(), await fleet.workload.node_writes()
            seen = observer.expect({key: edited}, fleet.names[:1])
            _set_table(fleet, waves | {fleet.names[0]: edited})
            await manager.until(seen)
            await manager.idle()
            return {
                "reconciles for a heartbeat of every host": beaten - before,
                "reconciles for one edited row": await manager.settled() - beaten,
                "writes for one edited row": await fleet.workload.node_writes() - writes,
            }


async def measure(bench: Bench) -> AsyncGenerator[Run, None]:
    async with start_fleet(bench.scaled(NODES)) as fleet:
        fleet.management.environment.install_crds(
            provider_crd("Server", "example.com", "v1", contract="v1"),
            provider_crd("Host", "example.com", "v1"),
        )
        for kind in ("Server", "Host"):
            await fleet.management.create(f"{_ROOT}/{kind.lower()}s", _objects(kind, fleet.names))
        for _ in bench.runs:
            plain = await _cold_start(bench, fleet, reading=False)
            reading = await _cold_start(bench, fleet, reading=True)
            yield {
                **plain.figures("without"),
                **reading.figures("with"),
                "with: writes a Node": reading.writes / len(fleet.names),
                "time, with / without": reading.seconds / plain.seconds,
                "peak memory, with / without": reading.megabytes / plain.megabytes,
                **await _small_changes(bench, fleet),
            }
