"""Sprig's functions that change letter case, or join words in another style."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

from capi_sync.gotemplate.functions.function import Function, by_character
from capi_sync.gotemplate.steps import Steps

# Words are found in a text's shape, which has one letter for each character: see `_shape`.
_WORD = r"(?:U+(?=Ua)|Ua+|U+|a+|o+)(?:n++(?!a))?"
_PART = re.compile(rf"(?P<gap>[ -]+)|(?P<marks>\.[.-]*)|{_WORD}|n[an]*")


def _each(change: Callable[[str], str], text: str) -> str:
    """Go changes one character into one, so ß stays as it is."""
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(each)) == 1 else each for each in text)


_upper, _lower = partial(_each, str.upper), partial(_each, str.lower)


def _metered(change: Callable[[str], str], steps: Steps, text: str) -> str:
    steps.take(0 if text.isascii() else len(text) // 16)
    return _each(change, text)


def _title(text: str) -> str:
    def separates(character: str) -> bool:
        if character.isascii():
            return not character.isalnum() and character != "_"
        return character.isspace()

    pairs = zip(" " + text, text, strict=False)
    return "".join(_upper(each) if separates(before) else each for before, each in pairs)


def _untitle(text: str) -> str:
    return re.sub(r"(?<!\S)\S", lambda first: _lower(first[0]), text)


def _camel(text: str) -> str:
    """Each word starts with a capital, and the last connector before it goes."""
    before, *rest = re.split(r"([^-_\s]+)", text)
    if not rest:
        return before + before[-1:]
    for index in range(0, len(rest), 2):
        word = rest[index]
        capitals = next((at for at, each in enumerate(word) if not each.isupper()), len(word))
        rest[index] = _upper(word[0]) + _lower(word[1:capitals]) + word[max(capitals, 1) :]
        if index:
            rest[index - 1] = rest[index - 1][:-1]
    return before + "".join(rest)


def _shape(character: str) -> str:
    if character in "-_":
        return "-"
    if character.isspace():
        return " "
    category = unicodedata.category(character)
    if category[0] == "L" and "CJK UNIFIED" not in unicodedata.name(character, ""):
        return "U" if category == "Lu" else "a"
    return {"P": ".", "N": "n"}.get(category[0], "o")


def _joined(connector: str, text: str) -> str:
    result, after_word = [], False
    for part in _PART.finditer("".join(map(_shape, text))):
        piece = text[part.start() : part.end()]
        if part["gap"]:
            piece = connector * len(piece)
        elif not part["marks"]:
            piece = connector * after_word + _lower(piece)
        result.append(piece)
        after_word = part.lastgroup is None
    return "".join(result)


FUNCTIONS = {
    "lower": Function(partial(_metered, str.lower), (str,), metered=True),
    "upper": Function(partial(_metered, str.upper), (str,), metered=True),
    "swapcase": by_character(partial(_each, str.swapcase), str),
    "title": by_character(_title, str),
    "untitle": by_character(_untitle, str),
    "camelcase": by_character(_camel, str),
    "snakecase": by_character(partial(_joined, "_"), str),
    "kebabcase": by_character(partial(_joined, "-"), str),
}
