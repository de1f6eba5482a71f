"""Makes the `kubernetes` package's models usable as kinds. That package is never imported here."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from capi_sync.api.meta import ObjectKey, Resource

# The models do not say where they are served. A star marks a kind that has no namespace.
_KINDS = {
    "": "ComponentStatus* ConfigMap Endpoints CoreEvent LimitRange Namespace* Node* "
    "PersistentVolume* PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota "
    "Secret Service ServiceAccount",
    "admissionregistration.k8s.io": "MutatingAdmissionPolicy* MutatingAdmissionPolicyBinding* "
    "MutatingWebhookConfiguration* ValidatingAdmissionPolicy* ValidatingAdmissionPolicyBinding* "
    "ValidatingWebhookConfiguration*",
    "apiextensions.k8s.io": "CustomResourceDefinition*",
    "apiregistration.k8s.io": "APIService*",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling": "HorizontalPodAutoscaler",
    "batch": "CronJob Job",
    "certificates.k8s.io": "CertificateSigningRequest* ClusterTrustBundle* PodCertificateRequest",
    "coordination.k8s.io": "Lease LeaseCandidate",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "EventsEvent",
    "flowcontrol.apiserver.k8s.io": "FlowSchema* PriorityLevelConfiguration*",
    "networking.k8s.io": "IPAddress* Ingress IngressClass* NetworkPolicy ServiceCIDR*",
    "node.k8s.io": "RuntimeClass*",
    "policy": "PodDisruptionBudget",
    "rbac.authorization.k8s.io": "ClusterRole* ClusterRoleBinding* Role RoleBinding",
    "resource.k8s.io": "DeviceClass* DeviceTaintRule* ResourceClaim ResourceResourceClaim "
    "ResourceClaimTemplate ResourceSlice*",
    "scheduling.k8s.io": "PriorityClass*",
    "storage.k8s.io": "CSIDriver* CSINode* CSIStorageCapacity StorageClass* VolumeAttachment* "
    "VolumeAttributesClass*",
}
_CLASS_NAME = re.compile(r"([A-Z][a-z]+)?(V\d+(?:(?:alpha|beta)\d+)?)(\w+)")


def is_built_in(model: object) -> bool:
    return isinstance(model, type) and model.__module__.startswith("kubernetes.")


def as_kind(model: Any) -> Any:
    """Return the model itself, or for one of the `kubernetes` package a subclass that is a kind."""
    if isinstance(getattr(model, "resource", None), Resource):
        return model
    if is_built_in(model):
        return _adapted(model)
    raise TypeError(
        f"{getattr(model, '__name__', model)} is no registered kind. Subclass "
        "ApiObject, and give it `resource = Resource(GROUP, (VERSION,), KIND, PLURAL)`"
    )


def _resource(model: type[BaseModel]) -> Resource:
    if (name := _CLASS_NAME.fullmatch(model.__name__)) and "metadata" in model.model_fields:
        prefix, version, kind = name[1] or "", name[2].lower(), name[3]
        for group, kinds in _KINDS.items():
            for known in kinds.split():
                if known.rstrip("*") == prefix + kind:
                    return Resource(group, (version,), kind, _plural(kind), "*" not in known)
    raise TypeError(
        f"{model.__name__} is not a kind that capi-sync knows. Pass the model of a whole object, "
        "such as V1Deployment, or subclass ApiObject and give it a `resource`"
    )


def _plural(kind: str) -> str:
    name = kind.lower()
    if name.endswith("y"):
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith("s") else f"{name}s"


@cache
def _metadata(model: type[BaseModel]) -> type[BaseModel]:
    """As in our own models, what an object lacks is empty, and not None."""
    empty = {"namespace": str, "uid": str, "resource_version": str, "generation": int}
    empty |= {"labels": dict, "annotations": dict, "finalizers": list, "owner_references": list}
    fields: dict[str, Any] = {}
    for name, factory in empty.items():
        old = model.model_fields[name]
        names: dict[str, Any] = {
            "validation_alias": old.validation_alias,
            "serialization_alias": old.serialization_alias,
        }
        fields[name] = old.annotation, Field(default_factory=factory, **names)
    return create_model(model.__name__, __base__=model, **fields)


@cache
def _adapted(model: type[BaseModel]) -> type[BaseModel]:
    served = _resource(model)
    annotation: Any = model.model_fields["metadata"].annotation
    metadata = _metadata(getattr(annotation, "__args__", [annotation])[0])
    plain: Any = create_model(model.__name__, __base__=model, metadata=(metadata, ...))

    class Kind(plain):
        if TYPE_CHECKING:
            metadata: Any
        model_config = ConfigDict(frozen=True, validate_assignment=False, title=model.__name__)
        resource: ClassVar = served

        @model_validator(mode="wrap")
        @classmethod
        def _read(cls, data: object, _: object) -> Any:
            # The models refuse unknown fields, and a newer server sends some.
            read = plain.model_validate(data, extra="ignore")
            return cls.model_construct(read.model_fields_set, **read.__dict__)

        @property
        def key(self) -> ObjectKey:
            return ObjectKey(self.metadata.namespace, self.metadata.name)

        def reads_same(self, other: Any) -> bool:
            return bool(self.metadata.resource_version == other.metadata.resource_version)

    Kind.__name__ = Kind.__qualname__ = model.__name__
    return Kind
