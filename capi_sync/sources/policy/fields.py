"""One entry of `labelsFrom` on one Node: the field, its row in a table, the steps, the default."""

from typing import NamedTuple

from capi_sync.api.cluster_api import Cluster, ClusterApiObject, Machine
from capi_sync.api.field_path import canonical
from capi_sync.api.policy import PROVIDER_KINDS, LabelFrom
from capi_sync.decision.context import NodeContext
from capi_sync.decision.intent import Keep, State, checked
from capi_sync.decision.keys import Key
from capi_sync.decision.ledger import Ledger
from capi_sync.sources.policy.prepared import Policy
from capi_sync.sources.policy.values.fields import STATUS, has_reported
from capi_sync.sources.policy.values.providers import table_name, table_problem
from capi_sync.sources.policy.values.tables import TableError
from capi_sync.sources.policy.values.transforms import TransformError, transformed, unfolded

_NO_NAME_YET = Keep(State.STALE, "the Node does not exist yet")
_UNSET = (None, "", "false", "0")
"""A provider in Go writes these for a field that it has not filled in."""


class Field(NamedTuple):
    kind: str
    where: object
    """The object's name."""
    text: str | None
    unreported: bool = False
    """It is a field of the status, which the provider may not have filled in yet."""


class Value(NamedTuple):
    value: str | Keep
    field: Field | None = None
    line: int = 0
    """Of the table's row, if one matched."""
    is_default: bool = False


HANDED_OVER = Keep(
    State.STALE,
    "another Cluster or Secret has taken the cluster over, and lacks what gave the Node this key",
)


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
        unreported = path.startswith(STATUS) and text in _UNSET and not has_reported(found.object)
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
    key, had = Key("label", label.key), context.node.metadata.labels.get(label.key)
    value = _from_field(policy, label, field, had, claimed=(claimed := key in ledger.claims))
    if field.unreported and claimed and isinstance(value.value, str) and value.value != had:
        why = f"the {field.kind} does not say yet that it is provisioned or ready"
        return Value(Keep(State.STALE, why), field)
    return value


def _from_field(
    policy: Policy, label: LabelFrom, field: Field, had: str | None, *, claimed: bool
) -> Value:
    text, line, namespace = field.text, 0, policy.object.metadata.namespace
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
            if cell is None and claimed and label.default not in (None, had):
                # The label may have come from a row that an export has lost.
                why = f"{missing}. Add the row, with an empty {lookup.take} for the default"
                return Value(Keep(State.REJECTED, why), field)
            text = (cell.text or None) if cell else None
        else:
            text = None
    if not text and label.default is not None:
        return Value(label.default, field, line, is_default=True)
    if text is None:
        return Value(Keep(State.REJECTED, missing), field, line)
    try:
        result = transformed(text, label.transform)
    except TransformError as error:
        return Value(Keep(State.REJECTED, str(error)), field, line)
    if claimed and result != had and had == unfolded(text, label.transform):
        # Earlier releases wrote such values, and Pods may select on them.
        why = (
            f"Sanitize gives {result!r}, and the Node has {had!r} from an earlier release. Once "
            "no Pod needs that, set the new value with kubectl label --overwrite"
        )
        return Value(Keep(State.REJECTED, why), field, line)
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
