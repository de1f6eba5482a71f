"""Sprig's conversions to and from JSON."""

import json
import math
from collections.abc import Mapping
from functools import partial

from capi_sync.gotemplate.functions.function import Function, by_character, with_must
from capi_sync.gotemplate.functions.semver import Version
from capi_sync.gotemplate.functions.values import JsonObject
from capi_sync.gotemplate.steps import RuleError

_ALWAYS_ESCAPED = {code: f"\\u{code:04x}" for code in (0x2028, 0x2029)}
_HTML_ESCAPED = _ALWAYS_ESCAPED | {ord(each): f"\\u{ord(each):04x}" for each in "<>&"}


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return int(value)
    return str(value) if isinstance(value, Version) else value


def _to_json(escapes: dict[int, str], indent: int | None, value: object) -> str:
    separators = (",", ": " if indent else ":")
    try:
        text = json.dumps(
            _plain(value), ensure_ascii=False, allow_nan=False, indent=indent, separators=separators
        )
    except ValueError:
        raise RuleError("JSON has no way to write this number") from None
    return text.translate(escapes)


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject, parse_int=_number, parse_float=_number, parse_constant=_number
)


def _from_json(text: str, *, must: bool) -> object:
    try:
        value: object = _DECODER.decode(text)
        # Python reads half of a surrogate pair as a character that it then cannot encode.
        json.dumps(value, ensure_ascii=False).encode()
    except (RecursionError, UnicodeError):
        raise RuleError("the JSON is nested too deep, or has half a character") from None
    except ValueError:
        if must:
            raise RuleError(f"{text[:63]!r} is not JSON") from None
        return None
    return value


FUNCTIONS = {
    "fromJson": by_character(partial(_from_json, must=False), str),
    "mustFromJson": by_character(partial(_from_json, must=True), str),
    **with_must(
        {
            "toJson": Function(partial(_to_json, _HTML_ESCAPED, None), (object,)),
            "toPrettyJson": Function(partial(_to_json, _HTML_ESCAPED, 2), (object,)),
            "toRawJson": Function(partial(_to_json, _ALWAYS_ESCAPED, None), (object,)),
        }
    ),
}
