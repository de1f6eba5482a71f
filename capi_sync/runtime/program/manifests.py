"""All that installs a controller program, as Kubernetes objects."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from capi_sync.api.cluster_api import GROUP
from capi_sync.api.meta import Object, Resource
from capi_sync.runtime.admission.server import webhook_path
from capi_sync.runtime.admission.webhooks import KINDS
from capi_sync.runtime.manager import Manager
from capi_sync.runtime.program.definitions import calling
from capi_sync.runtime.program.flags import OWN_NAMESPACE
from capi_sync.runtime.program.permissions import rules_by_namespace

Json = dict[str, Any]

_RBAC = "rbac.authorization.k8s.io"
_HEALTH_PORT, _METRICS_PORT = 9440, 8080


@dataclass(frozen=True)
class Program:
    manager: Manager
    kinds: Sequence[type[Object]]
    contract: str | None
    image: str
    watch_filter: str
    definitions: Sequence[Json]
    own_flags: Sequence[str]

    def as_yaml(self) -> str:
        objects = [
            self._object("v1", "Namespace", self._system),
            *map(self._definition, self.definitions),
            *self._rbac(),
            *self._webhooks(),
            self._deployment(),
        ]
        # Through JSON, or YAML would write a part that is used twice as an alias.
        text = yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False)
        return text.replace(r"\uE000", r"\x24")

    def _definition(self, crd: Json) -> Json:
        metadata = crd["metadata"] | {"labels": self._labels | crd["metadata"]["labels"]}
        # clusterctl would take `${name}` in a description for its own variable. So that dollar
        # sign gets a stand-in here, and `as_yaml` writes it as an escape.
        text = re.sub(r"\$(?=[{$])", "\ue000", json.dumps(crd | {"metadata": metadata}))
        return dict(json.loads(text))

    def foreign_namespaces(self) -> list[str]:
        """Those that get a Role, which clusterctl would move into the program's own."""
        own = [str(each.resource) for each in self.kinds]
        return sorted(rules_by_namespace(self.manager, own).keys() - {"", self._system})

    @property
    def _system(self) -> str:
        return self.manager.options.system_namespace

    @property
    def _labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.manager.name}

    def _object(self, api_version: str, kind: str, name: str, namespace: str = "") -> Json:
        place = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **place, "labels": self._labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata}

    def _rbac(self) -> Iterator[Json]:
        name, own = self.manager.name, {str(each.resource): each.resource for each in self.kinds}
        yield self._object("v1", "ServiceAccount", name, self._system)
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": self._system}]
        # Another instance has another system namespace, and must not replace these roles.
        role = name if self._system == f"{name}-system" else f"{name}-{self._system}"
        for namespace, rules in rules_by_namespace(self.manager, own).items():
            kind = "Role" if namespace else "ClusterRole"
            yield self._object(f"{_RBAC}/v1", kind, role, namespace) | {"rules": rules}
            yield self._object(f"{_RBAC}/v1", f"{kind}Binding", role, namespace) | {
                "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": role},
                "subjects": subjects,
            }
        reader = self._object(f"{_RBAC}/v1", "ClusterRole", f"{role}-metrics-reader")
        yield reader | {"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}
        if self.contract and own:
            # The contract asks for this, since Cluster API's manager creates and deletes them.
            core = self._object(f"{_RBAC}/v1", "ClusterRole", f"{name}-for-cluster-api")
            core["metadata"]["labels"] |= {f"{GROUP}/aggregate-to-manager": "true"}
            verbs = ["create", "delete", "get", "list", "patch", "update", "watch"]
            rules = [
                {"apiGroups": [each.group], "resources": [each.plural], "verbs": verbs}
                for each in own.values()
            ]
            yield core | {"rules": rules}

    def _webhooks(self) -> Iterator[Json]:
        name, servers = self.manager.name, self.manager.admission
        if not servers:
            return
        yield self._object("v1", "Service", f"{name}-webhook", self._system) | {
            "spec": {
                "selector": self._labels,
                "ports": [{"port": 443, "targetPort": "webhook"}],
                # A Pod is ready once it has listed its kinds, and that may need a conversion.
                "publishNotReadyAddresses": any(each.conversions for each in servers),
            }
        }
        for verb, model in KINDS.items():
            resources = [resource for each in servers for resource in each.verbs.get(verb, ())]
            if hooks := [self._hook(verb, each, v) for each in resources for v in each.versions]:
                kind = model.resource
                yield self._object(kind.api_version(), kind.kind, name) | {"webhooks": hooks}

    def _hook(self, verb: str, resource: Resource, version: str) -> Json:
        rule = {
            "apiGroups": [resource.group],
            "apiVersions": [version],
            "resources": [resource.plural],
            "operations": ["CREATE", "UPDATE"],
        }
        hook = {
            "name": f"{verb}.{version}.{resource.plural}.{resource.group or 'core'}",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": calling(self.manager, webhook_path(verb, resource, version)),
            "rules": [rule],
        }
        name = {"key": "kubernetes.io/metadata.name"}
        if namespace := self.manager.options.namespace:
            where = [name | {"operator": "In", "values": [namespace]}]
        elif any(str(each.resource) == str(resource) for each in self.kinds):
            return hook
        else:  # A webhook that stopped its own Pods from being made would never come back.
            where = [name | {"operator": "NotIn", "values": [self._system, "kube-system"]}]
            # clusterctl may rename our Namespace, and then only its label tells it.
            where += [
                {"key": k, "operator": "NotIn", "values": [v]} for k, v in self._labels.items()
            ]
        return hook | {"namespaceSelector": {"matchExpressions": where}}

    def _deployment(self) -> Json:
        name, options = self.manager.name, self.manager.options
        flags = {
            "namespace": options.namespace,
            "watch-filter": self.watch_filter,
            "health-addr": f":{_HEALTH_PORT}",
            "diagnostics-address": f":{_METRICS_PORT}",
        }
        ports = {"health": _HEALTH_PORT, "metrics": _METRICS_PORT}
        if self.manager.admission:
            ports["webhook"] = options.webhook_address.port
            flags["webhook-port"] = str(ports["webhook"])
        container = {
            "name": "manager",
            "image": self.image,
            "args": [
                "--leader-elect",
                "--metrics-secure",
                *(f"--{k}={v}" for k, v in flags.items() if v),
                *self.own_flags,
            ],
            "env": [
                {
                    "name": OWN_NAMESPACE,
                    "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}},
                }
            ],
            "ports": [{"name": each, "containerPort": port} for each, port in ports.items()],
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": "health"}},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "health"}},
            "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
        pod = {
            "serviceAccountName": name,
            "terminationGracePeriodSeconds": 40,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}],
        }
        return self._object("apps/v1", "Deployment", name, self._system) | {
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": self._labels},
                "template": {"metadata": {"labels": self._labels}, "spec": pod},
            }
        }
