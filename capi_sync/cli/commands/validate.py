"""`capi-sync validate`."""

import typer

from capi_sync.cli import options
from capi_sync.cli.configuration import load_settings
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError
from capi_sync.cli.files.checks import check_files
from capi_sync.cli.files.verdict import print_verdict
from capi_sync.cli.options import Format

_FEATURE_KEYS = options.settings("feature_taints", "feature_*label*", "feature_disable")


@options.with_options(options.CLUSTER, options.ALLOWED, options.GUARDRAILS, _FEATURE_KEYS)
def validate(
    invocation: typer.Context,
    files: options.Files = None,
    recursive: options.Recursive = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Check policies, budgets, flow control and feature rules.

    Needs no cluster. Exits with 1 if one is invalid.
    """
    if not files:
        raise CommandError("nothing to check. Give -f FILE, -f DIR, or -f - for standard input")
    verdict = check_files(files, load_settings(invocation.params), recursive=recursive)
    print_verdict(verdict, output)
    if verdict.count("error"):
        raise typer.Exit(CHANGES_OR_INVALID)
