"""Paths into objects of any shape, such as `status.nics[0].mac` or `metadata.labels['a.io/b']`."""

import re
from functools import lru_cache

Steps = tuple[str | int, ...]

_NAME, _KEY, _PLACE = "[A-Za-z_][-A-Za-z0-9_]*", "[-A-Za-z0-9_./]+", "[0-9]{1,4}"
PATH_PATTERN = rf"(metadata|spec|status)(\.{_NAME}|\['{_KEY}'\]|\[{_PLACE}\])+"
_STEP = re.compile(rf"({_NAME})|\['({_KEY})'\]|\[({_PLACE})\]")
_MAPS = ("metadata", "labels"), ("metadata", "annotations")


@lru_cache(maxsize=1024)
def parse_path(path: str) -> Steps:
    if not re.fullmatch(PATH_PATTERN, path):
        raise ValueError(f"{path[:100]!r} is not a path such as status.host or metadata.name")
    return tuple(name or key or int(place) for name, key, place in _STEP.findall(path))


def path_text(steps: Steps) -> str:
    """Return the one spelling of a path, so that `spec['a']` gets past no rule about `spec.a`."""
    text = str(steps[0])
    for depth, step in enumerate(steps[1:], 1):
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            plain = re.fullmatch(_NAME, step) and steps[:depth] not in _MAPS
            text += f".{step}" if plain else f"['{step}']"
    return text


@lru_cache(maxsize=1024)
def canonical(path: str) -> str:
    return path_text(parse_path(path))


def value_at(tree: object, steps: Steps) -> object:
    """Return None if there is none."""
    for step in steps:
        if isinstance(step, int):
            tree = tree[step] if isinstance(tree, list) and step < len(tree) else None
        else:
            tree = tree.get(step) if isinstance(tree, dict) else None
    return tree
