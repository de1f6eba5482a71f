"""The `capi-sync` command."""

import gc
import sys

from capi_sync.cli.app import build_app


def main() -> None:
    # By default Python looks for cycles after every 700 new objects, and here finds next to none.
    gc.set_threshold(20_000, 10, 10)
    build_app(only=sys.argv[1] if sys.argv[1:] else None)(prog_name="capi-sync")


if __name__ == "__main__":
    main()
