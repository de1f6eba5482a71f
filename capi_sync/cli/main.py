"""The `capi-sync` command with all its subcommands, for whatever lists or tests them."""

from capi_sync.cli.app import build_app

app = build_app()
