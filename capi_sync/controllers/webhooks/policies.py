"""Refuses what the schema of a policy or a budget cannot see, and warns of what may surprise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from capi_sync import Change, Review
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.findings import Finding, Reason
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.api.validation.own_kinds import budget_flaws, budget_warnings, spec_warnings
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.sources.policy.overlap import contested_keys
from capi_sync.sources.policy.prepared import (
    EffectiveMode,
    Policy,
    PolicySet,
    effective_mode,
    flaws,
    prepare,
)
from capi_sync.sources.policy.values.providers import Providers

MAX_OVERLAPS = 5


@dataclass(frozen=True)
class PolicyWebhook:
    protected: ProtectedKeys
    providers: Providers
    known: PolicySet

    def policy_changed(self, change: Change[NodeLabelPolicy]) -> None:
        policy = self._prepare(change.versions[-1])
        if change.new is None:
            self.known.remove(policy.name)
        else:
            self.known.put(policy)

    async def validate(self, review: Review[NodeLabelPolicy]) -> list[Finding]:
        old, new = review.old_object, review.object
        # Finalizers and approvals must get through, whatever the stored spec holds.
        if new is None or (old is not None and old.spec == new.spec):
            return []
        policy = self._prepare(new)
        # A mistake that got in earlier must not block an edit, such as one that pauses the policy.
        earlier = {message for _, message in flaws(self._prepare(old))} if old else set()
        findings = [
            Finding(
                path, Reason.FORBIDDEN, why, "guardrail", "warning" if why in earlier else "error"
            )
            for path, why in flaws(policy)
        ]
        if policy.reads and not self.providers.settings.infrastructure:
            message = f"{min(policy.reads)} is not read, since capi-sync lacks --infrastructure"
            findings.append(Finding(("spec",), Reason.FORBIDDEN, message, "guardrail", "warning"))
        return [*findings, *spec_warnings(new.spec), *list(self._overlaps(policy))[:MAX_OVERLAPS]]

    def _overlaps(self, policy: Policy) -> Iterator[Finding]:
        for other in self.known:
            if other.name == policy.name or other.mode not in (
                EffectiveMode.ENFORCE,
                EffectiveMode.PAUSED,
            ):
                continue
            if keys := contested_keys(policy, other):
                outranks = policy.rank < other.rank and policy.mode is not EffectiveMode.DRY_RUN
                more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
                message = (
                    f"overlaps policy {other.object.key}: where both match, "
                    f"{'this one' if outranks else 'that one'} wins {keys[0]}{more}"
                )
                yield Finding(("spec",), Reason.DUPLICATE, message, "guardrail", "warning")

    def _prepare(self, policy: NodeLabelPolicy) -> Policy:
        return prepare(policy, effective_mode(policy), self.protected, self.providers)


@dataclass(frozen=True)
class BudgetWebhook:
    """It judges each budget alone, and so needs no watch."""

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
