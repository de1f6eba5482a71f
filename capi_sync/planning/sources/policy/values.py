"""The keys and values that a policy wants on one Node."""

from collections.abc import Collection, Iterator, Mapping

from capi_sync.api.cluster_api import Cluster, ClusterApiObject, Machine, MachineGroup, TemplateMeta
from capi_sync.api.meta import ObjectMeta
from capi_sync.api.policy import Kind, LabelFrom, Propagate
from capi_sync.planning.context import NodeContext
from capi_sync.planning.intent import Keep, State, checked
from capi_sync.planning.keys import Key, value_on
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.sources.policy.prepared import Policy

Wants = dict[Key, str | Keep]


def wanted_by(policy: Policy, context: NodeContext, ledger: Ledger) -> Mapping[Key, str | Keep]:
    spec = policy.spec
    if not spec.propagate and not spec.labels_from:
        return policy.fixed
    computed: Wants = {}
    if spec.propagate:
        computed = _propagated(spec.propagate, context, ledger, set(ledger.keys_of(policy.name)))
    for label in spec.labels_from:
        computed[Key("label", label.key)] = _read(label, context, ledger)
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
    if _origin(kind, context, ledger) is not None:
        return False
    if kind == "Cluster":
        return True
    if kind == "Machine":
        return ledger.owner == "Machine"
    return context.names_group if context.machine else ledger.owner in ("Machine", "MachinePool")


def gone(kind: Kind) -> Keep:
    return Keep(State.STALE, f"the Node has no {kind}")


def _origin(kind: Kind, context: NodeContext, ledger: Ledger) -> ClusterApiObject | None:
    if kind == "Cluster":
        # The local cluster is no stand-in for a Cluster that served the Node before.
        return None if context.local and ledger.owner else context.cluster
    return context.machine if kind == "Machine" else context.group


def _propagated(
    propagate: Propagate, context: NodeContext, ledger: Ledger, claimed: Collection[Key]
) -> Wants:
    prefixes = {"label": propagate.label_prefixes, "annotation": propagate.annotation_prefixes}

    def chosen(key: Key) -> bool:
        return key.name.startswith(prefixes.get(key.type, ()))

    wants: Wants = {}
    keep: Keep | None = None
    withheld: set[Key] = set()
    passed_on: dict[Key, str] = {}
    for kind in propagate.from_:
        origin = _origin(kind, context, ledger)
        if vanished(kind, context, ledger):
            keep = keep or gone(kind)
        elif isinstance(origin, MachineGroup) and origin.holds_template:
            keep = keep or Keep(State.PAUSED, f"the {origin.resource.kind} is paused")
            # What the Machine has too was passed on before the pause.
            offered = set(_offered(context.machine))
            template = _keys_in(origin.spec.template.metadata)
            withheld = {key for key, value in template if (key, value) not in offered}
            if context.gated:
                # A new Node's gate must not lift without them. The Machine's value is the older.
                passed_on = {key: value for key, value in offered if key in withheld}
                withheld = set()
        for key, value in _offered(origin):
            if key in wants or key in withheld or not chosen(key):
                continue
            # The value on the Node may be that of an earlier object, which is vanished or paused.
            if keep and key in claimed and value_on(context.node, key) != value:
                wants[key] = keep
            else:
                wants[key] = checked(key, passed_on.get(key, value))
    if keep:
        wants = {key: keep for key in claimed if chosen(key)} | wants
    return wants


def _offered(origin: ClusterApiObject | None) -> Iterator[tuple[Key, str]]:
    if isinstance(origin, MachineGroup):
        yield from _keys_in(origin.spec.template.metadata)
    if origin is not None:
        yield from _keys_in(origin.metadata)


def _keys_in(metadata: TemplateMeta | ObjectMeta) -> Iterator[tuple[Key, str]]:
    yield from ((Key("label", name), value) for name, value in metadata.labels.items())
    yield from ((Key("annotation", name), value) for name, value in metadata.annotations.items())


def _read(label: LabelFrom, context: NodeContext, ledger: Ledger) -> str | Keep:
    origin = _origin(label.kind, context, ledger)
    if origin is None:
        return gone(label.kind)
    value = _field(origin, label.field_path)
    if value is None:
        return Keep(State.REJECTED, f"the {origin.resource.kind} has no {label.field_path}")
    return checked(Key("label", label.key), value)


def _field(origin: ClusterApiObject, path: str) -> str | None:
    metadata = origin.metadata
    field, _, key = path.removesuffix("']").partition("['")
    if key:
        return (metadata.labels if field == "metadata.labels" else metadata.annotations).get(key)
    fields = {"metadata.name": metadata.name, "metadata.namespace": metadata.namespace}
    if isinstance(origin, Machine):
        fields["spec.failureDomain"] = origin.spec.failure_domain
        fields["spec.version"] = origin.spec.version
    elif isinstance(origin, Cluster) and origin.spec.topology:
        fields["spec.topology.version"] = origin.spec.topology.version
    return fields.get(path) or None
