"""Finding and reading kubeconfigs as kubectl does.

The official loader lets the last file's context win, skips broken files, quotes credentials
in its errors and leaves keys on disk, so only its transport is used.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from capi_sync.kube.config.safe_yaml import TooManyValues, first_document
from capi_sync.kube.errors import KubeconfigError, describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000
MAX_SECRET_VALUES = 5000
"""Parsing blocks the event loop, so one cluster's Secret may take only a moment."""

_T = TypeVar("_T")
_Hidden = Annotated[_T, Field(repr=False)]
_Path = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        frozen=True,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        # kubectl writes `null` for whatever is empty.
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class Server(_Section):
    server: str = ""
    certificate_authority: _Path = ""
    certificate_authority_data: _Hidden[str] = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: _Hidden[str] = ""
    extensions: _Hidden[tuple[dict[str, Any], ...]] = ()


class Variable(_Section):
    name: str
    value: _Hidden[str] = ""


class Exec(_Section):
    command: str
    args: _Hidden[tuple[str, ...]] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = Field(default="client.authentication.k8s.io/v1", alias="apiVersion")
    provide_cluster_info: bool = Field(default=False, alias="provideClusterInfo")
    interactive_mode: str = Field(default="IfAvailable", alias="interactiveMode")
    install_hint: str = Field(default="", alias="installHint")


class AuthProvider(_Section):
    name: str = ""
    config: _Hidden[dict[str, str]] = Field(default_factory=dict)


class User(_Section):
    client_certificate: _Path = ""
    client_certificate_data: _Hidden[str] = ""
    client_key: _Path = ""
    client_key_data: _Hidden[str] = ""
    token: _Hidden[str] = ""
    token_file: _Path = Field(default="", alias="tokenFile")
    username: str = ""
    password: _Hidden[str] = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = Field(default="", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = Field(default_factory=dict)


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    name: str = ""
    cluster: Server = Field(default_factory=Server)
    user: User = Field(default_factory=User)
    context: _Context = Field(default_factory=_Context)


class _File(_Section):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True)
class Kubeconfig:
    """One context, with its paths made absolute."""

    origin: str
    """Where it came from, for messages."""
    cluster: Server
    user: User
    namespace: str = ""
    in_cluster: bool = False
    """It is the Pod's service account, and `namespace` is the Pod's."""


def find_kubeconfig(
    path: Path | None = None,
    context: str | None = None,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT,
) -> Kubeconfig:
    """Read `path`, else the files in KUBECONFIG, else ~/.kube/config, else the Pod's account."""
    if path is not None:
        paths = [_expanded(path)]
    else:
        listed = [Path(item) for item in environ.get("KUBECONFIG", "").split(os.pathsep) if item]
        candidates = listed or [_expanded(Path(environ.get("HOME") or "~", ".kube", "config"))]
        paths = [candidate for candidate in candidates if os.path.exists(candidate)]  # noqa: PTH110
        if not paths:
            if not listed and not context and environ.get("KUBERNETES_SERVICE_HOST"):
                return _in_cluster(environ, service_account)
            raise KubeconfigError(
                f"no kubeconfig at {', '.join(map(str, candidates))}. "
                "Pass --kubeconfig FILE, or set KUBECONFIG"
            )
    files = [(_parse(_read(item), f"kubeconfig {item}"), item.absolute().parent) for item in paths]
    return _select(files, context, f"kubeconfig {', '.join(map(str, paths))}")


def parse_kubeconfig(content: bytes, origin: str, *, trusted: bool) -> Kubeconfig:
    """Read a kubeconfig that came from a Secret.

    Unless it is trusted it may not run a plugin or name a file: whoever can write the Secret
    could otherwise run commands here, or have our own token sent to their server.
    """
    config = _select([(_parse(content, origin, MAX_SECRET_VALUES), Path.cwd())], None, origin)
    user = config.user
    local = {
        "exec": user.exec,
        "auth-provider": user.auth_provider,
        "tokenFile": user.token_file,
        "client-certificate": user.client_certificate,
        "client-key": user.client_key,
        "certificate-authority": config.cluster.certificate_authority,
    }
    if not trusted and (used := [name for name, value in local.items() if value]):
        raise KubeconfigError(
            f"{origin} uses {' and '.join(used)}, which would run a command or read a file here. "
            "Embed the credentials in it, or pass --allow-kubeconfig-exec"
        )
    return config


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        return False
    return reachable and url.isprintable() and _is_host(parts.hostname or "")


def _is_host(name: str) -> bool:
    try:
        return bool(re.fullmatch(rb"[\w.:%-]+", name.encode("idna")))
    except UnicodeError:
        return False


def _expanded(path: Path) -> Path:
    # Path.expanduser raises for a user with no home, as in many containers.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise KubeconfigError(
            f"cannot read kubeconfig {path}: {error.strerror}. "
            "Check the path in --kubeconfig or KUBECONFIG"
        ) from None


def _parse(content: bytes, origin: str, max_values: int = MAX_VALUES) -> _File:
    remedy = "Fix it, or get a new one from the cluster's provider"
    if len(content) > MAX_BYTES:
        raise KubeconfigError(f"{origin} is larger than {MAX_BYTES // 2**20} MiB. {remedy}")
    try:
        document = first_document(content, max_values=max_values) or {}
    except TooManyValues:
        raise KubeconfigError(f"{origin} holds more than {max_values} values. {remedy}") from None
    except (yaml.YAMLError, RecursionError, LookupError, TypeError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise KubeconfigError(f"{origin} is not valid YAML{where}. {remedy}") from None
    if not isinstance(document, dict):
        raise KubeconfigError(f"{origin} is not a kubeconfig: it has no clusters. {remedy}")
    try:
        return _File.model_validate(document)
    except ValidationError as error:
        raise KubeconfigError(f"{origin} is broken: {describe(error)}. {remedy}") from None


def _select(files: Sequence[tuple[_File, Path]], name: str | None, origin: str) -> Kubeconfig:
    def first(section: str, name: str) -> tuple[_Entry, Path]:
        entries = [(entry, base) for file, base in files for entry in getattr(file, section)]
        for entry, base in entries:
            if entry.name == name:
                return entry, base
        known = ", ".join(sorted({entry.name for entry, _ in entries})) or "none"
        remedy = "Choose one with --context" if section == "contexts" else "Fix the context"
        raise KubeconfigError(
            f"{origin} has no {section[:-1]} named {name!r} (it has: {known}). {remedy}"
        )

    if not any(file.clusters for file, _ in files):
        raise KubeconfigError(
            f"{origin} has no clusters. Get a new one from the cluster's provider"
        )
    name = name or next((file.current_context for file, _ in files if file.current_context), None)
    if not name:
        raise KubeconfigError(f"{origin} has no current-context. Set one, or pass --context")
    context = first("contexts", name)[0].context

    entry, base = first("clusters", context.cluster)
    cluster = _absolute(entry.cluster, base, "certificate_authority")
    user = User()
    if context.user:
        entry, base = first("users", context.user)
        user = _absolute(entry.user, base, "client_certificate", "client_key", "token_file")
        if user.exec and os.sep in user.exec.command:
            user = user.model_copy(update={"exec": _absolute(user.exec, base, "command")})
    cluster = cluster.model_copy(update={"server": _url(cluster.server, origin)})
    _check_tls(cluster, origin)
    return Kubeconfig(origin, cluster, user, context.namespace)


def _check_tls(cluster: Server, origin: str) -> None:
    if cluster.tls_server_name and not _is_host(cluster.tls_server_name):
        raise KubeconfigError(f"{origin}: tls-server-name is not a host name. Fix it, or remove it")
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    if authority and cluster.insecure_skip_tls_verify:
        raise KubeconfigError(
            f"{origin} has both a certificate-authority and insecure-skip-tls-verify. Remove one"
        )


_SectionT = TypeVar("_SectionT", bound=_Section)


def _absolute(section: _SectionT, base: Path, *fields: str) -> _SectionT:
    paths = {name: str(base / path) for name in fields if (path := getattr(section, name))}
    return section.model_copy(update=paths)


def _url(server: str, origin: str) -> str:
    server = server.strip()
    url = server if "://" in server else f"https://{server}"
    # After ? or #, the path of every request would be ignored.
    if not is_http_url(url) or "@" in urlsplit(url).netloc or "?" in url or "#" in url:
        raise KubeconfigError(f"{origin} has no usable server. Write it as https://HOST:PORT")
    return url.rstrip("/")


def _in_cluster(environ: Mapping[str, str], account: Path) -> Kubeconfig:
    host = environ["KUBERNETES_SERVICE_HOST"]
    host = f"[{host}]" if ":" in host else host
    try:
        namespace = (account / "namespace").read_text().strip()
    except OSError as error:
        raise KubeconfigError(
            f"cannot read the Pod's service account in {account}: {error.strerror}. "
            "Set automountServiceAccountToken, or pass --kubeconfig"
        ) from None
    server = Server(
        server=f"https://{host}:{environ.get('KUBERNETES_SERVICE_PORT', '443')}",
        certificate_authority=str(account / "ca.crt"),
    )
    user = User(token_file=str(account / "token"))
    return Kubeconfig("the Pod's service account", server, user, namespace, in_cluster=True)
