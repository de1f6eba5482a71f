"""Everything that is decided about one Node, for the manager and the commands alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from capi_sync import Store
from capi_sync.api.cluster_api import Cluster
from capi_sync.api.core import Node
from capi_sync.api.meta import Object
from capi_sync.planning.context import NodeContext
from capi_sync.planning.intent import Keep
from capi_sync.planning.inventory import Inventory, Undecidable
from capi_sync.planning.ledger import Ledger, read_ledger
from capi_sync.planning.limits.disruption import disruptors, disrupts
from capi_sync.planning.node_plan import NO_HISTORY, History, NodePlan, Planner
from capi_sync.planning.policy_status import PolicyNodeStatus, Progress, statuses
from capi_sync.planning.problems import Problem, awaited, problems_of
from capi_sync.planning.sources.nfd.sources import FeatureView
from capi_sync.planning.sources.policy.prepared import Policy


@dataclass(frozen=True, slots=True)
class Assessment:
    plan: NodePlan
    statuses: dict[str, PolicyNodeStatus]
    limited: frozenset[str]
    """The policies whose limits a disruption of this Node counts against."""
    problems: list[Problem]
    involved: Sequence[Object]
    blocked: str | None
    """Why nothing may be written to the Node."""


def assess(
    planner: Planner,
    inventory: Inventory,
    cluster: Cluster,
    node: Node,
    nodes: Store[Node],
    history: History = NO_HISTORY,
    is_new: Callable[[Ledger, Policy], bool] = lambda _ledger, _policy: False,
    features: FeatureView | Keep | None = None,
) -> Assessment:
    found = inventory.context(cluster, node, nodes)
    context = found if isinstance(found, NodeContext) else NodeContext(cluster, node)
    if features is not None:
        context = replace(context, features=features)
    ledger = read_ledger(node)
    plan = planner.plan(context, ledger, history)
    # A Node stays new while it waits for its Machine, but Pods may rely on the keys that it has.
    in_use = context.owner is None and any(
        each.old_claim and disrupts(each) for each in plan.decision.outcomes
    )
    limited = frozenset(
        name
        for name in disruptors(plan)
        if (policy := planner.policies.get(name))
        and policy.limited
        and (in_use or not is_new(ledger, policy))
    )
    by_policy = statuses(planner, plan, history)
    for name in limited:
        by_policy[name] = by_policy[name]._replace(disrupts=True)

    obstacle = found if isinstance(found, Undecidable) else None
    if ledger.too_new:
        message = "a later release of capi-sync wrote its ledger. Upgrade this one"
        obstacle = Undecidable("LedgerTooNew", message)
    involved = obstacle.involved if obstacle and obstacle.involved else [context.owner or cluster]
    paused_by = context.paused_by()
    if obstacle is None and paused_by is None:
        problems = (
            (plan.features.problems if plan.features else [])
            + awaited(context)
            + problems_of(plan.decision)
        )
        return Assessment(plan, by_policy, limited, problems, involved, None)

    problems = []
    if paused_by is not None:
        blocked = f"the {paused_by.resource.kind} is paused"
    elif obstacle is not None:
        blocked, problems = obstacle.message, [Problem(obstacle.reason, obstacle.message)]
    for name, status in by_policy.items():
        if obstacle is not None:
            status = status._replace(progress=Progress.CONFLICT, message=obstacle.reason)
        elif status.progress == Progress.PENDING:
            status = status._replace(message=blocked)
        by_policy[name] = status._replace(paused=True)
    return Assessment(plan, by_policy, frozenset(), problems, involved, blocked)
