"""Each Machine gets exactly one instance, and none outlives it, whatever goes wrong."""

import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from capi_sync import custom_resource_definition
from envtest import ClusterApi, Proxy
from tests.support import nimbus
from tests.support.process import environment
from tests.support.waiting import wait_for

KIND = "NimbusMachine"
OURS = {"apiVersion": f"{nimbus.GROUP}/v1", "kind": KIND, "spec": {}}
QUICK = {"lease-duration": "2s", "renew-deadline": "1500ms", "retry-period": "200ms"}


class Replicas:
    """Does as a Deployment does. Each namespace stands for one management cluster."""

    def __init__(self, stack, namespace, count, *flags):
        election = [f"--leader-elect-{name}={value}" for name, value in QUICK.items()]
        self._command = [sys.executable, nimbus.__file__, f"--namespace={namespace}", *flags]
        self._command += ["--leader-elect", "--system-namespace=default", *election]
        self.processes = [None] * count
        stack.callback(self._end)

    def keep(self):
        for place, process in enumerate(self.processes):
            if process is None or process.poll() is not None:
                self.processes[place] = subprocess.Popen(self._command, env=environment())

    def _end(self):
        for process in filter(None, self.processes):
            process.kill()
            process.wait()


def move(api, source, target):
    """As `clusterctl move` does: pause, copy without status, delete the originals, and resume."""
    source.pause()
    uids = {"test": target.add_cluster()["metadata"]["uid"]}
    target.pause()
    for kind in ("Secret", "Machine", KIND):
        for obj in api.list(kind, "source"):
            old = obj["metadata"]
            kept = ("name", "labels", "annotations", "finalizers", "ownerReferences")
            metadata = {name: old[name] for name in kept if name in old} | {"namespace": "target"}
            for owner in metadata.get("ownerReferences", ()):
                owner["uid"] = uids[owner["name"]]
            copy = api.create({**obj, "metadata": metadata, "status": None})
            uids[old["name"]] = copy["metadata"]["uid"]
    for obj in api.list(KIND, "source"):
        name = obj["metadata"]["name"]
        api.patch(KIND, name, {"metadata": {"finalizers": None}}, "source")
        api.delete(KIND, name, "source")
    target.pause(paused=False)


HEAVY = [pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 9)]


@pytest.mark.parametrize("seed", [0, *HEAVY])
def test_each_machine_gets_one_instance_and_none_is_left(management, tmp_path, seed):
    api, dice, cloud = management.api, random.Random(seed), nimbus.Cloud(tmp_path / "db").open()
    api.apply(custom_resource_definition(nimbus.NimbusMachine))
    wait_for(lambda: api.list(KIND) == [])
    clusters = {name: ClusterApi(management, name) for name in ("source", "target")}
    clusters["source"].add_cluster()
    here, wanted = "source", set()

    def add(name):
        clusters[here].add_machine(name, OURS)
        wanted.add(name)

    def delete(name):
        api.delete(KIND, name, here)
        wanted.remove(name)

    def objects():
        """Each look restarts what has died, and checks the promise."""
        for each in replicas:
            each.keep()
        found = {each["metadata"]["name"]: each for each in api.list(KIND, here)}
        if extra := set(cloud.alive().values()) - found.keys():
            pytest.fail(f"the instances of {extra} have outlived their machines")
        if twice := [name for name, count in cloud.made().items() if count > 1]:
            pytest.fail(f"{twice} got more than one instance")
        return found

    def calls():
        objects()
        return cloud.sql("select count(*) from calls")[0][0]

    def disturb(names):
        """Each step waits for the provider to call the cloud again, so that it is in mid-work."""
        for name in names:
            before = calls()
            add(name)
            wait_for(lambda before=before: calls() > before + 1, timeout=60)
            match dice.choice(["delete", "delete", "signal", "lose", "drop", "nothing"]):
                case "delete":
                    delete(dice.choice([name, *sorted(wanted)]))
                case "signal":
                    how = dice.choice([signal.SIGTERM, signal.SIGKILL])
                    dice.choice(replicas[-1].processes).send_signal(how)
                case "lose":
                    proxy.lose_reply(504, "patch", "nimbusmachines", times=3)
                case "drop":
                    proxy.drop("patch", "nimbusmachines", times=3)
                    proxy.cut_watches()

    def provisioned():
        found = objects()
        assert found.keys() == wanted
        assert all(each["status"]["initialization"]["provisioned"] for each in found.values())
        return {each["spec"]["providerID"]: name for name, each in found.items()}

    with Proxy(management.kubeconfig) as proxy, ExitStack() as stack:
        flags = f"--kubeconfig={proxy.kubeconfig}", f"--cloud={cloud.path}", f"--seed={seed}"
        replicas = [Replicas(stack, "source", 2, *flags)]
        disturb(f"early-{number}" for number in range(6))
        # clusterctl refuses to move a cluster while one of its objects is being deleted.
        wait_for(lambda: objects().keys() == wanted, timeout=90)

        replicas.append(Replicas(stack, "target", 1, *flags))
        made = len(cloud.made())
        for number in range(3):
            add(f"moved-{number}")
        wait_for(lambda: objects() and len(cloud.made()) > made, timeout=90)
        move(api, clusters["source"], clusters["target"])
        here = "target"
        disturb(f"late-{number}" for number in range(3))

        ids = wait_for(provisioned, timeout=90)
        assert ids == {f"nimbus://{number}": name for number, name in cloud.alive().items()}
        for name in sorted(wanted):
            delete(name)
        wait_for(lambda: not objects(), timeout=90)
    assert not cloud.sql("select * from vms where ends > ?", time.time())
    assert set(cloud.made().values()) == {1}
    faults = {fault for (fault,) in cloud.sql("select fault from calls")}
    assert {"slow", "refused", "lost"} <= faults
