"""Running a kubeconfig's credential plugin."""

import asyncio
import base64
import json
import os
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import Field, ValidationError

from capi_sync.api.meta import Model
from capi_sync.kube.config.kubeconfig import Exec, Kubeconfig
from capi_sync.kube.config.tls import authority
from capi_sync.kube.errors import KubeconfigError

TIMEOUT = 60.0
INTERACTIVE_TIMEOUT = 300.0


class ExecStatus(Model):
    token: str = Field(default="", repr=False)
    client_certificate_data: str = Field(default="", repr=False)
    client_key_data: str = Field(default="", repr=False)
    expiration_timestamp: datetime | None = None


class _ExecCredential(Model):
    status: ExecStatus


async def run_plugin(plugin: Exec, config: Kubeconfig) -> ExecStatus:
    """Return the plugin's credentials. A failure raises, so nothing goes on anonymously."""
    failed = f"{config.origin}: the credential plugin {plugin.command!r}"
    # At a terminal the plugin may need to show a login prompt and read the answer.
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
    with suppress(ValidationError):
        status = _ExecCredential.model_validate_json(output).status
        if status.token.strip() or (status.client_certificate_data and status.client_key_data):
            return status
    raise KubeconfigError(
        f"{failed} printed no ExecCredential with a token or a certificate. "
        "Run it by hand to see what it prints"
    )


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
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in cluster.items() if value}
    return {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
