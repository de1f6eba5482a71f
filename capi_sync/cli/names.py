"""Finding the object that an argument names, or the nearest one."""

import difflib
from collections.abc import Collection, Sequence

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.api.selector import LabelSelector, parse_selector
from capi_sync.cli.errors import CommandError
from capi_sync.fleet.fleet import Fleet
from capi_sync.operations.reader import Wanted, every_cluster


def find_key(kind: str, argument: str, keys: Collection[ObjectKey]) -> ObjectKey:
    """The namespace may be left out where only one object has the name."""
    found = sorted(key for key in keys if argument in (str(key), key.name))
    if len(found) > 1:
        raise CommandError(f"{argument!r} could be {' or '.join(map(str, found))}. Name one")
    if not found:
        close = difflib.get_close_matches(argument, [str(key) for key in keys], n=1, cutoff=0.5)
        hint = f"Did you mean {close[0]}?" if close else "See `capi-sync status`"
        raise CommandError(f"there is no {kind} {argument}. {hint}")
    return found[0]


def no_such_change(argument: str, names: Collection[str], unlisted: str) -> CommandError:
    close = difflib.get_close_matches(argument, names, n=1, cutoff=0.5)
    hint = f"Did you mean {close[0]}?" if close else "See `capi-sync history`"
    hint = f"Its record cannot be read, because {unlisted}" if unlisted and not close else hint
    return CommandError(f"there is no change {argument[:100]}. {hint}")


def wanted_clusters(arguments: Sequence[str] | None, fleet: Fleet) -> Wanted:
    if not arguments:
        return every_cluster
    served = [*(each.key for each in fleet.clusters()), *fleet.inventory.of(Cluster).quarantined]
    keys = {find_key("served Cluster", each, served) for each in arguments}
    return lambda cluster: cluster.key in keys


def read_selector(text: str) -> LabelSelector:
    try:
        return parse_selector(text)
    except ValueError as error:
        raise CommandError(f"-l: {error}. Write it as in -l 'team=ml,env in (a,b)'") from None
