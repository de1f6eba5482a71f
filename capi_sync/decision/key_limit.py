"""How many keys one decision takes on, so that no object can make it slow.

The ledger has no room for more anyway. An object that is past a limit is refused whole, and the
keys that it has on the Node stay.
"""

from collections.abc import Iterable
from dataclasses import replace

from capi_sync.api.core import Node, NodeSpec
from capi_sync.api.syntax import MAX_ANNOTATION_BYTES
from capi_sync.decision.intent import Intent, Keep, Problem, State
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import Ledger
from capi_sync.decision.source import Answer

MAX_OBJECT_KEYS = 5000
MAX_SOURCE_KEYS = 10_000
"""For all the objects of one source together, such as every policy that matches a Node."""
MAX_NODE_KEYS = 20_000
MAX_FIELD_MANAGERS = 100


def too_many_keys(keys: int) -> str:
    return f"it asks for {keys:,} keys, and the limit is {MAX_OBJECT_KEYS:,}"


def within_key_limit(answer: Answer, ledger: Ledger) -> Answer:
    if not answer.intents or sum(len(each.wants) for each in answer.intents) <= MAX_OBJECT_KEYS:
        return answer
    intents, refused, left = [], dict(answer.refused), MAX_SOURCE_KEYS
    for each in answer.intents:
        if (keys := len(each.wants)) <= min(left, MAX_OBJECT_KEYS):
            left -= keys
            intents.append(each)
            continue
        crowded = f"with those that come before it, it asks for over {MAX_SOURCE_KEYS:,} keys"
        refused[each.name] = too_many_keys(keys) if keys > MAX_OBJECT_KEYS else crowded
        intents.append(refusal(each.name, refused[each.name], ledger, each.wants))
    return replace(answer, intents=intents, refused=refused)


def refusal(name: str, why: str, ledger: Ledger, wanted: Iterable[Key] = ()) -> Intent:
    """A wanted key stays too, since it may be passing to this object from another."""
    keys = [*ledger.keys_of(name), *(key for key in wanted if key in ledger.claims)]
    return Intent(name, dict.fromkeys(keys, Keep(State.REJECTED, why)))


def refusals(answer: Answer) -> list[Problem]:
    return [Problem("InvalidValue", f"{name}: {why}", name) for name, why in answer.refused.items()]


def too_large(node: Node) -> str | None:
    """Return why a Node is not decided at all."""
    metadata = node.metadata
    keys = len(metadata.labels) + len(metadata.annotations) + len(node.spec.taints)
    owned = sum(len(each.labels) + len(each.annotations) for each in metadata.managed_fields)
    if max(keys, owned) > MAX_NODE_KEYS:
        return f"it has more than {MAX_NODE_KEYS:,} labels, annotations and taints"
    if len(metadata.managed_fields) > MAX_FIELD_MANAGERS:
        return f"more than {MAX_FIELD_MANAGERS} field managers own its keys"
    if sum(map(len, metadata.annotations.values())) > MAX_ANNOTATION_BYTES:
        return f"its annotations are larger than {MAX_ANNOTATION_BYTES // 1024} KiB"
    return None


def without_keys(node: Node) -> Node:
    empty: dict[str, object] = {"labels": {}, "annotations": {}, "managed_fields": ()}
    spec = NodeSpec(provider_id=node.spec.provider_id)
    return node.model_copy(
        update={"metadata": node.metadata.model_copy(update=empty), "spec": spec}
    )
