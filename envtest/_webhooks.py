"""Pointing webhook configurations at a server on loopback."""

import base64
import copy
import uuid
from urllib.parse import urlsplit

from envtest._api import Api
from envtest._errors import ApiError
from envtest._transport import Object
from envtest._wait import wait_for

KINDS = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")


def localised(configuration: Object, port: int, authority: bytes | None) -> Object:
    configuration = copy.deepcopy(configuration)
    for webhook in configuration.get("webhooks") or ():
        given = webhook.get("clientConfig") or {}
        path = (given.get("service") or {}).get("path") or urlsplit(given.get("url", "")).path
        webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}"}
        if authority is not None:
            webhook["clientConfig"]["caBundle"] = base64.b64encode(authority).decode()
    return configuration


def wait_for_admission(api: Api) -> None:
    """Wait until the server acts on the configurations written so far.

    It follows each kind by one ordered watch, so a later one that takes effect proves the rest.
    """
    for kind in KINDS:
        name = f"envtest-{uuid.uuid4().hex}"
        api.create(_probe(kind, name))
        try:
            wait_for(lambda: _is_called(api, name), message=f"a {kind} to take effect")  # noqa: B023
        finally:
            api.delete(kind, name)


def _probe(kind: str, name: str) -> Object:
    """Return a configuration that refuses one labelled dry run, without calling anything."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"]}
    webhook = {
        "name": f"{name}.envtest.invalid",
        "admissionReviewVersions": ["v1"],
        # There is no such Service, so the server fails before it connects.
        "clientConfig": {"service": {"namespace": "default", "name": name}},
        "rules": [rule | {"operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {name: ""}},
        "sideEffects": "None",
    }
    version = "admissionregistration.k8s.io/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "webhooks": [webhook]}


def _is_called(api: Api, name: str) -> bool:
    template = {"spec": {"containers": [{"name": "probe", "image": "probe"}]}}
    body = {"metadata": {"name": name, "labels": {name: ""}}, "template": template}
    try:
        api.request("POST", "/api/v1/namespaces/default/podtemplates?dryRun=All", body)
    except ApiError as error:
        # Another webhook may refuse it first, which shows just as well that it is in effect.
        return "webhook" in str(error)
    return False
