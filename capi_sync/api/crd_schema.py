"""Reduces a model's JSON Schema to Kubernetes' structural subset: no references or unions."""

import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import re2
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from capi_sync.api.meta import Object

Schema = dict[str, Any]

_KEYWORDS = frozenset(
    "additionalProperties allOf default description enum example exclusiveMaximum "  # noqa: SIM905
    "exclusiveMinimum externalDocs format items maximum maxItems maxLength maxProperties minimum "
    "minItems minLength minProperties multipleOf not nullable oneOf pattern properties required "
    "type".split()
)
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_ANY, _INT_OR_STRING = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string"
_HAS_DEFAULT, _IMPOSSIBLE = "has-default", "impossible"


class _Generator(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        found = super().default_schema(schema)
        return found | {_HAS_DEFAULT: True} if "default_factory" in schema else found

    def model_fields_schema(self, schema: core_schema.ModelFieldsSchema) -> Schema:
        found = super().model_fields_schema(schema)
        for field in schema.get("computed_fields", ()):
            name = field.get("alias", field["property_name"])
            found["properties"][name] = self.generate_inner(field["return_schema"])
        return found

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> Schema:
        return {"type": "string"}  # Kubernetes' format is Go's `1h`, and Pydantic writes `PT1H`.

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        return {"type": "string"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {_IMPOSSIBLE: True}


def schema_of(model: type[Object], partial: bool) -> Schema:
    document = model.model_json_schema(by_alias=True, schema_generator=_Generator)
    definitions = document.get("$defs", {})
    if "$ref" in document:  # The kind holds itself.
        document = dict(definitions[document["$ref"].rpartition("/")[2]])
    # The API server owns the schema of metadata, and refuses most rules about it.
    document["properties"] = {n: v for n, v in document["properties"].items() if n != "metadata"}
    document["required"] = [name for name in document.get("required", ()) if name != "metadata"]
    schema = _Place(definitions, partial, model.__name__).reduce(document)
    schema["properties"] = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        **schema["properties"],
    }
    return schema


@dataclass(frozen=True)
class _Place:
    """One field, on the way down a schema."""

    definitions: Mapping[str, Schema]
    partial: bool
    path: str
    within: tuple[str, ...] = ()

    def refuse(self, what: str, advice: str) -> NoReturn:
        raise TypeError(f"a CRD cannot hold {what} in {self.path}: {advice}")

    def at(self, step: str) -> "_Place":
        return replace(self, path=self.path + step)

    def reduce(self, schema: Schema, *, keeps_null: bool = False) -> Schema:
        """With `keeps_null`, None is not the same here as leaving the field out."""
        schema = dict(schema)
        if "$ref" in schema:
            name = schema.pop("$ref").rpartition("/")[2]
            if name in self.within:
                self.refuse("the recursion", "use dict[str, Any] from there on")
            deeper = replace(self, within=(*self.within, name))
            return deeper.reduce(self.definitions[name] | schema, keeps_null=keeps_null)
        if "discriminator" in schema:
            self.refuse("the union", "give it one model, with optional fields")
        if "anyOf" in schema:
            given = schema.pop("anyOf")
            options = [each for each in given if each != {"type": "null"}]
            if keeps_null and len(options) < len(given):
                schema["nullable"] = True
            one = options[0] if len(options) == 1 else self._merged(options)
            return self.reduce(one | schema, keeps_null=keeps_null)
        if _IMPOSSIBLE in schema or schema.get("type") == "null":
            self.refuse("the type", "use one that JSON has")

        self._enum(schema, keeps_null)
        self._bounds(schema)
        self._pattern(schema)
        self._list(schema)
        self._object(schema)
        if not {"type", _INT_OR_STRING} & schema.keys():
            schema |= {_ANY: True} | ({"nullable": True} if keeps_null else {})
        self._default(schema)
        if "description" in schema:
            schema["description"] = " ".join(schema["description"].split())
        if schema.get("format") in ("binary", "time"):
            del schema["format"]
        return {k: v for k, v in schema.items() if k in _KEYWORDS or k.startswith("x-kubernetes-")}

    def _merged(self, options: list[Schema]) -> Schema:
        """Return one schema for a union of plain values."""
        reduced = [self.reduce(each) for each in options]
        types = {each.get("type") for each in reduced}
        if any(_ANY in each and "type" not in each for each in reduced):
            return {}
        if any(_INT_OR_STRING in each for each in reduced):
            types = types - {None} | {"integer", "string"}
        merged = self._of_types(types)
        if all("enum" in each for each in reduced):
            merged["enum"] = list(dict.fromkeys(v for each in reduced for v in each["enum"]))
        elif [each.get("type") for each in reduced] in (
            ["integer", "string"],
            ["string", "integer"],
        ):
            # Each of these applies to one of the two types only.
            kept = re.compile(r"(?i).*(minimum|maximum|length|pattern|multipleOf)")
            merged |= {k: v for each in reduced for k, v in each.items() if kept.fullmatch(k)}
        return merged

    def _of_types(self, types: set[Any]) -> Schema:
        if types == {"integer", "string"}:
            return {_INT_OR_STRING: True}
        if types == {"integer", "number"}:
            return {"type": "number"}
        if len(types) != 1 or not types <= set(_TYPES.values()):
            self.refuse("the union", "give it one type, `int | str`, or Any")
        return {"type": types.pop()}

    def _enum(self, schema: Schema, keeps_null: bool) -> None:
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if "enum" not in schema:
            return
        if None in schema["enum"] and keeps_null:
            schema["nullable"] = True
        schema["enum"] = [each for each in schema["enum"] if each is not None]
        if not {"type", _INT_OR_STRING} & schema.keys():
            schema |= self._of_types({_TYPES.get(type(each)) for each in schema["enum"]})
        if schema.get("nullable"):
            # The API server lets no null pass an enum.
            values = schema.pop("enum")
            if schema.get("type") == "string":
                schema["pattern"] = f"^({'|'.join(map(re2.escape, values))})$"

    def _bounds(self, schema: Schema) -> None:
        for name, stricter in (("Minimum", operator.ge), ("Maximum", operator.le)):
            bound = schema.get(f"exclusive{name}", True)
            if isinstance(bound, bool):
                continue
            del schema[f"exclusive{name}"]
            if name.lower() not in schema or stricter(bound, schema[name.lower()]):
                schema |= {name.lower(): bound, f"exclusive{name}": True}

    def _pattern(self, schema: Schema) -> None:
        options = re2.Options()
        options.log_errors = False
        try:
            re2.compile(schema.get("pattern", ""), options)
        except re2.error:
            self.refuse("the pattern", "write it in Go's dialect, which has no lookaround")

    def _list(self, schema: Schema) -> None:
        if schema.get("type") != "array":
            return
        positions = schema.pop("prefixItems", None) or [schema.get("items", {})]
        item, *others = (self.at("[]").reduce(each, keeps_null=True) for each in positions)
        if any(each != item for each in others):
            self.refuse("the tuple", "give all its items one type, or use a model")
        schema["items"] = item = {k: v for k, v in item.items() if k != "default"}
        plain = item.get("type") in _TYPES.values() and not item.get("nullable")
        if schema.pop("uniqueItems", False) and plain:
            schema.setdefault("x-kubernetes-list-type", "set")

    def _object(self, schema: Schema) -> None:
        values = schema.pop("additionalProperties", None)
        if patterns := schema.pop("patternProperties", None):
            values = next(iter(patterns.values()))
        required = schema.get("required") or schema.pop("required", None) or ()
        if "properties" in schema:
            schema["properties"] = {
                name: self.at(f".{name}").reduce(
                    field,
                    keeps_null=name in required
                    or _HAS_DEFAULT in field
                    or field.get("default") is not None,
                )
                for name, field in schema["properties"].items()
            }
        if isinstance(values, dict) and values and not schema.get("properties"):
            schema.pop("properties", None)
            schema["additionalProperties"] = self.at("[]").reduce(values, keeps_null=True)
        elif values not in (None, False) or (self.partial and "properties" in schema):
            schema[_ANY] = True

    def _default(self, schema: Schema) -> None:
        default = as_stored(schema.get("default"), schema)
        if self.partial or default in (None, "", [], {}):
            schema.pop("default", None)
        elif fits(default, schema):
            schema["default"] = default
        elif isinstance(default, dict | list):
            del schema["default"]  # The model fills it in all the same.
        else:
            self.refuse("the default", "it breaks the field's own rules")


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
    """Pydantic does not check a default, and the API server refuses a CRD for a bad one."""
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
