"""Sprig's functions on text. Go measures and cuts text in bytes, so these do too."""

import hashlib
import zlib
from collections.abc import Callable

from capi_sync.gotemplate.functions.function import Function, by_character
from capi_sync.gotemplate.functions.values import check_length, printed
from capi_sync.gotemplate.steps import RuleError, Steps

_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _bytes_as_characters(text: str) -> str:
    """Two of Sprig's functions take each byte for a character, and so garble all but ASCII."""
    return text.encode().decode("latin-1")


def _replace(old: str, new: str, text: str) -> str:
    check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _substr(start: int, end: int, text: str) -> str:
    data = text.encode()
    if start >= 0 and not 0 <= end <= len(data):
        end = len(data)
    if not max(start, 0) <= end <= len(data):
        raise RuleError(f"{start} to {end} is out of range")
    return _text(data[max(start, 0) : end])


def _trunc(count: int, text: str) -> str:
    return _text(text.encode()[:count] if count >= 0 else text.encode()[count:])


def _repeat(count: int, text: str) -> str:
    if count < 0:
        raise RuleError(f"the count {count} is negative")
    check_length(count * len(text))
    return text * count


def _indent(spaces: int, text: str) -> str:
    return _replace("\n", "\n" + _repeat(spaces, " "), "\n" + text)


def _abbreviate(left: int, width: int, text: str) -> str:
    """Keep the part that starts near `left`, with dots wherever something is cut off."""
    data, room = text.encode(), width - 3
    if width < (7 if left > 0 else 4) or len(data) <= width:
        return text
    left = min(left, len(data) - room)
    if left <= 4:
        return f"{_text(data[:room])}..."
    if left + room < len(data):
        return f"...{_text(data[left : left + room - 3])}..."
    return f"...{_text(data[left:])}"


def _wrap(width: int, separator: str, text: str, *, breaks_words: bool = True) -> str:
    data, width, lines, at = text.encode(), max(width, 1), [], 0
    while len(data) - at > width:
        if data[at] == ord(" "):
            at += 1
            continue
        space = data.rfind(b" ", at, at + width + 1)
        if space < 0 and not breaks_words and (space := data.find(b" ", at)) < 0:
            break
        lines.append(data[at : space if space >= 0 else at + width])
        at = space + 1 if space >= 0 else at + width
    check_length(len(lines) * len(separator))
    return _text((separator or "\n").encode().join([*lines, data[at:]]))


def _quoted(text: str) -> str:
    def escaped(character: str) -> str:
        if character in _ESCAPES:
            return f"\\{_ESCAPES[character]}"
        if character.isprintable():
            return character
        code = ord(character)
        letter, width = ("x", 2) if code < 0x80 else ("u", 4) if code < 0x10000 else ("U", 8)
        return f"\\{letter}{code:0{width}x}"

    return f'"{"".join(map(escaped, text))}"'


def _spaced(wrap: Callable[[str], str]) -> Function:
    def run(steps: Steps, *values: object) -> str:
        texts = [printed(each) for each in values if each is not None]
        steps.take(sum(map(len, texts)) // 4)
        return " ".join(map(wrap, texts))

    return Function(run, more=object, metered=True)


def _no_space(text: str) -> str:
    garbled = _bytes_as_characters(text)
    return text if (joined := "".join(garbled.split())) == garbled else joined


def _initials(text: str) -> str:
    return "".join(word[0] for word in _bytes_as_characters(text).split())


def _split(steps: Steps, separator: str, text: str, most: int = -1) -> list[str]:
    steps.take((text.count(separator) if most < 0 else min(most, len(text))) // 8)
    if most == 0:
        return []
    if separator:
        return text.split(separator, max(most - 1, -1))
    return list(text) if not 0 < most < len(text) else [*text[: most - 1], text[most - 1 :]]


def _numbered(steps: Steps, separator: str, most: int, text: str) -> dict[str, str]:
    return {f"_{index}": part for index, part in enumerate(_split(steps, separator, text, most))}


def _strip(characters: str, text: str) -> str:
    # str.strip would search a long list of characters again for each one that it removes.
    unwanted = set(characters)
    kept = [index for index, character in enumerate(text) if character not in unwanted]
    return text[kept[0] : kept[-1] + 1] if kept else ""


def _digest(name: str) -> Function:
    return Function(lambda text: hashlib.new(name, text.encode()).hexdigest(), (str,))


FUNCTIONS = {
    "trim": Function(str.strip, (str,)),
    "trimAll": by_character(_strip, str, str),
    "trimall": by_character(_strip, str, str),
    "trimPrefix": Function(lambda prefix, text: text.removeprefix(prefix), (str, str)),
    "trimSuffix": Function(lambda suffix, text: text.removesuffix(suffix), (str, str)),
    "hasPrefix": Function(lambda prefix, text: text.startswith(prefix), (str, str)),
    "hasSuffix": Function(lambda suffix, text: text.endswith(suffix), (str, str)),
    "contains": Function(lambda part, text: part in text, (str, str)),
    "replace": Function(_replace, (str, str, str)),
    "substr": Function(_substr, (int, int, str)),
    "trunc": Function(_trunc, (int, str)),
    "repeat": Function(_repeat, (int, str)),
    "indent": Function(lambda spaces, text: _indent(spaces, text)[1:], (int, str)),
    "nindent": Function(_indent, (int, str)),
    "abbrev": Function(lambda width, text: _abbreviate(0, width, text), (int, str)),
    "abbrevboth": Function(_abbreviate, (int, int, str)),
    "wrap": by_character(lambda width, text: _wrap(width, "", text, breaks_words=False), int, str),
    "wrapWith": by_character(_wrap, int, str, str),
    "nospace": by_character(_no_space, str),
    "initials": by_character(_initials, str),
    "quote": _spaced(_quoted),
    "squote": _spaced("'{}'".format),
    "cat": _spaced(str),
    "plural": Function(lambda one, many, count: one if count == 1 else many, (str, str, int)),
    "splitList": Function(_split, (str, str), metered=True),
    "split": Function(
        lambda steps, separator, text: _numbered(steps, separator, -1, text),
        (str, str),
        metered=True,
    ),
    "splitn": Function(_numbered, (str, int, str), metered=True),
    "sha1sum": _digest("sha1"),
    "sha256sum": _digest("sha256"),
    "sha512sum": _digest("sha512"),
    "adler32sum": Function(lambda text: str(zlib.adler32(text.encode())), (str,)),
}
