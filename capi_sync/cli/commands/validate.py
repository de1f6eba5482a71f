"""`capi-sync validate`."""

from typing import Annotated

import typer

from capi_sync.cli import options
from capi_sync.cli.apf_options import GUARDRAILS
from capi_sync.cli.errors import CHANGES_OR_INVALID, CommandError, one_message
from capi_sync.cli.feature_options import FEATURE_KEYS
from capi_sync.cli.options import Format


@options.with_options(GUARDRAILS, FEATURE_KEYS)
def validate(
    invocation: typer.Context,
    files: options.Files = None,
    output: options.Output = Format.TABLE,
    kubeconfig: options.KubeconfigFile = None,
    context: options.Context = None,
    config: options.ConfigFile = None,
    system_namespace: Annotated[
        str | None,
        options.setting("The only namespace for allNamespaces.", "NAME", "capi-sync-system"),
    ] = None,
    allow_keys: options.AllowKeys = None,
) -> None:
    """Check policies, flow control and feature rules, with no cluster.

    Exits with 1 if one is invalid.
    """
    from capi_sync.cli.configuration import load_settings
    from capi_sync.cli.files.checks import check_files
    from capi_sync.cli.files.verdict import print_verdict

    with one_message():
        if not files:
            raise CommandError("nothing to check. Give -f FILE, -f DIR, or -f - for standard input")
        verdict = check_files(files, load_settings(invocation.params, config))
    print_verdict(verdict, output)
    if verdict.count("error"):
        raise typer.Exit(CHANGES_OR_INVALID)
