"""`capi-sync crds`."""

from enum import StrEnum
from typing import Annotated

import typer

from capi_sync.api.policy_crd import budget_crd, change_crd, policy_crd
from capi_sync.cli import options, terminal
from capi_sync.cli.options import Format
from capi_sync.cli.views.layout import print_rows


class Which(StrEnum):
    ALL = "all"
    POLICY = "policy"
    BUDGET = "budget"
    CHANGE = "change"


def crds(
    which: Annotated[
        Which | None,
        typer.Argument(help="Which to print. The default is all, or policy with -o json."),
    ] = None,
    output: options.Output = Format.YAML,
    kubeconfig: options.KubeconfigFile = None,
    context: options.Context = None,
) -> None:
    """Print capi-sync's CRDs, to pipe into `kubectl apply -f -`. Needs no cluster."""
    if which is None and output is Format.JSON:
        # Programs read this output as one CRD, and neither a List nor a second object is one.
        which = Which.POLICY
        terminal.note("this is only the NodeLabelPolicy CRD. `crds all -o json` prints all")
    known = {Which.POLICY: policy_crd, Which.BUDGET: budget_crd, Which.CHANGE: change_crd}
    chosen = [build() for name, build in known.items() if which in (None, Which.ALL, name)]
    if output is Format.JSON:
        listed = {"apiVersion": "v1", "kind": "List", "items": chosen}
        terminal.print_data(listed if which is Which.ALL else chosen[0], output)
        return
    if output is Format.YAML:
        for index, crd in enumerate(chosen):
            if index:
                print("---")
            terminal.print_data(crd, output)
        return
    rows = [
        (
            crd["metadata"]["name"],
            (spec := crd["spec"])["names"]["kind"],
            ",".join(spec["names"]["shortNames"]),
            ",".join(version["name"] for version in spec["versions"]),
            spec["scope"],
        )
        for crd in chosen
    ]
    print_rows(terminal.console(), ("NAME", "KIND", "SHORT NAMES", "VERSIONS", "SCOPE"), rows, 1)
