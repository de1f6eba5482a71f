"""One budget, which is a policy's `rollout` or a NodeChangeBudget, with its holds and approval.

Each cluster has its own entry, and only the process that serves the cluster changes it. That
process reads the stored entry once, and from then on its memory is right and the object follows.
The entries of other shards' clusters are read from the object.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from capi_sync.api.budget import APPROVED_CHANGE, DEFAULT_COUNTS, NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.duration import parse_duration
from capi_sync.api.policy import APPROVED_ANNOTATION, NodeLabelPolicy, Rollout
from capi_sync.api.text import count
from capi_sync.decision.intent import source_name
from capi_sync.disruption import stored
from capi_sync.disruption.approval import Approved, parse_approved, parse_change
from capi_sync.disruption.changes import Disruption
from capi_sync.disruption.gate import EVERYTHING
from capi_sync.disruption.stored import Ended, Entry, Guard, SpecSeen

DEFAULT_INTERVAL = "1m"
REMEMBERED_APPROVALS = 16
CARRIED = "-"
"""Stands for the clusters in which an earlier release used part of an approval."""
_POLICY_COUNTS = frozenset(DEFAULT_COUNTS) - {"NoScheduleAdded"}


class Notice(NamedTuple):
    """One log line and one Event."""

    reason: str
    message: str
    warning: bool = True


class Budget:
    def __init__(self, obj: Guard, system_namespace: str, served: Iterable[str]) -> None:
        self.object, self.name = obj, source_name(obj)
        self.is_policy = isinstance(obj, NodeLabelPolicy)
        self.reaches_all = obj.metadata.namespace == system_namespace
        annotations = obj.metadata.annotations
        new = obj.status is None and not any(
            each.startswith(stored.ENTRY_PREFIX) for each in annotations
        )
        self.new_in = frozenset(served if new and stored.SPEC_SEEN not in annotations else ())
        """The clusters in which no other process can have had a batch of this budget under way."""
        self.spec = ""
        """A digest."""
        self.spec_seen = math.inf
        self.approved: Approved | None = None
        self.approved_seen = self.last_progress = -math.inf
        self.begun = ""
        """The approval from Git of which some has been claimed."""
        self.flaws: list[Notice] = []
        self.own: dict[str, Entry] = {}
        self.waiting: dict[str, int] = {}
        """By cluster, the Nodes that it holds."""
        self.left_at: dict[str, float] = {}
        """For each Cluster that it guards but no longer selects, when a change last waited."""
        self._selector = ""
        self._stored: dict[str, Entry] = {}
        self._ended = Ended()

    def update(
        self, obj: Guard, owns: Callable[[str], bool], clusters: Iterable[str], now: float
    ) -> None:
        if not self.spec or obj.spec != self.object.spec:
            self._read_spec(obj, now)
        self.object = obj
        self.spec_seen = min(self.spec_seen, stored.read_spec_seen(obj, self.spec) or math.inf)
        self._stored, self._damaged = stored.read_entries(obj, clusters)
        self.flaws = [
            Notice("RecordDamaged", f"the annotation {name} is malformed, and counts as a hold")
            for name in self._damaged
        ]
        if stored.spec_seen_is_damaged(obj):
            message = f"the annotation {stored.SPEC_SEEN} is malformed, so the spec counts as new"
            self.flaws.append(Notice("RecordDamaged", message))
        self._read_approval(now)

        self.own = {name: each for name, each in (self._stored | self.own).items() if owns(name)}
        self.waiting = {name: nodes for name, nodes in self.waiting.items() if owns(name)}
        self.left_at = {name: at for name, at in self.left_at.items() if name in self.own}
        for name, entry in self.own.items():
            if entry.approval and not (self.approved and self.approved.id == entry.approval):
                self.own[name] = entry = entry.model_copy(
                    update={"approval": "", "claimed": 0, "finished": False}
                )
            if entry.held and self.limit is None:
                self.own[name] = entry.model_copy(update={"held": (), "nodes": 0, "why": ""})
        self.recount()

    def _read_spec(self, obj: Guard, now: float) -> None:
        # Without defaults, so that a file and the stored object agree, in later releases too.
        text = json.dumps(obj.spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        self.spec, self.spec_seen = hashlib.sha256(text.encode()).hexdigest()[:16], now
        self._selector = stored.selector_digest(obj)
        terms = obj.spec if isinstance(obj, NodeChangeBudget) else obj.spec.rollout or Rollout()
        self.limit, self.batch = terms.max_disrupted_nodes, terms.batch_size
        self.interval = parse_duration(terms.interval or DEFAULT_INTERVAL) if self.batch else 0
        self.counts = (
            frozenset(obj.spec.counts) if isinstance(obj, NodeChangeBudget) else _POLICY_COUNTS
        )
        if self.limit is None and self.batch is None:
            self.counts = frozenset()

    def _read_approval(self, now: float) -> None:
        obj, approved = self.object, None
        by_hand = obj.metadata.annotations.get(APPROVED_ANNOTATION)
        from_git = obj.metadata.annotations.get(APPROVED_CHANGE)
        ended = stored.read_ended(obj)
        self._malformed = ""
        try:
            committed = None if from_git is None else parse_change(from_git)
        except ValueError as error:
            committed = None
            self.flaws.append(Notice("ApprovalMalformed", str(error)))
        if ended is None:
            message = f"the annotation {stored.ENDED} is malformed, so an approval from Git is void"
            self.flaws.append(Notice("RecordDamaged", message))
            ended = Ended(count=self._ended.count, changes=(committed.id,) if committed else ())
        changes = tuple(dict.fromkeys((*self._ended.changes, *ended.changes)))
        if begun := self.begun or stored.begun_in_status(obj):
            # Without its claims, nothing says how much of it is left.
            counted = self.begun or any(each.approval == begun for each in self._stored.values())
            if not (counted and by_hand is None and committed and committed.id == begun):
                changes = tuple(dict.fromkeys((*changes, begun)))
        self._ended = Ended(count=ended.count, changes=changes[-REMEMBERED_APPROVALS:])
        if by_hand is not None:
            try:
                approved = parse_approved(by_hand, ended.count)
            except ValueError as error:
                self._malformed = str(error)
        elif committed and committed.id not in changes:
            approved = committed
        if approved != self.approved:
            self.approved, self.approved_seen, self.last_progress = approved, now, now
            self._carry_over()

    def _carry_over(self) -> None:
        """An earlier release counted what it had used of an approval in status alone."""
        obj, approved = self.object, self.approved
        known = obj.status.approval if isinstance(obj, NodeLabelPolicy) and obj.status else None
        if not (known and approved and known.disrupted_nodes and approved.digests is None):
            return
        same = (known.generation, known.nodes) == (approved.generation, approved.nodes)
        counted = any(each.approval == approved.id for each in self._stored.values())
        if same and not counted and stored.ENDED not in obj.metadata.annotations:
            self.own[CARRIED] = Entry(
                cluster=CARRIED, approval=approved.id, claimed=known.disrupted_nodes, finished=True
            )

    @property
    def entries(self) -> list[Entry]:
        return list((self._stored | self.own).values())

    def recount(self) -> None:
        """Call this after a change to `own`."""
        entries, approved = self.entries, self.approved
        self.held = frozenset(
            change for each in entries for change in each.held if self.limit is not None
        )
        self.claims = [each for each in entries if approved and each.approval == approved.id]
        self.begun = approved.id if approved and approved.generation is None and self.claims else ""
        current = approved and approved.generation in (None, self.object.metadata.generation)
        within = approved and sum(each.claimed for each in self.claims) <= approved.nodes
        self.approval = approved if current and within else None
        """The approval, while it is valid."""

    @property
    def standing(self) -> object:
        """All that the gate reads of it."""
        return self.spec, self.held, self.approval, frozenset(self.left_at)

    def holds(self, change: str) -> bool:
        return change in self.held or EVERYTHING in self.held

    def approves(self, change: Disruption, cluster: str) -> bool:
        entry = self.own.get(cluster)
        finished = entry is not None and entry.finished
        return (
            self.approval is not None and not finished and self.approval.covers(self.spec, change)
        )

    def claim_is_stored(self, cluster: str) -> bool:
        own, kept = self.own.get(cluster), self._stored.get(cluster)
        return bool(own and kept and own.approval == kept.approval and own.claimed <= kept.claimed)

    def selects(self, cluster: Cluster) -> bool:
        """For a NodeChangeBudget. A policy guards its keys wherever they are."""
        spec = self.object.spec
        near = cluster.metadata.namespace == self.object.metadata.namespace
        reaches = near or (spec.all_namespaces and self.reaches_all)
        return reaches and spec.cluster_selector.unmet(cluster.metadata.labels) is None

    def guards(self, cluster: Cluster) -> bool:
        """A Cluster that is relabelled stays guarded for a while.

        The same mistake may take a policy's keys from it, and whoever can label a Cluster need
        have no rights on the budget. An edit of the budget's own selector takes effect at once.
        """
        name = str(cluster.key)
        entry = self.own.get(name) or self._stored.get(name)
        return self.selects(cluster) or (entry is not None and entry.guarded == self._selector)

    def follow(self, cluster: Cluster, now: float) -> None:
        """Record whether it guards one of this process's Clusters."""
        name, guarded = str(cluster.key), self._selector if self.guards(cluster) else ""
        if guarded and not self.selects(cluster):
            self.left_at.setdefault(name, now)
        else:
            self.left_at.pop(name, None)
        entry = self.own.get(name) or Entry(cluster=name)
        if entry.guarded != guarded:
            self.own[name] = entry.model_copy(update={"guarded": guarded})

    def let_go(self, cluster: str) -> None:
        self.own[cluster] = self.own[cluster].model_copy(update={"guarded": ""})
        del self.left_at[cluster]

    def node_count(
        self, amount: int | str | None, population: int, *, batch: bool = False
    ) -> int | None:
        if not isinstance(amount, str):
            return amount
        hundredths = int(amount.removesuffix("%")) * population
        return hundredths // 100 if self.is_policy and not batch else -(-hundredths // 100)

    @property
    def held_in(self) -> tuple[str, ...]:
        return tuple(sorted(each.cluster for each in self.entries if each.held and self.held))

    @property
    def foreign_cause(self) -> str:
        """What it holds, if that is another source's change to its keys."""
        reasons = (each.why for each in self.entries if each.held and each.why)
        return min((why for why in reasons if not why.startswith(f"{self.name} ")), default="")

    @property
    def held_nodes(self) -> int:
        """In this process's clusters. One that has not been decided counts as it was stored."""
        stored_counts = {name: each.nodes for name, each in self.own.items() if each.held}
        return sum((stored_counts | self.waiting).values()) if self.held else 0

    @property
    def held_elsewhere(self) -> int:
        """The Nodes in other shards' clusters that passed the limit."""
        return sum(each.nodes for name, each in self._stored.items() if name not in self.own)

    @property
    def used_approvals(self) -> tuple[str, ...]:
        return self._ended.changes

    def has_used(self, approved: Approved) -> bool:
        return approved.id in self._ended.changes

    def lapse(self) -> Notice | None:
        """Return why the approval that is on the object can never apply."""
        approved = self.approved
        if self._malformed:
            return Notice("ApprovalMalformed", self._malformed)
        if approved is None or self.approval is not None:
            return None
        claimed = sum(each.claimed for each in self.claims)
        why = f"it is for {count(approved.nodes, 'Node')}, and the change needs {claimed}"
        if claimed <= approved.nodes:
            why = f"it is for generation {approved.generation}, and the object has changed since"
        return Notice("ApprovalLapsed", f"the approval has lapsed: {why}")

    def annotation_changes(
        self, *, main: bool, ending: bool, with_spec_seen: bool
    ) -> dict[str, str | None]:
        """Return what this process must write. `ending` also ends the approval."""
        obj, wanted = self.object, dict[str, str | None]()
        in_status = stored.held_in_status(obj)
        if main:
            wanted |= dict.fromkeys(self._damaged)
        for name, entry in ((self._stored if main else {}) | self.own).items():
            # The main process keeps another shard's hold in status until an entry says otherwise.
            says_ended = name in in_status and not (main and name in self.own)
            wanted[stored.entry_name(name)] = (
                entry.text() if says_ended or not entry.empty else None
            )
        if main:
            ended = self._ended
            if ending and APPROVED_ANNOTATION in obj.metadata.annotations:
                wanted[APPROVED_ANNOTATION] = None
                ended = Ended(count=ended.count + 1, changes=ended.changes)
            elif ending and self.approved:
                ended = Ended(
                    count=ended.count,
                    changes=(*ended.changes, self.approved.id)[-REMEMBERED_APPROVALS:],
                )
            wanted[stored.ENDED] = None if ended == Ended() else ended.text()
            kept = with_spec_seen or stored.SPEC_SEEN in obj.metadata.annotations
            if self.is_policy and kept and stored.read_spec_seen(obj, self.spec) is None:
                at = datetime.fromtimestamp(self.spec_seen, UTC)
                wanted[stored.SPEC_SEEN] = SpecSeen(spec=self.spec, at=at).text()
        return {
            name: text
            for name, text in wanted.items()
            if obj.metadata.annotations.get(name) != text
        }
