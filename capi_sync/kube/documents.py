"""Turns models, and dicts that hold models, into the JSON that is sent."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, RootModel, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python


def to_document(value: object) -> Any:
    """A field that is None is left out, unless it would then be read back as something else."""
    return _completed(value, to_jsonable_python(value, exclude_none=True))


def _completed(value: object, data: Any) -> Any:
    if isinstance(value, SecretStr | SecretBytes):
        return to_jsonable_python(value.get_secret_value())  # Pydantic writes asterisks.
    if isinstance(value, RootModel):
        return _completed(value.root, data)
    if isinstance(value, BaseModel) and isinstance(data, dict):
        for name, field in type(value).model_fields.items():
            key, held = field.serialization_alias or name, getattr(value, name, None)
            if key in data:
                data[key] = _completed(held, data[key])
            elif held is None and field.default is not None and not field.exclude:
                data[key] = None
    elif isinstance(value, Mapping) and isinstance(data, dict) and len(value) == len(data):
        return dict(zip(data, map(_completed, value.values(), data.values()), strict=True))
    elif isinstance(value, Collection) and isinstance(data, list) and len(value) == len(data):
        return list(map(_completed, value, data))
    return data
