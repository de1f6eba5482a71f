"""NodeLabelPolicies as a source. It keeps each one prepared, in step with the store.

The store's changes come through `affected`, which prepares the new version. It returns the Nodes
that the old or the new version matches, and those whose ledger may name the policy.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from capi_sync.api.cluster_api import DELETE_FOR_MOVE_ANNOTATION, Cluster
from capi_sync.api.core import Node
from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.objects import generation_of
from capi_sync.api.policy import FINALIZER, NodeLabelPolicy, Propagate
from capi_sync.decision.context import NodeContext, NodeKey
from capi_sync.decision.intent import Intent
from capi_sync.decision.inventory import Inventory
from capi_sync.decision.key_limit import refusal
from capi_sync.decision.keys import GATE, Key
from capi_sync.decision.ledger import may_name, read_ledger
from capi_sync.decision.node_plan import NodePlan, selectable_labels
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.decision.source import (
    Answer,
    History,
    Kind,
    LiveRead,
    Question,
    SelectedLabels,
    Sources,
)
from capi_sync.sources.policy.intents import policy_intent
from capi_sync.sources.policy.prepared import (
    GOING,
    EffectiveMode,
    Policy,
    PolicySet,
    effective_mode,
    policy_name,
    prepare,
)
from capi_sync.sources.policy.reading import offered_keys, provider_objects, unreadable_origin
from capi_sync.sources.policy.values.providers import TABLES, FoundObject, Providers
from capi_sync.sources.policy.wanted import Readers
from capi_sync.sources.settings import ConfiguredSource, FleetSettings

MAX_KEYS_READ = 100_000
"""How many keys of one Node's Machine, group and Cluster all policies may search to `propagate`."""
_MOST_VARIANTS = 64
_READS_TOO_MUCH = f"with the policies before it, `propagate` reads over {MAX_KEYS_READ:,} keys"


@dataclass(frozen=True, slots=True)
class _PolicyAnswer(Answer):
    mismatches: Mapping[Policy, str | None] = field(default_factory=dict)


def policies_of(plan: NodePlan) -> Mapping[Policy, str | None]:
    """Return those that select the Cluster or are in the ledger, each with any mismatch."""
    answer = plan.answer(_PolicyAnswer)
    return answer.mismatches if answer else {}


def intent_of(policy: Policy, question: Question, *, matched: bool) -> Intent:
    context, history = question.context, question.history
    born = context.node.metadata.creation_timestamp
    made = policy.object.metadata.creation_timestamp
    # A move or a restore makes the policy anew, so a Node that is still gated counts as newer.
    is_newer = context.gated or history.joined_after(policy.name)
    return policy_intent(
        policy,
        context,
        question.ledger,
        matched=matched,
        node_is_newer=is_newer or bool(born and made and born > made),
        registered=history.registered_taints,
        not_admitted=history.kept,
    )


def _may_want(policy: Policy, keys: Collection[Key]) -> set[Key]:
    """Return those of the keys that the policy could ask for, without reading any object."""
    spec, copied = policy.spec, policy.spec.propagate or Propagate()
    if policy.mode not in (EffectiveMode.ENFORCE, EffectiveMode.STARTING):
        return set()
    named = {*policy.fixed, *(Key("label", each.key) for each in spec.labels_from)}
    prefixes = {"label": copied.label_prefixes, "annotation": copied.annotation_prefixes}
    return {key for key in keys if key in named or key.name.startswith(prefixes.get(key.type, ()))}


class PolicySource(ConfiguredSource):
    defers_to_stock = True
    selectable = False
    has_status = True
    records_owner = True

    def __init__(self, settings: FleetSettings, inventory: Inventory) -> None:
        super().__init__(settings, inventory)
        self.policies = PolicySet()
        self.providers = Providers(settings)
        self.readers = Readers(inventory, self.policies, self.providers)
        self.writing = False
        """A manager that writes waits for a policy's finalizer, and for the cause of a deletion."""
        self.uninstalling: dict[str, bool] = {}
        """By UID, whether a deleted policy goes only because its CRD or its namespace does."""
        self._protected = ProtectedKeys(settings.allow_keys)
        self._variants: dict[object, tuple[PolicySet, object]] = {}
        self._itself = Sources([self])

    def kinds(self) -> list[Kind]:
        return [Kind(NodeLabelPolicy, optional=True, selector=self.settings.selector)]

    def affected(self, versions: Sequence[Object], _: ObjectKey | None) -> list[NodeKey]:
        name = policy_name(key := versions[0].key)
        old = self.policies.get(name)
        if (new := self._prepared(key, old)) is old:
            return []
        self._variants.clear()
        if new is None:
            self.policies.remove(name)
        else:
            self.policies.put(new)
        nodes = []
        for served, workload in self.inventory.workloads.items():
            if (cluster := self.inventory.cluster(served)) is None:
                continue
            reaching = [each for each in (new, old) if each and each.may_reach(cluster)]
            selecting = [each for each in reaching if not each.cluster_mismatch(cluster)]
            nodes += [
                NodeKey(served, node.metadata.name)
                for node in (workload.nodes if reaching else ())
                if may_name(node, name) or any(self._matches(p, cluster, node) for p in selecting)
            ]
        return sorted(nodes)  # So that batches go by name, whichever Node was written last.

    def selects_on(self, context: NodeContext, history: History) -> Collection[str]:
        policies = self.as_if(history.earlier)
        return policies.selecting(context.cluster).node_keys if policies else ()

    def as_if(self, earlier: Mapping[str, Object | None]) -> PolicySet:
        """Return the policies, with some as they were before an edit."""
        if not earlier:
            return self.policies
        versions = tuple((name, id(obj)) for name, obj in earlier.items())
        if versions not in self._variants:
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            found = PolicySet(self.policies)
            for name, obj in earlier.items():
                if isinstance(obj, NodeLabelPolicy):
                    found.put(prepare(obj, effective_mode(obj), self._protected, self.providers))
                elif new := found.get(name):  # As a dry run, it adds no key and takes none away.
                    found.put(replace(new, mode=EffectiveMode.DRY_RUN))
            self._variants[versions] = found, earlier  # Kept, so that no id is used again.
        return self._variants[versions][0]

    def wants(self, question: Question) -> Answer:
        context, ledger = question.context, question.ledger
        if not (policies := self.as_if(question.history.earlier)):
            return _PolicyAnswer()
        cluster, named = context.cluster, ledger.sources
        mismatches = policies.selecting(cluster).mismatches(context, question.labels)
        # If a Cluster served a local Node before, its absence is no reason to remove anything.
        if not (context.local and ledger.owner):
            mismatches = mismatches | {
                policy: mismatch
                for name in sorted(named)
                if (policy := policies.get(name))
                and policy.may_reach(cluster)
                and (mismatch := policy.cluster_mismatch(cluster))
            }
        intents, refused, left = [], {}, MAX_KEYS_READ
        offered = -1
        unkept: set[Key] | None = None
        for policy, mismatch in mismatches.items():
            if mismatch and policy.name not in named:
                continue
            if policy.spec.propagate and not mismatch and policy.mode not in GOING:
                offered = offered_keys(context) if offered < 0 else offered
                behind = provider_objects(policy, context).values()
                left -= offered + sum(
                    len(e.object.kept) for e in behind if isinstance(e, FoundObject)
                )
                if policy.reads and (why := unreadable_origin(policy, context)):
                    refused[policy.name] = why
                if left < 0:
                    refused[policy.name] = _READS_TOO_MUCH
                    unkept = set(ledger.claims) if unkept is None else unkept
                    unkept -= (wanted := _may_want(policy, unkept))
                    intents.append(refusal(policy.name, _READS_TOO_MUCH, ledger, wanted))
                    continue
            intents.append(intent_of(policy, question, matched=not mismatch))
        return _PolicyAnswer(intents, refused=refused, mismatches=mismatches)

    def confirm(self, question: Question, key: Key) -> Iterator[LiveRead]:
        context, settings = question.context, self.settings
        for namespace in {context.cluster.metadata.namespace, settings.system_namespace}:
            if settings.serves(namespace):
                yield LiveRead(NodeLabelPolicy, namespace)
        selecting = self.as_if(question.history.earlier).selecting(context.cluster)
        if key == GATE or selecting.depends_on_machine(key):
            yield from (
                LiveRead(type(obj), *obj.key) for obj in (context.machine, context.group) if obj
            )
            for policy in selecting:
                if (policy.reads or policy.lookups) and (key == GATE or _may_want(policy, [key])):
                    yield from self._behind(policy, context)

    def _behind(self, policy: Policy, context: NodeContext) -> Iterator[LiveRead]:
        for role in policy.reads:
            for model, found in self.providers.behind(role, context.machine):
                yield LiveRead(model, *found) if found else LiveRead(model)
        tables = None if TABLES in self.providers.failures else self.providers.listings.get(TABLES)
        for _, lookup in policy.lookups:
            table = ObjectKey(policy.object.metadata.namespace, lookup.config_map)
            if tables and tables.model and tables.store.get(table):
                yield LiveRead(tables.model, *table)

    def is_uninstalling(self, obj: NodeLabelPolicy) -> bool | None:
        """Return None while a manager has still to find out."""
        if DELETE_FOR_MOVE_ANNOTATION in obj.metadata.annotations:
            return True
        return self.uninstalling.get(obj.metadata.uid, None if self.writing else False)

    def undecided(self, policy: Policy) -> bool:
        """Whether its keys stay as they are only until something more is known."""
        obj = self.inventory.of(NodeLabelPolicy).get(policy.object.key) or policy.object
        unexplained = obj.metadata.deletion_timestamp and self.is_uninstalling(obj) is None
        moving = DELETE_FOR_MOVE_ANNOTATION in obj.metadata.annotations
        unparsable = obj.key in self.inventory.of(NodeLabelPolicy).quarantined
        return bool(policy.mode is EffectiveMode.STARTING or unexplained or moving or unparsable)

    def _prepared(self, key: ObjectKey, old: Policy | None) -> Policy | None:
        """Return `old` itself if nothing has changed that a decision reads."""
        store = self.inventory.of(NodeLabelPolicy)
        obj = store.get(key)
        if old and (obj is None or obj.metadata.uid != old.object.metadata.uid):
            self.uninstalling.pop(old.object.metadata.uid, None)
        if obj is None:
            return None
        mode = effective_mode(obj, uninstalling=self.is_uninstalling(obj))
        if key in store.quarantined:
            mode = EffectiveMode.PAUSED
        elif (
            mode is EffectiveMode.ENFORCE
            and self.writing
            and FINALIZER not in obj.metadata.finalizers
        ):
            mode = EffectiveMode.STARTING
        # After a restore, a generation can come round again with another spec.
        if old and (old.mode, old.version, old.spec) == (mode, generation_of(obj), obj.spec):
            return old
        return prepare(obj, mode, self._protected, self.providers)

    def _matches(self, policy: Policy, cluster: Cluster, node: Node) -> bool:
        labels = SelectedLabels()
        if selector := policy.spec.node_selector:
            names = [key for key, _, _ in selector.requirements if key in node.metadata.labels]
            if names:
                labels = selectable_labels(node, read_ledger(node), (), names, self._itself)
        machines = (
            self.inventory.machines_of(cluster.key, node) if policy.spec.machine_selector else []
        )
        workload = self.inventory.workloads[cluster.key]
        context = NodeContext(cluster, workload, node, next(iter(machines), None))
        return policy.node_mismatch(context, labels) is None
