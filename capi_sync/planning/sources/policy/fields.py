"""One entry of `labelsFrom` on one Node: the field, its row in a table, the steps, the default."""

from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster, ClusterApiObject, Machine
from capi_sync.api.field_path import canonical
from capi_sync.api.policy import PROVIDER_KINDS, LabelFrom
from capi_sync.planning.context import NodeContext
from capi_sync.planning.intent import Keep, State, checked
from capi_sync.planning.keys import Key
from capi_sync.planning.ledger import Ledger
from capi_sync.planning.sources.policy.prepared import Policy
from capi_sync.planning.values.fields import STATUS
from capi_sync.planning.values.providers import table_name, table_problem
from capi_sync.planning.values.tables import TableError
from capi_sync.planning.values.transforms import transformed

_NO_NAME_YET = Keep(State.STALE, "the Node does not exist yet")


class Field(NamedTuple):
    kind: str
    where: object
    """The object's name."""
    text: str | None
    unreported: bool = False
    """It is a field of the status, and the object has none yet."""


class Value(NamedTuple):
    value: str | Keep
    field: Field | None = None
    line: int = 0
    """Of the table's row, if one matched."""
    is_default: bool = False


def gone(kind: str) -> Keep:
    return Keep(State.STALE, f"the Node has no {kind}")


def origin(kind: str, context: NodeContext, ledger: Ledger | None) -> ClusterApiObject | None:
    if kind == "Cluster":
        # The local cluster is no stand-in for a Cluster that served the Node before.
        return None if context.local and ledger and ledger.owner else context.cluster
    return context.machine if kind == "Machine" else context.group


def field_of(
    policy: Policy, label: LabelFrom, context: NodeContext, ledger: Ledger | None
) -> Field | Keep:
    kind, path, node = label.kind, label.field_path, context.node
    if kind in PROVIDER_KINDS:
        if refusal := policy.refused_paths.get(path):
            return Keep(State.REJECTED, refusal)
        found = policy.providers.find(kind, context.machine, policy.reads[kind])
        if isinstance(found, Keep):
            return found
        text = found.object.kept.get(canonical(path))
        if text is None and canonical(path) in found.object.kept:
            return Keep(State.REJECTED, f"{path} of {found} is a list or an object")
        unreported = path.startswith(STATUS) and STATUS not in found.object.kept
        return Field(found.kind, found.object.key, text, unreported)
    # The Node and the Machine of an autoscaler's hint have no name, and must not get the default.
    if not node.metadata.name and (kind == "Node" or (kind, path) == ("Machine", "metadata.name")):
        return _NO_NAME_YET
    if kind == "Node":
        text = node.metadata.name if path == "metadata.name" else node.spec.provider_id
        return Field(kind, node.metadata.name, text or None)
    if (obj := origin(kind, context, ledger)) is None:
        return gone(kind)
    return Field(obj.resource.kind, obj.key, _field(obj, path))


def value_of(policy: Policy, label: LabelFrom, context: NodeContext, ledger: Ledger) -> Value:
    if isinstance(field := field_of(policy, label, context, ledger), Keep):
        return Value(field)
    text, line, namespace = field.text, 0, policy.object.metadata.namespace
    had = context.node.metadata.labels.get(label.key)
    if field.unreported and Key("label", label.key) in ledger.claims and had != label.default:
        # So it is after a restore or a move, until the provider has looked at it again.
        return Value(Keep(State.STALE, f"the {field.kind} has no status yet"), field)
    missing = f"the {field.kind} has no {label.field_path}"
    if lookup := label.lookup:
        if isinstance(columns := policy.providers.columns(namespace, lookup), Keep):
            return Value(columns, field)
        if text and text.strip():
            try:
                cell = columns.find(text)
            except TableError as error:
                return Value(table_problem(namespace, lookup, error), field)
            lacks = f"no {lookup.take} on line {cell.line}" if cell else f"no row {text[:63]!r}"
            missing, line = f"{table_name(namespace, lookup)} has {lacks}", cell.line if cell else 0
            text = (cell.text or None) if cell else None
        else:
            text = None
    if not text and label.default is not None:
        return Value(label.default, field, line, is_default=True)
    if text is None:
        return Value(Keep(State.REJECTED, missing), field, line)
    result = transformed(text, label.transform)
    if text and not result:
        return Value(Keep(State.REJECTED, f"Sanitize leaves nothing of {text[:63]!r}"), field, line)
    return Value(checked(Key("label", label.key), result), field, line)


def provenance(policy: Policy, label: LabelFrom, value: Value) -> str:
    """Name the object, the path and the row."""
    if (field := value.field) is None:
        return ""
    words = f"from {label.field_path} of {field.kind} {field.where}"
    if label.lookup:
        row = f"line {value.line}" if value.line else "no row"
        words += f", by {row} of {table_name(policy.object.metadata.namespace, label.lookup)}"
    return f"{words}, so it gets the default" if value.is_default else words


def _field(obj: ClusterApiObject, path: str) -> str | None:
    metadata = obj.metadata
    field, _, key = path.removesuffix("']").partition("['")
    if key:
        return (metadata.labels if field == "metadata.labels" else metadata.annotations).get(key)
    fields = {"metadata.name": metadata.name, "metadata.namespace": metadata.namespace}
    if isinstance(obj, Machine):
        fields["spec.failureDomain"] = obj.spec.failure_domain
        fields["spec.version"] = obj.spec.version
    elif isinstance(obj, Cluster) and obj.spec.topology:
        fields["spec.topology.version"] = obj.spec.topology.version
    return fields.get(path) or None
