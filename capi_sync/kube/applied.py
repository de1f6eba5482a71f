"""Whether an apply would change nothing. In doubt it would, which costs only a request."""

import json
from collections.abc import Mapping
from typing import Any

Json = Mapping[str, Any]

_IDENTITY = ("name", "namespace", "uid", "resourceVersion")


def is_applied(live: Json, body: Json, manager: str, subresource: str = "") -> bool:
    """Whether `live` has the body's values, and the manager owns those fields and no others."""
    intent = {name: value for name, value in body.items() if name not in ("apiVersion", "kind")}
    metadata = intent.pop("metadata")
    if metadata.get("uid") not in (None, live["metadata"].get("uid")):
        return False
    if rest := {name: value for name, value in metadata.items() if name not in _IDENTITY}:
        intent["metadata"] = rest
    owned: Json = {}
    for entry in live["metadata"].get("managedFields") or ():
        identity = entry.get("manager"), entry.get("operation"), entry.get("subresource", "")
        if identity == (manager, "Apply", subresource):
            owned = entry.get("fieldsV1", {})
    return _matches(intent, live, owned) if owned else not intent


def _matches(wanted: object, live: object, owned: Json) -> bool:
    children = {name: fields for name, fields in owned.items() if name != "."}
    if not children:
        # It is owned as a whole. An empty map or list may have been left out on storing.
        return _same(wanted, live) or (live is None and wanted in ({}, []))
    if isinstance(wanted, Mapping) and isinstance(live, Mapping):
        return children.keys() == {f"f:{name}" for name in wanted} and all(
            _matches(value, live.get(name), children[f"f:{name}"]) for name, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(children):
        return all(_item_matches(name, fields, wanted, live) for name, fields in children.items())
    return False


def _item_matches(name: str, fields: Json, wanted: list[Any], live: list[Any]) -> bool:
    kind, _, text = name.partition(":")
    identity = json.loads(text)
    if kind == "v":
        return identity in wanted and identity in live
    if kind != "k":
        return False
    ours, theirs = (
        next((item for item in items if identity.items() <= item.items()), None)
        for items in (wanted, live)
    )
    return ours is not None and _matches(ours, theirs, fields)


def _same(wanted: object, live: object) -> bool:
    # As JSON, since Python holds 1 and True to be equal.
    return json.dumps(wanted, sort_keys=True) == json.dumps(live, sort_keys=True)
