"""Running a kubeconfig's credential plugin."""

import asyncio
import base64
import json
import os
import re
import sys
from contextlib import suppress
from typing import Annotated, Any, Literal

import yaml
from pydantic import AwareDatetime, BeforeValidator, Field, ValidationError

from capi_sync.api.meta import Model
from capi_sync.kube.config.kubeconfig import MAX_SECRET_VALUES, Exec, Kubeconfig
from capi_sync.kube.config.safe_yaml import TooManyValues, first_document
from capi_sync.kube.config.tls import authority
from capi_sync.kube.errors import KubeconfigError, describe

TIMEOUT = 60.0
INTERACTIVE_TIMEOUT = 300.0


def _rfc_3339(value: object) -> object:
    # Pydantic would also take a number, and guess its unit.
    if not re.match(r"\d{4}-\d\d-\d\dT", str(value)):
        raise ValueError("it is not a time such as 2030-01-31T12:00:00Z")
    return value


# Plugins that are not written in Go print null for what they leave out.
_Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]


class ExecStatus(Model):
    token: _Text = Field(default="", repr=False)
    client_certificate_data: _Text = Field(default="", repr=False)
    client_key_data: _Text = Field(default="", repr=False)
    expiration_timestamp: Annotated[AwareDatetime, BeforeValidator(_rfc_3339)] | None = None


class _ExecCredential(Model):
    api_version: _Text = ""
    kind: Literal["ExecCredential", ""] | None = None
    status: ExecStatus


async def run_plugin(plugin: Exec, config: Kubeconfig) -> ExecStatus:
    """Return the plugin's credentials. A failure raises, so nothing goes on anonymously."""
    failed = f"{config.origin}: the credential plugin {plugin.command!r}"
    # At a terminal the plugin may need to show a login prompt and read the answer.
    if plugin.interactive_mode == "Always":
        if not (interactive := os.isatty(0)):
            raise KubeconfigError(
                f"{failed} has interactiveMode Always, but standard input is not a terminal. "
                "Run this at a terminal, or use other credentials"
            )
    else:
        interactive = plugin.interactive_mode != "Never" and os.isatty(0) and sys.stderr.isatty()
    timeout = INTERACTIVE_TIMEOUT if interactive else TIMEOUT
    environment = {
        **os.environ,
        **{variable.name: variable.value for variable in plugin.env},
        "KUBERNETES_EXEC_INFO": json.dumps(_request(plugin, config, interactive), default=str),
    }
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if interactive else asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "its command or environment is malformed"
        remedy = " ".join(plugin.install_hint.split()) or "Install it, or fix the command"
        raise KubeconfigError(f"{failed} cannot start: {cause}. {remedy}") from None
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), timeout)
    except TimeoutError:
        raise KubeconfigError(
            f"{failed} gave no answer in {timeout:.0f}s. Run it by hand to see why"
        ) from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            # Briefly, since a child of the plugin can keep its pipes open.
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)

    if process.returncode:
        said = " ".join((complaint or b"").decode(errors="replace").split())[-300:]
        raise KubeconfigError(
            f"{failed} exited with {process.returncode}{f': {said}' if said else ''}. "
            "Log in again, or run it by hand to see why"
        )
    try:
        return _status(output, plugin.api_version)
    except ValueError as error:
        raise KubeconfigError(f"{failed} {error}. Run it by hand to see what it prints") from None


def _status(output: bytes, api_version: str) -> ExecStatus:
    """Raise ValueError with what the plugin did wrong. It never quotes the output."""
    try:
        document = first_document(output, max_values=MAX_SECRET_VALUES)
        answer = _ExecCredential.model_validate(document, by_name=False)
    except ValidationError as error:
        raise ValueError(f"printed no ExecCredential ({describe(error)})") from None
    except (yaml.YAMLError, TooManyValues, RecursionError, LookupError, TypeError, ValueError):
        raise ValueError("printed no ExecCredential, in JSON or in YAML") from None
    status = answer.status
    if not (status.token.strip() or status.client_certificate_data or status.client_key_data):
        raise ValueError("printed no ExecCredential with a token or a certificate")
    if answer.api_version != api_version:
        raise ValueError(f"did not answer with the apiVersion in the kubeconfig, {api_version}")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise ValueError("printed only one of clientCertificateData and clientKeyData")
    return status


def _request(plugin: Exec, config: Kubeconfig, interactive: bool) -> dict[str, Any]:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        server = config.cluster
        extensions = {item.get("name"): item.get("extension") for item in server.extensions}
        cluster = {
            "server": server.server,
            "tls-server-name": server.tls_server_name,
            "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority(config)).decode(),
            "proxy-url": server.proxy_url,
            "disable-compression": server.disable_compression,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in cluster.items() if value}
    return {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
