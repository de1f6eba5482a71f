"""Parsing as the API server does under strict field validation, with a fix for each refusal."""

import difflib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from capi_sync.api.findings import Check, Finding, Path, Reason, field_path
from capi_sync.api.schema import Refusal
from capi_sync.api.selector import LabelSelector

Spelling = Callable[[Path], str | None]
"""Gives a scalar as it was typed: `1.30`, where the data holds 1.3."""

_ModelT = TypeVar("_ModelT", bound=BaseModel)
_Fields = Mapping[str, type[BaseModel] | None]

_EXPECTED = {
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "tuple_type": "a list",
    "dict_type": "a map",
    "mapping_type": "a map",
    "model_type": "a map",
}
_SHAPE_FIXES = {
    "a list": "Start each item with '- ', or write [a, b]",
    "a map": "Write 'key: value' lines below it, with a space after the colon and no '- '",
}


@dataclass(frozen=True)
class Parsed(Generic[_ModelT]):
    value: _ModelT | None
    findings: list[Finding]
    dropped: list[Path]
    """The optional fields that were null, which the server removes without a word."""


def parse_strictly(model: type[_ModelT], data: object, spelling: Spelling) -> Parsed[_ModelT]:
    dropped: list[Path] = []
    try:
        return Parsed(model.model_validate(_without_nulls(model, data, (), dropped)), [], dropped)
    except ValidationError as raised:
        errors = raised.errors(include_url=False)
    # A misspelt field is one mistake, though the field that was meant is also missing.
    meant = {
        (*error["loc"][:-1], _closest(error["loc"][-1], _fields(_owner(model, error["loc"]))))
        for error in errors
        if error["type"] == "extra_forbidden"
    }
    findings = [
        _finding(model, error, spelling)
        for error in errors
        if not (error["type"] == "missing" and error["loc"] in meant)
        # Pydantic counts only the valid items of a list.
        and not (error["type"] == "too_short" and error["input"])
    ]
    refused = {finding.path for finding in findings}
    return Parsed(None, findings, [path for path in dropped if path not in refused])


def without_unknown(model: type[BaseModel], data: object) -> tuple[object, list[Finding]]:
    """Drop unknown fields with a warning each, as the API server does unless asked to be strict."""
    warnings = []

    def prune(owner: type[BaseModel] | None, value: object, path: Path) -> object:
        if owner and isinstance(value, list):
            return [prune(owner, item, (*path, index)) for index, item in enumerate(value)]
        if not owner or not isinstance(value, dict):
            return value
        fields, kept = _fields(owner), {}
        for name, child in value.items():
            if name in fields:
                kept[name] = prune(fields[name], child, (*path, name))
                continue
            fix = _unknown_fix(model, (*path, name))
            message = f"unknown field, which the API server drops and kubectl refuses. {fix}"
            warnings.append(Finding((*path, name), Reason.INVALID, message, severity="warning"))
        return kept

    return prune(model, data, ()), warnings


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


@cache
def _fields(model: type[BaseModel] | None) -> _Fields:
    """Return each field's name in JSON, and the model that it holds or lists."""
    fields = model.model_fields if model else {}
    return {field.alias or name: _model_in(field.annotation) for name, field in fields.items()}


def _owner(root: type[BaseModel], path: Path) -> type[BaseModel] | None:
    model: type[BaseModel] | None = root
    for part in path[:-1]:
        if isinstance(part, str):
            model = _fields(model).get(part)
    return model


def _without_nulls(
    model: type[BaseModel] | None, data: object, path: Path, dropped: list[Path]
) -> object:
    if model and isinstance(data, list):
        return [_without_nulls(model, item, (*path, i), dropped) for i, item in enumerate(data)]
    if not model or not isinstance(data, dict):
        return data
    fields, kept = _fields(model), {}
    for name, value in data.items():
        if value is None and name in fields:
            dropped.append((*path, name))
        else:
            kept[name] = _without_nulls(fields.get(name), value, (*path, name), dropped)
    return kept


def _closest(word: object, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower()[:100], by_lower, n=1, cutoff=0.75)
    return by_lower[close[0]] if close else None


def _finding(root: type[BaseModel], error: ErrorDetails, spelling: Spelling) -> Finding:
    path, kind, value = error["loc"], error["type"], error["input"]
    context: Mapping[str, Any] = error.get("ctx", {})
    if kind == "extra_forbidden":
        return Finding(path, Reason.INVALID, f"unknown field. {_unknown_fix(root, path)}")
    if kind == "missing":
        selector = _fields(_owner(root, path)).get(str(path[-1])) is LabelSelector
        fix = "Add it, or write {} to select all" if selector else "Add it"
        return Finding(path, Reason.REQUIRED, f"this field is required. {fix}")
    if kind == "value_error":
        cause = context["error"]
        if path[-1] == "[key]":
            return Finding(path[:-1], Reason.INVALID, f"invalid key: {cause}")
        reason = cause.reason if isinstance(cause, Refusal) else Reason.INVALID
        return Finding(path, reason, str(cause))
    if kind == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        close = _closest(value, choices)
        fix = f"Did you mean {close!r}? The choices are" if close else "Use one of"
        shown = repr(value) if isinstance(value, str) else spelling(path) or _noun(value)
        reason = Reason.NOT_SUPPORTED if isinstance(value, str) else Reason.TYPE_INVALID
        return Finding(path, reason, f"{shown} is not supported. {fix} {', '.join(choices)}")
    if kind in _EXPECTED:
        message = _wrong_type(_EXPECTED[kind], value, spelling(path))
        if value is None and isinstance(path[-1], str):
            # A null in a map. A CEL rule refuses it, except in metadata, where it becomes "".
            check: Check = "guardrail" if path[0] == "metadata" else "schema"
            return Finding(path, Reason.INVALID, message, check)
        return Finding(path, Reason.TYPE_INVALID, message)
    if kind in ("too_long", "string_too_long"):
        unit, reason = (
            ("items", Reason.TOO_MANY) if kind == "too_long" else ("characters", Reason.TOO_LONG)
        )
        message = f"has {len(value)} {unit}, and the limit is {context['max_length']}"
        return Finding(path, reason, message)
    if kind in ("too_short", "string_too_short"):
        return Finding(path, Reason.INVALID, "may not be empty. Fill it in, or remove it")
    return Finding(path, Reason.INVALID, error["msg"].replace("Input should", "must"))


def _unknown_fix(root: type[BaseModel], path: Path) -> str:
    name, owner = path[-1], _owner(root, path)
    fields = _fields(owner)
    if close := _closest(name, fields):
        return f"Did you mean {close!r}?"
    homes = [(*path[:-1], child) for child, model in fields.items() if name in _fields(model)]
    homes += [
        path[:depth]
        for depth in range(len(path) - 1)
        if name in _fields(_owner(root, (*path[:depth], name)))
    ]
    if homes:
        places = " or ".join(field_path(home) or "the top level" for home in homes)
        return f"It belongs in {places}: check the indentation"
    if owner is LabelSelector:
        return "Put a label to select by under matchLabels"
    return f"Remove it, or use one of {', '.join(fields)}"


def _noun(value: object) -> str:
    nouns = {bool: "a boolean", str: "text", list: "a list", dict: "a map", type(None): "null"}
    return nouns.get(type(value), "a number")


def _wrong_type(expected: str, value: object, typed: str | None) -> str:
    if expected in _SHAPE_FIXES:
        return f"must be {expected}, not {_noun(value)}. {_SHAPE_FIXES[expected]}"
    if isinstance(value, list | dict):
        fix = ". Put it in quotes" if expected == "text" else ""
        return f"must be {expected}, not {_noun(value)}{fix}"
    if expected != "text":
        quotes = ", without quotes" if isinstance(value, str) else ""
        return f"must be {expected}{quotes}, not {value!r}"
    if typed == "":
        return 'has no value, which YAML reads as null. Write "" for an empty one'
    typed = typed or json.dumps(value)
    empty = ', or "" for an empty value' if value is None else ""
    return f'{typed} is read as {_noun(value)}, and must be text. Write "{typed}"{empty}'
