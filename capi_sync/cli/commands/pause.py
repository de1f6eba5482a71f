"""`capi-sync pause` and `capi-sync resume`."""

from collections.abc import Mapping
from typing import Any

import typer

from capi_sync.cli import options
from capi_sync.cli.errors import CommandError
from capi_sync.cli.options import Format
from capi_sync.cli.session import open_session
from capi_sync.cli.terminal import console, print_data, text
from capi_sync.kube.errors import NotFound, NotServed
from capi_sync.operations.pause import set_paused


@options.with_options(options.FLEET)
async def pause(invocation: typer.Context, output: options.Output = Format.TABLE) -> None:
    """Stop every write to existing Nodes, in the whole fleet. Joining Nodes get their keys."""
    changed = await _set(invocation.params, output, paused=True)
    _say(
        output,
        f"The fleet is {'' if changed else 'already '}paused. No existing Node is changed, and "
        "joining Nodes still get their keys. To go on, run: capi-sync resume",
    )


@options.with_options(options.FLEET)
async def resume(invocation: typer.Context, output: options.Output = Format.TABLE) -> None:
    """End what `pause` began."""
    changed = await _set(invocation.params, output, paused=False)
    _say(output, "The fleet is resumed." if changed else "The fleet was not paused.")


async def _set(flags: Mapping[str, Any], output: Format, *, paused: bool) -> bool:
    async with open_session(flags, writes=True) as session:
        namespace = session.settings.system_namespace
        try:
            changed = await set_paused(session.client, namespace, paused=paused)
        except NotServed:
            raise CommandError(
                "this cluster has no NodeChangeBudgets, and a pause is kept on one. Check "
                "--kubeconfig, or install the CRDs: capi-sync crds | kubectl apply -f -"
            ) from None
        except NotFound as error:
            raise CommandError(f"{error}. Name the manager's --system-namespace") from None
    if output is not Format.TABLE:
        print_data({"paused": paused, "changed": changed}, output)
    return changed


def _say(output: Format, line: str) -> None:
    console(stderr=output is not Format.TABLE).print(text(line), soft_wrap=True)
