"""Three real clusters and the model of them, with random edits that change both."""

import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count

from envtest import ApiError
from tests.soak.model import FEATURE, LABELS, MANAGED, TAINTS, Host, Model, Policy
from tests.soak.witness import Witness, ours_on
from tests.support.nfd import NAMESPACE, a_feature_rule, a_node_feature, nfd_crds, when

NODES = 6
VALUES = ["v0", "v1", "v2"]
CARDS = ["a", "b", "c"]
FOREIGN = ["node.cluster.x-k8s.io/theirs", "example.com/theirs"]
FROM_MACHINE = {"kind": "Machine", "fieldPath": "metadata.annotations['address']"}


class World:
    def __init__(self, random, fleets, rollout=None):
        """The last of `fleets` has hardware features. Every policy gets the `rollout`."""
        self.edited_at = defaultdict(list)
        """By policy."""
        self._rollout = {"rollout": rollout} if rollout else {}
        self.random, self.model = random, Model()
        self.fleets = {fleet.name: fleet for fleet in fleets}
        self.management, self._nfd = fleets[0], fleets[-1].workload.api
        self.history = []
        self._serial, self._drifts = count(), Counter()
        fleets[-1].workload.install_crds(*nfd_crds())
        self._nfd.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        self.witnesses = {fleet.name: Witness(fleet.workload.api) for fleet in fleets}
        for fleet in fleets:
            fleet.create(labels={"name": fleet.name})
            self.model.templates[fleet.name] = {}
            fleet.add_deployment(fleet.name)
            for number in range(NODES):
                card = random.choice(CARDS) if fleet is fleets[-1] else None
                host = Host(fleet.name, f"{fleet.name}-{number}", "web", "east", card)
                host.labels[random.choice(MANAGED)] = "v0"
                self.model.hosts[host.name] = host
                self._add_node(host)
                self._add_machine(host)
                if card:
                    self._put_feature(host)
        self._put_rule()
        # On every Node, for the whole run: a key whose value is no label value.
        self.management.apply_policy("bad", labelsFrom=[{"key": "example.com/bad", **FROM_MACHINE}])
        self._put_policy("first", Policy(0, None, None, None, {TAINTS[0]: "v0"}))
        self._restart_history()

    def edit(self):
        edits = [
            *[self.edit_policy, self.edit_machine, self.move_key, self.write_as_another] * 2,
            *[self.add_policy, self.delete_policy, self.edit_template, self.edit_features],
            *[self.change_role, self.change_zone, self.remove_our_label, self.replace_node],
        ]
        (edit := self.random.choice(edits))()
        self.note(edit.__name__)

    def note(self, what):
        self.history.append(what)
        for name, host in self.model.hosts.items():
            self._always[name] &= self.model.wanted(host).keys()

    def differences(self, excused=lambda host: False):
        found = {
            node["metadata"]["name"]: ours_on(node)
            for fleet in self.fleets.values()
            for node in fleet.workload.api.list("Node")
        }
        return {
            name: {"wanted": wanted, "found": found[name]}
            for name, host in self.model.hosts.items()
            if not excused(host) and (wanted := self.model.wanted(host)) != found[name]
        }

    def judge(self):
        """Call this only when nothing is left to write."""
        events = sum(witness.judge(self._always) for witness in self.witnesses.values())
        self._restart_history()
        return events

    def close(self):
        for witness in self.witnesses.values():
            witness.close(error=True)

    @contextmanager
    def machine_gone(self):
        host = self.any_host(lambda host: host.labels)
        self.fleets[host.cluster].delete("Machine", host.name)
        host.kept = self.model.from_machine(host)
        self.note(f"{host.name}'s Machine vanishes")
        yield
        host.kept = None
        self._add_machine(host)
        self.note(f"{host.name}'s Machine returns")

    def any_host(self, preferred=lambda host: True):
        hosts = [each for each in self.model.hosts.values() if each.kept is None]
        return self.random.choice(list(filter(preferred, hosts)) or hosts)

    def edit_machine(self):
        self._label_machine(self.any_host(), self.random.choice(MANAGED), self._value())

    def edit_template(self):
        cluster = self.random.choice(list(self.fleets))
        self._label_template(cluster, self.random.choice(MANAGED), self._value())

    def change_role(self):
        host = self.any_host()
        host.role = self.random.choice(["web", "db"])
        self.fleets[host.cluster].label("Machine", host.name, {"role": host.role})

    def change_zone(self):
        host = self.any_host()
        host.zone = self.random.choice(["east", "west"])
        self._edit_node(host, {"metadata": {"labels": {"zone": host.zone}}})

    def add_policy(self):
        if len(self.model.policies) < 5:
            choose = self.random.choice
            selectors = [choose([None, None, *each]) for each in (self.fleets, ["db"], ["west"])]
            keys = {key: choose(VALUES) for key in self.random.sample(LABELS + TAINTS, 2)}
            self._put_policy(f"p{next(self._serial)}", Policy(choose([0, 1]), *selectors, keys))

    def edit_policy(self):
        name, policy = self.random.choice(list(self.model.policies.items()))
        _set(policy.keys, self.random.choice(LABELS + TAINTS), self._value())
        self._put_policy(name, policy)

    def delete_policy(self):
        if len(self.model.policies) > 1:
            name = self.random.choice(list(self.model.policies))
            self.edited_at[name].append(time.time())
            self.management.delete("NodeLabelPolicy", name)
            del self.model.policies[name]

    def move_key(self):
        """As a careful person does it: the new source first."""
        host = self.any_host(lambda host: host.labels)
        for key, value in list(host.labels.items())[:1]:
            if self.random.random() < 0.5:
                self._label_template(host.cluster, key, value)
            else:
                name, policy = self.random.choice(list(self.model.policies.items()))
                policy.keys[key] = value
                self._put_policy(name, policy)
            self._label_machine(host, key, None)

    def edit_features(self):
        model, host = self.model, self.any_host(lambda host: host.card)
        model.rule_cards = self.random.sample(CARDS, 2)
        model.rule_value = self.random.choice(VALUES)
        self._put_rule()
        self.note("edit_rule")
        host.card = self.random.choice(CARDS)
        self._put_feature(host)

    def write_as_another(self):
        host, values = self.any_host(), {self.random.choice(FOREIGN): self._value()}
        self._edit_node(host, {"metadata": {"labels": values, "annotations": values}})
        taint = {"key": "theirs", "value": self.random.choice(VALUES), "effect": "NoSchedule"}
        while True:
            node = self.fleets[host.cluster].node(host.name)
            taints = [each for each in node["spec"].get("taints", []) if each["key"] != "theirs"]
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            try:
                self._edit_node(host, {"metadata": version, "spec": {"taints": [*taints, taint]}})
            except ApiError as error:
                if error.status != 409:
                    raise
            else:
                return

    def remove_our_label(self):
        host, key = self.any_host(), self.random.choice([*LABELS, FEATURE])
        self._drifts[host.name, key] += 1
        if self._drifts[host.name, key] < 5:  # The fifth would rightly be taken for a fight.
            self._edit_node(host, {"metadata": {"labels": {key: None}}})

    def replace_node(self):
        host = self.any_host()
        self.fleets[host.cluster].workload.api.delete("Node", host.name)
        self._add_node(host)

    def _restart_history(self):
        self._always = {name: set(self.model.wanted(h)) for name, h in self.model.hosts.items()}

    def _value(self):
        return self.random.choice([*VALUES, None, None])

    def _add_node(self, host):
        theirs = [{"key": "theirs", "value": "v0", "effect": "NoSchedule"}]
        node = self.fleets[host.cluster].add_node(host.name, {"zone": host.zone}, taints=theirs)
        self.witnesses[host.cluster].did(node)

    def _edit_node(self, host, patch):
        fleet, witness = self.fleets[host.cluster], self.witnesses[host.cluster]
        # The serial makes it a change, or the reply would carry the version of the manager's write.
        patch["metadata"].setdefault("labels", {})["serial"] = str(next(self._serial))
        witness.did(fleet.edit_node(host.name, patch))

    def _add_machine(self, host):
        labels, notes = host.labels | {"role": host.role}, {"address": "fd00::1"}
        self.fleets[host.cluster].add_machine(host.name, labels, notes, deployment=host.cluster)

    def _label_machine(self, host, key, value):
        _set(host.labels, key, value)
        self.fleets[host.cluster].label("Machine", host.name, {key: value})

    def _label_template(self, cluster, key, value):
        _set(self.model.templates[cluster], key, value)
        self.fleets[cluster].label_template(cluster, {key: value})

    def _put_policy(self, name, policy):
        self.model.policies[name] = policy
        self.edited_at[name].append(time.time())
        selectors = {
            "clusterSelector": {"name": policy.cluster},
            "machineSelector": {"role": policy.role},
            "nodeSelector": {"zone": policy.zone},
        }
        labels = {key: value for key, value in policy.keys.items() if key in LABELS}
        self.management.apply_policy(
            name,
            priority=policy.priority,
            **self._rollout,
            **{"labels": labels} if labels else {},  # An apply turns an emptied map into null.
            taints=[
                {"key": key.partition(":")[0], "value": value, "effect": "NoSchedule"}
                for key, value in policy.keys.items()
                if key in TAINTS
            ],
            **{key: {"matchLabels": each} for key, each in selectors.items() if all(each.values())},
        )

    def _put_feature(self, host):
        self._nfd.apply(a_node_feature(host.name, {"gpu.card": {"model": host.card}}))

    def _put_rule(self):
        matcher = when("gpu.card", "model", "In", *self.model.rule_cards)
        rule = {"name": "gpu", "labels": {FEATURE: self.model.rule_value}, **matcher}
        self._nfd.apply(a_feature_rule("gpu", rule))


def _set(values, key, value):
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
