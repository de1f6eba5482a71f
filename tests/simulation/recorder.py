"""Keeps the NodeChanges with the shipped `records`, in a dict that users may tamper with."""

from capi_sync.api.change import NodeChange
from capi_sync.api.objects import Metadata
from capi_sync.disruption.changes import Change
from capi_sync.fleet import records


class Recorder:
    def __init__(self, limits, stored):
        self._limits, self._stored = limits, stored
        limits.budgets.name_of = self._name_of

    def reviewed(self, cluster, now):
        queue = self._limits.queues[cluster]
        unfinished = (Change(*each.identity) for each in self._stored.values() if each.is_open)
        for change in sorted({*queue.progress, *unfinished} - queue.last_review.unjudged):
            budgets = self._limits.budgets
            standing = records.standing_in(budgets, budgets.clusters.get(cluster), queue, change)
            self._record(change, str(cluster), standing, now)
            if standing.progress:
                standing.progress.done.clear()
            asked = (each.part_of for e in queue.waiting.values() for each in e.asking.changes)
            if change not in asked:
                queue.progress.pop(change, None)

    def _record(self, change, cluster, standing, now):
        seen = [standing.progress] if standing.progress else []
        record = records.current_record(self._of(change), seen, now)
        if record is None and (standing.waiting or any(each.done for each in seen)):
            metadata = Metadata(name=records.unused_name(change, self._stored))
            record = NodeChange(metadata=metadata, spec=records.new_spec(change, seen, now))
        if record:
            status = records.updated(record, self._limits.budgets, {cluster: standing}, {}, now)
            self._stored[record.metadata.name] = record.model_copy(update={"status": status})

    def _of(self, change):
        return [each for each in self._stored.values() if each.identity == change]

    def _name_of(self, change):
        names = (each.metadata.name for each in self._of(change) if each.is_open)
        return next(names, None) or records.unused_name(change, self._stored)
