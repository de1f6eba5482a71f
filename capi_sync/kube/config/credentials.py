"""A user's credentials, renewed when they expire or the server rejects them.

One credential is kept until its time is up or `reject` drops it. The next request then loads a new
one under a lock, so that many waiting requests read the files or run the plugin only once.
"""

import asyncio
import base64
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from capi_sync.kube.config.exec_plugin import run_plugin
from capi_sync.kube.config.kubeconfig import Kubeconfig, User
from capi_sync.kube.config.tls import KeyPair, read_pem
from capi_sync.kube.errors import KubeconfigError

FILE_LIFETIME = 60.0
"""Seconds until a token or certificate file is read again. The kubelet rotates them in place."""


@dataclass(frozen=True)
class Credential:
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    key_pair: KeyPair | None = field(repr=False)


class Credentials:
    def __init__(self, config: Kubeconfig) -> None:
        self._config = config
        self._current: Credential | None = None
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()
        self._last_token = config.user.token

    @property
    def renewable(self) -> bool:
        user = self._config.user
        return bool(user.exec or user.token_file or user.client_certificate or user.client_key)

    async def get(self) -> Credential:
        if self._current is not None and time.monotonic() < self._renew_at:
            return self._current
        async with self._renewing:
            if self._current is None or time.monotonic() >= self._renew_at:
                self._current, lifetime = await self._load()
                self._renew_at = time.monotonic() + lifetime
            return self._current

    def reject(self, credential: Credential) -> None:
        """Renew before the next request, unless that has happened since this one was sent."""
        if credential is self._current:
            self._current = None

    async def _load(self) -> tuple[Credential, float]:
        origin, user = self._config.origin, self._config.user
        if not self._config.cluster.uses_tls:
            # As with kubectl: plain HTTP suits `kubectl proxy`, and would expose a credential.
            user = User(**{name: value for name, value in user if name.startswith("as_")})
        key_pair = _key_pair(origin, user)
        token = user.token
        from_files = user.token_file or user.client_certificate or user.client_key
        lifetime = FILE_LIFETIME if from_files else math.inf
        if user.token_file:
            try:
                self._last_token = _read_token(origin, user.token_file)
            except KubeconfigError:
                # As with kubectl, the token last read or the kubeconfig's own stands in.
                if not self._last_token:
                    raise
            token = self._last_token
        elif user.auth_provider and not (token or user.username):
            token = user.auth_provider.config.get("id-token", "")
            if not token:
                raise KubeconfigError(
                    f"{origin}: the auth-provider has no id-token. Switch to its exec plugin"
                )
        elif user.exec and not (token or user.username or key_pair):
            status = await run_plugin(user.exec, self._config)
            token, lifetime = status.token, math.inf
            if status.client_certificate_data:
                key_pair = status.client_certificate_data.encode(), status.client_key_data.encode()
            if status.expiration_timestamp:
                # Early, so that no request is in flight when it expires.
                lifetime = 0.9 * (status.expiration_timestamp.timestamp() - time.time())

        headers = _impersonation(user)
        if token := token.strip():
            headers.append(("Authorization", f"Bearer {token}"))
        elif user.username:
            basic = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {basic}"))
        if not all(value.isprintable() for _, value in headers):
            raise KubeconfigError(f"{origin}: the token or user name holds a control character")
        return Credential(tuple(headers), key_pair), lifetime


def _key_pair(origin: str, user: User) -> KeyPair | None:
    if not user.has_certificate:
        return None  # kubectl does not even read a key that has no certificate.
    return (
        read_pem(
            origin, "client-certificate", user.client_certificate_data, user.client_certificate
        ),
        read_pem(origin, "client-key", user.client_key_data, user.client_key),
    )


def _read_token(origin: str, path: str) -> str:
    try:
        token = Path(path).read_text(errors="replace").strip()
    except OSError as error:
        raise KubeconfigError(f"{origin}: cannot read tokenFile {path}: {error.strerror}") from None
    if not token:
        raise KubeconfigError(f"{origin}: tokenFile {path} is empty")
    return token


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for name, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]
