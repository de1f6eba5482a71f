"""The record on each Node of which keys are ours, and for which source.

This is a stored format: see docs/stored-formats.md before changing it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from capi_sync.api.core import Node
from capi_sync.decision.evidence import EVIDENCE
from capi_sync.decision.keys import DOMAIN, Key, KeyType, applied_keys, value_on

VERSION = 1

# One annotation for each kind of request, so that it changes with the keys that it covers.
APPLIED = Key("annotation", f"{DOMAIN}/applied")
TAINTS = Key("annotation", f"{DOMAIN}/taints")
ONCE = Key("annotation", f"{DOMAIN}/once")
RESOURCES = Key("annotation", f"{DOMAIN}/resources")
ANNOTATIONS = (APPLIED, TAINTS, ONCE, RESOURCES)
BOOKKEEPING = frozenset({*ANNOTATIONS, *EVIDENCE})
"""Every annotation that capi-sync keeps for itself."""

UNKNOWN_SOURCE = "Unknown"
"""Holds the keys that `managedFields` shows to be ours when the ledger has lost them."""

_OWNERS = ("", "Secret", "Cluster", "MachinePool", "Machine")

_COVERS: dict[Key, tuple[KeyType, ...]] = {
    APPLIED: ("label", "annotation"),
    TAINTS: ("taint",),
    ONCE: ("label", "annotation", "taint"),
    RESOURCES: ("resource",),
}
_FIELDS = {f"{key_type}s": key_type for types in _COVERS.values() for key_type in types}

_to_json = json.JSONEncoder(separators=(",", ":")).encode

Entries = Mapping[str, frozenset[Key]]


@dataclass(frozen=True)
class Ledger:
    claims: Mapping[Key, str]
    """Each key that we keep right, and its source."""
    once: Entries
    """Each source that has initialised this Node, and the keys that it set."""
    owner: str = ""
    """The closest kind that the Node has belonged to: it tells a vanished owner from none."""
    damaged: tuple[Key, ...] = ()
    too_new: bool = False
    """A later release wrote it. Rewriting it would lose what that release recorded."""
    features: tuple[str, ...] = ()
    """The NodeFeatures that its feature keys rest on: it tells a vanished one from none."""
    adopted: frozenset[Key] = frozenset()
    """The claims that are not on the Node yet, since they come from nfd-master's record."""
    replaces: Mapping[Key, KeyType] = field(default_factory=dict)
    """The annotations of that record, each with what it lists. They go once the claims are in."""
    unset: Entries = field(default_factory=dict)
    """For the sources in `once`, the keys that admission kept from being set."""

    def keys_of(self, source: str) -> list[Key]:
        return list(self._by_source.get(source, ())) if self.claims else []

    @cached_property
    def _by_source(self) -> dict[str, list[Key]]:
        keys: dict[str, list[Key]] = {}
        for key, source in self.claims.items():
            keys.setdefault(source, []).append(key)
        return keys

    @property
    def sources(self) -> set[str]:
        return {*self.once, *self.claims.values()}


class _TooNew(Exception):
    pass


def read_ledger(node: Node) -> Ledger:
    claims: dict[Key, str] = {}
    once: Entries = {}
    unset: Entries = {}
    owner = ""
    damaged = []
    features: list[str] = []
    for annotation in ANNOTATIONS:
        if (text := value_on(node, annotation)) is None:
            continue
        try:
            entries, missed, recorded, inputs = _parse(text, annotation)
        except _TooNew:
            return Ledger({}, {}, too_new=True)
        except (ValueError, RecursionError):
            damaged.append(annotation)
            continue
        owner = closest_owner(owner, recorded)
        features += inputs
        if annotation == ONCE:
            once, unset = entries, {name: keys for name, keys in missed.items() if name in entries}
        else:
            claims.update((key, source) for source, keys in entries.items() for key in keys)
    for key in applied_keys(node).difference(claims, BOOKKEEPING):
        claims[key] = UNKNOWN_SOURCE
    rests_on = tuple(sorted(set(features))) if features else ()
    return Ledger(claims, once, owner, tuple(damaged), features=rests_on, unset=unset)


def closest_owner(*kinds: str) -> str:
    return max((kind for kind in kinds if kind in _OWNERS), key=_OWNERS.index, default="")


def may_name(node: Node, source: str) -> bool:
    """A quick test, without parsing, that is true of every Node whose ledger names `source`."""
    return any(source in (value_on(node, annotation) or "") for annotation in ANNOTATIONS)


def entries_of(claims: Mapping[Key, str], annotation: Key) -> dict[str, list[Key]]:
    """Return, by source, the claims that an annotation lists."""
    entries: dict[str, list[Key]] = {}
    for key, source in claims.items():
        if key.type in _COVERS[annotation]:
            entries.setdefault(source, []).append(key)
    return entries


def render(
    entries: Mapping[str, Iterable[Key]],
    owner: str = "",
    features: Sequence[str] = (),
    unset: Entries | None = None,
) -> str | None:
    if not entries:
        return None
    sources = _by_type(entries)
    document = {"version": VERSION, **({"owner": owner} if owner else {}), "sources": sources}
    if features:
        document["features"] = features
    if unset:
        document["unset"] = _by_type(unset)
    return _to_json(document)


def _by_type(entries: Mapping[str, Iterable[Key]]) -> dict[str, dict[str, list[str]]]:
    sources: dict[str, dict[str, list[str]]] = {}
    for source in sorted(entries):
        fields = sources[source] = {}
        for key in sorted(entries[source]):
            fields.setdefault(f"{key.type}s", []).append(key.name)
    return sources


def _parse(text: str, annotation: Key) -> tuple[Entries, Entries, str, list[str]]:
    document = _expect(json.loads(text), dict)
    version = _expect(document.get("version"), int)
    if version > VERSION:
        raise _TooNew
    if version != VERSION:
        raise ValueError("no such version")
    entries = _entries(document.get("sources"), annotation)
    unset = _entries(document.get("unset", {}), annotation)
    features = [_expect(name, str) for name in _expect(document.get("features", []), list)]
    return entries, unset, _expect(document.get("owner", ""), str), features


def _entries(sources: object, annotation: Key) -> Entries:
    entries = {}
    for source, fields in _expect(sources, dict).items():
        keys: set[Key] = set()
        for kind, names in _expect(fields, dict).items():
            if _FIELDS.get(kind) not in _COVERS[annotation]:
                raise ValueError("no such field")
            keys.update(Key(_FIELDS[kind], _expect(name, str)) for name in _expect(names, list))
        if not source or not keys.isdisjoint(ANNOTATIONS):
            raise ValueError("not written by us")
        entries[source] = frozenset(keys)
    return entries


def _expect(value: object, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}")
    return value
