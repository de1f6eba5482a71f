"""Whether an edit of a budget may hold or delay what its live spec would let through."""

from capi_sync.api.budget import BudgetSpec
from capi_sync.api.duration import parse_duration
from capi_sync.api.selector import LabelSelector
from capi_sync.disruption.rule import DEFAULT_INTERVAL


def is_tighter(new: BudgetSpec, old: BudgetSpec) -> bool:
    intervals = [parse_duration(each.interval or DEFAULT_INTERVAL) for each in (new, old)]
    selects_more = old.cluster_selector not in (new.cluster_selector, LabelSelector())
    return (
        selects_more
        or new.all_namespaces > old.all_namespaces
        or not set(new.counts) <= set(old.counts)
        or _is_less(new.max_disrupted_nodes, old.max_disrupted_nodes)
        or _is_less(new.max_stranded_workloads, old.max_stranded_workloads)
        or _is_less(new.batch_size, old.batch_size)
        or (new.batch_size is not None and intervals[0] > intervals[1])
    )


def _is_less(new: int | str | None, old: int | str | None) -> bool:
    if new is None or old is None:
        return new is not None
    if type(new) is not type(old):
        return True  # In some cluster, a number is less than a percentage, or the reverse.
    return int(str(new).removesuffix("%")) < int(str(old).removesuffix("%"))
