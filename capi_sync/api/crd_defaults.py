"""Pydantic does not check a field's default, and the API server refuses a CRD for a bad one."""

import math
import re
from typing import Any

import re2

Schema = dict[str, Any]


def as_stored(value: Any, schema: Schema) -> Any:
    """Return a value without the nulls that the API server would drop."""
    if isinstance(value, list):
        return [as_stored(each, schema.get("items", {})) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {name: _field(schema, name) for name in value}
    return {
        name: as_stored(each, fields[name])
        for name, each in value.items()
        if each is not None or not fields[name] or fields[name].get("nullable")
    }


def fits(value: Any, schema: Schema) -> bool:
    if "enum" in schema and value not in schema["enum"]:
        return False
    if isinstance(value, bool) or value is None:
        return True
    if isinstance(value, int | float):
        low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
        excluded = [low] * schema.get("exclusiveMinimum", 0)
        excluded += [high] * schema.get("exclusiveMaximum", 0)
        return math.isfinite(value) and low <= value <= high and value not in excluded
    size = {"str": "Length", "list": "Items", "dict": "Properties"}[type(value).__name__]
    if not schema.get(f"min{size}", 0) <= len(value) <= schema.get(f"max{size}", math.inf):
        return False
    if isinstance(value, list):
        return all(fits(each, schema.get("items", {})) for each in value)
    if isinstance(value, dict):
        return all(fits(each, _field(schema, name)) for name, each in value.items())
    if schema.get("format") == "date-time" and not re.search(r"(Z|[-+]\d\d:\d\d)$", value):
        return False
    return bool(re2.search(schema.get("pattern", ""), value))


def _field(schema: Schema, name: str) -> Schema:
    return dict(schema.get("properties", {}).get(name) or schema.get("additionalProperties", {}))
