"""What a default install must do with one change to a fleet that was at rest.

In the midst of other changes and of faults the promise only sets bounds. At rest it says exactly
whether a change is held, so this catches a false alarm as surely as a miss.
"""

from tests.simulation.model import pods
from tests.simulation.model.objects import of_nodes


def offenders(state, now):
    """Return the clusters in which the pending writes, taken as one change, must be held."""
    found = []
    for site in state.sites.values():
        hosts, writes = [each for each in state.hosts_of(site) if each.in_service], {}
        for each in state.pending_in(site):
            if each.host.in_service:
                writes.setdefault(each.host, {})[each.key] = each.new
        harmed = sum(pods.harms(host, values, now) for host, values in writes.items())
        strands = pods.stranded(site, hosts, writes, now, share=0.5)
        found += [site] * bool(strands or harmed > of_nodes("10%", len(hosts)))
    return found
