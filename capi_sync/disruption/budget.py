"""One budget as a process knows it: its rule, what its object stores, and its clusters' entries.

Each cluster has an entry, which says what is held there and how much of the approval it has
claimed. Only the process that serves a cluster changes that entry. It reads the stored one once,
and from then on its memory is right and the object follows. The entries of other shards' clusters
are always read from the object.

A hold in one entry holds the change everywhere, and the claims of all entries together must fit the
approval. `Entries` keeps those sums, so that changing one entry costs the same in any fleet.

A policy's budget also knows which version of its spec was last let through: one for all clusters,
and another in the entry of each cluster that is ahead.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from capi_sync.api.change import NEW_POLICY
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.meta import ObjectKey
from capi_sync.api.objects import Condition
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.policy_status import UsedApprovals
from capi_sync.api.text import count, some
from capi_sync.decision.evidence import digest
from capi_sync.disruption import stored
from capi_sync.disruption.approval import Approved
from capi_sync.disruption.changes import DELETED, Change, Disruption
from capi_sync.disruption.entries import Entries, Entry
from capi_sync.disruption.gate import holds
from capi_sync.disruption.rule import Guard, Rule, scope_of, version_of
from capi_sync.disruption.steps import Step
from capi_sync.disruption.stored import NO_SPEC, LetThrough, Notice

UNHEALTHY = "Unhealthy"


class Standing(NamedTuple):
    """All that the gate reads of a budget. Places that were given on another standing are void."""

    spec: str
    paused: bool
    held: frozenset[str | Change]
    approval: Approved | None


class Budget:
    def __init__(
        self,
        obj: Guard,
        rule: Rule,
        served: Iterable[str],
        now: float,
        others: Mapping[str, "Budget"],
    ) -> None:
        """Call `update` next."""
        self.object, self.rule, self._others = obj, rule, others
        self.stored = stored.read(obj, rule, ())
        self.entries = Entries({})
        self.spec_seen = now
        """When a manager first saw this spec. A Node that joined later is new to it."""
        self.approved_at = self.progressed_at = -math.inf
        """When this process first saw the approval, and when it last had a Node to let through."""
        self.let_through = self.stored.let_through.version
        self._versions: dict[str, NodeLabelPolicy] = {}
        """The policy as it is, and as it was in the versions that some cluster still follows."""
        self._new_in = set(served if stored.is_untouched(obj) else ())
        self._waiting: dict[str, int] = {}
        """By cluster, the Nodes that are held."""
        self._stages: dict[ObjectKey, tuple[Cluster, int | None]] = {}
        self.news: object = None
        """What the clusters' reviews have last been told of each other's steps."""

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
        self._stages.clear()
        self.object, self.rule, self.stored, self.entries = obj, rule, new, Entries(new.entries)
        if not stored.is_untouched(obj):
            self.let_through = new.let_through.version or self.let_through
        for cluster, entry in {**new.entries, **own}.items():
            if owns(cluster):
                self.entries.put(self._still_true(entry))
        self._waiting = {name: nodes for name, nodes in self._waiting.items() if owns(name)}
        if isinstance(obj, NodeLabelPolicy):
            self._remember_versions(obj)

    def _remember_versions(self, obj: NodeLabelPolicy) -> None:
        metadata = obj.metadata.model_copy(update={"deletion_timestamp": None, "annotations": {}})
        for version, spec in {
            **self.stored.let_through.specs,
            version_of(obj.spec): obj.spec,
        }.items():
            if version not in self._versions:
                self._versions[version] = NodeLabelPolicy(metadata=metadata, spec=spec)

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
        first = not self.entries.of(entry.cluster).approval and not self.claims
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
            entry = entry._replace(approval="", claimed=0, finished=False)
        if entry.begun not in ("", self.rule.version) and self.rule.acts:
            entry = entry._replace(spec=entry.begun)
        if entry.spec and entry.spec == self.let_through:
            entry = entry._replace(spec="")
        return entry if self.rule.can_hold else entry.unheld()

    # What it holds.

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def standing(self) -> Standing:
        return Standing(self.rule.spec, self.rule.paused, self.held, self.approval)

    @property
    def held(self) -> frozenset[str | Change]:
        return frozenset(self.entries.held if self.rule.can_hold else ()).union(self.halted)

    @property
    def halts(self) -> list[tuple[str, Step]]:
        """The steps that are held as unhealthy, each with its cluster."""
        found = sorted(self.entries.halts.items())
        return [(cluster, step) for (cluster, _), step in found if not self.is_released(step)]

    @property
    def halted(self) -> set[Change]:
        return {step.change for _, step in self.halts} if self.entries.halts else set()

    def is_released(self, step: Step) -> bool:
        return step.held and self.approval is not None and self.approval.releases(self.rule, step)

    def halting(self, step: Step) -> Step:
        """Return the step as held, with a number that no approval has been given for."""
        held = (step._replace(held=True, holds=each) for each in itertools.count(step.holds + 1))
        return next(each for each in held if not self.is_released(each))

    def unhealthy(self, change: Change | None = None) -> str:
        """Say why a change is held as unhealthy. Without one, speak of the first."""
        halts = [(c, step) for c, step in self.halts if change in (None, step.change)]
        alike = [cluster for cluster, step in halts if step.change == halts[0][1].change]
        return f"in {some(alike, 1)}, {halts[0][1].trouble}" if halts else ""

    @property
    def held_changes(self) -> list[Change]:
        return sorted(each for each in self.held if isinstance(each, Change))

    def holds(self, change: Disruption) -> bool:
        counts = change.kind in self.rule.counts
        if self.entries.halts and change.part_of in self.halted:
            return True
        return self.rule.can_hold and holds(self.entries.held.keys(), change, counts=counts)

    def held_outside(self, cluster: str) -> set[str | Change]:
        here = {*(entry := self.entries.of(cluster)).held, *entry.changes}
        return {each for each, n in self.entries.held.items() if n > (each in here)}

    @property
    def held_in(self) -> tuple[str, ...]:
        past_limit = {each.cluster for each in self.entries if each.held} if self.held else set()
        return tuple(sorted(past_limit.union(cluster for cluster, _ in self.halts)))

    @property
    def held_nodes(self) -> int:
        """In this process's clusters. One that has not been decided counts as it was stored."""
        as_stored = {name: each.nodes for name, each in self.entries.own.items() if each.held}
        return sum((as_stored | self._waiting).values()) if self.held else 0

    @property
    def held_by_other_shards(self) -> int:
        return sum(each.nodes for each in self.entries if each.cluster not in self.entries.own)

    @property
    def as_argument(self) -> str:
        """How `capi-sync approve` is told of this object."""
        return str(self.rule.key) if self.rule.source else f"--budget {self.rule.key}"

    def reason(self, change: Change | None = None) -> str:
        return UNHEALTHY if self.unhealthy(change) else "ApprovalRequired"

    def held_message(self, name_of: Callable[[Change], str], change: Change | None = None) -> str:
        """Describe the worst change that it holds, or else the given one."""
        if why := self.unhealthy(change):
            return unhealthy_message(why, name_of(change or self.halts[0][1].change))
        entries = map(self.entries.of, self.held_in)
        first, *rest = (each for each in entries if change is None or change in each.changes)
        worst = next(iter(first.changes), None)
        what = name_of(named) if (named := change or worst) else self.as_argument
        why = first.why if first.why and named == worst else "changes would disrupt"
        more = f" and {len(rest)} more" if rest else ""
        return held_message(why, first.nodes, first.cluster + more, what)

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
        if approval is None or (entry is not None and entry.finished):
            return False
        return approval.covers(self.rule, cluster, change) and not self._made_again(
            approval, change
        )

    def _made_again(self, approval: Approved, change: Disruption) -> bool:
        """Whether an approved edit has since been reverted and repeated, which takes two edits."""
        policy = self._others.get(subject := change.part_of.subject)
        then = dict(approval.policies).get(subject, math.inf)
        return policy is not None and policy.object.metadata.generation >= then + 2

    def approver(self, change: Disruption, cluster: str) -> str:
        """Return who approved it, unless the approval only carries that on from an earlier one."""
        if (approval := self.approval) is None or not self.approves(change, cluster):
            return ""
        return (approval.by or "an annotation") * approval.was_shown(self.rule, cluster, change)

    def hurries(self, change: Disruption, cluster: str) -> bool:
        """Whether it was approved with `--now`, and so waits for nothing more."""
        return (
            self.approval is not None and self.approval.now and bool(self.approver(change, cluster))
        )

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
        have no rights on the budget. An edit of the selector lets a Cluster go only if that has
        the labels by which it was selected.
        """
        if (scope := self.rule.scope) is None:
            return False
        last = self.entries.of(str(cluster.key)).guarded
        return scope.selects(cluster) or last not in ("", labels_digest(cluster))

    def stage_of(self, cluster: Cluster) -> int | None:
        """Return the place of its stage, or None if the budget has none for it."""
        if not (stages := self.rule.stages):
            return None
        seen, place = self._stages.get(cluster.key, (None, 0))
        if seen is not cluster:
            fits = (
                n for n, e in enumerate(stages) if not e.selector.unmet(cluster.selectable_labels)
            )
            place = next(fits, len(stages)) if self.guards(cluster) else None
            self._stages[cluster.key] = cluster, place
        return place

    def concerns(self, cluster: str) -> bool:
        return cluster in self.entries.own or cluster in self._waiting

    def is_new_in(self, cluster: str) -> bool:
        """Whether no other process can have had a batch of this budget under way there."""
        return cluster in self._new_in

    # A policy's edits.

    @property
    def edited_at(self) -> float:
        """When its latest edit was made. A deletion is one too."""
        deleted = self.object.metadata.deletion_timestamp
        return max(self.spec_seen, deleted.timestamp()) if deleted else self.spec_seen

    def version_in(self, cluster: str) -> str:
        """Return the last version let through in a cluster. It may be `NO_SPEC` or empty."""
        return self.entries.of(cluster).spec or self.let_through

    def was_done_in(self, cluster: str) -> bool:
        """Whether that version had reached all Nodes, and was not just begun."""
        entry = self.entries.of(cluster)
        return not entry.spec and entry.begun != self.let_through

    def as_of(self, version: str) -> NodeLabelPolicy | None:
        return self._versions.get(version)

    def earlier_spec(self, cluster: str) -> str:
        """Return what a record is to say of the spec that a cluster follows."""
        if earlier := self.as_of(version := self.version_in(cluster)):
            return earlier.spec.model_dump_json(exclude_defaults=True)
        return NEW_POLICY if version == NO_SPEC else ""

    def was_at(self, version: str) -> bool:
        """Whether it is one of the last two versions that were let through everywhere."""
        known = self.let_through, self.stored.let_through.previous
        return version in (DELETED if each == NO_SPEC else each for each in known if each)

    @property
    def is_unfinished(self) -> bool:
        """Whether the policy has an edit that is not done in every cluster."""
        return self.let_through != self.rule.version

    def is_edited_in(self, cluster: Cluster) -> bool:
        """Whether the policy has an edit that concerns a cluster, and that is not done there."""
        version = self.version_in(name := str(cluster.key))
        done = version == self.rule.version and not self.entries.of(name).begun
        if done or not (self.rule.acts and self.rule.reaches(cluster.key)):
            return False
        if (earlier := self.as_of(version)) is None and version != NO_SPEC:
            return True
        either = filter(None, (earlier, self.object))
        return any(scope_of(each, self.rule.reaches_all).selects(cluster) for each in either)

    def done_in(self, cluster: str, version: str) -> None:
        spec = "" if version == self.let_through else version
        self.put(self.entries.of(cluster)._replace(spec=spec, begun=""))

    # What its object is to say.

    def annotation_changes(self, *, main: bool, ending: bool, done: bool) -> dict[str, str | None]:
        """Return what this process must write.

        `ending` also ends the approval. `done` says that a policy's edit is done in all clusters.
        """
        obj, kept, rule, own = self.object, self.stored, self.rule, self.entries.own
        if done:
            own = {name: each._replace(spec="", begun="") for name, each in own.items()}
        changes = stored.entry_changes(obj, kept, own, main=main)
        if main:
            changes |= stored.approval_changes(obj, kept, ending=ending)
        if main and rule.source:
            changes |= stored.spec_seen_changes(obj, kept, rule, self.spec_seen)
        if rule.source and (main or changes):
            version = rule.version if done else self.let_through
            needed = {version, *(v for e in self.entries if not done for v in (e.spec, e.begun))}
            self._versions = {
                name: each
                for name, each in self._versions.items()
                if name in needed or name in (self.let_through, rule.version)
            }
            specs = {v: self._versions[v].spec for v in sorted(needed & self._versions.keys())}
            previous = self.let_through if done else kept.let_through.previous
            let_through = LetThrough(version=version, previous=previous, specs=specs)
            changes |= stored.let_through_changes(obj, let_through)
        return changes

    def used_status(self) -> tuple[UsedApprovals | None, tuple[Condition, ...]]:
        return stored.used_status(self.object, self.stored, self._begun)

    def verdict(self, name_of: Callable[[Change], str]) -> tuple[str, str]:
        """Return the reason and the message of a NodeChangeBudget's Ready condition."""
        if self.held:
            return self.reason(), self.held_message(name_of)
        if self.rule.paused:
            remedy = "run: capi-sync resume" if self.rule.built_in else "remove its annotation"
            return "Paused", f"no existing Node that it covers is changed. To go on, {remedy}"
        if self.object.spec.all_namespaces and not self.rule.reaches_all:
            return "InvalidValue", (
                "allNamespaces is honoured only in capi-sync's system namespace, so this budget "
                "guards only its own. Move the budget, or remove the field"
            )
        if self.rule.deleted:
            return "Enforced", "it is deleted, and stays until no change is pending or paused"
        troubles = sorted((c, step.trouble) for c, step in self.entries.all_steps() if step.trouble)
        waits = ", but one waits: in {}, {}".format(*troubles[0]) if troubles else ""
        return "Enforced", f"no change is held{waits}"


def labels_digest(cluster: Cluster) -> str:
    return digest(*(text for pair in sorted(cluster.metadata.labels.items()) for text in pair))


def held_message(why: str, nodes: int, where: str, name: str) -> str:
    remedy = f"To see it and decide, run: capi-sync approve {name}"
    return f"{why} {count(nodes, 'Node')} in {where}. It is held. {remedy}"


def unhealthy_message(why: str, name: str) -> str:
    return f"{why}. The change is held. To see it and decide, run: capi-sync approve {name}"


def skip_advice(name: str) -> str:
    return f"To go on without waiting, run: capi-sync approve {name} --now"
