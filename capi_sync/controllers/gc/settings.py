"""The collector's settings."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic_settings import NoDecode

from capi_sync.api.duration import parse_duration
from capi_sync.controllers.gc.mapping import NFD_MAPPINGS, NodeMapping, parse_mapping, with_nfd


def _interval(value: object) -> float:
    if (seconds := parse_duration(str(value))) <= 0:
        raise ValueError("must be longer than zero, such as 1h")
    return seconds


def _grace(value: object) -> float:
    if (seconds := parse_duration(str(value))) < 0:
        raise ValueError("must be zero or longer, such as 1m")
    return seconds


def _mappings(value: object) -> tuple[NodeMapping, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("give a resource or a list of them, such as csinodes.storage.k8s.io=name")
    return with_nfd(parse_mapping(part.strip()) for item in items for part in item.split(","))


class CollectorSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    gc: bool = False
    gc_interval: Annotated[float, BeforeValidator(_interval)] = 3600.0
    gc_grace: Annotated[float, BeforeValidator(_grace)] = 60.0
    gc_resource: Annotated[tuple[NodeMapping, ...], NoDecode, BeforeValidator(_mappings)] = (
        NFD_MAPPINGS
    )
