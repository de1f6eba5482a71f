"""What a policy asks of one Node, given its mode and whether it matches."""

from collections.abc import Mapping, Set

from capi_sync.api.core import Node
from capi_sync.decision.context import NodeContext
from capi_sync.decision.handover import handed_over
from capi_sync.decision.intent import Intent, Keep, State
from capi_sync.decision.keys import (
    GATE,
    OUR_MANAGERS,
    Key,
    KeyValue,
    initialized_mark,
    owned_by_us,
    release_mark,
    repels,
    value_on,
)
from capi_sync.decision.ledger import Ledger
from capi_sync.sources.policy.fields import HANDED_OVER, gone
from capi_sync.sources.policy.prepared import EffectiveMode, Policy
from capi_sync.sources.policy.reading import (
    awaits_report,
    defaulted,
    lacks_object,
    still_listing,
    vanished,
    wanted_by,
)

_PAUSED = Keep(State.PAUSED, "the policy is paused")
_DRY_RUN = Keep(State.PAUSED, "the policy is a dry run")
_STARTING = Keep(State.HELD, "the policy has no finalizer yet")
_LIFTED = Keep(State.ONCE, "not set, since it may have been lifted already")
_SET_ONCE = Keep(State.ONCE, "set when the Node was new")
_TOO_LATE = Keep(
    State.REJECTED, "admission kept it off the Node when that was new, and it is not set later"
)
# These edit the taints of every new Node, and lift none but their own. `manager` is Cluster API.
_BYSTANDERS = OUR_MANAGERS | {"kube-controller-manager", "cloud-controller-manager", "manager"}


def policy_intent(
    policy: Policy,
    context: NodeContext,
    ledger: Ledger,
    *,
    matched: bool,
    node_is_newer: bool,
    registered: Set[str] | None,
    not_admitted: Mapping[KeyValue, Keep],
) -> Intent:
    name, spec = policy.name, policy.spec
    claimed = ledger.keys_of(name)
    force, takes_over = spec.conflict_policy == "Force", spec.conflict_policy != "Report"
    match policy.mode:
        case EffectiveMode.ORPHAN:
            return Intent(name, releases=frozenset(claimed), forgets=True)
        case EffectiveMode.DELETE:
            return Intent(name, removes_shared=takes_over, forgets=True)
        case EffectiveMode.DRY_RUN:
            return Intent(name, dict.fromkeys(claimed, _DRY_RUN), yields=True)
        case EffectiveMode.PAUSED:
            once = dict.fromkeys(ledger.once.get(name, ()) if matched else (), _SET_ONCE)
            # A new Node's gate must not lift without the taints that are to keep Pods off it.
            owes = matched and context.gated and not policy.object.metadata.deletion_timestamp
            taints = dict.fromkeys(filter(repels, policy.fixed) if owes else (), _PAUSED)
            return Intent(name, taints | once | dict.fromkeys(claimed, _PAUSED))
        case EffectiveMode.STARTING:
            # It holds its place, or a loser's value would be written for a moment.
            wanted = wanted_by(policy, context, ledger) if matched else {}
            return Intent(name, dict.fromkeys([*wanted, *claimed], _STARTING))

    if not matched:
        if spec.machine_selector is not None and vanished("Machine", context, ledger):
            keep = gone("Machine")
        elif handed_over(context, ledger) and policy.cluster_mismatch(context.cluster):
            keep = HANDED_OVER
        else:
            return Intent(name, removes_shared=takes_over)
        once = dict.fromkeys(ledger.once.get(name, ()), _SET_ONCE)
        return Intent(name, once | dict.fromkeys(claimed, keep))

    indirect = bool(policy.reads or policy.lookups)
    # Pods must not land, and a key's one chance must not go, on a default that may be wrong.
    final = context.gated or spec.propagation != "Always"
    waits = indirect and (
        still_listing(policy, context) or (final and awaits_report(policy, context))
    )
    # The gate lifts without a missing object's keys, once a live read has shown it to be missing.
    lacking = indirect and final and lacks_object(policy, context)
    unsure = frozenset([GATE] if lacking else ())
    if spec.propagation == "Always":
        wants = wanted_by(policy, context, ledger)
        if indirect and any(wants[Key("label", e.key)] == e.default for e in spec.labels_from):
            unsure |= defaulted(policy, context, ledger).intersection(claimed)
        return Intent(
            name,
            wants,
            overwrites=force,
            adopts=takes_over,
            removes_shared=takes_over,
            waits=waits,
            unsure=unsure,
        )

    # Keys from a time when the policy was `Always` stay, like those that it set once.
    releases = frozenset(claimed)
    if name in ledger.once:
        owed = _still_to_set(policy, context, ledger, not_admitted)
        done = dict.fromkeys(ledger.once[name], _SET_ONCE)
        return Intent(name, done | owed, releases, overwrites=force, once=bool(owed))
    if not node_is_newer or claimed or _awaits_owner(policy, context):
        kept: dict[Key, str | Keep] = dict.fromkeys(claimed, _SET_ONCE)
        return Intent(name, kept, releases, once=bool(claimed) and node_is_newer)
    if waits or lacking:  # There is one chance to set the keys.
        return Intent(name, waits=waits, unsure=unsure)
    if owned_by_us(context.node, initialized_mark(name)):
        # `prune` took the entry. It is written again, and no key is.
        keys = (
            key for key in wanted_by(policy, context, ledger) if not _foreign(key, context.node)
        )
        return Intent(name, dict.fromkeys(keys, _SET_ONCE), once=True)
    wants = {
        key: _LIFTED if _maybe_lifted(key, context.node, registered) else value
        for key, value in wanted_by(policy, context, ledger).items()
    }
    unsure |= defaulted(policy, context, ledger) if indirect else set()
    return Intent(name, wants, overwrites=force, once=True, unsure=unsure)


def _still_to_set(
    policy: Policy, context: NodeContext, ledger: Ledger, not_admitted: Mapping[KeyValue, Keep]
) -> dict[Key, str | Keep]:
    """Return the keys of a policy that has initialised the Node, but that could not be set."""
    unset = ledger.unset.get(policy.name, ())
    owed: dict[Key, str | Keep] = {}
    for key, value in wanted_by(policy, context, ledger).items() if unset or not_admitted else ():
        if key in unset:
            # Whatever lifts a startup taint may have had its turn, so it would stay for good. But
            # a gate waits for the taint, and would stay for good without it.
            late = key.type == "taint" and value_on(context.node, key) is None and not context.gated
            owed[key] = _TOO_LATE if late else value
        elif key in ledger.once[policy.name] and isinstance(value, str):
            # The entry went in with the key, and only the reply showed that the key had not.
            keep = not_admitted.get((key, value))
            if keep and keep.state == State.CONTESTED:
                owed[key] = value
    return owed


def _foreign(key: Key, node: Node) -> bool:
    if (value := value_on(node, key)) is None:
        return False
    return not owned_by_us(node, release_mark(key, value) if key.type == "taint" else key)


def _awaits_owner(policy: Policy, context: NodeContext) -> bool:
    """There is one chance to set the keys, so it waits for the objects that they come from."""
    spec = policy.spec
    kinds = set[str](label.kind for label in spec.labels_from).union(
        spec.propagate.from_ if spec.propagate else ()
    )
    # The Machine may yet bring a label that the nodeSelector excludes.
    selects = context.gated and spec.node_selector is not None
    return not context.placed and (selects or bool(kinds - {"Cluster", "Node"}))


def _maybe_lifted(key: Key, node: Node, registered: Set[str] | None) -> bool:
    """Whether a set-once taint may have been lifted already, so that setting it would be for good.

    `registered` holds the taints with which the Node was seen to join, if it was seen.
    """
    if key.type != "taint" or value_on(node, key) is not None:
        return False
    if registered is not None:
        return key.name in registered
    # A Node joins with `not-ready`. Once that is gone too, whatever lifts ours has had its turn.
    return not node.spec.taints or any(
        owner.taints_only and owner.manager not in _BYSTANDERS
        for owner in node.metadata.managed_fields
    )
