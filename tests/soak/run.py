"""A soak: rounds of edits under faults, each ending in a check of the promises."""

import signal
import time
from contextlib import ExitStack, contextmanager
from random import Random

from envtest import Proxy
from tests.soak.world import World
from tests.support.process import ManagerProcess
from tests.support.waiting import wait_for

SOURCES = ["machines", "machinedeployments", "nodelabelpolicies"]
WRITES = ("create", "update", "patch", "delete")


class Soak(ExitStack):
    roles = ((),)
    """The flags of each manager that runs."""
    rollout = None

    def __init__(self, seed, fleets, *, bug="", patience=120):
        super().__init__()
        self.random, self.patience, self._bug = Random(seed), patience, bug
        self.world = World(self.random, fleets, self.rollout)
        self.callback(self.world.close)
        self.upper = self.enter_context(Proxy(fleets[0].management.kubeconfig))
        self.lower = {
            each.name: self.enter_context(Proxy(each.workload.kubeconfig)) for each in fleets
        }
        for fleet in fleets:
            fleet.set_kubeconfig(self.lower[fleet.name].kubeconfig.read_text())
        self.proxies = [self.upper, *self.lower.values()]
        self.managers, self._faults, self.events = [], [], 0
        self.running = {}
        self.callback(lambda: [each.stop(signal.SIGKILL) for each in self.running.values()])
        self.prepare()
        for role in range(len(self.roles)):
            self._start(role)

    def prepare(self):
        """Called before the managers start."""

    def attend(self):
        """Called again and again while the soak waits."""
        # As under a kubelet: a manager that has lost its server or its Lease is restarted.
        for role, manager in self.running.items():
            if manager.process.poll() is not None:
                manager.stop()
                self._start(role)

    def round(self, faults):
        """It must start with nothing left to write, as `settle` leaves it."""
        world, choose = self.world, self.random.choice
        refused, hung = world.any_host(), choose(list(self.lower))
        with (
            world.machine_gone(),
            self.lower[refused.cluster].answer(403, "patch", name=refused.name),
        ):
            for _ in range(faults):
                fault = self._next_fault()
                world.note(f"fault: {fault.__name__}")
                with fault():
                    self._edits()
            with self.lower[hung].hold("patch"):
                self._edits()
                self._converge(
                    "one bad thing held up others",
                    lambda host: host is refused or host.cluster == hung or host.kept is not None,
                )
        self.settle()

    def settle(self):
        self._converge("the end state is wrong")
        wait_for(self._resync_is_free, timeout=self.patience, message="writes did not stop")
        assert not self.world.differences()
        self.events += self.world.judge()
        crashes = [line for each in self.managers for line in each.log if "Traceback" in str(line)]
        assert not crashes

    def _edits(self):
        for _ in range(6):
            self.world.edit()
            time.sleep(self.random.random() / 10)  # So that edits and writes interleave.

    def _converge(self, complaint, excused=lambda host: False):
        def converged():
            self.attend()
            assert not (differences := self.world.differences(excused)), differences
            return True

        wait_for(converged, timeout=self.patience, message=complaint)

    def _resync_is_free(self):
        """Whether the Nodes are reconciled twice over, with no write to any object."""

        def writes():
            requests = [each for proxy in self.proxies for each in proxy.requests()]
            return sum(each.verb in WRITES and each.resource != "leases" for each in requests)

        def total(read):
            return sum(map(read, self.running.values()))

        self.attend()
        before = writes()
        assert total(lambda each: each.metric("capi_sync_cluster_connected")) == len(self.lower)
        policies = self.world.management.management.api.list("NodeLabelPolicy")
        assert not [each for each in policies if "deletionTimestamp" in each["metadata"]]
        enough = total(ManagerProcess.reconciles) + 2 * len(self.world.model.hosts)
        wait_for(lambda: total(ManagerProcess.reconciles) >= enough)
        return writes() == before

    def _start(self, role):
        flags = "--features", "--sync-period=1s", "--workers=4", *self.roles[role]
        options = {"module": "tests.soak.manager", "env": {"PLANTED_BUG": self._bug}}
        self.running[role] = ManagerProcess(self.upper.kubeconfig, *flags, **options)
        self.managers.append(self.running[role])

    def _next_fault(self):
        if not self._faults:
            self._faults = [
                *[self.slow, self.throttled, self.failing, self.dropping, self.held_writes],
                *[self.silent_source, self.silent_cluster, self.broken_watches, self.unreachable],
                *[self.restarted_server, self.killed, self.lost_replies],
            ]
            self.random.shuffle(self._faults)
        return self._faults.pop()

    def _proxy(self):
        return self.random.choice(self.proxies)

    def slow(self):
        return self._proxy().delay(0.2)

    def throttled(self):
        return self._proxy().answer(429, headers={"Retry-After": "1"})

    def failing(self):
        return self._proxy().answer(500)

    def dropping(self):
        return self._proxy().drop()

    def unreachable(self):
        return self._proxy().outage()

    def held_writes(self):
        return self.random.choice(self.proxies[1:]).hold("patch", "nodes")

    def lost_replies(self):
        return self.random.choice(self.proxies[1:]).lose_reply(504, "patch", "nodes")

    def silent_source(self):
        return self.upper.stall_watches(self.random.choice(SOURCES))

    def silent_cluster(self):
        resource = self.random.choice(["nodes", "nodefeatures", "nodefeaturerules"])
        return self.proxies[-1].stall_watches(resource)

    @contextmanager
    def broken_watches(self):
        proxy = self._proxy()
        with proxy.stall_watches():
            yield
            self.random.choice([proxy.cut_watches, proxy.expire_watches])()

    @contextmanager
    def restarted_server(self):
        name = self.random.choice(list(self.lower))
        proxy = self.lower[name]
        # The witness cannot watch a server that is down, so no write may land until it is back.
        with proxy.hold("patch") as held:
            wait_for(
                lambda: all(each.done or each in held.requests for each in proxy.requests("patch"))
            )
            with self.world.witnesses[name].away(), self.world.fleets[name].workload.outage():
                pass
        yield

    @contextmanager
    def killed(self):
        self.world.edit()
        role = self.random.randrange(len(self.roles))
        self.running[role].stop(signal.SIGKILL)
        yield
        self._start(role)
