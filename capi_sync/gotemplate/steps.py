"""The bound on the work of feature rules. A step takes a few microseconds."""

import re
from collections.abc import Hashable


class RuleError(Exception):
    """A rule, or an expression or template in it, cannot be evaluated."""


class OutOfSteps(Exception):
    """A rule has used up its steps. It is no RuleError, since no miss may outweigh it."""


MAX_RULE_STEPS = 100_000
MAX_NODE_STEPS = 300_000
"""For all the rules on one Node. One rule cannot use them up."""
CHARACTERS_PER_STEP = 256
STEPS_PER_KEY = 10
"""A key that a template makes is checked again in every decision."""
MAX_PATTERN_BYTES = 128 * 1024
"""The memory of one compiled pattern."""
INSTRUCTIONS_PER_STEP = 512
MAX_NAME = 1024
"""Characters in a rule's name, or in a key. A valid key has at most 317."""


class Steps:
    def __init__(self, limit: int = MAX_RULE_STEPS) -> None:
        self.limit, self.taken = limit, 0
        self._paid: set[Hashable] = set()

    def take(self, count: int = 1) -> None:
        self.taken += count
        if self.taken > self.limit:
            raise OutOfSteps

    def take_once(self, work: Hashable, count: int) -> None:
        """Take the steps for work whose result is cached, whether or not it is in the cache."""
        if work not in self._paid:
            self._paid.add(work)
            self.take(count)


_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")


def parse_integer(text: str) -> int | None:
    """Return what Go's 64-bit integers read, which is less than Python's `int` does."""
    match = _INTEGER.fullmatch(text)
    number = int(match[1] + match[2]) if match else None
    return number if number is not None and -(2**63) <= number < 2**63 else None
