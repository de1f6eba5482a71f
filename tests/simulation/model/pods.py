"""What Kubernetes does with Pods, and so what a write does to them."""

from dataclasses import dataclass

from tests.simulation.model.objects import (
    EVICTING,
    GATE,
    NO_BALANCER,
    TAINTS,
    VERDICT_AGE,
    change_of,
)

_MAY_HARM = "LabelChanged", "LabelRemoved", "NoExecuteAdded", "NoScheduleAdded"


@dataclass(eq=False)
class Workload:
    kind: str
    name: str
    born: float
    needs: tuple = ()
    """Labels, each with its value. None asks for the label's absence."""
    tolerates: tuple = ()
    """Taints, each with its value. None stands for any."""
    replicas: int = 0
    suspended: bool = False
    sick: int = 0
    """So many of its Pods are never Ready, wherever they run."""
    poison: tuple | None = None
    """A key with the value on whose Nodes its Pods fail, although they fit."""
    may_lack: int | None = None
    """The `maxUnavailable` of its PodDisruptionBudget, if it has one."""

    def selects(self, keys):
        return all(keys.get(key) == value for key, value in self.needs)

    def bears(self, keys, taint):
        return taint not in keys or not {(taint, None), (taint, keys[taint])}.isdisjoint(
            self.tolerates
        )

    def fits(self, keys):
        return self.selects(keys) and all(self.bears(keys, each) for each in (*TAINTS, GATE))

    def stays(self, keys):
        """Only a DaemonSet's controller takes a Pod off a Node that it no longer selects."""
        return self.bears(keys, TAINTS[0]) and (self.kind != "DaemonSet" or self.selects(keys))

    def suffers(self, before, after):
        return any(test(before) and not test(after) for test in (self.fits, self.stays))


def changed(keys, values):
    return {key: value for key, value in (keys | values).items() if value is not None}


def schedule(site, hosts, now):
    for workload in site.workloads:
        for host in hosts:
            if workload in host.pods and not workload.stays(host.keys):
                del host.pods[workload]
        wanted = len(hosts) if workload.kind == "DaemonSet" else workload.replicas
        missing = wanted - sum(workload in host.pods for host in hosts)
        for host in sorted(hosts, key=lambda each: len(each.pods)) if missing else ():
            if missing < 0 and workload in host.pods:
                del host.pods[workload]
                missing += 1
            elif missing > 0 and workload not in host.pods and _lands(workload, host):
                host.pods[workload], missing = now, missing - 1


def _lands(workload, host):
    return workload.fits(host.keys) and EVICTING not in host.keys


def wanted_pods(workload, hosts):
    if workload.kind != "DaemonSet":
        return workload.replicas
    return sum(workload in each.pods or _lands(workload, each) for each in hosts)


def ready_hosts(workload, hosts):
    """Return the Nodes on which its Pod is Ready."""
    found = [each for each in hosts if workload in each.pods][workload.sick :]
    return [each for each in found if each.ready and workload.poison not in each.keys.items()]


def allows_eviction(workload, host, hosts):
    ready = ready_hosts(workload, hosts)
    return len(ready) - (host in ready) >= workload.replicas - workload.may_lack


def note_write(host, values, now):
    """A Pod that fits its Node again is as new to the manager as one that has just come."""
    for workload in host.site.workloads:
        if workload.poison in host.keys.items() - changed(host.keys, values).items():
            host.site.mended_at = now
        if workload.suffers(changed(host.keys, values), host.keys):
            host.fitted_at[workload] = now
            host.pods.update({workload: now} if workload in host.pods else {})


def harms(host, values, now):
    """Whether the manager must count a write as harm to the Node's Pods."""
    site, after = host.site, changed(host.keys, values)
    if values.get(NO_BALANCER) and NO_BALANCER not in host.keys:
        return True
    changes = (change_of(key, host.keys.get(key), new) for key, new in values.items())
    by_kind = any(each.startswith(_MAY_HARM) for each in changes)
    by_pods = any(
        now - since > VERDICT_AGE and workload.suffers(host.keys, after)
        for workload, since in host.pods.items()
    )
    if now - site.blind_changed_at <= VERDICT_AGE:
        return by_kind and by_pods
    return by_kind if site.blind else by_pods


def may_harm(host, values, now):
    """Whether the manager has any reason to take a write for harm, or for a part of a stranding."""
    site = host.site
    if site.blind or now - max(site.blind_changed_at, site.shaken_at) <= VERDICT_AGE:
        return True
    return NO_BALANCER in values or any(
        not workload.bears(changed({}, values), key)
        if key in TAINTS
        else dict(workload.needs).get(key, new) != new
        for workload in site.workloads
        for key, new in values.items()
    )


def stranded(site, hosts, writes, now, *, share):
    """Return the workloads from which some writes take more than a share of the matching Nodes."""
    if site.blind or now - max(site.blind_changed_at, site.shaken_at) <= VERDICT_AGE:
        return []
    found = []
    for each in site.workloads:
        fitting = [host for host in hosts if host.in_service and each.fits(host.keys)]
        lost = [h for h in fitting if h in writes and not each.fits(changed(h.keys, writes[h]))]
        latest = max([each.born, *(host.fitted_at.get(each, 0) for host in lost)])
        known = now - latest > VERDICT_AGE and not each.suspended
        found += [each.name] * (known and len(lost) > share * len(fitting))
    return found


def breaks(write, now):
    """Return the Node if a write keeps it from being Ready, or else the workloads that it fails."""
    host, value = write.host, (write.key, write.new)
    if host.site.poison == value:
        return [host] * host.ready
    settled = (each for each, since in host.pods.items() if now - since > VERDICT_AGE)
    return [each for each in settled if each.poison == value and host.ready]
