"""The least RBAC that a manager needs, worked out from what it watches, owns and serves."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from capi_sync.api.access import SubjectAccessReview, TokenReview
from capi_sync.api.admission import ConvertedDefinition
from capi_sync.api.core import Event, Secret
from capi_sync.api.lease import Lease
from capi_sync.api.meta import Resource
from capi_sync.runtime.manager import Manager
from capi_sync.runtime.objects import Objects

_READ = "get", "list", "watch"


class _Need(NamedTuple):
    namespace: str
    """Empty for every namespace."""
    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    name: str = ""


def rules_by_namespace(manager: Manager, own: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """`own` names the CRDs that the program brings."""
    verbs: dict[tuple[str, str, str, str], set[str]] = {}
    for need in _needs(manager, own):
        resource = need.resource
        plural = "/".join(filter(None, [resource.plural, need.subresource]))
        key = need.namespace if resource.namespaced else "", resource.group, plural, need.name
        verbs.setdefault(key, set()).update(need.verbs)
    rules: dict[str, list[dict[str, Any]]] = {}
    for (namespace, group, plural, name), each in sorted(verbs.items()):
        if namespace and each <= verbs.get(("", group, plural, ""), set()):
            continue  # The ClusterRole allows it.
        rule = {"apiGroups": [group], "resources": [plural], "verbs": sorted(each)}
        rules.setdefault(namespace, []).append(rule | ({"resourceNames": [name]} if name else {}))
    return rules


def _needs(manager: Manager, own: Collection[str]) -> Iterator[_Need]:
    system = manager.options.system_namespace
    watched = (
        (e.model, space) for e in manager.cache.watches() for space in e.selection.namespaces
    )
    for model, namespace in watched:
        resource = model.resource
        yield _Need(namespace, resource, _READ)
        # Events about an object that has no namespace go to `default`.
        beside = namespace if resource.namespaced else "default"
        yield _Need(beside, Event.resource, ("create", "patch"))
        if str(resource) in own:
            yield _Need(namespace, resource, ("patch",))
            if "status" in model.model_fields:
                yield _Need(namespace, resource, ("patch",), "status")
    for controller in manager.controllers.values():
        for source in controller.owned:
            if isinstance(source, Objects):  # The others are in workload clusters.
                watch, writes = source.watch, ("create", "patch", "delete")
                for namespace in watch.selection.namespaces:
                    yield _Need(namespace, watch.model.resource, writes)
    for resource, subresource, verbs in manager.allowed:
        yield _Need(manager.options.namespace, resource, verbs, subresource)
    yield _Need(system, Lease.resource, (*_READ, "create", "update"))
    for review in (TokenReview, SubjectAccessReview):  # Of those who read the metrics.
        yield _Need("", review.resource, ("create",))
    for webhooks in manager.admission:
        yield _Need(system, Secret.resource, ("create",))
        yield _Need(system, Secret.resource, ("get", "patch"), name=f"{manager.name}-webhook-cert")
        for kind, name in webhooks.callers():
            yield _Need("", kind.resource, ("get", "patch"), name=name)
            if kind is not ConvertedDefinition:
                yield _Need("", kind.resource, ("list", "watch"))
