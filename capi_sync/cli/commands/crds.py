"""`capi-sync crds`."""

from capi_sync.cli import options
from capi_sync.cli.options import Format


def crds(
    output: options.Output = Format.YAML,
    kubeconfig: options.KubeconfigFile = None,
    context: options.Context = None,
) -> None:
    """Print capi-sync's CRDs, to pipe into `kubectl apply -f -`. Needs no cluster."""
    from capi_sync.api.policy_crd import policy_crd
    from capi_sync.cli import terminal

    crd = policy_crd()
    if output is not Format.TABLE:
        terminal.print_data(crd, output)
        return
    spec = crd["spec"]
    grid = terminal.table("NAME", "KIND", "SHORT NAMES", "VERSIONS", "SCOPE")
    grid.add_row(
        crd["metadata"]["name"],
        spec["names"]["kind"],
        ",".join(spec["names"]["shortNames"]),
        ",".join(version["name"] for version in spec["versions"]),
        spec["scope"],
    )
    terminal.console().print(grid)
