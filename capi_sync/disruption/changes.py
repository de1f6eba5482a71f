"""One change to one key of a Node, and the larger change that it is a part of."""

import re
from typing import Literal, NamedTuple

from capi_sync.api.budget import ChangeKind
from capi_sync.api.quantity import parse_quantity
from capi_sync.decision.evidence import digest
from capi_sync.decision.keys import Key

Kind = ChangeKind | Literal["LabelAdded", "Other"]
"""No budget counts the last two by their kind, though they may harm Pods."""

_TAINTS: dict[str, Kind] = {"NoExecute": "NoExecuteAdded", "NoSchedule": "NoScheduleAdded"}
REPAIRED = "repaired "
"""It begins the subject of putting back a taint that another writer has removed."""
DELETED = "deleted"
"""The version of a policy or a feature rule that is going or gone."""


class Change(NamedTuple):
    """All that one policy or feature rule has to do. For other sources, all changes to one key."""

    subject: str
    """The policy or the rule as a ledger names it, or else the key, as in `label example.com/a`."""
    version: str = ""
    """A digest of the policy's or the rule's spec."""

    def name(self, attempt: int = 0) -> str:
        """Return the name of its NodeChange. Each time that it is made again, it gets the next."""
        last = re.split("[/ ]", self.subject)[-1].lower()
        words = re.sub("[^a-z0-9]+", "-", last)[:40].strip("-")
        return f"{words or 'change'}-{digest(*self, str(attempt))[:5]}"

    @property
    def origin_of_edit(self) -> str:
        return digest(*self, "")


def change_of_key(key: Key) -> Change:
    """A taint of another effect replaces the old one, so the two are one change."""
    return Change(f"{key.type} {key.name.rpartition(':')[0] if key.type == 'taint' else key.name}")


class Disruption(NamedTuple):
    """A change to one key of an existing Node. It has to ask before it is written."""

    change: str
    """The kind of change and the key, such as `LabelRemoved example.com/gpu`."""
    kind: Kind
    key: Key
    source: str
    holder: str
    """The source that the ledger names for the key, if any."""
    value: str | None
    """The key's new value."""
    part_of: Change
    cause: Literal["edit", "other", "hardware", "repair"] = "other"
    """An edit is of a policy's or a feature rule's spec."""
    group: str = ""
    """The Node's MachineDeployment or MachinePool. An edit is the same in all, and names none."""

    @property
    def origin(self) -> str:
        """What a Node records of it, so that going back can be told from a new change.

        A Machine that leaves a policy's selector and one that comes back are parts of one change.
        Without the value, holding the second would make the first look unfinished.
        """
        if self.cause == "edit":
            return self.part_of.origin_of_edit
        # A Machine's value is the same mistake whether or not it takes the key from a policy.
        whole = change_of_key(self.key) if self.source.startswith("Machine") else self.part_of
        return digest(*whole, repr(self.value))

    @property
    def evicts(self) -> bool:
        return self.kind == "NoExecuteAdded"


class Harm(NamedTuple):
    """What a change does to the Pods of one Node."""

    hurts: bool = False
    """One of them is evicted or no longer fits the Node, or a key with a known effect changes."""
    narrows: bool = False
    """Some workload has one Node fewer to run on, so a review must see the whole change."""
    strands: frozenset[str] = frozenset()
    """The workloads that the whole change strands, if this Node has a part in that."""


HARMLESS = Harm()


def kind_of(key: Key, old: str | None, new: str | None) -> Kind:
    if key.type == "taint":
        # A new value evicts or repels the Pods that tolerate only the old one.
        return "TaintRemoved" if new is None else _TAINTS.get(key.name.rpartition(":")[2], "Other")
    if key.type == "label":
        return "LabelAdded" if old is None else "LabelRemoved" if new is None else "LabelChanged"
    if key.type == "annotation" or old is None:
        return "Other"
    grows = new is not None and (parse_quantity(new) or 0) >= (parse_quantity(old) or 0)
    return "Other" if grows else "ResourceReduced"
