"""Run a real Kubernetes control plane on loopback, until Ctrl-C or until COMMAND ends."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import threading

from envtest._environment import Environment
from envtest._errors import EnvtestError


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m envtest", description=__doc__)
    parser.add_argument("--version", help="of Kubernetes, such as 1.34")
    parser.add_argument("--crds", action="append", default=[], metavar="PATH", help="repeatable")
    parser.add_argument("--controller-manager", action="store_true", help="run that too")
    parser.add_argument("--scheduler", action="store_true", help="run that too")
    parser.add_argument("command", nargs="*", metavar="-- COMMAND", help="run with KUBECONFIG set")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Environment(arguments.version, audit=False, use_existing_cluster=False) as plane:
            plane.install_crds(*arguments.crds)
            if arguments.controller_manager:
                plane.start_controller_manager()
            if arguments.scheduler:
                plane.start_scheduler()
            kubeconfig = str(plane.kubeconfig)
            if arguments.command:
                return subprocess.call(
                    arguments.command, env=os.environ | {"KUBECONFIG": kubeconfig}
                )
            print(f"Kubernetes {plane.version} is at {plane.url} until Ctrl-C.", file=sys.stderr)
            print(f"export KUBECONFIG={shlex.quote(kubeconfig)}", flush=True)
            threading.Event().wait()
    except KeyboardInterrupt:
        return 130 if arguments.command else 0
    except (EnvtestError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(_main())
