import json
import os
from pathlib import Path

import pytest
import yaml

from capi_sync.kube.config.credentials import Credentials
from capi_sync.kube.config.kubeconfig import User, find_kubeconfig, parse_kubeconfig
from capi_sync.kube.errors import KubeconfigError

SECRET = "hunter2"
OIDC = {"idp-issuer-url": "https://issuer.example", "client-id": "c"}
BETA = "client.authentication.k8s.io/v1beta1"


def document(name="a", user=None, **cluster):
    return {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.example", **cluster}}],
        "users": [{"name": name, "user": user or {"token": SECRET}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


def text(*args, **kwargs):
    return yaml.safe_dump(document(*args, **kwargs))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def test_the_flag_beats_the_variable_which_beats_home_which_beats_the_pod(tmp_path):
    flag = write(tmp_path / "flag", text("flag"))
    home = write(tmp_path / ".kube" / "config", text("home"))
    account = write(tmp_path / "account" / "namespace", "ours\n").parent
    environ = {
        "KUBECONFIG": str(write(tmp_path / "variable", text("variable"))),
        "HOME": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": "::1",
        "KUBERNETES_SERVICE_PORT": "6443",
    }

    def server(path=None):
        return find_kubeconfig(path, None, environ, account).cluster.server

    assert server(flag) == "https://flag.example"
    assert server() == "https://variable.example"
    environ["KUBECONFIG"] = str(tmp_path / "mistyped")
    with pytest.raises(KubeconfigError, match=r"no kubeconfig at .*mistyped"):
        server()
    del environ["KUBECONFIG"]
    assert server() == "https://home.example"
    home.unlink()
    assert server() == "https://[::1]:6443"


def test_the_first_file_wins_and_paths_are_relative_to_their_own_file(tmp_path):
    first = document("a") | {"users": None}
    second = document("b")
    second["users"] += document("a", {"tokenFile": "token"})["users"]
    second["clusters"] += document("a", server="https://loser.example")["clusters"]
    paths = [
        tmp_path / "absent",
        write(tmp_path / "empty", ""),
        write(tmp_path / "first", yaml.safe_dump(first)),
        write(tmp_path / "sub" / "second", yaml.safe_dump(second)),
    ]
    environ = {"KUBECONFIG": os.pathsep.join(map(str, paths))}
    config = find_kubeconfig(environ=environ)
    assert config.cluster.server == "https://a.example"
    assert config.user.token_file == str(tmp_path / "sub" / "token")
    assert find_kubeconfig(None, "b", environ).cluster.server == "https://b.example"
    with pytest.raises(KubeconfigError, match=r"no context named 'c' \(it has: a, b\)"):
        find_kubeconfig(None, "c", environ)


@pytest.mark.parametrize(
    "content",
    [
        text().replace("\n", "\r\n").encode("utf-8-sig"),
        text().encode("utf-16"),
        f"---\n---\n{text()}".encode(),
        json.dumps(document(), indent="\t").encode(),
        text(server="https://a.example/ ").encode(),
        f"shared: &shared {SECRET}\n{text().replace(SECRET, '*shared')}".encode(),
    ],
    ids=["windows", "utf-16", "empty-document", "json-with-tabs", "slash", "alias"],
)
def test_other_spellings_read_the_same(content):
    config = parse_kubeconfig(content, "test", trusted=False)
    assert (config.cluster.server, config.user.token) == ("https://a.example", SECRET)
    assert SECRET not in repr(config)


@pytest.mark.parametrize("token", ["0123", "1.10", "1_000", "12:30", "2024-01-31", "42"])
def test_an_unquoted_value_is_read_as_written(token):
    content = text().replace(SECRET, token).encode()
    assert parse_kubeconfig(content, "test", trusted=False).user.token == token


_DOUBLING = "k0: &k0 {a: b}\n" + "".join(
    f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(21)
)
BROKEN = {
    "empty": ("", "has no clusters"),
    "only a token": (SECRET, "is not a kubeconfig"),
    "syntax": (f"users:\n- token: {SECRET}: x", "not valid YAML at line 2"),
    "tag": (f"token: !!bool {SECRET}", "not valid YAML"),
    "binary": (f"\0{SECRET}", "not valid YAML"),
    "nesting": ("- " * 2000, "not valid YAML"),
    "doubling aliases": (_DOUBLING, "holds more than"),
    "circular alias": ("clusters: &c [*c]", "holds more than"),
    "wrong type": (text(user={"token": [SECRET]}), "users.0.user.token"),
    "null in a path": (text(user={"tokenFile": "a\0"}), "users.0.user.tokenFile"),
    "no context": (text().replace("current-context: a", ""), "has no current-context"),
    "no user": (text().replace("user: a", "user: b"), "no user named 'b'"),
    "password in server": (text(server=f"https://u:{SECRET}@a"), "no usable server"),
    "port": (text(server="https://a:port"), "no usable server"),
    "host": (text(server="https://a..example"), "no usable server"),
    "query": (text(server="https://a.example/other?"), "no usable server"),
    "server name": (text(**{"tls-server-name": ".a"}), "tls-server-name"),
    "trust and no trust": (
        text(**{"insecure-skip-tls-verify": True, "certificate-authority-data": "eA=="}),
        "Remove one",
    ),
}


@pytest.mark.parametrize(("content", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_gives_one_line_with_cause_and_remedy(tmp_path, content, cause):
    path = write(tmp_path / "config", content)
    with pytest.raises(KubeconfigError) as raised:
        find_kubeconfig(path, environ={})
    message = str(raised.value)
    assert str(path) in message
    assert cause in message
    assert ". " in message
    assert "\n" not in message
    assert SECRET not in message


@pytest.mark.parametrize("path", ["/nonexistent/config", "/", "~no-such-user/config"])
def test_an_unreadable_path_is_named(path):
    with pytest.raises(KubeconfigError, match=f"cannot read kubeconfig {path}"):
        find_kubeconfig(Path(path), environ={})


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_secret_may_not_keep_the_parser_busy(dump):
    content = dump(document() | {"padding": list(range(6000))}).encode()
    with pytest.raises(KubeconfigError, match="more than 5000 values"):
        parse_kubeconfig(content, "Secret", trusted=False)


@pytest.mark.parametrize(
    "content",
    [
        text(user={"exec": {"command": "true", "apiVersion": BETA}}),
        text(user={"auth-provider": {"name": "oidc", "config": OIDC}}),
        text(user={"tokenFile": "token"}),
        text(user={"client-certificate": "tls.crt", "client-key-data": "eA=="}),
        text(user={"client-key": "tls.key"}),
        text(**{"certificate-authority": "ca.crt"}),
    ],
    ids=["exec", "provider", "token", "certificate", "key", "authority"],
)
def test_a_secret_names_nothing_local_unless_allowed(content):
    with pytest.raises(KubeconfigError, match="--allow-kubeconfig-exec"):
        parse_kubeconfig(content.encode(), "Secret", trusted=False)
    assert parse_kubeconfig(content.encode(), "Secret", trusted=True).origin == "Secret"


def test_a_secret_cannot_name_a_file_by_our_name_for_the_field():
    user = {"token_file": "t", "client_key": "k", "auth_provider": {"name": "oidc"}}
    content = text(user=user, certificate_authority="ca.crt").encode()
    config = parse_kubeconfig(content, "Secret", trusted=False)
    assert (config.user, config.cluster.has_authority) == (User(), False)


async def test_the_last_token_serves_while_its_file_is_gone(tmp_path):
    token = write(tmp_path / "token", "filed")
    path = write(tmp_path / "config", text(user={"token": SECRET, "tokenFile": "token"}))
    credentials = Credentials(find_kubeconfig(path, environ={}))
    credentials.reject(await credentials.get())
    token.unlink()
    assert (await credentials.get()).headers == (("Authorization", "Bearer filed"),)


async def test_no_credential_goes_over_plain_http():
    content = text(user={"token": SECRET, "as": "ann"}, server="http://127.0.0.1:8001").encode()
    credential = await Credentials(parse_kubeconfig(content, "test", trusted=False)).get()
    assert credential.headers == (("Impersonate-User", "ann"),)
