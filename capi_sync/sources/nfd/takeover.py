"""Reading nfd-master's own record of what it wrote to a Node into our ledger."""

from dataclasses import replace

from capi_sync.api.core import Node
from capi_sync.api.nfd import DOMAIN
from capi_sync.decision.keys import Key, KeyType, other_writers, value_on
from capi_sync.decision.ledger import BOOKKEEPING, Ledger
from capi_sync.sources.nfd.filtering import DEFAULT_DOMAIN
from capi_sync.sources.nfd.names import NFD_MASTER

TRACKING: dict[KeyType, Key] = {
    "label": Key("annotation", f"{DOMAIN}/feature-labels"),
    "annotation": Key("annotation", f"{DOMAIN}/feature-annotations"),
    "taint": Key("annotation", f"{DOMAIN}/taints"),
    "resource": Key("annotation", f"{DOMAIN}/extended-resources"),
}


def tracking_on(node: Node) -> dict[KeyType, str]:
    found = {key_type: value_on(node, annotation) for key_type, annotation in TRACKING.items()}
    return {key_type: text for key_type, text in found.items() if text is not None}


def taken_over(node: Node, ledger: Ledger) -> Ledger:
    if ledger.replaces or not (tracking := tracking_on(node)):
        return ledger
    adopted = set()
    for key_type, text in tracking.items():
        master = {NFD_MASTER, *other_writers(node, TRACKING[key_type])}
        for key in filter(None, (_key(node, key_type, item) for item in text.split(","))):
            # A value that someone has overwritten since is theirs.
            if key_type == "taint" or master.issuperset(other_writers(node, key)):
                adopted.add(key)
    adopted.difference_update(ledger.claims, BOOKKEEPING, TRACKING.values())
    return replace(
        ledger,
        claims={**dict.fromkeys(adopted, NFD_MASTER), **ledger.claims},
        adopted=frozenset(adopted),
        replaces={TRACKING[key_type]: key_type for key_type in tracking},
    )


def _key(node: Node, key_type: KeyType, item: str) -> Key | None:
    if key_type == "taint":
        pair, _, effect = item.rpartition(":")
        name = f"{pair.partition('=')[0]}:{effect}"
    else:
        name = item if "/" in item else f"{DEFAULT_DOMAIN}/{item}"
    key = Key(key_type, name)
    return None if value_on(node, key) is None else key
