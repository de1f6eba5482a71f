"""Kubernetes versions, with or without a patch number."""

import re
from dataclasses import dataclass
from typing import Self

from envtest._errors import EnvtestError


@dataclass(frozen=True, order=True)
class Version:
    parts: tuple[int, ...]

    @classmethod
    def parse(cls, text: str, origin: str = "The Kubernetes version") -> Self:
        # A float is refused because 1.30 would read as 1.3.
        if not isinstance(text, str) or not re.fullmatch(r"v?[0-9]+(\.[0-9]+){1,2}", text):
            raise EnvtestError(f'{origin} is {text!r}. Give a string such as "1.34" or "1.34.3".')
        return cls(tuple(int(part) for part in text.removeprefix("v").split(".")))

    @classmethod
    def search(cls, text: str) -> Self | None:
        """Return the first full version in `text`."""
        found = re.search(r"[0-9]+\.[0-9]+\.[0-9]+", text)
        return cls.parse(found.group()) if found else None

    def accepts(self, other: "Version") -> bool:
        return other.parts[: len(self.parts)] == self.parts

    def __str__(self) -> str:
        return ".".join(map(str, self.parts))
