"""The API server's rules for keys and values. Each check returns what is wrong, or None."""

import re
from functools import lru_cache
from typing import Any

import re2

NAME_PATTERN = r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"
SUBDOMAIN_PATTERN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
MAX_ANNOTATION_BYTES = 256 * 1024
"""The limit on all of an object's annotation keys and values together."""

_NAME = re.compile(NAME_PATTERN)
_SUBDOMAIN = re.compile(SUBDOMAIN_PATTERN)
_ALPHABET = "letters, digits, '-', '_' and '.', and must start and end with a letter or digit"


@lru_cache(maxsize=4096)
def label_key_error(key: str) -> str | None:
    prefix, slash, name = key.rpartition("/")
    if "/" in prefix:
        return "a key has at most one '/'"
    if slash and (len(prefix) > 253 or not _SUBDOMAIN.fullmatch(prefix)):
        return "the part before '/' must be a lower-case DNS name such as example.com"
    if len(name) > 63:
        return f"the key's name has {len(name)} characters, and the limit is 63"
    if not _NAME.fullmatch(name):
        return f"a key's name may hold only {_ALPHABET}"
    return None


def annotation_key_error(key: str) -> str | None:
    return label_key_error(key.lower() if key.isascii() else key)


def label_value_error(value: str) -> str | None:
    if len(value) > 63:
        return f"the value has {len(value)} characters, and the limit is 63"
    if value and not _NAME.fullmatch(value):
        return f"the value {value!r} may hold only {_ALPHABET}"
    return None


def taint_error(key: str, value: str, effect: str) -> str | None:
    if effect not in TAINT_EFFECTS:
        return f"the effect {effect!r} is not one of {', '.join(TAINT_EFFECTS)}"
    return label_key_error(key) or label_value_error(value)


def namespace_error(name: str) -> str | None:
    if len(name) > 63 or "." in name or not _SUBDOMAIN.fullmatch(name):
        return f"{name!r} is not a namespace's name: use at most 63 of a-z, 0-9 and '-'"
    return None


def object_name_error(name: str) -> str | None:
    if len(name) > 253 or not _SUBDOMAIN.fullmatch(name):
        return (
            f"{name!r} is not an object's name: use at most 253 of a-z, 0-9, '-' and '.', "
            "with a letter or digit at each end"
        )
    return None


MAX_UNICODE_CLASSES = 32


def unicode_classes(pattern: str) -> int:
    return pattern.count("\\p") + pattern.count("\\P")


def compile_pattern(pattern: str, max_bytes: int = 8 * 2**20) -> Any:
    """Compile in Go's dialect, which matches in linear time, or raise ValueError."""
    # RE2 spells out each Unicode class while it parses, before its own limit on memory applies.
    if unicode_classes(pattern) > MAX_UNICODE_CLASSES:
        raise ValueError(
            f"{pattern[:200]!r} is too large: it has more than {MAX_UNICODE_CLASSES} classes "
            "such as \\pL"
        )
    options = re2.Options()
    options.log_errors, options.max_mem = False, max_bytes
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        raise ValueError(
            f"{pattern[:200]!r} is not a regular expression ({cause[:200]}). "
            "Use Go's RE2 syntax, such as '^example\\.com/'"
        ) from None
