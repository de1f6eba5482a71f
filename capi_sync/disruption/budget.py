"""One budget as a process knows it: its rule, what its object stores, and its clusters' entries.

Each cluster has an entry, which says what is held there and how much of the approval it has
claimed. Only the process that serves a cluster changes that entry. It reads the stored one once,
and from then on its memory is right and the object follows. The entries of other shards' clusters
are always read from the object.

A hold in one entry holds the change everywhere, and the claims of all entries together must fit the
approval. `Entries` keeps those sums, so that changing one entry costs the same in any fleet.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster
from capi_sync.api.objects import Condition
from capi_sync.api.policy_status import UsedApprovals
from capi_sync.api.text import count
from capi_sync.disruption import stored
from capi_sync.disruption.approval import Approved
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.disruption.rule import Guard, Rule
from capi_sync.disruption.stored import Entry, Notice


class Entries:
    """This process's entries, laid over the stored ones."""

    def __init__(self, kept: Mapping[str, Entry]) -> None:
        self.own: dict[str, Entry] = {}
        self.held = Counter[str]()
        """By change, the clusters that hold it."""
        self.claimed = Counter[str]()
        """By approval, the Nodes that the clusters have claimed."""
        self._kept = kept
        for entry in kept.values():
            self._add(entry, 1)

    def __iter__(self) -> Iterator[Entry]:
        return iter({**self._kept, **self.own}.values())

    def of(self, cluster: str) -> Entry:
        return self.own.get(cluster) or self._kept.get(cluster) or Entry(cluster=cluster)

    def put(self, entry: Entry) -> None:
        self._add(self.of(entry.cluster), -1)
        self.own[entry.cluster] = entry
        self._add(entry, 1)

    def hand_over(self, cluster: str) -> None:
        if entry := self.own.pop(cluster, None):
            self._add(entry, -1)
            self._add(self.of(cluster), 1)

    def _add(self, entry: Entry, sign: int) -> None:
        for change in entry.held:
            self.held[change] += sign
            if not self.held[change]:
                del self.held[change]
        self.claimed[entry.approval] += sign * entry.claimed


class Standing(NamedTuple):
    """All that the gate reads of a budget. Places that were given on another standing are void."""

    spec: str
    held: frozenset[str]
    approval: Approved | None


class Budget:
    def __init__(self, obj: Guard, rule: Rule, served: Iterable[str], now: float) -> None:
        """Call `update` next."""
        self.object, self.rule = obj, rule
        self.stored = stored.read(obj, rule, ())
        self.entries = Entries({})
        self.spec_seen = now
        """When a manager first saw this spec. A Node that joined later is new to it."""
        self.approved_at = self.progressed_at = -math.inf
        """When this process first saw the approval, and when it last had a Node to let through."""
        self._new_in = set(served if stored.is_untouched(obj) else ())
        self._waiting: dict[str, int] = {}
        """By cluster, the Nodes that are held."""

    # What changes it.

    def update(
        self,
        obj: Guard,
        rule: Rule,
        owns: Callable[[str], bool],
        clusters: Iterable[str],
        now: float,
    ) -> None:
        """Take a new version of the object. `owns` says whether this process serves a cluster."""
        first = self.approved_at == -math.inf
        old, own = self.stored, self.entries.own
        new = stored.read(obj, rule, clusters, None if first else old.ended, self._begun)
        since = self.spec_seen if rule.spec == self.rule.spec else now
        self.spec_seen = min(since, new.spec_seen or math.inf)
        if first or new.approved != old.approved:
            self.approved_at = self.progressed_at = now
            own = own | {new.carried.cluster: new.carried} if new.carried else own
        self.object, self.rule, self.stored, self.entries = obj, rule, new, Entries(new.entries)
        for cluster, entry in {**new.entries, **own}.items():
            if owns(cluster):
                self.entries.put(self._still_true(entry))
        self._waiting = {name: nodes for name, nodes in self._waiting.items() if owns(name)}

    def take_over(self, cluster: str) -> None:
        if cluster in self.stored.entries and cluster not in self.entries.own:
            self.entries.put(self._still_true(self.stored.entries[cluster]))

    def hand_over(self, cluster: str) -> None:
        self.entries.hand_over(cluster)
        self.stop_serving(cluster)

    def stop_serving(self, cluster: str) -> None:
        self._new_in.discard(cluster)
        self._waiting.pop(cluster, None)

    def put(self, entry: Entry) -> None:
        if entry != self.entries.of(entry.cluster):
            self.entries.put(entry)

    def claim(self, entry: Entry, progressed_at: float | None) -> Notice | None:
        """Take a cluster's share of the approval. The first share announces the approval."""
        first = not self.claimed
        self.put(entry)
        self.progressed_at = self.progressed_at if progressed_at is None else progressed_at
        if not (first and (approval := self.approval)):
            return None
        speed = ", without waiting for batches" if approval.now else ""
        message = f"a change to at most {count(approval.nodes, 'Node')} is approved{speed}"
        return Notice("Approved", message, warning=False)

    def hold(self, entry: Entry, waiting: int | None) -> None:
        """`waiting` is the Nodes that are held in the entry's cluster, if that is known."""
        self.put(entry)
        self._waiting.pop(entry.cluster, None)
        if waiting is not None:
            self._waiting[entry.cluster] = waiting

    def _still_true(self, entry: Entry) -> Entry:
        approved = self.stored.approved
        if entry.approval and not (approved and approved.id == entry.approval):
            entry = entry.but(approval="", claimed=0, finished=False)
        if entry.held and self.rule.limit is None:
            entry = entry.but(held=(), nodes=0, why="")
        return entry

    # What it holds.

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def standing(self) -> Standing:
        return Standing(self.rule.spec, self.held, self.approval)

    @property
    def held(self) -> frozenset[str]:
        return frozenset(() if self.rule.limit is None else self.entries.held)

    def holds(self, change: str) -> bool:
        held = self.entries.held
        return self.rule.limit is not None and (change in held or EVERYTHING in held)

    def held_outside(self, cluster: str) -> set[str]:
        here = self.entries.of(cluster).held
        return {change for change, n in self.entries.held.items() if n > (change in here)}

    @property
    def held_in(self) -> tuple[str, ...]:
        return tuple(sorted(e.cluster for e in self.entries if e.held)) if self.held else ()

    @property
    def held_nodes(self) -> int:
        """In this process's clusters. One that has not been decided counts as it was stored."""
        as_stored = {name: each.nodes for name, each in self.entries.own.items() if each.held}
        return sum((as_stored | self._waiting).values()) if self.held else 0

    @property
    def held_by_other_shards(self) -> int:
        return sum(each.nodes for each in self.entries if each.cluster not in self.entries.own)

    @property
    def foreign_cause(self) -> str:
        """What it holds, if that is another source's change to its keys."""
        reasons = (each.why for each in self.entries if each.held and each.why)
        return min((why for why in reasons if not why.startswith(f"{self.name} ")), default="")

    # Its approval.

    @property
    def claimed(self) -> int:
        return self.entries.claimed[self.stored.approved.id] if self.stored.approved else 0

    @property
    def claims(self) -> list[Entry]:
        approved = self.stored.approved
        return [each for each in self.entries if each.approval == approved.id] if approved else []

    @property
    def approval(self) -> Approved | None:
        """The approval, while it is for this generation and has Nodes enough for all claims."""
        approved = self.stored.approved
        current = approved and approved.generation in (None, self.object.metadata.generation)
        return approved if approved and current and self.claimed <= approved.nodes else None

    def approves(self, change: Disruption, cluster: str) -> bool:
        approval, entry = self.approval, self.entries.own.get(cluster)
        finished = entry is not None and entry.finished
        return approval is not None and not finished and approval.covers(self.rule.spec, change)

    def claim_is_stored(self, cluster: str) -> bool:
        own, kept = self.entries.own.get(cluster), self.stored.entries.get(cluster)
        return bool(own and kept and own.approval == kept.approval and own.claimed <= kept.claimed)

    def lapse(self) -> Notice | None:
        """Return why the approval that is on the object can never apply."""
        if self.stored.malformed:
            return Notice("ApprovalMalformed", self.stored.malformed)
        if (approved := self.stored.approved) is None or self.approval is not None:
            return None
        why = f"it is for {count(approved.nodes, 'Node')}, and the change needs {self.claimed}"
        if self.claimed <= approved.nodes:
            why = f"it is for generation {approved.generation}, and the object has changed since"
        return Notice("ApprovalLapsed", f"the approval has lapsed: {why}")

    @property
    def _begun(self) -> str:
        """The approval from Git of which some has been claimed."""
        approved = self.stored.approved
        return approved.id if approved and approved.from_git and self.claimed else ""

    # Its clusters.

    def guards(self, cluster: Cluster) -> bool:
        """Whether its scope selects the Cluster, or did so before the Cluster was relabelled.

        The same mistake may take a policy's keys from it, and whoever can label a Cluster need
        have no rights on the budget. An edit of the budget's own selector takes effect at once.
        """
        if (scope := self.rule.scope) is None:
            return False
        return scope.selects(cluster) or self.entries.of(str(cluster.key)).guarded == scope.digest

    def concerns(self, cluster: str) -> bool:
        return cluster in self.entries.own or cluster in self._waiting

    def is_new_in(self, cluster: str) -> bool:
        """Whether no other process can have had a batch of this budget under way there."""
        return cluster in self._new_in

    # What its object is to say.

    def annotation_changes(
        self, *, main: bool, ending: bool, with_spec_seen: bool
    ) -> dict[str, str | None]:
        """Return what this process must write. `ending` also ends the approval."""
        obj, kept, rule = self.object, self.stored, self.rule
        changes = stored.entry_changes(obj, kept, self.entries.own, main=main)
        if main:
            changes |= stored.approval_changes(obj, kept, ending=ending)
        if main and rule.source:
            changes |= stored.spec_seen_changes(
                obj, kept, rule, self.spec_seen, needed=with_spec_seen
            )
        return changes

    def used_status(self) -> tuple[UsedApprovals | None, tuple[Condition, ...]]:
        return stored.used_status(self.object, self.stored, self._begun)

    def verdict(self) -> tuple[str, str]:
        """Return the reason and the message of a NodeChangeBudget's Ready condition."""
        if self.held:
            first = self.entries.of(self.held_in[0])
            return "ApprovalRequired", (
                f"{first.why or 'a change is held'} in {first.cluster}, past the limit. "
                f"Revert the change, or run: {self.rule.approve_command}"
            )
        if self.object.spec.all_namespaces and not self.rule.reaches_all:
            return "InvalidValue", (
                "allNamespaces is honoured only in capi-sync's system namespace, so this budget "
                "guards only its own. Move the budget, or remove the field"
            )
        return "Enforced", "no change is held"
