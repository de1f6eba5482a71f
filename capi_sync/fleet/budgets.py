"""Telling an absent CRD, which means no budget, from budgets that are not known."""

from collections.abc import Sequence

from capi_sync import Client, Forbidden, KubeError, NotServed, Store
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.text import some
from capi_sync.disruption.budget import Budget
from capi_sync.disruption.budgets import Budgets
from capi_sync.disruption.stages import about_contradiction, contradiction
from capi_sync.settings import Settings


def budget_selections(settings: Settings) -> list[tuple[tuple[str, ...], str]]:
    """Return the namespaces and selectors to list. No setting hides the system namespace's."""
    system = (settings.system_namespace,), ""
    if settings.namespace == system[0]:
        return [system]
    served = tuple(e for e in settings.namespace if e not in system[0]), settings.selector
    return [served, system] if any(served) else [served]


async def why_unlisted(client: Client, error: KubeError) -> str:
    """Return why the budgets cannot be listed, or nothing if there is no such kind."""
    resource = NodeChangeBudget.resource
    try:
        if isinstance(error, Forbidden):
            # Authorisation comes before the server looks for the kind, but anyone may discover it.
            await client.discover(resource.group, resource.plural)
            return f"listing {resource} is forbidden. Grant get, list and watch with RBAC"
    except KubeError as found:
        error = found
    return "" if isinstance(error, NotServed) else f"{resource} cannot be listed"


def unknown_budgets(
    settings: Settings, store: Store[NodeChangeBudget], unlisted: str
) -> dict[str, str]:
    """Return, by namespace, why its budgets are not known. The system namespace stands for all."""
    reasons = {
        key.namespace: f"NodeChangeBudget {key} cannot be parsed: {item.reason}"
        for key, item in sorted(store.quarantined.items())
    }
    return reasons | {settings.system_namespace: unlisted} if unlisted else reasons


def stage_flaw(budgets: Budgets, budget: Budget, clusters: Sequence[Cluster]) -> str:
    """Say what may keep a budget's stages from working, such as a typo in a selector."""
    if not budget.rule.stages:
        return ""
    if budget.name in (names := contradiction(budgets, clusters)):
        return about_contradiction(names)
    places = set(map(budget.stage_of, clusters))
    names = [each.name for place, each in enumerate(budget.rule.stages) if place not in places]
    return f"no Cluster belongs to the stage {some(names)}" if names else ""
