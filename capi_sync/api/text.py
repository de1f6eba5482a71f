"""Text for messages: counts, lists, and foreign text that is made safe to show."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape what a terminal would obey, since text from a cluster or a file is only text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def some(names: Sequence[str], limit: int = 3, separator: str = ", ") -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more
