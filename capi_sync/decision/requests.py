"""The fewest requests that carry out a decision, in a safe order.

Taints go on first and are lifted last, so a Node never attracts Pods while it is half done.
Each request moves its keys and their ledger entries together, so any of them may be the last.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from capi_sync.api.core import Node
from capi_sync.decision.decision import Decision
from capi_sync.decision.evidence import (
    DISRUPTED,
    EVIDENCE,
    VALUES,
    digest,
    parse_values,
    render_values,
)
from capi_sync.decision.intent import State
from capi_sync.decision.keys import (
    EVICTING,
    MANAGER,
    ONCE_MANAGER,
    Key,
    applied_keys,
    initialized_mark,
    other_writers,
    owners_of,
    release_mark,
    value_on,
)
from capi_sync.decision.ledger import APPLIED, ONCE, RESOURCES, TAINTS, render
from capi_sync.decision.outcome import Outcome

Values = Mapping[Key, str | None]


@dataclass(frozen=True, slots=True)
class Apply:
    owned: Mapping[Key, str]
    """Every label and annotation to own. The server deletes ours that are left out."""
    values: Values
    """What this changes: the same request as a patch, for a Node that refuses applies."""


@dataclass(frozen=True, slots=True)
class Patch:
    values: Values
    """None removes a key."""
    manager: str = MANAGER
    disown: frozenset[Key] = frozenset()
    """Keys that stay on the Node and pass to `capi-sync-once`, and release marks to add."""
    unmark: frozenset[Key] = frozenset()
    """The release marks to drop, since their keys are in the ledger again."""
    status: bool = False
    """It goes to the status subresource, which takes extended resources and annotations."""


def requests_for(decision: Decision) -> list[Apply | Patch]:
    node = decision.node
    once = _once(decision)
    # `prune` removes set-once keys like any others, and their ledger must outlast them.
    requests: list[Apply | Patch] = [] if decision.erases_evidence else [*once]

    taints_on, taints_off = _taints(decision)
    apply, last = _metadata(decision)
    if apply is None:
        taints_off = {**taints_on, **taints_off}
    else:
        requests += [Patch(taints_on), apply] if taints_on else [apply]
    replaced = {key: None for key, lists in decision.ledger.replaces.items() if lists != "resource"}
    marks, unmark = _release_marks(decision)
    values, disown = {**last.values, **taints_off, **replaced}, last.disown | marks
    if values or disown or unmark:
        requests.append(Patch(values, disown=disown, unmark=unmark))
    requests += once if decision.erases_evidence else []
    # It needs a permission of its own, and a refusal must not hold up the rest.
    if resources := _resources(decision):
        requests.append(Patch(resources, status=True))
    if not requests and decision.erases_evidence:
        erased = _differing(node, dict.fromkeys(EVIDENCE))
        return [Patch(erased)] if erased else []
    return _with_evidence(decision, requests) if requests else []


def _once(decision: Decision) -> list[Patch]:
    ledger, unset = decision.ledger, decision.unset
    if (decision.once, unset) == (ledger.once, ledger.unset) and ONCE not in ledger.damaged:
        return []
    keys = {each.key: each.new for each in decision.changes if each.state == State.ONCE}
    values = _differing(decision.node, {**keys, ONCE: render(decision.once, unset=unset)})
    return [Patch(values, ONCE_MANAGER)] if values else []


def _with_evidence(decision: Decision, requests: list[Apply | Patch]) -> list[Apply | Patch]:
    """Have each request leave the evidence true, since any of them may be the last."""
    node = decision.node
    stored = {key: value_on(node, key) for key in EVIDENCE}
    known = parse_values(stored[VALUES] or "") or {}
    digests, changing = {}, {}
    for each in filter(_has_digest, decision.outcomes):
        name = digest(*each.key)
        if each.changed:
            changing[each.key] = each
        if each.state == State.SYNCED and each.new is not None and not each.changed:
            digests[name] = digest(*each.key, each.new)
        elif name in known and each.old_claim and (each.new_claim or each.changed):
            digests[name] = known[name]

    result: list[Apply | Patch] = []
    for request in requests:
        for key in changing.keys() & request.values.keys():
            digests.pop(digest(*key), None)
            if changing[key].new_claim and (value := changing[key].new) is not None:
                digests[digest(*key)] = digest(*key, value)
        wanted = {VALUES: render_values(digests), DISRUPTED: stored[DISRUPTED]}
        if decision.record is None or not decision.disrupts.isdisjoint(request.values):
            wanted[DISRUPTED] = decision.record
        changes = {key: value for key, value in wanted.items() if value != stored[key]}
        if isinstance(request, Apply):
            # An apply deletes only what it owns alone, so it cannot promise a removal.
            changes = {key: value for key, value in changes.items() if value is not None}
            owned = {key: value for key, value in wanted.items() if value is not None}
            result.append(Apply({**request.owned, **owned}, {**request.values, **changes}))
        else:
            result.append(replace(request, values={**request.values, **changes}))
        stored |= changes
    return result


def _has_digest(outcome: Outcome) -> bool:
    return outcome.key.type != "annotation" and bool(outcome.old_claim or outcome.new_claim)


def _release_marks(decision: Decision) -> tuple[frozenset[Key], frozenset[Key]]:
    """Return the marks to add and those to drop."""
    node, left, claimed = decision.node, set[Key](), set[str]()
    forgotten = decision.ledger.once.keys() - decision.once.keys()
    for name in forgotten:
        left |= decision.ledger.once[name]
    for each in decision.outcomes:
        if each.key.type in ("taint", "resource"):
            if each.new is None or each.new_claim:
                left.discard(each.key)
            # A release has a reason only if the key is another writer's.
            elif each.state == State.RELEASED and not each.reason:
                left.add(each.key)
            # A resource enters the ledger in a later request, which may be refused.
            if each.new_claim and (each.old_claim or each.key.type == "taint"):
                claimed.add(release_mark(each.key).name.partition("=")[0])
    marks = {
        release_mark(key, value)
        for key in left
        if key.type in ("taint", "resource") and (value := value_on(node, key)) is not None
    }
    if decision.erases_evidence:
        # The policies outlive `prune`, and must not take the Node for a new one.
        marks.update(map(initialized_mark, forgotten))
    if not (marks or claimed):
        return frozenset(), frozenset()
    owned = (
        owner.annotations for owner in node.metadata.managed_fields if owner.manager == ONCE_MANAGER
    )
    spent = [name for names in owned for name in names if name.partition("=")[0] in claimed]
    return frozenset(marks), frozenset(Key("annotation", name) for name in spent)


def _resources(decision: Decision) -> Values:
    outcomes = [each for each in decision.outcomes if each.key.type == "resource"]
    replaced = [key for key, lists in decision.ledger.replaces.items() if lists == "resource"]
    if not outcomes and not replaced and value_on(decision.node, RESOURCES) is None:
        return {}
    claims = {each.key: each.new_claim for each in outcomes if each.new_claim}
    values = {each.key: each.new for each in outcomes} | dict.fromkeys(replaced)
    return _differing(decision.node, {**values, RESOURCES: decision.rendered(claims, RESOURCES)})


def _taints(decision: Decision) -> tuple[Values, Values]:
    node = decision.node
    taints = [each for each in decision.outcomes if each.key.type == "taint"]
    if not taints and value_on(node, TAINTS) is None:
        return {}, {}
    claims = {each.key: each.new_claim for each in taints if each.new_claim}
    leaving = {each.key: each.old_claim for each in taints if each.old_claim and not each.new_claim}
    final = decision.rendered(claims, TAINTS)

    on: dict[Key, str | None] = {
        each.key: each.new
        for each in taints
        if each.changed and (each.new_claim or (each.key, each.old) == (EVICTING, None))
    }
    listed = value_on(node, TAINTS)
    if on:
        on[TAINTS] = listed = decision.rendered(claims | leaving, TAINTS)
    off: dict[Key, str | None] = {
        each.key: None for each in taints if each.changed and each.new is None
    }
    if final != listed:
        off[TAINTS] = final
    return on, off


def _metadata(decision: Decision) -> tuple[Apply | None, Patch]:
    """Return the apply of the labels and annotations, and the patch that must follow it.

    An apply has one way to give a key up, which is to leave it out. The server then deletes the key
    if nobody else owns it, and keeps it otherwise. That is usually what we want, and then one apply
    does everything. If it is not, the keys that go are given up by a patch instead.
    """
    node = decision.node
    outcomes = [each for each in decision.outcomes if each.key.type in ("label", "annotation")]
    staying = {each.key: each.new_claim for each in outcomes if each.new_claim}
    leaving = [each for each in outcomes if each.old_claim and not each.new_claim]
    removed = dict.fromkeys(each.key for each in leaving if each.changed and each.new is None)
    ledger, applied = decision.rendered(staying, APPLIED), applied_keys(node)

    if _apply_can_give_up(decision, leaving, applied, keeps_ledger=ledger is not None):
        owned = _owned(decision, outcomes, staying, ledger, applied)
        values = _differing(node, {APPLIED: None, **removed, **owned})
        return Apply(owned, values) if values or leaving else None, Patch({})

    released = frozenset(each.key for each in leaving if each.key in applied).difference(removed)
    patch = Patch({**removed, APPLIED: ledger}, disown=released)
    if not any(each.changed for each in outcomes if each.new_claim):
        return None, patch
    # The apply comes first, so it must still own and list the keys that the patch will give up.
    listed = staying | {each.key: each.source for each in leaving}
    owned = _owned(decision, outcomes, listed, decision.rendered(listed, APPLIED), applied)
    values = _differing(node, {APPLIED: None, **owned})
    return Apply(owned, values) if values else None, patch


def _owned(
    decision: Decision,
    outcomes: list[Outcome],
    listed: Mapping[Key, str],
    ledger: str | None,
    applied: set[Key],
) -> dict[Key, str]:
    """Return the body of an apply: the keys that its ledger lists, and that ledger."""
    owned, adopted = {}, decision.ledger.adopted
    for each in outcomes:
        value = each.old if each.new is None else each.new
        # A key that merely stays is sent again only because leaving it out would delete it.
        sent = each.state == State.SYNCED or each.key in applied or each.key in adopted
        if sent and each.key in listed and value is not None:
            owned[each.key] = value
    return owned if ledger is None else owned | {APPLIED: ledger}


def _apply_can_give_up(
    decision: Decision, leaving: list[Outcome], applied: set[Key], *, keeps_ledger: bool
) -> bool:
    """Whether leaving out does the right thing to each key, and to the bookkeeping that goes."""
    node, going = decision.node, [] if keeps_ledger else [APPLIED]
    if leaving and not any(each.new_claim for each in filter(_has_digest, decision.outcomes)):
        going += EVIDENCE if decision.erases_evidence else [VALUES]
    present = (key for key in going if value_on(node, key) is not None)
    return all(_deleted_if_omitted(node, key) for key in present) and all(
        _omission_suffices(node, each, applied) for each in leaving
    )


def _omission_suffices(node: Node, outcome: Outcome, applied: set[Key]) -> bool:
    """Whether leaving a key out of the apply has the effect that the outcome asks for."""
    if outcome.old is None:
        return True
    if outcome.new is None:
        return _deleted_if_omitted(node, outcome.key)
    return outcome.key not in applied or bool(other_writers(node, outcome.key))


def _deleted_if_omitted(node: Node, key: Key) -> bool:
    if [(each.manager, each.applied) for each in owners_of(node, key)] != [(MANAGER, True)]:
        return False
    # When the last owned key of a map goes, the server deletes the map, unowned keys included.
    (ours,) = owners_of(node, key)
    field = f"{key.type}s"
    others = (getattr(owner, field) for owner in node.metadata.managed_fields if owner is not ours)
    return any(others) or getattr(ours, field).issuperset(getattr(node.metadata, field))


def _differing(node: Node, values: Values) -> dict[Key, str | None]:
    return {key: value for key, value in values.items() if value != value_on(node, key)}
