"""Webhook configurations, as far as their certificates go."""

from contextlib import suppress
from typing import ClassVar
from urllib.parse import urlsplit

from capi_sync.api.meta import Model, Object, Resource


class ServiceReference(Model):
    namespace: str
    name: str


class ClientConfig(Model):
    url: str = ""
    service: ServiceReference | None = None
    ca_bundle: str = ""

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        if self.service:
            return f"{self.service.name}.{self.service.namespace}.svc"
        with suppress(ValueError):
            return (urlsplit(self.url).hostname or "").encode("idna").decode()
        return ""


class Webhook(Model):
    client_config: ClientConfig


class Caller(Object):
    """An object that makes the API server call a webhook."""

    @property
    def client_configs(self) -> dict[str, ClientConfig]:
        """By their paths in the object."""
        raise NotImplementedError


class WebhookConfiguration(Caller):
    webhooks: tuple[Webhook, ...] = ()

    @property
    def client_configs(self) -> dict[str, ClientConfig]:
        return {
            f"/webhooks/{index}/clientConfig": hook.client_config
            for index, hook in enumerate(self.webhooks)
        }


class _Conversion(Model):
    webhook: Webhook | None = None


class _DefinitionSpec(Model):
    conversion: _Conversion = _Conversion()


class ConvertedDefinition(Caller):
    resource: ClassVar = Resource(
        "apiextensions.k8s.io",
        ("v1",),
        "CustomResourceDefinition",
        "customresourcedefinitions",
        False,
    )

    spec: _DefinitionSpec

    @property
    def client_configs(self) -> dict[str, ClientConfig]:
        hook = self.spec.conversion.webhook
        return {"/spec/conversion/webhook/clientConfig": hook.client_config} if hook else {}


def _resource(kind: str) -> Resource:
    return Resource("admissionregistration.k8s.io", ("v1",), kind, f"{kind.lower()}s", False)


class ValidatingWebhookConfiguration(WebhookConfiguration):
    resource: ClassVar = _resource("ValidatingWebhookConfiguration")


class MutatingWebhookConfiguration(WebhookConfiguration):
    resource: ClassVar = _resource("MutatingWebhookConfiguration")
