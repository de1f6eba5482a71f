"""After `undo`, makes the fields that it put back the concern of whoever applied the edit.

An apply removes a field only if the same tool applied it last time. So a field that stayed ours, or
became nobody's, would stay on the policy for good, even though Git no longer has it.
"""

import json
from contextlib import suppress
from typing import Any

from capi_sync.api.authors import LAST_APPLIED, latest
from capi_sync.decision.bodies import Json
from capi_sync.decision.keys import MANAGER

UNDO_MANAGER = f"{MANAGER}-undo"
_OURS = MANAGER, UNDO_MANAGER


def handing_back(before: Json, after: Json) -> Json:
    """Return the patch for the policy's metadata. `before` is empty if there was no policy."""
    metadata, restored = after["metadata"], dict[str, Any]()
    entries = metadata.get("managedFields", [])
    for fields in (each["fieldsV1"] for each in _of_spec(after) if each["manager"] in _OURS):
        restored = _merged(restored, fields["f:spec"])
        fields["f:spec"] = {}  # That still says who made the edit.
        fields.get("f:metadata", {}).pop("f:labels", None)
    patch = {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}

    if (editor := latest([e for e in _of_spec(before) if e["manager"] not in _OURS])) is None:
        return patch
    if editor["operation"] == "Apply":
        # A policy that was made anew has the same spec, of which the editor may own only a part.
        if before["metadata"]["uid"] == metadata["uid"]:
            editor = _merged(editor, {"fieldsV1": {"f:spec": restored}})
        patch["managedFields"] = [*(e for e in entries if _who(e) != _who(editor)), editor]
    elif f"f:{LAST_APPLIED}" in editor["fieldsV1"].get("f:metadata", {}).get("f:annotations", ()):
        with suppress(KeyError, ValueError):  # kubectl could make nothing of it either.
            applied = json.loads(metadata["annotations"][LAST_APPLIED])
            applied = _merged(applied, {"spec": _added(before["spec"], after["spec"])})
            patch["annotations"] = {LAST_APPLIED: json.dumps(applied)}
    return patch


def _of_spec(obj: Json) -> list[Json]:
    entries = obj.get("metadata", {}).get("managedFields", ())
    return [each for each in entries if "f:spec" in each.get("fieldsV1", ())]


def _who(entry: Json) -> tuple[object, ...]:
    return entry["manager"], entry["operation"], entry.get("subresource")


def _merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {name: _merged(first.get(name), each) for name, each in second.items()}


def _added(old: Json, new: Json) -> Json:
    found = {name: each for name, each in new.items() if name not in old}
    for name in old.keys() & new.keys():
        maps = isinstance(old[name], dict) and isinstance(new[name], dict)
        if maps and (inner := _added(old[name], new[name])):
            found[name] = inner
    return found
