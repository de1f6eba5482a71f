"""Finding the object that an argument names, or the nearest one."""

import difflib
from collections.abc import Collection

from capi_sync.api.meta import ObjectKey
from capi_sync.cli.errors import CommandError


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
