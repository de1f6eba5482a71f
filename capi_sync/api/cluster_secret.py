"""A cluster that Cluster API does not run, which is only a labelled kubeconfig Secret.

Such a Secret is turned into a `Cluster` where objects enter a fleet, so that selectors, shards,
budgets and snapshots need not know the difference.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from capi_sync.api.cluster_api import (
    DELETE_FOR_MOVE_ANNOTATION,
    PAUSED_ANNOTATION,
    Cluster,
    ClusterSpec,
)
from capi_sync.api.core import Secret, SecretVersion
from capi_sync.api.meta import Identity, Object, ObjectKey, OwnedMeta
from capi_sync.api.syntax import object_name_error

CLUSTER_LABEL = "capi-sync.io/cluster"
SUFFIX = "-kubeconfig"


def _pauses_only(annotations: Mapping[str, str]) -> Mapping[str, str]:
    # kubectl and other tools keep a copy of the Secret's data in an annotation.
    return dict.fromkeys(annotations.keys() & {PAUSED_ANNOTATION, DELETE_FOR_MOVE_ANNOTATION}, "")


class _Labelled(Identity):
    labels: Mapping[str, str] = Field(default_factory=dict)


class _SecretMeta(_Labelled):
    annotations: Annotated[Mapping[str, str], AfterValidator(_pauses_only)] = Field(
        default_factory=dict
    )
    deletion_timestamp: datetime | None = None


class ClusterSecret(Object):
    """What a Secret says of its cluster. It holds none of the Secret's data."""

    resource: ClassVar = Secret.resource

    metadata: _SecretMeta

    @property
    def cluster_key(self) -> ObjectKey:
        return ObjectKey(self.metadata.namespace, self.metadata.name.removesuffix(SUFFIX))

    @property
    def flaw(self) -> str | None:
        """Why it is no cluster."""
        if (value := self.metadata.labels.get(CLUSTER_LABEL)) != "true":
            return f'its label {CLUSTER_LABEL} is {value!r}. Set it to "true", or remove it'
        if not self.metadata.name.endswith(SUFFIX) or object_name_error(self.cluster_key.name):
            return f"it has the label {CLUSTER_LABEL}, but is not named NAME{SUFFIX}. Rename it"
        return None

    @property
    def warning(self) -> str | None:
        return (flaw := self.flaw) and f"Secret {self.key} is no cluster: {flaw}"

    def as_cluster(self) -> Cluster | None:
        if self.flaw:
            return None
        own = self.metadata
        metadata = OwnedMeta(
            name=self.cluster_key.name,
            namespace=own.namespace,
            uid=own.uid,
            resource_version=own.resource_version,
            labels=own.labels,
            deletion_timestamp=own.deletion_timestamp,
        )
        spec = ClusterSpec(paused=bool(own.annotations))
        return Cluster(metadata=metadata, spec=spec, from_secret=True)


class ClusterName(Object):
    """Enough of a Cluster to know that it exists, and so wins over a Secret."""

    resource: ClassVar = Cluster.resource

    metadata: _Labelled


def secret_key(cluster: ObjectKey) -> ObjectKey:
    return ObjectKey(cluster.namespace, cluster.name + SUFFIX)


def secret_selector(cluster_selector: str) -> str:
    """It selects any value of the label, so that a wrong one can be reported."""
    return ",".join(filter(None, [CLUSTER_LABEL, cluster_selector]))


def stored_object(obj: Object) -> Object:
    """Return the object in the API server that an Event about `obj` belongs to."""
    if not (isinstance(obj, Cluster) and obj.from_secret):
        return obj
    return SecretVersion(metadata=Identity(**secret_key(obj.key)._asdict(), uid=obj.metadata.uid))
