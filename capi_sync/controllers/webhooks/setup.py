"""Wires capi-sync's handlers to an admission server."""

from prometheus_client import Gauge

from capi_sync import Address, Manager, Webhooks
from capi_sync.apf.models import FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.webhook import FlowControlAudit, FlowControlWebhook
from capi_sync.api.budget import NodeChangeBudget
from capi_sync.api.policy import NodeLabelPolicy
from capi_sync.controllers.webhooks.machines import DeploymentKeys, MachineKeys, MachineWebhook
from capi_sync.controllers.webhooks.policies import BudgetWebhook, PolicyWebhook
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.settings import Settings
from capi_sync.sources.policy.prepared import PolicySet
from capi_sync.sources.policy.values.providers import Providers


def add_webhooks(manager: Manager, settings: Settings, address: Address) -> None:
    server = Webhooks(
        manager,
        address,
        cert_dir=settings.webhook_cert_dir,
        namespace=settings.system_namespace,
        cert_lifetime=settings.webhook_cert_lifetime,
    )
    levels = manager.watch(PriorityLevelConfiguration)
    schemas = manager.watch(FlowSchema)
    webhook = FlowControlWebhook(levels, settings)
    server.validate(PriorityLevelConfiguration, webhook.validate_level)
    server.validate(FlowSchema, webhook.validate_schema)

    about = "1 for each guardrail that a stored priority level or flow schema breaks"
    labels = "kind", "name", "rule", "severity"
    gauge = Gauge("capi_sync_apf_violations", about, labels, registry=manager.metrics.registry)
    audit = FlowControlAudit(levels, schemas, settings, gauge)
    levels.subscribe(lambda _: audit.changed.set())
    schemas.subscribe(lambda _: audit.changed.set())
    manager.add_task(audit.run)

    policies = PolicyWebhook(ProtectedKeys(settings.allow_keys), Providers(settings), PolicySet())
    informer = manager.watch(
        NodeLabelPolicy, namespace=settings.namespace, selector=settings.selector, optional=True
    )
    informer.subscribe(policies.policy_changed)
    server.validate(NodeLabelPolicy, policies.validate)
    server.validate(NodeChangeBudget, BudgetWebhook(settings.system_namespace).validate)

    machines = MachineWebhook(settings.managed_keys, policies.known)
    server.validate(MachineKeys, machines.validate_machine)
    server.validate(DeploymentKeys, machines.validate_deployment)
