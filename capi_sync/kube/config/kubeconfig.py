"""Finding and reading kubeconfigs as kubectl does.

The official loader lets the last file's context win, skips broken files, quotes credentials
in its errors and leaves keys on disk, so only its transport is used.
"""

import base64
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from capi_sync.kube.config.safe_yaml import TooManyValues, first_document
from capi_sync.kube.errors import KubeconfigError, describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000
MAX_SECRET_VALUES = 5000
"""Parsing blocks the event loop, so one cluster's Secret may take only a moment."""

_EXEC_V1 = "client.authentication.k8s.io/v1"
_EXEC_V1BETA1 = "client.authentication.k8s.io/v1beta1"


def _base64(text: str) -> str:
    text = text.replace("\r", "").replace("\n", "")
    try:
        base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("it is not base64") from None
    return text


_T = TypeVar("_T")
_Hidden = Annotated[_T, Field(repr=False)]
_Path = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Data = Annotated[str, Field(repr=False), AfterValidator(_base64)]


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
    certificate_authority_data: _Data = ""
    insecure_skip_tls_verify: StrictBool = False
    tls_server_name: str = ""
    proxy_url: _Hidden[str] = ""
    disable_compression: StrictBool = False
    extensions: _Hidden[tuple[dict[str, Any], ...]] = ()

    @property
    def uses_tls(self) -> bool:
        return self.server.lower().startswith("https:")

    @property
    def has_authority(self) -> bool:
        return bool(self.certificate_authority or self.certificate_authority_data)


class Variable(_Section):
    name: str = ""
    value: _Hidden[str] = ""


class Exec(_Section):
    command: str = ""
    args: _Hidden[tuple[str, ...]] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = Field(default="", alias="apiVersion")
    provide_cluster_info: StrictBool = Field(default=False, alias="provideClusterInfo")
    interactive_mode: str = Field(default="", alias="interactiveMode")
    install_hint: str = Field(default="", alias="installHint")


class AuthProvider(_Section):
    name: str = ""
    config: _Hidden[dict[str, str]] = Field(default_factory=dict)


class User(_Section):
    client_certificate: _Path = ""
    client_certificate_data: _Data = ""
    client_key: _Path = ""
    client_key_data: _Data = ""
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

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)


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
    api_version: Literal["v1", ""] = Field(default="", alias="apiVersion")
    kind: Literal["Config", ""] = ""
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
    return _checked(_select(files, context, f"kubeconfig {', '.join(map(str, paths))}"))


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
            "Embed the credentials in it, or pass --allow-kubeconfig-exec-in with its namespace"
        )
    return _checked(config)


def is_url(url: str, *schemes: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in schemes and parts.port != 0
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
        # kubectl ignores a key such as `token_file`, which is only our name for the field.
        file = _File.model_validate(document, by_name=False)
    except ValidationError as error:
        raise KubeconfigError(f"{origin} is broken: {describe(error)}. {remedy}") from None
    for section in ("clusters", "users", "contexts"):
        for name, count in Counter(entry.name for entry in getattr(file, section)).items():
            if count > 1:
                raise KubeconfigError(f"{origin} has {count} {section} named {name!r}. Keep one")
    return file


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
    cluster = cluster.model_copy(update={"server": _url(cluster, origin)})
    user = User()
    defined = any(entry.name == context.user for file, _ in files for entry in file.users)
    # Plain HTTP carries no credentials, so there it does not matter if the user is missing.
    if defined or (context.user and cluster.uses_tls):
        entry, base = first("users", context.user)
        user = _absolute(entry.user, base, "client_certificate", "client_key", "token_file")
        if user.exec and os.sep in user.exec.command:
            user = user.model_copy(update={"exec": _absolute(user.exec, base, "command")})
    return Kubeconfig(origin, cluster, user, context.namespace)


def _checked(config: Kubeconfig) -> Kubeconfig:
    """Refuse what kubectl refuses, above all what leaves open who we are or whom we trust."""
    for problem in _problems(config.cluster, config.user):
        raise KubeconfigError(f"{config.origin} {problem}")
    return config


def _problems(cluster: Server, user: User) -> Iterator[str]:
    basic = user.username or user.password
    authority, certificate = cluster.has_authority, user.has_certificate
    tls, key_file = cluster.uses_tls, certificate and user.client_key
    for both, given in {
        "certificate-authority and certificate-authority-data": (
            cluster.certificate_authority and cluster.certificate_authority_data
        ),
        "a certificate-authority and insecure-skip-tls-verify": (
            tls and authority and cluster.insecure_skip_tls_verify
        ),
        "client-certificate and client-certificate-data": (
            user.client_certificate and user.client_certificate_data
        ),
        "client-key and client-key-data": key_file and user.client_key_data,
        "a token and a username or password": user.token and basic,
        "a tokenFile and a username": tls and user.token_file and user.username,
        "exec and auth-provider": user.exec and user.auth_provider,
    }.items():
        if given:
            yield f"has both {both}. Remove one"
    if cluster.tls_server_name and not _is_host(cluster.tls_server_name):
        yield "has a tls-server-name that is not a host name. Fix it, or remove it"
    if certificate and not (user.client_key or user.client_key_data):
        yield "has a client certificate without its key. Add client-key-data"
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        yield "has as-uid, as-groups or as-user-extra without `as`. Name the user to act as"
    if user.exec:
        yield from _plugin_problems(user.exec)
    if tls and (provider := user.auth_provider):
        if provider.name != "oidc":
            yield f"has the unsupported auth-provider {provider.name!r}. Switch to its exec plugin"
        for name in ("idp-issuer-url", "client-id"):
            if not provider.config.get(name):
                yield f"has an auth-provider without {name}. Add it to the provider's config"


def _plugin_problems(plugin: Exec) -> Iterator[str]:
    if not plugin.command:
        yield "has an exec without a command. Add one"
    if plugin.api_version not in (_EXEC_V1, _EXEC_V1BETA1):
        yield f"has no usable exec.apiVersion. Set it to {_EXEC_V1} or {_EXEC_V1BETA1}"
    mode = plugin.interactive_mode or ("IfAvailable" if plugin.api_version == _EXEC_V1BETA1 else "")
    if mode not in ("Never", "IfAvailable", "Always"):
        yield "has no usable exec.interactiveMode. Set it to Never, IfAvailable or Always"
    if not all(variable.name for variable in plugin.env):
        yield "has an entry in exec.env without a name. Name it, or remove it"


_SectionT = TypeVar("_SectionT", bound=_Section)


def _absolute(section: _SectionT, base: Path, *fields: str) -> _SectionT:
    paths = {name: str(base / path) for name in fields if (path := getattr(section, name))}
    return section.model_copy(update=paths)


def _url(cluster: Server, origin: str) -> str:
    url = cluster.server.strip()
    # kubectl takes HOST:PORT for plain HTTP. Beside TLS settings, that cannot be what was meant.
    if "://" not in url and not (cluster.has_authority or cluster.insecure_skip_tls_verify):
        url = f"http://{url}"
    # After ? or #, the path of every request would be ignored.
    if not is_url(url, "http", "https") or "@" in urlsplit(url).netloc or "?" in url or "#" in url:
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
