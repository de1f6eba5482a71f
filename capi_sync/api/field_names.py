"""How the name of a model's field is spelt in JSON."""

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
