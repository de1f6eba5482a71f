"""The flags of a controller program. Those that Cluster API's providers have keep their names."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from capi_sync.api.duration import parse_duration
from capi_sync.api.syntax import label_value_error
from capi_sync.runtime.options import Address, parse_address

OWN_NAMESPACE = "POD_NAMESPACE"
"""The variable in which the manifests tell a Pod where it runs."""

_T = TypeVar("_T")


def _explained(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    """argparse shows the message of no other error."""

    def checked(text: str) -> _T:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return checked


def _label_value(text: str) -> str:
    if error := label_value_error(text):
        raise ValueError(error)
    return text


def _webhook_address(text: str) -> Address | None:
    return parse_address(text if ":" in text else f":{text}")


def taken_by(own: ArgumentParser, words: Sequence[str]) -> list[str]:
    """Return the words of a command line that are the author's flags, and their values."""
    others, taken = own.parse_known_args(words)[1], []
    for word in words:
        if others[:1] == [word]:
            del others[0]
        else:
            taken.append(word)
    return taken


def parser(name: str, own: ArgumentParser) -> ArgumentParser:
    flags = ArgumentParser(
        description=f"Run {name}, or print what installs it.", allow_abbrev=False, parents=[own]
    )
    add, address, word = flags.add_argument, _explained(parse_address), _explained(_label_value)
    add("command", nargs="?", choices=["run", "manifests"], default="run", help="default: run")
    add("--kubeconfig", type=Path, metavar="FILE", help="default: as kubectl, or the Pod's account")
    add("--namespace", type=word, default="", help="watch only this namespace")
    add(
        "--watch-filter",
        type=word,
        default="",
        metavar="VALUE",
        help="serve only objects whose label cluster.x-k8s.io/watch-filter has this value",
    )
    add(
        "--system-namespace",
        type=word,
        metavar="NAME",
        help="where it runs, and keeps its Lease and certificates; "
        f"default: ${OWN_NAMESPACE}, or {name}-system",
    )
    add(
        "--leader-elect",
        nargs="?",
        const="true",
        default="false",
        choices=["true", "false"],
        help="work only while holding a Lease",
    )
    for timing, default in (("lease-duration", 15), ("renew-deadline", 10), ("retry-period", 2)):
        add(
            f"--leader-elect-{timing}",
            type=_explained(parse_duration),
            default=default,
            metavar="DURATION",
            help=f"default: {default}s",
        )
    add(
        "--health-addr",
        "--health-probe-bind-address",
        type=address,
        metavar="ADDRESS",
        help="serve /healthz and /readyz here; default: off",
    )
    add(
        "--diagnostics-address",
        "--metrics-bind-address",
        type=address,
        metavar="ADDRESS",
        help="serve /metrics here; default: off",
    )
    add(
        "--metrics-secure",
        action="store_true",
        help="serve /metrics over TLS, to callers that the API server allows; default: plain HTTP",
    )
    add(
        "--webhook-port",
        type=_explained(_webhook_address),
        default="9443",
        metavar="[HOST:]PORT",
        help="serve the webhooks here, if it has any; default: 9443",
    )
    add("--webhook-cert-dir", type=Path, metavar="DIR", help="default: it issues certificates")
    add(
        "--log-level", type=str.lower, choices=["debug", "info", "warning", "error"], default="info"
    )
    add(
        "--log-format",
        "--logging-format",
        type=str.lower,
        choices=["text", "json"],
        help="default: text at a terminal",
    )
    add("--image", default=f"example.com/{name}:latest", help="for manifests; default: %(default)s")
    return flags
