"""Calling a webhook server directly, as an API server would."""

import http.client
import json
import ssl
from contextlib import closing
from pathlib import Path

CONFIGURATION = Path(__file__).parents[2] / "webhooks" / "configuration.yaml"
LEVELS = "/validate-flowcontrol-apiserver-k8s-io-v1-prioritylevelconfiguration"


def a_review(obj, old=None, operation=None, user="admin"):
    group, _, version = (obj or old)["apiVersion"].rpartition("/")
    request = {
        "uid": "1234",
        "kind": {"group": group, "version": version, "kind": (obj or old)["kind"]},
        "operation": operation or ("CREATE" if old is None else "UPDATE" if obj else "DELETE"),
        "userInfo": {"username": user},
        "object": obj,
        "oldObject": old,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def post_review(port, authority, path, body, headers=None):
    """Return the review's response, over a new connection."""
    context = ssl.create_default_context(cadata=authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with closing(http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=10)) as to:
        content = body if isinstance(body, bytes) else json.dumps(body)
        to.request("POST", path, content, {"Content-Type": "application/json", **(headers or {})})
        reply = to.getresponse()
        document = json.load(reply)
    assert reply.status == 200
    assert (document["apiVersion"], document["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
    return document["response"]


def served_certificate(port):
    return ssl.get_server_certificate(("127.0.0.1", port), timeout=10)
