"""How the name of a model's field is spelt in JSON."""

from collections.abc import Collection, Iterable

from pydantic import AliasChoices, AliasGenerator
from pydantic.alias_generators import to_camel

_CONTRACT = {"provider_id": "providerID", "provider_id_list": "providerIDList"}
_ACRONYMS = frozenset(
    "ami api arn ca cidr cpu dns fqdn gid gpu http https iam id io ip ipc iqn mac os pid ssh tcp "  # noqa: SIM905
    "tls ttl udp uid uri url uuid vm vpc wwn".split()
)


def _written(name: str) -> str:
    return _CONTRACT.get(name) or to_camel(name)


def _as_in_go(word: str) -> str:
    if word in _ACRONYMS:
        return word.upper()
    plural = word.endswith("s") and word[:-1] in _ACRONYMS
    return f"{word[:-1].upper()}s" if plural else word.capitalize()


def _read(name: str) -> str | AliasChoices:
    """Kubernetes writes `podIP`, and a CRD that was made from a model has `podIp`."""
    first, *rest = name.split("_")
    spellings = dict.fromkeys(
        [_written(name), to_camel(name), first + "".join(map(_as_in_go, rest))]
    )
    return AliasChoices(*spellings) if len(spellings) > 1 else _written(name)


JSON_NAMES = AliasGenerator(alias=_written, validation_alias=_read)


def refuse_unknown(model: str, known: Collection[str], given: Iterable[str]) -> None:
    """Raise for a keyword that names no field, since its value would be dropped in silence."""
    from difflib import get_close_matches

    # In `Model(**document)`, fields that the model does not read are to be expected.
    is_json = any(not name.islower() for name in given)
    for name in given:
        if name in known:
            continue
        close = get_close_matches(name, known, n=1, cutoff=0.85 if is_json else 0.6)
        if close or not is_json:
            advice = (
                f"Write {close[0]!r}" if close else "Declare it, or use model_validate for JSON"
            )
            raise TypeError(f"{model} has no field {name!r}. {advice}")
