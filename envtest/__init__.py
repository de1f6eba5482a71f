"""Real Kubernetes control planes for tests: etcd and kube-apiserver on loopback."""

from envtest._audit import AuditEvent
from envtest._environment import Environment
from envtest._errors import ApiError, EnvtestError
from envtest._faults import Fault
from envtest._proxy import Proxy
from envtest._wait import wait_for

__all__ = ["ApiError", "AuditEvent", "Environment", "EnvtestError", "Fault", "Proxy", "wait_for"]
