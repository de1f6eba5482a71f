"""Real Kubernetes control planes for tests: etcd and kube-apiserver on loopback."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envtest._audit import AuditEvent
    from envtest._cluster_api import ClusterApi
    from envtest._environment import Environment
    from envtest._errors import ApiError, EnvtestError, NotAvailable
    from envtest._faults import Fault
    from envtest._fleet import Fleet
    from envtest._proxy import Proxy
    from envtest._wait import eventually, wait_for

__all__ = [
    "ApiError",
    "AuditEvent",
    "ClusterApi",
    "Environment",
    "EnvtestError",
    "Fault",
    "Fleet",
    "NotAvailable",
    "Proxy",
    "eventually",
    "wait_for",
]

# Loaded on first use, since every pytest run in the environment imports the plugin.
_HOMES = {
    "ApiError": "_errors",
    "AuditEvent": "_audit",
    "ClusterApi": "_cluster_api",
    "Environment": "_environment",
    "EnvtestError": "_errors",
    "Fault": "_faults",
    "Fleet": "_fleet",
    "NotAvailable": "_errors",
    "Proxy": "_proxy",
    "eventually": "_wait",
    "wait_for": "_wait",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'envtest' has no attribute {name!r}")
        return getattr(import_module(f"envtest.{_HOMES[name]}"), name)
