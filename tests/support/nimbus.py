"""A provider for a cloud that is slow, loses replies and kills its callers.

The cloud is a SQLite file, so it outlives each process. Which fault a call meets follows from the
seed, the machine, the call and the number of calls before it.
"""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

from capi_sync import ApiObject, Model, Resource, main
from capi_sync import cluster_api as capi

GROUP = "infrastructure.nimbus.example"
CREATE_WITHIN = 3.0
"""A create is accepted within a third of this, and always shows after another third."""
FAULTY_CALLS = 3
"""Later calls of a kind for one machine go well, so that each history ends."""


class Spec(Model):
    size: str = "small"
    provider_id: capi.ProviderID = ""


class NimbusMachine(ApiObject):
    resource = Resource(GROUP, ("v1",), "NimbusMachine", "nimbusmachines")
    spec: Spec = Spec()
    status: capi.MachineStatus = capi.MachineStatus()


class NimbusMachineTemplate(ApiObject):
    resource = Resource(GROUP, ("v1",), "NimbusMachineTemplate", "nimbusmachinetemplates")
    spec: capi.TemplateOf[Spec]


class Cloud:
    def __init__(self, path):
        self.path = path

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.execute("pragma synchronous = off")
            return database.execute(statement, values).fetchall()

    def open(self):
        self.sql("create table vms (id integer primary key, name, shows, ends)")
        self.sql("create table calls (name, step, fault)")
        return self

    def made(self):
        return dict(self.sql("select name, count(*) from vms group by name"))

    def alive(self):
        return dict(self.sql("select id, name from vms where ends > ?", time.time()))


@dataclass
class VM:
    cloud: Cloud
    name: str
    seed: int

    def _call(self, step, kills, work):
        count = "select count(*) from calls where name = ? and step = ?"
        [(before,)] = self.cloud.sql(count, self.name, step)
        dice = random.Random(f"{self.seed} {self.name} {step} {before}")
        faults = ["none", "slow", "refused", "lost", "killed before", "killed after"]
        [fault] = dice.choices(faults, [3, 2, 1, 2, kills, kills])
        fault = fault if before < FAULTY_CALLS else "none"
        self.cloud.sql("insert into calls values (?, ?, ?)", self.name, step, fault)
        if fault == "killed before":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "refused":
            raise ConnectionRefusedError("the cloud is busy")
        time.sleep(dice.uniform(0, 0.8) if fault == "slow" else 0)
        result = work(dice.uniform(0, CREATE_WITHIN / 3))
        if fault == "killed after":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "lost":
            raise TimeoutError("no reply came")
        return result

    def find(self):
        def look(lag):
            now, query = time.time(), "select id, shows, ends from vms where name = ? and ends > ?"
            for number, shows, ends in self.cloud.sql(query, self.name, now):
                # Each look goes to another replica. A delete reaches all of them.
                if shows + lag <= now or ends < 1e12:
                    return capi.Instance(f"nimbus://{number}", ready=shows + 0.3 <= now)
            return None

        return self._call("find", 0.05, look)

    def create(self, bootstrap_data, failure_domain):
        sent = time.time()

        def accept(lag):
            if time.time() > sent + CREATE_WITHIN / 3:  # Only on a starved machine.
                raise TimeoutError("the request is too old")
            self.cloud.sql("insert into vms values (null, ?, ?, 1e12)", self.name, sent + lag)

        self._call("create", 0.6, accept)

    def delete(self):
        def end(lag):
            change = "update vms set ends = min(ends, ?) where name = ? and shows <= ?"
            self.cloud.sql(change, time.time() + lag, self.name, time.time())

        self._call("delete", 0.2, end)


def flags(parser):
    parser.add_argument("--cloud")
    parser.add_argument("--seed", type=int, default=0)


def setup(manager):
    def connect(obj, cluster):
        return VM(Cloud(manager.flags.cloud), obj.metadata.name, manager.flags.seed)

    capi.reconcile_machines(manager, NimbusMachine, connect, create_within=CREATE_WITHIN)


if __name__ == "__main__":
    kinds = [NimbusMachine, NimbusMachineTemplate]
    main("nimbus", setup, kinds=kinds, contract="v1beta2", flags=flags)
