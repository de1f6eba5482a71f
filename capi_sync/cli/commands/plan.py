"""`capi-sync plan`."""

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CHANGES_OR_INVALID, COULD_NOT_TELL, CommandError
from capi_sync.cli.options import Format


@options.with_options(options.FLEET, options.FEATURES)
async def plan(
    invocation: typer.Context,
    files: options.Files = None,
    output: options.Output = Format.TABLE,
    every_node: options.EveryNode = False,
) -> None:
    """Show what would change on which Node.

    Policies, budgets and feature rules given with -f take the place of the live ones of the same
    name. Nothing is written. Exits with 0 for no changes, 1 for changes, and 2 if it could not
    tell.
    """
    from capi_sync.cli.files.budgets import read_budgets
    from capi_sync.cli.files.manifests import describe, read_manifests
    from capi_sync.cli.files.policies import read_policies
    from capi_sync.cli.files.rules import read_rules
    from capi_sync.cli.session import open_session
    from capi_sync.cli.terminal import console, print_data
    from capi_sync.cli.views.plan import plan_data, print_plan
    from capi_sync.commands.plan import preview

    rules, documents = read_rules(read_manifests(files) if files else [])
    # A mistake in a file is reported even where there is no cluster to ask.
    found = [read(documents, "default")[0] for read in (read_policies, read_budgets)]
    if files and not any(found) and not rules:
        where = ", ".join(files)
        raise CommandError(
            f"there is no NodeLabelPolicy in {where}, and no NodeChangeBudget or NodeFeatureRule. "
            "Check the path"
        )
    async with open_session(invocation.params) as session, session.read() as reader:
        parsed, others = read_policies(documents, session.default_namespace)
        budgets, others = read_budgets(others, session.default_namespace)
        warnings = [f"{each.where()}: skipped {describe(each)}" for each in others]
        proposed = []
        for _, policy in parsed:
            if reason := session.settings.unserved(policy.metadata):
                warnings.append(f"policy {policy.key} would be ignored: {reason}")
            else:
                proposed.append(policy)
        about = {policy.key for policy in proposed} if files else None
        for budget in budgets:
            if reason := session.settings.unserved(budget.metadata):
                warnings.append(f"budget {budget.key} would be ignored: {reason}")
            else:
                reader.propose([budget])
        if not session.settings.features:
            warnings += [f"rule {rule.key} would be ignored: --features is off" for rule in rules]
        reader.propose([*proposed, *rules])
        result = await preview(reader, about)
    result.warnings += warnings
    if output is Format.TABLE:
        print_plan(console(), result, every_node=every_node)
    else:
        print_data(plan_data(result), output)
    if result.unreachable or result.blind:
        raise typer.Exit(COULD_NOT_TELL)
    if result.changes:
        raise typer.Exit(CHANGES_OR_INVALID)
