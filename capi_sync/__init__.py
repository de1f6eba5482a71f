"""A server-side-apply reconciliation framework for Kubernetes and Cluster API.

The names in `__all__` are the public API, as far as docs/framework.md lists their members.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capi_sync.api.cluster_api import Cluster as Cluster
    from capi_sync.api.crd import custom_resource_definition as custom_resource_definition
    from capi_sync.api.findings import Finding as Finding
    from capi_sync.api.findings import Reason as Reason
    from capi_sync.api.meta import Model as Model
    from capi_sync.api.meta import ObjectKey as ObjectKey
    from capi_sync.api.meta import Resource as Resource
    from capi_sync.api.objects import ApiObject as ApiObject
    from capi_sync.api.objects import Conditions as Conditions
    from capi_sync.api.objects import condition as condition
    from capi_sync.api.objects import find_condition as find_condition
    from capi_sync.api.selector import LabelSelector as LabelSelector
    from capi_sync.api.store import Index as Index
    from capi_sync.api.store import Store as Store
    from capi_sync.kube.client import Client as Client
    from capi_sync.kube.errors import ApiError as ApiError
    from capi_sync.kube.errors import Conflict as Conflict
    from capi_sync.kube.errors import Forbidden as Forbidden
    from capi_sync.kube.errors import Invalid as Invalid
    from capi_sync.kube.errors import KubeconfigError as KubeconfigError
    from capi_sync.kube.errors import KubeError as KubeError
    from capi_sync.kube.errors import NotFound as NotFound
    from capi_sync.kube.errors import NotServed as NotServed
    from capi_sync.kube.transport import ClientOptions as ClientOptions
    from capi_sync.runtime.admission.review import Review as Review
    from capi_sync.runtime.admission.webhooks import Webhooks as Webhooks
    from capi_sync.runtime.cache import ClusterCache as ClusterCache
    from capi_sync.runtime.clusters import ClusterKey as ClusterKey
    from capi_sync.runtime.clusters import FleetObjects as FleetObjects
    from capi_sync.runtime.clusters import WorkloadClusters as WorkloadClusters
    from capi_sync.runtime.controller import Controller as Controller
    from capi_sync.runtime.controller import Requeue as Requeue
    from capi_sync.runtime.controller import TerminalError as TerminalError
    from capi_sync.runtime.manager import Manager as Manager
    from capi_sync.runtime.manager import ManagerOptions as ManagerOptions
    from capi_sync.runtime.objects import Objects as Objects
    from capi_sync.runtime.options import Address as Address
    from capi_sync.runtime.options import LeaderElection as LeaderElection
    from capi_sync.runtime.program.main import main as main
    from capi_sync.runtime.queue import BACKGROUND as BACKGROUND
    from capi_sync.runtime.queue import FRESH as FRESH
    from capi_sync.runtime.replica import Change as Change

# Loaded on first use, so that the command line starts quickly.
_EXPORTS = {
    "api.cluster_api": ["Cluster"],
    "api.crd": ["custom_resource_definition"],
    "api.findings": ["Finding", "Reason"],
    "api.meta": ["Model", "ObjectKey", "Resource"],
    "api.objects": ["ApiObject", "Conditions", "condition", "find_condition"],
    "api.selector": ["LabelSelector"],
    "kube.client": ["Client"],
    "kube.errors": [
        "ApiError",
        "Conflict",
        "Forbidden",
        "Invalid",
        "KubeError",
        "KubeconfigError",
        "NotFound",
        "NotServed",
    ],
    "runtime.program.main": ["main"],
    "api.store": ["Index", "Store"],
    "kube.transport": ["ClientOptions"],
    "runtime.admission.review": ["Review"],
    "runtime.admission.webhooks": ["Webhooks"],
    "runtime.cache": ["ClusterCache"],
    "runtime.clusters": ["ClusterKey", "FleetObjects", "WorkloadClusters"],
    "runtime.controller": ["Controller", "Requeue", "TerminalError"],
    "runtime.replica": ["Change"],
    "runtime.manager": ["Manager", "ManagerOptions"],
    "runtime.objects": ["Objects"],
    "runtime.options": ["Address", "LeaderElection"],
    "runtime.queue": ["BACKGROUND", "FRESH"],
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"capi_sync.{module}"), name)
        raise AttributeError(f"module 'capi_sync' has no attribute {name!r}")
