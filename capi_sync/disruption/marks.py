"""Which of one cluster's Nodes have been disrupted, when, and against which budgets.

A *mark* is written to the Node in the very request that disrupts it, so a restart or another
replica reads them all back. Memory adds only what the Nodes cannot say: a write whose outcome is
not known yet, a write that was refused, and the marks of a Node that has been deleted since.
"""

import math
from collections.abc import Callable, Iterable, Mapping

from capi_sync.api.core import Node
from capi_sync.decision.evidence import DISRUPTED, Baseline, Mark, baselines_on, parse_record
from capi_sync.decision.keys import value_on
from capi_sync.disruption.gate import Usage

ANY_BUDGET = "*"
"""A damaged record counts against every budget."""


class Marks:
    def __init__(self) -> None:
        self._marks: dict[str, dict[str, Mark]] = {}
        """By Node, then by budget."""
        self._refused: dict[str, dict[str, float]] = {}
        """By budget, then by Node: when a write used up a place, and disrupted nothing."""
        self._texts: dict[str, str] = {}
        """Each Node's record, as it was last read."""
        self._unanswered: set[str] = set()
        self.baselines: dict[str, tuple[Baseline, ...]] = {}
        """By Node, from the same record."""

    def of(self, node: str) -> Mapping[str, Mark]:
        return self._marks.get(node, {})

    def under(self, budget: str, approval: str) -> set[str]:
        """Return the Nodes that were disrupted under an approval."""
        found = ((node, marks.get(budget)) for node, marks in self._marks.items())
        return {node for node, mark in found if mark and mark.approval == approval}

    def usage(self, budget: str, now: float) -> Usage:
        disrupted = {
            node: min(max(times), now)
            for node, marks in self._marks.items()
            if (times := [marks[each].at for each in (budget, ANY_BUDGET) if each in marks])
        }
        return Usage(disrupted, self._refused.get(budget, {}))

    def saw(self, node: Node, now: float, *, live: bool = False) -> bool:
        """Take note of a version of a Node. Return whether it has a new record.

        It is `live` if it has changed while this process has been serving its cluster.
        """
        name, text = node.metadata.name, value_on(node, DISRUPTED)
        if text is None or text == self._texts.get(name):
            return False
        self._texts[name] = text
        record = parse_record(text)
        if (baselines := baselines_on(node)) or record is not None:
            known = self.baselines.pop(name, ())
            if baselines:
                self.baselines[name] = _landed(baselines, known, now) if live else baselines
        record = {ANY_BUDGET: Mark(now)} if record is None else record
        # A write that we gave up on may take effect long after the time that it names.
        late = name in self._unanswered
        self._unanswered.discard(name)
        marks = self._marks.setdefault(name, {})
        for budget, mark in record.items():
            last = marks.get(budget, Mark(-math.inf))
            landed_now = late and all(mark.at >= each.at for each in record.values())
            at = now if landed_now else min(mark.at, now)
            marks[budget] = Mark(max(at, last.at), last.approval or mark.approval)
        return True

    def deleted(self, node: Node) -> None:
        name = node.metadata.name
        if marks := self._marks.pop(name, None):
            # Another Node may come under the same name, and is another Node.
            self._marks[f"{name}/{node.metadata.uid}"] = marks
        self._texts.pop(name, None)
        self.baselines.pop(name, None)
        self._unanswered.discard(name)

    def sending(self, node: str, marks: Mapping[str, Mark]) -> dict[str, Mark | None]:
        """Count the Node from here on. Return the marks that this replaces, for `refused`."""
        known = self._marks.setdefault(node, {})
        replaced = {budget: known.get(budget) for budget in marks}
        known.update(marks)
        return replaced

    def refused(self, node: str, replaced: Mapping[str, Mark | None], now: float) -> None:
        marks = self._marks.get(node, {})
        for budget, mark in replaced.items():
            self._refused.setdefault(budget, {})[node] = now
            marks.pop(budget, None)
            marks.update({budget: mark} if mark else {})

    def sent(self, node: str, budgets: Iterable[str], now: float, *, answered: bool) -> None:
        """The write took effect, or may have, at some time until now."""
        marks = self._marks.get(node, {})
        marks.update({name: marks[name]._replace(at=now) for name in budgets if name in marks})
        if not answered:
            self._unanswered.add(node)

    def forget_unless(self, counts: Callable[[str, Mark], bool]) -> None:
        for node, marks in list(self._marks.items()):
            if not any(counts(budget, mark) for budget, mark in marks.items()):
                del self._marks[node]
        for budget, times in self._refused.items():
            self._refused[budget] = {n: at for n, at in times.items() if counts(budget, Mark(at))}


def _landed(
    found: Iterable[Baseline], known: Iterable[Baseline], now: float
) -> tuple[Baseline, ...]:
    """A baseline says when its write was sent. If that hung, the soak must not be over already."""
    before, dated = {each.origin: each for each in known}, []
    for each in found:
        old = before.get(each.origin)
        dated.append(old if old and old.at >= each.at else each._replace(at=max(each.at, now)))
    return tuple(dated)
