"""What a budget's status says of it, and `capi-sync status` too."""

from capi_sync.api.objects import Condition, condition
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.review import approve_command
from capi_sync.disruption.stored import BEGUN, USED_CONDITION


def budget_verdict(budget: Budget) -> tuple[str, str]:
    """Return the reason and the message of a NodeChangeBudget's Ready condition."""
    if budget.held:
        first = min((each for each in budget.entries if each.held), key=lambda each: each.cluster)
        why = (
            f"{first.why} in {first.cluster}"
            if first.why
            else f"a change is held in {first.cluster}"
        )
        return "ApprovalRequired", (
            f"{why}, past the limit. Revert the change, or run: {approve_command(budget)}"
        )
    if budget.object.spec.all_namespaces and not budget.reaches_all:
        return "InvalidValue", (
            "allNamespaces is honoured only in capi-sync's system namespace, so this budget "
            "guards only its own. Move the budget, or remove the field"
        )
    return "Enforced", "no change is held"


def used_condition(budget: Budget) -> tuple[Condition, ...]:
    """Status repeats which approvals from Git are used up, since `kubectl replace` forgets that."""
    used = " ".join([*budget.used_approvals, *([BEGUN + budget.begun] if budget.begun else ())])
    return (condition(budget.object, USED_CONDITION, True, "Used", used),) if used else ()
