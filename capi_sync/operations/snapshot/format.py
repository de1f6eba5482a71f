"""The snapshot's format, which is JSON Lines. It is a stored format: see docs/stored-formats.md.

The first line is a `Header`. Sections follow, each a `Section` line and then as many lines as that
announces. The last line is an `End`, so a file that was cut short never passes for a smaller fleet.

Version 1 has `daemonSets` in place of `templates`, and no requests, budgets or allocatable.
It has no ClusterClass, control plane or MachineSet either, and a Cluster there names none.
"""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from capi_sync.api.meta import Identity, Model, Object
from capi_sync.api.templates import ClusterVariables
from capi_sync.impact.pods import Constraints
from capi_sync.sources.policy.values.fields import Fields
from capi_sync.sources.policy.values.providers import Failure, ReadKind

FORMAT = "capi-sync.io/snapshot"
VERSION = 2
MAX_BYTES = 512 * 2**20
MAX_LINE_BYTES = 32 * 2**20

Holds = Literal[
    "objects",
    "unparsable",
    "authors",
    "cluster",
    "constraints",
    "pods",
    "templates",
    "daemonSets",
    "listing",
    "end",
]


class SnapshotError(Exception):
    """A snapshot cannot be written or used. The message names the cause."""


def template_kind(model: type[Object]) -> str:
    """Return the `kind` of the sections that hold a kind from `api/templates.py`."""
    return f"variables of {model.resource}" if model is ClusterVariables else str(model.resource)


class Header(Model):
    format: str
    version: int = Field(ge=1)
    taken_at: AwareDatetime
    settings: dict[str, Any]
    """The published settings that it was taken with, and the system namespace."""
    default_namespace: str
    budgets_unlisted: str = ""
    changes_unlisted: str = ""
    left_out: tuple[str, ...] = ()
    """Warnings about Secrets that may be meant as clusters."""
    uninstalling: tuple[str, ...] = ()
    """The UIDs of the policies that go only because their CRD or namespace does."""
    template_kinds: dict[str, str] = Field(default_factory=dict)
    """Each kind from `api/templates.py` that was needed, and why it could not be listed, if so."""
    running_shards: dict[str, bool | None] = Field(default_factory=dict)


class Section(Model):
    holds: Holds
    cluster: str = ""
    """Empty for the management cluster."""
    kind: str = ""
    lines: int = Field(ge=0)


class UnparsableObject(Model):
    metadata: Identity
    reason: str


class FeatureFacts(Model):
    served: bool
    crd_problem: str | None = None
    obstacle: tuple[str, str] | None = None


class ClusterFacts(Model):
    """What is known of a cluster beside its objects."""

    unreachable: str = ""
    pending: str = ""
    unread: dict[str, str] = Field(default_factory=dict)
    """By kind, why it could not be listed."""
    pods_unread: tuple[str, ...] = ()
    evictions_unread: bool = False
    fit_unread: bool = False
    volume_labels: dict[str, str] | None = None
    runtime_classes: dict[str, Constraints] | None = Field(default_factory=dict)
    features: FeatureFacts | None = None


class ListedKind(Model):
    """A kind of provider's object or of table. Unless it failed, a section has its objects."""

    kind: ReadKind
    fields: Fields = Fields()
    namespaced: bool = True
    failure: Failure | None = None


class End(Model):
    sections: int
    """How many came before this one."""
    sha256: str
    """Of the lines of those sections and of the header, without their line ends."""
    twins: tuple[tuple[str, str], ...] = ()
    """The Clusters that are the local cluster."""
