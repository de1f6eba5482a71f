"""A plan for a whole fleet in a few rows. The table and the Markdown both show this."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from capi_sync.api.duration import format_duration
from capi_sync.api.text import count, some
from capi_sync.cli.views.changes import ROWS_PER_KEY, sign_of, summary, value, without_own_name
from capi_sync.disruption.budget import UNHEALTHY
from capi_sync.impact.effects import EFFECTS, Impact
from capi_sync.operations.holds import Held
from capi_sync.operations.records import KeyChange
from capi_sync.operations.survey import Preview

_LONGEST_ID = 600

IMPACT_HEADINGS = "Effect", "Workload", "Pods", "Fitting Nodes", "In", "Why"
STAGE_HEADINGS = "Stage", "Clusters", "Nodes", "Soak", "Budget"
_VERBS = {
    "Evicted": "be evicted",
    "Unschedulable": "have no Node to run on",
    "Displaced": "no longer fit their own Node",
    "Started": "be started",
}


class ChangeRow(NamedTuple):
    sign: str
    key: str
    value: str
    nodes: int | str
    clusters: int
    source: str


class ConflictRow(NamedTuple):
    key: str
    stays: str
    wanted: str
    nodes: int
    clusters: int
    source: str
    reason: str


class ImpactRow(NamedTuple):
    effect: str
    workload: str
    pods: int
    fitting: str
    where: str
    reason: str


class Summary:
    def __init__(self, preview: Preview, alarm: str = "") -> None:
        self.preview, self.alarm = preview, alarm

    @cached_property
    def warnings(self) -> list[str]:
        """All of them, with the alarm first."""
        preview = self.preview
        return [*filter(None, [self.alarm]), *map(_held, preview.held), *preview.warnings]

    @cached_property
    def unread(self) -> list[str]:
        preview = self.preview
        return list(dict.fromkeys([*preview.unjudged, *(each.name for each in preview.unread)]))

    @property
    def later_warnings(self) -> list[str]:
        return self.warnings[bool(self.alarm) :]

    @property
    def headline(self) -> str:
        """It holds only numbers and our own words."""
        preview = self.preview
        checked = f"{count(preview.nodes, 'Node')} in {count(preview.clusters, 'cluster')}"
        if self.unread and preview.changes:
            parts = [f"Incomplete plan: {summary(preview.changes)}", "Not everything could be read"]
        elif self.unread:
            parts = [f"Incomplete plan: not everything could be read. It covers only {checked}"]
        elif preview.changes:
            word = "Incomplete plan" if preview.impact.unknown else "Plan"
            parts = [f"{word}: {summary(preview.changes)}"]
        elif preview.deleted or preview.replaced:
            parts = [f"Plan: the keys of {checked} stay as they are"]
        else:
            parts = [f"No changes to {checked}"]
        if preview.impact.unknown:
            parts.append("Not all Pods could be judged")
        if preview.replaced:
            parts.append(f"Cluster API replaces {count(preview.replaced, 'Machine')}")
        parts += [
            count(len(items), noun)
            for items, noun in (
                (self.deleted, "deletion"),
                (preview.paused, "paused Node"),
                (preview.conflicts, "conflict"),
                (self.warnings, "warning"),
                (preview.unreachable, "unreachable cluster"),
            )
            if items
        ]
        return ". ".join(parts) + "."

    @cached_property
    def deleted(self) -> list[str]:
        places: defaultdict[str, list[str]] = defaultdict(list)
        for each in self.preview.deleted:
            places[f"{each.kind} {each.name}"] += filter(None, [each.cluster])
        return [name + (f" in {_where(found)}" if found else "") for name, found in places.items()]

    @property
    def changes(self) -> list[ChangeRow]:
        kinds: defaultdict[tuple[str, str, str], list[KeyChange]] = defaultdict(list)
        for change in self.preview.changes:
            kinds[change.type, change.key, sign_of(change.old, change.new)].append(change)
        rows, paused = [], {each[:2] for each in self.preview.paused}
        for (key_type, key, sign), changes in kinds.items():
            alike: defaultdict[str, list[KeyChange]] = defaultdict(list)
            for each in changes:
                values = (value(text) for text in (each.old, each.new) if text is not None)
                alike[" -> ".join(values)].append(each)
            # A key that has its own value on each Node is still one change to a reviewer.
            shown = alike if len(alike) <= ROWS_PER_KEY else {f"({len(alike)} values)": changes}
            for text, group in shown.items():
                sources = some(sorted({without_own_name(each.source) for each in group}), 2)
                clusters = len({each.cluster for each in group})
                waiting = sum(each[:2] in paused for each in group)
                nodes = f"{len(group)} ({waiting} paused)" if waiting else len(group)
                rows.append(ChangeRow(sign, f"{key_type} {key}", text, nodes, clusters, sources))
        return sorted(rows, key=lambda row: ("-~+".index(row.sign), row.key, row.value))

    @property
    def stages(self) -> list[tuple[str, str, int, str, str]]:
        return [
            (
                e.stage,
                some(e.clusters),
                e.nodes,
                format_duration(e.soak) if e.soak else "",
                e.budget,
            )
            for e in self.preview.order.stages
        ]

    @property
    def duration(self) -> str:
        if not (seconds := self.preview.order.seconds):
            return ""
        after = " once it is approved" * bool(self.preview.held)
        return f"It takes at least {format_duration(seconds)}{after}."

    @property
    def conflicts(self) -> list[ConflictRow]:
        alike: defaultdict[tuple[str, ...], list[tuple[str, str, str]]] = defaultdict(list)
        for each in self.preview.conflicts:
            stays = "" if each.value is None else value(each.value)
            same = f"{each.type} {each.key}", without_own_name(each.source), each.reason
            alike[same].append((each.cluster, stays, value(each.wanted)))
        rows = []
        for (key, source, reason), found in sorted(alike.items()):
            clusters, values, wanted = (sorted(set(column)) for column in zip(*found, strict=True))
            counts = len(found), len(clusters)
            rows.append(ConflictRow(key, some(values), some(wanted), *counts, source, reason))
        return rows


def impact_headline(items: Sequence[Impact], unknown: int) -> str:
    parts = []
    for effect in EFFECTS:
        found = [each for each in items if each.effect == effect]
        if found and effect == "KnownKey":
            parts.append(
                f"{count(len({e.name for e in found}), 'key')} with a known effect would change"
            )
            continue
        if running := [each for each in found if each.pods]:
            pods = count(sum(each.pods for each in running), "Pod")
            parts.append(f"{pods} of {count(len(running), 'workload')} would {_VERBS[effect]}")
        if idle := len(found) - len(running):
            parts.append(f"{count(idle, 'workload')} without Pods would {_VERBS[effect]}")
    if unknown:
        parts.append(f"unknown in {count(unknown, 'cluster')}")
    return f"Impact: {'; '.join(parts) or 'no Pod would be evicted or left without a Node'}."


def impact_rows(items: Iterable[Impact], *, by_cluster: bool) -> list[list[ImpactRow]]:
    """Return each effect's rows, the worst first. What is alike in several clusters has one row."""
    alike: defaultdict[tuple[str, str, str, str], list[Impact]] = defaultdict(list)
    for each in items:
        name = f"{each.kind} {each.namespace}/{each.name}" if each.namespace else each.name
        why = each.reason
        if budgets := each.disruption_budgets:
            why += f", and has PodDisruptionBudget {some(budgets)}"
        alike[each.effect, name, why, each.cluster if by_cluster else ""].append(each)
    rows = []
    for (effect, name, why, _), group in alike.items():
        before, after = map(sum, zip(*(each.fitting_nodes for each in group), strict=True))
        pods, where = sum(each.pods for each in group), _where([each.cluster for each in group])
        rows.append(ImpactRow(effect, name, pods, f"{before} -> {after}", where, why))
    rows.sort(key=lambda row: (-row.pods, row.workload, row.where))
    return [[row for row in rows if row.effect == effect] for effect in EFFECTS]


def _where(clusters: Sequence[str]) -> str:
    return count(len(clusters), "cluster") if clusters[1:] else clusters[0]


def _held(held: Held) -> str:
    whose = (
        f"the limit of budget {held.budget}, {held.limit}"
        if held.budget
        else f"its limit of {held.limit}"
    )
    limit = f"past {whose}, so it" if held.nodes > held.limit else "and"
    if held.why.startswith(UNHEALTHY):
        limit = f"but is {held.why}, so it"
    elif held.why.startswith("would strand"):
        limit = f"where it {held.why}, so it"
    elif held.why.startswith(("would harm", "would perhaps")):
        limit = f"where it {held.why}, {limit}"
    who = f"policy {held.policy}" if held.policy else "the change"
    by = f" by {held.budget}" if held.budget else ""
    approve = f"capi-sync approve {held.name}".rstrip()
    its_id = f"change {held.change}" if len(held.change) <= _LONGEST_ID else "-o json has its ID"
    its_id += f", which also approves {some(held.also)}" if held.also else ""
    return (
        f"{who} would disrupt {count(held.nodes, 'Node')} in {held.cluster}, {limit} is held{by} "
        f"until: {approve} ({its_id})"
    )
