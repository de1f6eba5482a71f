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
    others = []
    for entry in live["metadata"].get("managedFields") or ():
        identity = entry.get("manager"), entry.get("operation"), entry.get("subresource", "")
        if identity == (manager, "Apply", subresource):
            owned = entry.get("fieldsV1", {})
        else:
            others.append(entry.get("fieldsV1", {}))
    return _matches(intent, live, owned, others) if owned else not intent


def _matches(wanted: object, live: object, owned: Json, others: list[Json]) -> bool:
    children = {name: fields for name, fields in owned.items() if name != "."}
    if not children:
        # It is owned as a whole. An empty map or list may have been left out on storing.
        return _same(wanted, live) or (wanted in ({}, []) and (live is None or _shared(others)))
    if isinstance(wanted, Mapping) and isinstance(live, Mapping):
        return children.keys() <= {f"f:{name}" for name in wanted} and all(
            _field_matches(
                value, live.get(name), children.get(f"f:{name}"), _in(others, f"f:{name}")
            )
            for name, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(children):
        return all(
            _item_matches(name, fields, wanted, live, _in(others, name))
            for name, fields in children.items()
        )
    return False


def _field_matches(wanted: object, live: object, owned: Json | None, others: list[Json]) -> bool:
    if owned is not None:
        return _matches(wanted, live, owned, others)
    # Nobody owns an empty list whose items are merged, such as the conditions.
    return wanted == [] and (live == [] or _shared(others))


def _in(owners: list[Json], name: str) -> list[Json]:
    return [each[name] for each in owners if name in each]


def _shared(others: list[Json]) -> bool:
    """Whether other managers own entries of a map or list, which an apply leaves alone."""
    return any(name != "." for each in others for name in each)


def _item_matches(
    name: str, fields: Json, wanted: list[Any], live: list[Any], others: list[Json]
) -> bool:
    kind, _, text = name.partition(":")
    identity = json.loads(text)
    if kind == "v":
        return identity in wanted and identity in live
    if kind != "k":
        return False
    # A key that we do not own, such as a port's protocol, was filled in by the server.
    given = {key: value for key, value in identity.items() if f"f:{key}" in fields} or identity
    ours = next((item for item in wanted if given.items() <= item.items()), None)
    theirs = next((item for item in live if identity.items() <= item.items()), None)
    return ours is not None and _matches(ours, theirs, fields, others)


def _same(wanted: object, live: object) -> bool:
    # As JSON, since Python holds 1 and True to be equal.
    return json.dumps(wanted, sort_keys=True) == json.dumps(live, sort_keys=True)
