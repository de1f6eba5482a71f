"""YAML from someone else, read with bounded effort and without guessing at scalars."""

import json
import math
from contextlib import suppress
from typing import Any

import yaml


class TooManyValues(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Counts an alias as all that it stands for, since a few lines can stand for gigabytes."""

    def __init__(self, content: bytes, limit: int) -> None:
        super().__init__(content)
        self._left: float = limit
        self._sizes: dict[yaml.Node, float] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        before = self._left
        alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        # A node without a size yet contains itself.
        self._left -= self._sizes.get(node, math.inf) if alias else 1
        if self._left < 0:
            raise TooManyValues
        self._sizes.setdefault(node, before - self._left)
        return node


def _as_written(loader: _Loader, node: yaml.ScalarNode) -> Any:
    """Keep as text what would not read back the same, such as 007, 1.10 or a date."""
    for number in (int, float):
        with suppress(ValueError):
            if str(number(node.value)) == node.value:
                return number(node.value)
    return loader.construct_scalar(node)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _as_written)


def first_document(content: bytes, *, max_values: int) -> object:
    """Return the first document that is not empty, or None."""
    if content.count(b",") > max_values:
        raise TooManyValues
    # JSON is YAML, but PyYAML refuses the tabs that often indent it.
    with suppress(ValueError):
        return json.loads(content)
    # Stubs differ between releases on which of its methods are typed.
    loader: Any = _Loader(content, max_values)
    while loader.check_data():
        if (document := loader.get_data()) is not None:
            return document
    return None
