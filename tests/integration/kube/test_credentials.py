"""Who the real server takes us for, with each kind of credential."""

import asyncio
import base64
import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from typing import ClassVar
from urllib.parse import urlsplit

import pytest
import yaml

from capi_sync.api.core import Node
from capi_sync.api.meta import Model, Resource
from capi_sync.kube.client import Client
from capi_sync.kube.config import credentials, exec_plugin
from capi_sync.kube.config.kubeconfig import find_kubeconfig
from capi_sync.kube.errors import KubeconfigError, Unauthorized, Untrusted
from tests.support.clients import EXEC_VERSION, a_node, connect, edited, issue_token, user_of

ACCOUNT = "system:serviceaccount:default:"


class Review(Model):
    resource: ClassVar = Resource(
        "authentication.k8s.io", ("v1",), "SelfSubjectReview", "selfsubjectreviews", False
    )
    status: dict


async def identity(client):
    return (await client.create(Review, {"metadata": {"name": "me"}})).status["userInfo"]


async def whoami(client):
    return (await identity(client))["username"]


@pytest.fixture
def kubeconfig(workload, tmp_path):
    def write(**changes):
        (path := tmp_path / "kubeconfig").write_text(edited(workload.kubeconfig, **changes))
        return path

    return write


@pytest.fixture
def plugin(kubeconfig, tmp_path):
    """A kubeconfig whose plugin answers with each status in turn, and logs what it was told."""

    def write(*statuses, script=None, **fields):
        script = script or (
            "import json, os, sys\n"
            "log = open(os.environ['LOG'], 'a+')\n"
            "print(os.environ['KUBERNETES_EXEC_INFO'], file=log)\n"
            "log.seek(0)\n"
            "print(sys.argv[len(log.readlines())])"
        )
        answers = [
            json.dumps({"apiVersion": EXEC_VERSION, "status": status}) for status in statuses
        ]
        log = {"name": "LOG", "value": str(tmp_path / "calls")}
        run = {"command": sys.executable, "args": ["-c", script, *answers], "env": [log]}
        return kubeconfig(
            user={"exec": run | {"apiVersion": EXEC_VERSION, "interactiveMode": "Never"} | fields}
        )

    return write


def pems(kubeconfig):
    user = user_of(kubeconfig)
    return [base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")]


async def test_in_a_pod_the_token_is_read_again_after_a_401_and_with_age(
    workload, tmp_path, monkeypatch
):
    cluster = yaml.safe_load(workload.kubeconfig.read_text())["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    (tmp_path / "namespace").write_text("default")
    (token := tmp_path / "token").write_text("expired")
    environ = {
        "HOME": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(workload.url).port),
    }
    async with Client(find_kubeconfig(None, None, environ, tmp_path)) as client:
        with pytest.raises(Unauthorized):
            await whoami(client)
        monkeypatch.setattr(credentials, "FILE_LIFETIME", 0)
        for name in ("first", "second"):
            token.write_text(issue_token(workload, name) + "\n")
            assert await whoami(client) == ACCOUNT + name


async def test_a_plugin_runs_again_on_a_401_and_on_expiry_only(workload, plugin, tmp_path):
    config = plugin(
        {"token": "revoked"},
        {"token": issue_token(workload, "brief"), "expirationTimestamp": "2001-01-01T00:00:00Z"},
        {"token": issue_token(workload, "long"), "expirationTimestamp": "2999-01-01T00:00:00Z"},
        provideClusterInfo=True,
    )
    async with connect(config) as client:
        assert await whoami(client) == ACCOUNT + "brief"
        assert await asyncio.gather(*(whoami(client) for _ in range(5))) == [ACCOUNT + "long"] * 5
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert len(calls) == 3
    assert (
        calls[0]["spec"]["cluster"] == yaml.safe_load(config.read_text())["clusters"][0]["cluster"]
    )


async def test_a_plugin_may_give_a_certificate(workload, plugin):
    certificate, key = (pem.decode() for pem in pems(workload.add_user("ann")))
    async with connect(plugin({"clientCertificateData": certificate, "clientKeyData": key})) as ann:
        assert await whoami(ann) == "ann"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"script": "raise SystemExit('session over')"}, "exited with 1: session over"),
        ({"script": "print('hunter2')"}, "printed no ExecCredential"),
        ({"script": """print('{"status": {"token": " "}}')"""}, "printed no ExecCredential"),
        ({"script": "import signal; signal.pause()"}, "gave no answer"),
        ({"command": "/nonexistent/login", "installHint": "Get it"}, "cannot start.*Get it"),
    ],
)
async def test_a_failed_plugin_sends_nothing(plugin, monkeypatch, fields, message):
    if message == "gave no answer":
        monkeypatch.setattr(exec_plugin, "TIMEOUT", 0.1)
    sent = []
    async with connect(plugin(**fields), observe=lambda *each: sent.append(each)) as client:
        with pytest.raises(KubeconfigError, match=message) as raised:
            await whoami(client)
    assert sent == []
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("with_child", [False, True])
async def test_a_silent_plugin_has_ended_when_it_is_reported(plugin, monkeypatch, with_child):
    started, start = [], asyncio.create_subprocess_exec

    async def noting(*args, **options):
        started.append(await start(*args, **options, start_new_session=True))
        await started[0].stdout.readline()
        return started[0]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noting)
    monkeypatch.setattr(exec_plugin, "TIMEOUT", 0.1)
    script = f"import os, signal; {with_child} and os.fork(); print(flush=True); signal.pause()"
    try:
        async with connect(plugin(script=script)) as client:
            with pytest.raises(KubeconfigError, match="gave no answer"):
                await whoami(client)
            assert started[0].returncode == -signal.SIGKILL
    finally:
        with suppress(ProcessLookupError):
            os.killpg(started[0].pid, signal.SIGKILL)
        await started[0].communicate()


async def test_impersonation(workload, kubeconfig):
    extra = {"example.com/team": ["db", "web"]}
    role = {"as": "ann", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    async with connect(kubeconfig(user=user_of(workload.kubeconfig) | role)) as client:
        assert await identity(client) == {
            "username": "ann",
            "uid": "7",
            "groups": ["x", "y", "system:authenticated"],
            "extra": extra,
        }


async def test_the_server_is_verified(kubeconfig, other_workload):
    other = yaml.safe_load(other_workload.kubeconfig.read_text())["clusters"][0]["cluster"]
    for wrong in (
        {"tls_server_name": "other.example"},
        {"certificate_authority_data": other["certificate-authority-data"]},
    ):
        async with connect(kubeconfig(**wrong)) as client:
            with pytest.raises(Untrusted, match="untrusted certificate"):
                await whoami(client)
    for right in (
        {"tls_server_name": "localhost"},
        {"certificate_authority_data": None, "insecure_skip_tls_verify": True},
    ):
        async with connect(kubeconfig(**right)) as client:
            assert await whoami(client) == "envtest-admin"


async def test_proxy_url(workload, kubeconfig):
    server, heads = urlsplit(workload.url), []

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        upstream = await asyncio.open_connection(server.hostname, server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    token = issue_token(workload, "ann")
    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        url = f"http://u:p@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with connect(kubeconfig(user={"token": token}, proxy_url=url)) as client:
            assert await whoami(client) == ACCOUNT + "ann"
    assert heads[0].startswith(f"CONNECT {server.netloc} ")
    assert "Proxy-Authorization: Basic dTpw" in heads[0]
    assert token not in heads[0]


async def test_no_key_is_left_on_disk(workload, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    async with connect(workload.kubeconfig) as client:
        assert await whoami(client) == "envtest-admin"
        assert list(tmp_path.iterdir()) == []


async def test_certificate_files_caught_half_rotated_are_read_again(workload, kubeconfig, tmp_path):
    certificate, key = pems(workload.add_user("ann"))
    (tmp_path / "tls.crt").write_bytes(certificate)
    (tmp_path / "tls.key").write_bytes(pems(workload.kubeconfig)[1])
    files = {"client-certificate": "tls.crt", "client-key": "tls.key"}
    async with connect(kubeconfig(user=files)) as client:
        with pytest.raises(KubeconfigError, match="do not match"):
            await whoami(client)
        (tmp_path / "tls.key").write_bytes(key)
        assert await whoami(client) == "ann"


async def test_a_watch_outlives_a_change_of_certificate(workload):
    version = workload.api.create(a_node("a"))["metadata"]["resourceVersion"]
    async with connect(workload.kubeconfig) as client, asyncio.timeout(10):
        events = client.watch(Node, version)
        workload.api.create(a_node("before"))
        assert (await anext(events)).object.metadata.name == "before"
        client.authenticate(find_kubeconfig(workload.add_user("ann"), environ={}))
        assert await whoami(client) == "ann"
        workload.api.create(a_node("after"))
        assert (await anext(events)).object.metadata.name == "after"
        await events.aclose()
