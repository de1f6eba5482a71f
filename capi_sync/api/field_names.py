"""How the name of a model's field is spelt in JSON."""

import dis
from collections.abc import Collection
from types import FrameType

from pydantic import AliasChoices, AliasGenerator
from pydantic.alias_generators import to_camel

_ACRONYMS = frozenset(
    "ami api arn ca cidr cpu dns fqdn gid gpu http https iam id io ip ipc iqn mac os pid ssh tcp "  # noqa: SIM905
    "tls ttl udp uid uri url uuid vm vpc wwn".split()
)


def _as_in_go(word: str) -> str:
    if word in _ACRONYMS:
        return word.upper()
    plural = word.endswith("s") and word[:-1] in _ACRONYMS
    return f"{word[:-1].upper()}s" if plural else word.capitalize()


def _read(name: str) -> str | AliasChoices:
    """Kubernetes writes `podIP`, and a CRD that was made from a model has `podIp`."""
    first, *rest = name.split("_")
    ours, theirs = to_camel(name), first + "".join(map(_as_in_go, rest))
    return ours if ours == theirs else AliasChoices(ours, theirs)


JSON_NAMES = AliasGenerator(alias=to_camel, validation_alias=_read)


def refuse_unknown(
    model: str, known: Collection[str], given: Collection[str], *, unpacked: bool
) -> None:
    """Raise for a keyword that names no field, since its value would be dropped in silence.

    In `Model(**document)`, fields that the model does not read are to be expected.
    """
    from difflib import get_close_matches

    for name in (each for each in given if each not in known):
        close = get_close_matches(name, known, n=1, cutoff=0.85 if unpacked else 0.6)
        if not unpacked or (close and close[0] not in given):
            advice = f"Write {close[0]!r}" if close else "Declare it, or leave it out"
            raise TypeError(f"{model} has no field {name!r}. {advice}")


def unpacks(caller: FrameType) -> bool:
    """Whether the call that this frame is making has the form `f(**arguments)`."""
    return dis.opname[caller.f_code.co_code[caller.f_lasti]] == "CALL_FUNCTION_EX"
