"""The limits with no manager around them."""

from capi_sync.decision.keys import Key
from capi_sync.disruption.changes import Change, Disruption


def a_change(name, value=None, **fields):
    """Remove a Machine's label, or give it another value."""
    kind = "LabelRemoved" if value is None else "LabelChanged"
    own = f"{kind} {name}", kind, Key("label", name), "s", "s", value, Change(f"label {name}")
    return Disruption(*own)._replace(**fields)


class Connections:
    def __init__(self, *, down=False):
        self._down = down

    def local(self):
        return None

    def is_down(self, cluster):
        return self._down

    def never_started(self, cluster):
        return False
