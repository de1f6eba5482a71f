"""A policy or a budget from a file, with the fields that other writers have added to its spec."""

from pydantic import ValidationError

from capi_sync.api.authors import Authors
from capi_sync.api.text import some
from capi_sync.disruption.rule import Guard
from capi_sync.operations.edits.merge import Merge

_MERGED_LISTS = {"taints": ("key", "effect"), "labelsFrom": ("key",)}


def with_others_fields(
    obj: Guard, live: Guard, authors: Authors, field_manager: str
) -> tuple[Guard, list[str]]:
    """Return the object as an apply would leave it, and warnings."""
    file = obj.spec.model_dump(mode="json", exclude_unset=True)
    before = live.spec.model_dump(mode="json", exclude_defaults=True)
    merge = Merge({"spec": file}, authors, field_manager, obj.metadata, live.metadata)
    name = f"{obj.resource.kind} {obj.key}"
    spec, warnings = merge.part("spec", before), []
    for field, keys in _MERGED_LISTS.items():
        given = [[item.get(key) for key in keys] for item in file.get(field) or ()]
        lacking = any([item[key] for key in keys] not in given for item in before.get(field, ()))
        if given and lacking and (others := authors.of(f"spec.{field}") - merge.writers):
            warnings.append(
                f"{name} has entries of spec.{field} from {some(sorted(others))}. The plan drops "
                "those that the file lacks, and a server-side apply would keep them"
            )
    if not merge.kept:
        return obj, warnings
    warning = f"{name} keeps {some(merge.kept)}, which its file lacks and another writer has set"
    try:
        obj = obj.model_copy(update={"spec": type(obj.spec).model_validate(spec)})
    except ValidationError:
        warning += ". The two do not fit together, so the plan leaves that out"
    return obj, [*warnings, warning]
