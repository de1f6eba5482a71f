"""The demo's command line."""

from typing import Annotated

import typer

from capi_sync.cli.errors import CommandError, one_message


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up afterwards, and print kubeconfigs to play with.")
    ] = False,
) -> None:
    """Show capi-sync at work on a small fleet of real control planes."""
    # Before the imports, which take seconds the first time.
    print("Starting three real control planes: one for management, two for workloads.", flush=True)
    with one_message():
        try:
            from capi_sync.cli.demo.show import show
        except ModuleNotFoundError as error:
            raise CommandError(
                f"the demo needs {error.name}. Install it with: pip install 'capi-sync[envtest]'"
            ) from None
        show(keep=keep)
