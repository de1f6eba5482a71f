"""The entry point. It answers a bare `--help` itself, since typer is slow to load."""

import gc
import sys

# A test keeps this equal to what typer would print.
HELP = """\
Usage: capi-sync [OPTIONS] COMMAND [ARGS]...

  Keep Node labels, annotations and taints right across a Cluster API fleet.

Options:
  --version             Print the version.
  --install-completion  Install completion for the current shell.
  --show-completion     Show completion for the current shell, to copy it or
                        customize the installation.
  -h, --help            Show this message and exit.

Commands:
  demo      Show capi-sync at work on a small fleet of real control planes.
  run       Run the controller manager, which keeps the Nodes right.
  webhook   Run the admission server alone.
  gc        Delete per-node objects whose Node is gone, in one cluster.
  plan      Show what would change on which Node, and which Pods it hurts.
  explain   Show why a Node has each key, and which policies match it.
  status    Show how each cluster and policy stands.
  approve   Show a held change, and let it through.
  prune     Remove what capi-sync put on Nodes, and its finalizers.
  snapshot  Save what plan, explain and status read, to use offline.
  validate  Check policies, budgets, flow control and feature rules.
  apf       Show each priority level's seats, now and with -f.
  crds      Print capi-sync's CRDs, to pipe into `kubectl apply -f -`.
"""


def main() -> None:
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(HELP, end="")
        return
    # By default Python looks for cycles after every 700 new objects, and here finds next to none.
    gc.set_threshold(20_000, 10, 10)
    from capi_sync.cli.app import build_app

    build_app(only=sys.argv[1] if sys.argv[1:] else None)(prog_name="capi-sync")


if __name__ == "__main__":
    main()
