"""Refuses what a budget's schema cannot see. It judges each alone, and so needs no watch."""

from dataclasses import dataclass, replace

from capi_sync import Review
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.findings import Finding
from capi_sync.api.validation.budget_checks import budget_flaws, budget_warnings


@dataclass(frozen=True)
class BudgetWebhook:
    system_namespace: str

    async def validate(self, review: Review[NodeChangeBudget]) -> list[Finding]:
        old, new = review.old_object, review.object
        # Holds and approvals must get through, whatever the stored spec holds.
        if new is None or (old is not None and old.spec == new.spec):
            return []
        # A mistake that got in earlier must not block an edit, such as one that tightens a limit.
        earlier = set(budget_flaws(old, self.system_namespace)) if old else set()
        flaws = [
            replace(flaw, severity="warning") if flaw in earlier else flaw
            for flaw in budget_flaws(new, self.system_namespace)
        ]
        return [*flaws, *budget_warnings(new.spec)]
