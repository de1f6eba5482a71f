"""Sprig's functions on lists, and those that choose among values."""

from capi_sync.gotemplate.functions.function import Function, with_must
from capi_sync.gotemplate.functions.numbers import whole
from capi_sync.gotemplate.functions.values import check_length, identity, noun, printed
from capi_sync.gotemplate.steps import RuleError


def _texts(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [printed(each) for each in items if each is not None]


def _join(separator: str, value: object) -> str:
    texts = _texts(value)
    check_length(len(separator) * (len(texts) - 1))
    return separator.join(texts)


def _without(items: list[object], *unwanted: object) -> list[object]:
    keys = set(map(identity, unwanted))
    return [each for each in items if identity(each) not in keys]


def _has(wanted: object, items: object) -> bool:
    if not isinstance(items, list | None):
        raise RuleError(f"needs a list, not {noun(items)}")
    return identity(wanted) in map(identity, items or ())


def _slice(items: list[object], *bounds: object) -> list[object] | None:
    if not items:
        return None
    start = whole(bounds[0]) if bounds else 0
    end = whole(bounds[1]) if bounds[1:] else len(items)
    if not 0 <= start <= end <= len(items):
        raise RuleError(f"{start} to {end} is out of range")
    return items[start:end]


def _chunk(size: int, items: list[object]) -> list[list[object]]:
    if size < 1:
        raise RuleError(f"the size {size} is less than 1")
    return [items[at : at + size] for at in range(0, len(items), size)]


FUNCTIONS = {
    "list": Function(lambda *items: list(items), more=object),
    "tuple": Function(lambda *items: list(items), more=object),
    "concat": Function(lambda *lists: [each for items in lists for each in items], more=list),
    "join": Function(_join, (str, object)),
    "toString": Function(printed, (object,)),
    "toStrings": Function(_texts, (object,)),
    "sortAlpha": Function(lambda value: sorted(_texts(value)), (object,)),
    "default": Function(
        lambda fallback, *given: (given and given[0]) or fallback, (object,), object, shallow=True
    ),
    "empty": Function(lambda value: not value, (object,), shallow=True),
    "coalesce": Function(
        lambda *values: next(filter(None, values), None), more=object, shallow=True
    ),
    "all": Function(lambda *values: all(values), more=object, shallow=True),
    "any": Function(lambda *values: any(values), more=object, shallow=True),
    "ternary": Function(lambda yes, no, test: yes if test else no, (object, object, bool)),
    **with_must(
        {
            "first": Function(lambda items: items[0] if items else None, (list,), shallow=True),
            "last": Function(lambda items: items[-1] if items else None, (list,), shallow=True),
            "rest": Function(lambda items: items[1:], (list,)),
            "initial": Function(lambda items: items[:-1], (list,)),
            "reverse": Function(lambda items: items[::-1], (list,)),
            "append": Function(lambda items, item: [*items, item], (list, object)),
            "push": Function(lambda items, item: [*items, item], (list, object)),
            "prepend": Function(lambda items, item: [item, *items], (list, object)),
            "compact": Function(lambda items: list(filter(None, items)), (list,)),
            "uniq": Function(lambda items: list({identity(e): e for e in items}.values()), (list,)),
            "without": Function(_without, (list,), object),
            "has": Function(_has, (object, object)),
            "slice": Function(_slice, (list,), object),
            "chunk": Function(_chunk, (int, list)),
            # No function here changes a value, so a copy cannot be told from its original.
            "deepCopy": Function(lambda value: value, (object,)),
        }
    ),
}
