"""What the manager would change once some files are applied, and what that would do to Pods."""

from collections import defaultdict
from dataclasses import replace

from capi_sync.api.cluster_api import Machine, MachineGroup
from capi_sync.api.text import some
from capi_sync.decision.intent import source_name
from capi_sync.operations.edits.resuming import paused_objects, resume, resume_nodes
from capi_sync.operations.impact import FleetImpact
from capi_sync.operations.order import current_waits
from capi_sync.operations.own_change import Baseline
from capi_sync.operations.proposal import Proposal
from capi_sync.operations.reader import FleetReader, Visit, Wanted, every_cluster
from capi_sync.operations.survey import Preview, Survey


async def preview(
    reader: FleetReader,
    clusters: Wanted = every_cluster,
    proposal: Proposal | None = None,
    *,
    changed_only: bool = False,
) -> Preview:
    """With `changed_only`, leave out all that would happen without the files too."""
    fleet, without_files = reader.fleet, reader.fleet.copy() if changed_only else None
    if proposal:
        await proposal.apply(reader)
    paused = paused_objects(fleet.inventory)
    resumed = set(map(source_name, paused))
    has_groups = any(isinstance(each, MachineGroup) for each in paused)
    authors = await reader.authors(Machine) if has_groups else {}
    # What the files resume stays paused without them, so its changes count as theirs.
    for each in filter(None, (fleet, without_files)):
        resume(each.inventory, resumed, authors)
    if paused:
        reader.load()
    survey, impact = Survey(reader, fleet, reader.budgets, resumed), FleetImpact()
    baseline = Baseline(reader, without_files) if without_files else None

    async def look(visit: Visit) -> None:
        visit = visit.reading_pods_once()
        resumed_nodes = resume_nodes(visit.workload.nodes)
        others = await baseline.look(visit) if baseline else set()
        edits_rules = proposal is not None and proposal.apply_in(visit)
        changes = await survey.look(visit, resumed_nodes)
        if baseline and edits_rules:
            baseline.rules_differ = True
        own = [each for each in changes if each not in others]
        await impact.add(visit, own, [each for each in changes if each in others])

    unreachable = await reader.visit(look, clusters)
    about = {policy.key for policy in proposal.policies} if proposal else None
    result = survey.result(unreachable, clusters, about)
    result.impact = impact
    if baseline:
        has_rules = proposal is not None and proposal.is_about_rules
        result = await baseline.subtract(survey, result, clusters, about, has_rules=has_rules)
    impact.sort()
    waits = current_waits(reader.history, result.changes)
    result.order = replace(survey.forecast.order(result.changes), waits=waits)
    warnings = [*impact.warnings, *result.warnings, *_about_pauses(result)]
    if proposal is None:
        return replace(result, warnings=warnings)
    others = proposal.policies or proposal.rules or proposal.edits or proposal.tables
    if result.changes and (others or proposal.others or proposal.deleted):
        warnings += [
            f"budget {key} is new or tighter, and must land first. The plan counts on it, but "
            "nothing waits for it if the other files are applied a moment earlier"
            for key in proposal.tightened
        ]
    return replace(
        result,
        warnings=list(dict.fromkeys(warnings + proposal.warnings)),
        deleted=sorted(proposal.deleted),
        unjudged=proposal.unjudged,
        replaced=proposal.replaced,
    )


def _about_pauses(result: Preview) -> list[str]:
    by_reason = defaultdict[str, list[str]](list)
    for cluster, node, reason in result.paused:
        by_reason[reason].append(f"{cluster}/{node}")
    return [
        f"{reason}, so the plan shows what happens once it is resumed: {some(nodes)}"
        for reason, nodes in sorted(by_reason.items())
    ]
