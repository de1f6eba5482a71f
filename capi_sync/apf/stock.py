"""The priority levels and flow schemas that an API server creates for itself."""

from collections.abc import Mapping
from functools import cache

from capi_sync.apf.models import (
    AUTOUPDATE,
    CATCH_ALL,
    EXEMPT,
    Distinguisher,
    Exempt,
    FlowControlMeta,
    FlowRule,
    FlowSchema,
    LevelSpec,
    Limited,
    LimitResponse,
    Named,
    NonResourceRule,
    PriorityLevelConfiguration,
    Queuing,
    ResourceRule,
    SchemaSpec,
    ServiceAccountSubject,
    Subject,
)

_ALL = ("*",)
_ELECTING = ("get", "create", "update")
_SCHEDULER = "system:kube-scheduler"
_CONTROLLER_MANAGER = "system:kube-controller-manager"


@cache
def stock_levels() -> Mapping[str, PriorityLevelConfiguration]:
    specs = {
        EXEMPT: LevelSpec(type="Exempt", exempt=Exempt()),
        "leader-election": _limited(10, 0, Queuing(queues=16, hand_size=4)),
        "node-high": _limited(40, 25, Queuing(queues=64, hand_size=6)),
        "system": _limited(30, 33, Queuing(queues=64, hand_size=6)),
        "workload-high": _limited(40, 50, Queuing(queues=128, hand_size=6)),
        "workload-low": _limited(100, 90, Queuing(queues=128, hand_size=6)),
        "global-default": _limited(20, 50, Queuing(queues=128, hand_size=6)),
        CATCH_ALL: _limited(5, 0, None),
    }
    return {
        name: PriorityLevelConfiguration(metadata=_metadata(name), spec=spec)
        for name, spec in specs.items()
    }


@cache
def stock_schemas() -> Mapping[str, FlowSchema]:
    """The schemas of Kubernetes 1.34."""
    everyone = _group("system:unauthenticated"), _group("system:authenticated")
    manager, scheduler = _user(_CONTROLLER_MANAGER), _user(_SCHEDULER)
    nodes, kube_system = _group("system:nodes"), _kube_system("*")
    health = NonResourceRule(verbs=("get",), urls=("/healthz", "/readyz", "/livez"))
    probes = FlowRule(subjects=everyone, non_resource_rules=(health,))
    elections = FlowRule(subjects=(manager, scheduler, kube_system), resource_rules=(_leases(),))
    status = _resources(_ALL, "", "nodes", "nodes/status", cluster_scope=True)
    heartbeats = FlowRule(subjects=(nodes,), resource_rules=(status, _leases(_ALL)))
    accounts = _group("system:serviceaccounts")
    specs = {
        EXEMPT: _route(1, EXEMPT, None, _anything(_group("system:masters"))),
        "probes": _route(2, EXEMPT, None, probes),
        "system-leader-election": _route(100, "leader-election", "ByUser", elections),
        "system-node-high": _route(400, "node-high", "ByUser", heartbeats),
        "system-nodes": _route(500, "system", "ByUser", _anything(nodes)),
        "kube-controller-manager": _route(800, "workload-high", "ByNamespace", _anything(manager)),
        "kube-scheduler": _route(800, "workload-high", "ByNamespace", _anything(scheduler)),
        "kube-system-service-accounts": _route(
            900, "workload-high", "ByNamespace", _anything(kube_system)
        ),
        "service-accounts": _route(9000, "workload-low", "ByUser", _anything(accounts)),
        "global-default": _route(9900, "global-default", "ByUser", _anything(*everyone)),
        CATCH_ALL: _route(10000, CATCH_ALL, "ByUser", _anything(*everyone)),
    }
    return {name: FlowSchema(metadata=_metadata(name), spec=spec) for name, spec in specs.items()}


@cache
def stock_schema_specs() -> Mapping[str, tuple[SchemaSpec, ...]]:
    """Every spec that a supported release gives each stock name."""
    manager = _user(_CONTROLLER_MANAGER)
    locks = _resources(_ELECTING, "", "endpoints", "configmaps", namespace="kube-system"), _leases()
    system = FlowRule(subjects=(manager, _user(_SCHEDULER)), resource_rules=locks)
    anywhere = _resources(_ELECTING, "", "endpoints", "configmaps"), _leases()
    workload = FlowRule(subjects=(_kube_system("*"),), resource_rules=anywhere)
    accounts = map(_kube_system, ("endpoint-controller", "endpointslicemirroring-controller"))
    endpoints = FlowRule(
        subjects=(manager, *accounts), resource_rules=(_resources(_ELECTING, "", "endpoints"),)
    )
    older = {
        "system-leader-election": _route(100, "leader-election", "ByUser", system),
        "endpoint-controller": _route(150, "workload-high", "ByUser", endpoints),
        "workload-leader-election": _route(200, "leader-election", "ByUser", workload),
    }
    specs: dict[str, tuple[SchemaSpec, ...]] = {
        name: (schema.spec,) for name, schema in stock_schemas().items()
    }
    return specs | {name: (*specs.get(name, ()), spec) for name, spec in older.items()}


def _metadata(name: str) -> FlowControlMeta:
    return FlowControlMeta(name=name, annotations={AUTOUPDATE: "true"})


def _limited(shares: int, lendable: int, queuing: Queuing | None) -> LevelSpec:
    response = LimitResponse(type="Queue" if queuing else "Reject", queuing=queuing)
    limited = Limited(
        nominal_concurrency_shares=shares, lendable_percent=lendable, limit_response=response
    )
    return LevelSpec(type="Limited", limited=limited)


def _route(precedence: int, level: str, flows: str | None, rule: FlowRule) -> SchemaSpec:
    return SchemaSpec(
        priority_level_configuration=Named(name=level),
        matching_precedence=precedence,
        distinguisher_method=Distinguisher(type=flows) if flows else None,
        rules=(rule,),
    )


def _anything(*subjects: Subject) -> FlowRule:
    return FlowRule(
        subjects=subjects,
        resource_rules=(_resources(_ALL, "*", "*", cluster_scope=True),),
        non_resource_rules=(NonResourceRule(verbs=_ALL, urls=_ALL),),
    )


def _resources(
    verbs: tuple[str, ...],
    group: str,
    *resources: str,
    namespace: str = "*",
    cluster_scope: bool = False,
) -> ResourceRule:
    return ResourceRule(
        verbs=verbs,
        api_groups=(group,),
        resources=resources,
        cluster_scope=cluster_scope,
        namespaces=(namespace,),
    )


def _leases(verbs: tuple[str, ...] = _ELECTING) -> ResourceRule:
    return _resources(verbs, "coordination.k8s.io", "leases")


def _user(name: str) -> Subject:
    return Subject(kind="User", user=Named(name=name))


def _group(name: str) -> Subject:
    return Subject(kind="Group", group=Named(name=name))


def _kube_system(name: str) -> Subject:
    account = ServiceAccountSubject(namespace="kube-system", name=name)
    return Subject(kind="ServiceAccount", service_account=account)
