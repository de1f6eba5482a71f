"""The keys and values that a policy wants on one Node."""

from collections.abc import Iterator, Mapping

from capi_sync.api.cluster_api import ClusterApiObject, MachineGroup, TemplateMeta
from capi_sync.api.meta import ObjectMeta
from capi_sync.api.policy import PROVIDER_KINDS, Kind, Propagate
from capi_sync.decision.context import NodeContext
from capi_sync.decision.handover import handed_over
from capi_sync.decision.intent import Keep, State, checked
from capi_sync.decision.keys import Key, value_on
from capi_sync.decision.ledger import Ledger
from capi_sync.decision.tracking import is_tracking
from capi_sync.sources.policy.fields import HANDED_OVER, Field, field_of, gone, origin, value_of
from capi_sync.sources.policy.prepared import Policy
from capi_sync.sources.policy.values.fields import ANNOTATIONS, LABELS
from capi_sync.sources.policy.values.paths import AllowedPaths
from capi_sync.sources.policy.values.providers import NO_HOSTS, TABLES, FoundObject

Wants = dict[Key, str | Keep]

_TRACKING = Keep(
    State.STALE,
    "a deployment tool tracks its objects by this key, so no prefix copies it. "
    "Remove it from the Node, or name it in labelsFrom",
)


def wanted_by(policy: Policy, context: NodeContext, ledger: Ledger) -> Mapping[Key, str | Keep]:
    spec = policy.spec
    if not spec.propagate and not spec.labels_from:
        return policy.fixed
    computed: Wants = {}
    if spec.propagate:
        computed = _propagated(policy, spec.propagate, context, ledger)
    for label in spec.labels_from:
        computed[Key("label", label.key)] = value_of(policy, label, context, ledger).value
    for key in computed:
        if refusal := policy.protected.refusal(key):
            computed[key] = Keep(State.REJECTED, refusal)
    return {**computed, **policy.fixed}


def offered_keys(context: NodeContext) -> int:
    """Return how many keys a policy with `propagate` has to look at."""
    objects = filter(None, (context.cluster, context.machine, context.group))
    maps: list[TemplateMeta | ObjectMeta] = [each.metadata for each in objects]
    maps += [context.group.spec.template.metadata] if context.group else []
    return sum(len(each.labels) + len(each.annotations) for each in maps)


def vanished(kind: Kind, context: NodeContext, ledger: Ledger) -> bool:
    """Whether the Node has had such an object and lacks it now, so that it may come back."""
    if origin(kind, context, ledger) is not None:
        return False
    if kind == "Cluster":
        return True
    if context.machine is None and handed_over(context, ledger) and not context.cluster.from_secret:
        return True  # The ledger still names the Secret, so it cannot tell.
    if kind == "Machine":
        return ledger.owner == "Machine"
    return context.names_group if context.machine else ledger.owner in ("Machine", "MachinePool")


def provider_objects(policy: Policy, context: NodeContext) -> dict[str, FoundObject | Keep]:
    """Return, by `kind`, the provider's objects that the policy reads for this Node."""
    find = policy.providers.find
    return {kind: find(kind, context.machine, fields) for kind, fields in policy.reads.items()}


def still_listing(policy: Policy, context: NodeContext) -> bool:
    found: list[object] = [*provider_objects(policy, context).values()]
    found += [policy.providers.listing(TABLES)] if policy.lookups else []
    return any(isinstance(each, Keep) and each.state == State.HELD for each in found)


def lacks_object(policy: Policy, context: NodeContext) -> bool:
    """Whether the Node's Machine leads to a provider's object that is not there."""
    found = provider_objects(policy, context).values() if context.machine else ()
    return any(isinstance(e, Keep) and e.state == State.STALE and e is not NO_HOSTS for e in found)


def awaits_report(policy: Policy, context: NodeContext) -> bool:
    """Whether a field of the infrastructure machine's status may be still to come.

    Hosts are left out, since no contract makes them ever say that they are ready.
    """
    labels = (each for each in policy.spec.labels_from if each.kind == "InfrastructureMachine")
    fields = (field_of(policy, label, context, None) for label in labels)
    return any(isinstance(each, Field) and each.unreported for each in fields)


def defaulted(policy: Policy, context: NodeContext, ledger: Ledger) -> set[Key]:
    """Return the labels that get their default for want of a provider's field or of a row."""
    return {
        Key("label", label.key)
        for label in policy.spec.labels_from
        if label.default is not None and (label.lookup or label.kind in PROVIDER_KINDS)
        if value_of(policy, label, context, ledger).is_default
    }


def unreadable_origin(policy: Policy, context: NodeContext) -> str:
    """Say why `propagate` cannot read a kind. It may have no key yet by which to report that."""
    copied = policy.spec.propagate.from_ if policy.spec.propagate else ()
    for kind, found in provider_objects(policy, context).items():
        if kind in copied and isinstance(found, Keep) and found.state == State.REJECTED:
            return found.reason
    return ""


def _without(keep: Keep, propagate: Propagate, context: NodeContext, ledger: Ledger) -> Keep | None:
    """Return what becomes of the keys for want of a provider's object, if it may come back."""
    if context.machine is None and keep.state == State.STALE:
        return keep if vanished("Machine", context, ledger) else None
    # On a provider without hosts, the keys of the other kinds must still be able to go.
    return None if keep is NO_HOSTS and propagate.from_[1:] else keep


def _propagated(
    policy: Policy, propagate: Propagate, context: NodeContext, ledger: Ledger
) -> Wants:
    claimed, behind = set(ledger.keys_of(policy.name)), provider_objects(policy, context)
    prefixes = {"label": propagate.label_prefixes, "annotation": propagate.annotation_prefixes}

    def chosen(key: Key) -> bool:
        return key.name.startswith(prefixes.get(key.type, ()))

    wants: Wants = {}
    keep: Keep | None = None
    withheld: set[Key] = set()
    passed_on: dict[Key, str] = {}
    for kind in propagate.from_:
        source = None if kind in PROVIDER_KINDS else origin(kind, context, ledger)
        given = _offered(source)
        if isinstance(found := behind.get(kind), FoundObject):
            given = _kept_keys(found, policy.providers.allowed)
        elif found is not None:
            keep = keep or _without(found, propagate, context, ledger)
            if found.state == State.HELD:
                break  # A later kind's value would be written for a moment.
        elif kind not in PROVIDER_KINDS and vanished(kind, context, ledger):
            keep = keep or gone(kind)
        elif isinstance(source, MachineGroup) and source.paused:
            keep = keep or Keep(State.PAUSED, f"the {source.resource.kind} is paused")
            # What the Machine has too was passed on before the pause.
            offered = set(_offered(context.machine))
            template = _keys_in(source.spec.template.metadata)
            withheld = {key for key, value in template if (key, value) not in offered}
            if context.gated:
                # A new Node's gate must not lift without them. The Machine's value is the older.
                passed_on = {key: value for key, value in offered if key in withheld}
                withheld = set()
        for key, value in given:
            if key in wants or key in withheld or not chosen(key):
                continue
            if is_tracking(key.name):
                # An earlier release may have copied it, and Pods may select on it.
                if key in claimed and value_on(context.node, key) is not None:
                    wants[key] = _TRACKING
                continue
            # The value on the Node may be that of an earlier object, which is vanished or paused.
            if keep and key in claimed and value_on(context.node, key) != value:
                wants[key] = keep
            else:
                wants[key] = checked(key, passed_on.get(key, value))
    if keep is None and "Cluster" in propagate.from_ and handed_over(context, ledger):
        keep = HANDED_OVER
    if keep:
        wants = {key: keep for key in claimed if chosen(key)} | wants
    return wants


def _offered(obj: ClusterApiObject | None) -> Iterator[tuple[Key, str]]:
    if isinstance(obj, MachineGroup):
        yield from _keys_in(obj.spec.template.metadata)
    if obj is not None:
        yield from _keys_in(obj.metadata)


def _keys_in(metadata: TemplateMeta | ObjectMeta) -> Iterator[tuple[Key, str]]:
    yield from ((Key("label", name), value) for name, value in metadata.labels.items())
    yield from ((Key("annotation", name), value) for name, value in metadata.annotations.items())


def _kept_keys(found: FoundObject, allowed: AllowedPaths) -> Iterator[tuple[Key, str]]:
    """An annotation may be kept for the link to the host, and is not the policy's to copy."""
    for path, value in found.object.kept.items():
        if value is not None and path.startswith(LABELS):
            yield Key("label", path[len(LABELS) : -2]), value
        elif value is not None and path.startswith(ANNOTATIONS) and allowed.admits(path):
            yield Key("annotation", path[len(ANNOTATIONS) : -2]), value
