"""What a source of keys is.

A source answers four questions: which kinds it reads, which Nodes a changed object affects, what it
wants on a Node, and which live reads show that it does not want a key. It does no I/O. The manager
feeds it from watches and the commands from lists, so `run`, `plan`, `explain` and `prune` need
nothing more than its line in `sources/order.py`.

Only `kinds` and `wants` must be written. The other two have defaults that are right but slow.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from capi_sync.api.meta import Object, ObjectKey
from capi_sync.api.store import Store
from capi_sync.decision.context import NodeContext, NodeKey, Workload
from capi_sync.decision.intent import Intent, Keep, Problem, State, split_source_name
from capi_sync.decision.inventory import Inventory
from capi_sync.decision.keys import Key, KeyValue
from capi_sync.decision.ledger import Ledger

UNREADABLE = "Unreadable"
"""Ends the reason of a cluster's problem if a source's objects could not be read."""


class Kind(NamedTuple):
    """A kind to list and watch. Sources that name the same model share the first one's cache."""

    model: type[Object]
    in_workload: bool = False
    """It is read in each workload cluster, and not in the management cluster."""
    optional: bool = False
    selector: str = ""
    page_size: int = 500


class LiveRead(NamedTuple):
    """One object to read from the server or, without a name, all those in a namespace."""

    model: type[Object]
    namespace: str = ""
    name: str = ""


@dataclass(frozen=True, slots=True)
class History:
    """What only a running manager can know about a Node."""

    contested: Collection[KeyValue] = ()
    """The keys, each with our value, that are not to be repaired for now."""
    joined_after: Callable[[str], bool] = lambda _: False
    """Whether it saw the Node join after this policy was made. That beats whole-second clocks."""
    registered_taints: Set[str] | None = None
    """The taints with which it saw the Node join."""
    missing_for: Callable[[str], float] | None = None
    """For how many seconds it has missed the object of this name."""
    kept: Mapping[KeyValue, Keep] = field(default_factory=dict)
    """The changes that are not to be made for now."""
    earlier: Mapping[str, Object | None] = field(default_factory=dict)
    """By name, what to decide by in place of an object whose edit is held. None if it is new."""


NO_HISTORY = History()


class SelectedLabels(NamedTuple):
    """The labels named by `selects_on`, as a decision leaves them."""

    visible: Mapping[str, str] = {}
    hidden: Mapping[str, str] = {}
    """Those that only a policy has written. They can exclude a Node, but never select one, or two
    policies could keep each other's keys on it for ever."""

    @property
    def all(self) -> Mapping[str, str]:
        return {**self.visible, **self.hidden} if self.hidden else self.visible


class Question(NamedTuple):
    context: NodeContext
    ledger: Ledger
    history: History
    labels: SelectedLabels


@dataclass(frozen=True, slots=True)
class Answer:
    intents: Sequence[Intent] = ()
    """Winners first. Keys that the ledger lists under any other name stay, as stale."""
    problems: Sequence[Problem] = ()
    rests_on: tuple[str, ...] | None = None
    """The objects that its keys rest on, so that their absence is noticed after a restart."""
    expires_in: float | None = None
    """The seconds after which the answer changes even if no object does."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """By name, why an object is past a limit. Its intent only keeps the keys that it has."""


class Source(ABC):
    mirrors_stock: ClassVar[bool] = False
    """Stock Cluster API may write the same keys from the same objects."""
    defers_to_stock: ClassVar[bool] = False
    """It never takes or removes a key that stock Cluster API lists as its own."""
    selectable: ClassVar[bool] = True
    """A policy's nodeSelector sees its labels."""
    has_status: ClassVar[bool] = False
    """Its objects' status names their problems, so these need no Event."""
    records_owner: ClassVar[bool] = False
    """A ledger that names it also says what the Node belonged to."""
    records_features: ClassVar[bool] = False
    """A ledger that names it also lists the `rests_on` of its answer."""
    predecessor: ClassVar[str] = ""
    """The field manager of a controller whose keys it takes over."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory

    @abstractmethod
    def kinds(self) -> Sequence[Kind]: ...

    @abstractmethod
    def wants(self, question: Question) -> Answer: ...

    def affected(self, versions: Sequence[Object], cluster: ObjectKey | None) -> Iterable[NodeKey]:
        """Take note of a change to an object, and return the Nodes that it can affect.

        The store has changed already. `cluster` is None for the management cluster's objects.
        """
        return self.inventory.node_keys(cluster)

    def confirm(self, question: Question, key: Key) -> Iterable[LiveRead]:
        """Return the objects that can give the Node this key, to be read before it goes."""
        return [LiveRead(kind.model) for kind in self.kinds()]

    @property
    def prefixes(self) -> Collection[str]:
        """What its intents' names have before the first slash."""
        return [kind.model.resource.kind for kind in self.kinds()]

    def selects_on(self, context: NodeContext, history: History) -> Collection[str]:
        """Return the Node's labels on which its answer depends."""
        return ()

    def adopt(self, context: NodeContext, ledger: Ledger) -> Ledger:
        """Return the ledger with the keys that it takes over from its predecessor."""
        return ledger

    def unavailable(self, workload: Workload) -> Keep | None:
        """Return what becomes of its keys if it cannot be asked in this cluster."""
        problem = next(self.cluster_problems(workload), None) if workload.unread else None
        return problem and Keep(State.PAUSED, problem.message)

    def cluster_problems(self, workload: Workload) -> Iterator[Problem]:
        for kind in self.kinds():
            if why := workload.unread.get(kind.model):
                yield Problem(UNREADABLE, f"{kind.model.resource} cannot be read: {why}")

    def locate(self, name: str, workload: Workload) -> tuple[Store[Object], ObjectKey]:
        """Return where the object behind an intent's name is kept, if it exists."""
        prefix, key = split_source_name(name)
        for kind in self.kinds():
            if kind.model.resource.kind == prefix:
                return (workload if kind.in_workload else self.inventory).of(kind.model), key
        return Store(), key


class Sources:
    """Sources in the order in which they win."""

    def __init__(self, sources: Iterable[Source] = ()) -> None:
        self._all = list(sources)
        self._ranks = {name: rank for rank, each in enumerate(self._all) for name in each.prefixes}

    def __iter__(self) -> Iterator[Source]:
        return iter(self._all)

    def rank(self, name: str) -> int:
        """Return the place of an intent's source. Lower comes first, and an unknown one last."""
        return self._ranks.get(name.partition("/")[0], len(self._all))

    def of(self, name: str) -> Source | None:
        rank = self.rank(name)
        return self._all[rank] if rank < len(self._all) else None

    def locate(self, name: str, workload: Workload) -> tuple[Store[Object], ObjectKey]:
        source = self.of(name)
        return source.locate(name, workload) if source else (Store(), ObjectKey("", name))

    def traits(self, name: str) -> type[Source]:
        """Return the class of an intent's source. An unknown one has the defaults."""
        return type(source) if (source := self.of(name)) else Source
