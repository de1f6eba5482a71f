"""Kubernetes' quantities (`2Gi`, `1e3`), which the API server respells when it stores them."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,32}(?:\.[0-9]{0,32})?|\.[0-9]{1,32}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]|))"
)


def parse_quantity(text: str) -> Fraction | None:
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    number, exponent, unit = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _UNITS[unit])


@lru_cache(maxsize=1024)
def thousandths(text: str) -> int:
    return math.ceil((parse_quantity(text) or 0) * 1000)


def extended_resource_error(text: str) -> str | None:
    amount = parse_quantity(text)
    if amount is None:
        return f"the value {text[:63]!r} is not a quantity such as 4 or 2Gi"
    # The server checks for fractions in thousandths, within 64 bits.
    if amount.denominator != 1 or not 0 <= amount * 1000 < 2**63:
        return f"the value {text!r} is not a whole number from 0 to 8Pi"
    return None
