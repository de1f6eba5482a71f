"""Versions and ranges of versions, as Sprig's `semver` and `semverCompare` read them.

Python's libraries follow PEP 440 or npm. Both differ from this on versions such as a kernel's
`6.8.0-45-generic`, and on which ranges admit a pre-release.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from capi_sync.gotemplate.steps import RuleError

_NAMES = r"[0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+"
_VERSION = re.compile(rf"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-({_NAMES}))?(?:\+({_NAMES}))?")
_BOUND = rf"v?[0-9xX*]++(?:\.[0-9xX*]++){{0,2}}(?:-{_NAMES})?(?:\+{_NAMES})?"
_TERM = r"(!=|>=|=>|<=|=<|~>|[=><~^]|)\s*+" + f"({_BOUND})"
_TERMS = re.compile(rf"\s*+{_TERM}(?:(?:\s*+,|\s)\s*+{_TERM})*\s*")
_SPAN = re.compile(rf"({_BOUND})\s++-\s++({_BOUND})")


@dataclass(frozen=True)
class Version:
    numbers: tuple[int, ...]
    prerelease: str = ""
    metadata: str = ""
    original: str = ""

    def __str__(self) -> str:
        marked = ("-", self.prerelease), ("+", self.metadata)
        return ".".join(map(str, self.numbers)) + "".join(m + text for m, text in marked if text)

    @property
    def order(self) -> tuple[tuple[int, ...], bool, list[tuple[int, int, str]]]:
        """A pre-release comes before its release, and in it a number comes before a word."""
        parts = self.prerelease.split(".") if self.prerelease else []
        keys = [
            (0, int(each), "") if each.isdigit() and int(each) < 2**64 else (1, 0, each)
            for each in parts
        ]
        return self.numbers, not parts, keys

    def compare(self, other: "Version") -> int:
        return (self.order > other.order) - (self.order < other.order)


def parse_version(text: str) -> Version:
    if len(text) <= 256 and (match := _VERSION.fullmatch(text)):
        *digits, prerelease, metadata = match.groups("")
        numbers = tuple(int(each or 0) for each in digits)
        padded = any(re.fullmatch("0[0-9]+", part) for part in prerelease.split("."))
        if max(numbers) < 2**64 and not padded:
            return Version(numbers, prerelease, metadata, text)
    raise RuleError(f"{text[:63]!r} is not a version such as 1.2.3")


class _Term(NamedTuple):
    sign: str
    bound: Version
    given: int
    """How many numbers come before a wildcard or the end: 1.2.x and 1.2 both have two."""

    def admits(self, version: Version) -> bool:
        sign, given, order = self.sign, self.given, version.compare(self.bound)
        ours, theirs = self.bound.numbers, version.numbers
        if sign in ("<", ">=", "=>"):
            return (order < 0) == (sign == "<")
        if sign == ">":
            return theirs[:given] > ours[:given] if given in (1, 2) else order > 0
        if sign in ("<=", "=<"):
            return order <= 0 if given == 3 else theirs[: given or 2] <= ours[: given or 2]
        if sign == "!=":
            other_name = given == 2 and version.prerelease != self.bound.prerelease
            return theirs[:given] != ours[:given] or other_name if given in (1, 2) else order != 0
        if sign == "^":
            fixed = 1 if ours[0] or given == 1 else 2 if ours[1] or given == 2 else 3
        elif sign in ("", "=") and given == 3:
            return order == 0
        else:
            fixed = min(given, 2) if any(ours) or given < 3 else 0
        return order >= 0 and theirs[:fixed] == ours[:fixed]


def _term(sign: str, text: str) -> _Term:
    core, suffix = re.findall(r"v?([^-+]*)(.*)", text)[0]
    parts = core.split(".")
    given = next((at for at, each in enumerate(parts) if each in ("x", "X", "*")), len(parts))
    return _Term(sign, parse_version((".".join(parts[:given]) or "0") + suffix), given)


def in_range(ranges: str, text: str) -> bool:
    """A pre-release is in a range only if one of that range's bounds is a pre-release too."""
    groups = _SPAN.sub(r" >= \1, <= \2 ", ranges[:513]).split("||")
    if len(ranges) > 512 or len(groups) > 32 or not all(map(_TERMS.fullmatch, groups)):
        raise RuleError(f"{ranges[:63]!r} is not a range of versions such as >=1.2, <2")
    alternatives = [[_term(*each) for each in re.findall(_TERM, group)] for group in groups]
    version = parse_version(text)
    return any(
        all(term.admits(version) for term in terms)
        for terms in alternatives
        if not version.prerelease or any(term.bound.prerelease for term in terms)
    )
