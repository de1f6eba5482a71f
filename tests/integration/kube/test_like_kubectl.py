"""One table of kubeconfigs, given to the real kubectl and to us. Both must do what it says."""

import asyncio
import base64
import json
import os
import re
from dataclasses import dataclass

import pytest
import yaml
from cryptography.hazmat.primitives.serialization import PrivateFormat

from capi_sync.kube.config.kubeconfig import find_kubeconfig
from capi_sync.kube.errors import KubeError
from capi_sync.kube.transport import ClientOptions, Request, Transport
from envtest._binaries import find_binary
from tests.support.mirror import mirror
from tests.support.pki import authority, issue, key_pem, new_key

V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"

CA, OTHER_CA, CAPI_CA = authority("kubeadm"), authority("kubeadm"), authority("cluster-api")
MIDDLE_CA = authority("kubeadm", parent=CA)
NAMES = ("127.0.0.1", "kubernetes", "*.wild.example", "part*.example.com")
SERVING = issue(CA, "kube-apiserver", NAMES)
SELF_SIGNED = issue(None, "kube-apiserver", NAMES)
ANN = issue(CA, "ann", client=True)
RSA_ANN = issue(CA, "ann", client=True, key=new_key(rsa=True))
BROKEN = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
FILES = {
    "ca.crt": CA.pem,
    "ann.crt": ANN.pem,
    "ann.key": ANN.key_pem,
    "token": b"filed\n",
    "empty": b"",
}


@dataclass
class Refused:
    cause: str
    """Part of our message."""


def data(*pems):
    return base64.b64encode(b"".join(pems)).decode()


def trusting(*pems):
    return {"certificate-authority-data": data(*pems)}


def pair(certificate=ANN.pem, key=ANN.key_pem):
    return {"client-certificate-data": data(certificate), "client-key-data": data(key)}


def headed(heading, who, form=PrivateFormat.TraditionalOpenSSL):
    return pair(who.pem, re.sub(rb"(RSA |EC )?PRIVATE", heading, key_pem(who.key, form)))


def plugin(status=None, *, prints=None, answer=(), **fields):
    status = status or {"token": "plugged"}
    whole = {"apiVersion": V1, "kind": "ExecCredential", "status": status} | dict(answer)
    printed = prints or json.dumps({name: value for name, value in whole.items() if value})
    run = {"command": "printf", "args": ["%s", printed], "apiVersion": V1}
    return {"exec": run | {"interactiveMode": "Never"} | fields}


def oidc(name="oidc", **changes):
    config = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "c", "id-token": JWT}
    return {"auth-provider": {"name": name, "config": config | changes}}


def case(result, user=None, cluster=(), *, serving=SERVING, top=()):
    return result, user or TOKEN, dict(cluster), serving, dict(top)


def server_name(result, name, serving=SERVING):
    return case(result, cluster={"tls-server-name": name}, serving=serving)


JWT = "e30." + data(b'{"exp":32503680000}').rstrip("=") + ".e30"
TOKEN, BASIC = {"token": "t"}, {"username": "u", "password": "p"}
PLUGGED_PAIR = {"clientCertificateData": ANN.pem.decode(), "clientKeyData": ANN.key_pem.decode()}
NO_CA = {"certificate-authority-data": None}
INSECURE = {"insecure-skip-tls-verify": True}
OK, UNTRUSTED, BOTH = "Bearer t", Refused("untrusted certificate"), Refused("has both")
NO_PEM, NO_AS = Refused("not a PEM certificate"), Refused("without `as`")
ENTRY = {"name": "a", "user": TOKEN}

# fmt: off
CASES = {
    # Whom we trust.
    "kubeadm's certificates": case(OK),
    "Cluster API's certificates": case(
        OK, cluster=trusting(CAPI_CA.pem),
        serving=issue(CAPI_CA, "kube-apiserver", NAMES, key=new_key(rsa=True)),
    ),
    "no key identifier": case(OK, serving=issue(CA, "kube-apiserver", NAMES, key_id=False)),
    "another authority": case(UNTRUSTED, cluster=trusting(OTHER_CA.pem)),
    "no authority": case(UNTRUSTED, cluster=NO_CA),
    "two authorities of one name": case(OK, cluster=trusting(OTHER_CA.pem, CA.pem)),
    "only the intermediate": case(
        OK, cluster=trusting(MIDDLE_CA.pem), serving=issue(MIDDLE_CA, "api", NAMES)
    ),
    "only the server's own": case(OK, cluster=trusting(SERVING.pem)),
    "self-signed": case(OK, cluster=trusting(SELF_SIGNED.pem), serving=SELF_SIGNED),
    "expired": case(UNTRUSTED, serving=issue(CA, "api", NAMES, days=-1)),
    "a client's certificate": case(UNTRUSTED, serving=issue(CA, "api", NAMES, client=True)),
    "server name": server_name(OK, "Kubernetes"),
    "wildcard": server_name(OK, "a.wild.example"),
    "partial wildcard": server_name(UNTRUSTED, "partial.example.com"),
    "common name only": server_name(UNTRUSTED, "api", issue(CA, "api")),
    "common name beside an address": server_name(UNTRUSTED, "api", issue(CA, "api", NAMES[:1])),
    "address as common name": case(UNTRUSTED, serving=issue(CA, "127.0.0.1")),
    "broken entry first": case(OK, cluster=trusting(BROKEN, CA.pem)),
    "broken entry last": case(OK, cluster=trusting(CA.pem, BROKEN)),
    "entry that is not base64": case(OK, cluster=trusting(BROKEN.replace(b"AA", b"!"), CA.pem)),
    "entry cut short": case(OK, cluster=trusting(OTHER_CA.pem[:200], b"\n", CA.pem)),
    "comments, a key and CRLF": case(
        OK, cluster=trusting("# é\n".encode(), ANN.key_pem, CA.pem.replace(b"\n", b"\r\n"))
    ),
    "only a broken entry": case(NO_PEM, cluster=trusting(BROKEN)),
    "another heading": case(NO_PEM, cluster=trusting(CA.pem.replace(b" CERT", b" X509 CERT"))),
    "authority file": case(OK, cluster=NO_CA | {"certificate-authority": "ca.crt"}),
    "empty authority file": case(NO_PEM, cluster=NO_CA | {"certificate-authority": "empty"}),
    "authority twice": case(BOTH, cluster={"certificate-authority": "ca.crt"}),
    "base64 in lines": case(
        OK, cluster={"certificate-authority-data": base64.encodebytes(CA.pem).decode()}
    ),
    "insecure": case(OK, cluster=NO_CA | INSECURE),
    "insecure with an authority": case(BOTH, cluster=INSECURE),
    "insecure as text": case(
        Refused("valid boolean"), cluster=NO_CA | {"insecure-skip-tls-verify": "true"}
    ),
    # Who we are.
    "certificate": case("ann", pair()),
    "certificate files": case("ann", {"client-certificate": "ann.crt", "client-key": "ann.key"}),
    "certificate and token": case("ann Bearer t", pair() | TOKEN),
    "certificate twice": case(BOTH, pair() | {"client-certificate": "ann.crt"}),
    "key twice": case(BOTH, pair() | {"client-key": "ann.key"}),
    "no key": case(Refused("without its key"), TOKEN | pair(ANN.pem + ANN.key_pem, b"")),
    "another key": case(Refused("do not match"), pair(key=CA.key_pem)),
    "another type of key": case(Refused("do not match"), pair(key=RSA_ANN.key_pem)),
    "both in each": case("ann", pair(ANN.key_pem + ANN.pem, ANN.pem + ANN.key_pem)),
    "a stray key in the certificate": case("ann", pair(ANN.pem + CA.key_pem)),
    "PKCS 1": case("ann", headed(b"RSA PRIVATE", RSA_ANN)),
    "PKCS 1 headed as PKCS 8": case("ann", headed(b"PRIVATE", RSA_ANN)),
    "SEC 1 headed as PKCS 8": case("ann", headed(b"PRIVATE", ANN)),
    "PKCS 8 headed as PKCS 1": case("ann", headed(b"RSA PRIVATE", ANN, PrivateFormat.PKCS8)),
    "stray key": case(OK, TOKEN | {"client-key-data": data(ANN.key_pem)}),
    "stray key file that is missing": case(OK, TOKEN | {"client-key": "missing"}),
    "stray key that is not base64": case(Refused("not base64"), TOKEN | {"client-key-data": "!"}),
    "tokenFile beats token": case("Bearer filed", TOKEN | {"tokenFile": "token"}),
    "token and missing tokenFile": case(OK, TOKEN | {"tokenFile": "missing"}),
    "token and empty tokenFile": case(OK, TOKEN | {"tokenFile": "empty"}),
    "missing tokenFile": case(Refused("cannot read tokenFile"), pair() | {"tokenFile": "missing"}),
    "empty tokenFile": case(Refused("is empty"), pair() | {"tokenFile": "empty"}),
    "unknown keys": case(OK, TOKEN | {"token_file": "token", "as_user": "x", "Token": "x"}),
    "basic": case("Basic dTpw", BASIC),
    "basic and token": case(BOTH, BASIC | TOKEN),
    "basic and tokenFile": case(BOTH, BASIC | {"tokenFile": "token"}),
    "password and token": case(BOTH, TOKEN | {"password": "p"}),
    "as": case("Bearer t bob a b 7", TOKEN | {"as": "bob", "as-uid": "7", "as-groups": ["a", "b"]}),
    "only as-groups": case(NO_AS, TOKEN | {"as-groups": ["x"]}),
    "only as-uid": case(NO_AS, TOKEN | {"as-uid": "7"}),
    "only as-user-extra": case(NO_AS, TOKEN | {"as-user-extra": {"a": ["b"]}}),
    "oidc": case(f"Bearer {JWT}", oidc()),
    "token beats oidc": case(OK, oidc() | TOKEN),
    "basic beats oidc": case("Basic dTpw", oidc() | BASIC),
    "oidc without a client": case(Refused("client-id"), oidc(**{"client-id": ""})),
    "another provider": case(Refused("unsupported auth-provider"), oidc("other")),
    # Plugins.
    "plugin": case("Bearer plugged", plugin()),
    "basic beats plugin": case("Basic dTpw", plugin() | BASIC),
    "token beats plugin": case(OK, plugin() | TOKEN),
    "certificate beats plugin": case("ann", plugin() | pair()),
    "plugin and stray key": case("Bearer plugged", plugin() | {"client-key": "missing"}),
    "plugin and oidc": case(BOTH, plugin() | oidc()),
    "v1beta1 without a mode": case(
        "Bearer plugged", plugin(apiVersion=BETA, interactiveMode=None, answer={"apiVersion": BETA})
    ),
    "v1 without a mode": case(Refused("interactiveMode"), plugin(interactiveMode=None)),
    "unknown mode": case(Refused("interactiveMode"), plugin(interactiveMode="never")),
    "needs a terminal": case(Refused("not a terminal"), plugin(interactiveMode="Always")),
    "no version": case(Refused("exec.apiVersion"), plugin(apiVersion=None)),
    "v1alpha1": case(Refused("exec.apiVersion"), plugin(apiVersion=f"{V1}alpha1")),
    "no command": case(Refused("without a command"), TOKEN | plugin(command="")),
    "nameless variable": case(Refused("exec.env"), plugin(env=[{"name": "", "value": "v"}])),
    "answers another version": case(Refused("apiVersion"), plugin(answer={"apiVersion": BETA})),
    "answers no version": case(Refused("apiVersion"), plugin(answer={"apiVersion": None})),
    "answers another kind": case(Refused("kind"), plugin(answer={"kind": "Other"})),
    "answers no kind": case("Bearer plugged", plugin(answer={"kind": None})),
    "answers in YAML": case(
        OK, plugin(prints=f"apiVersion: {V1}\nkind: ExecCredential\nstatus:\n  token: t\n")
    ),
    "nulls": case(OK, plugin(TOKEN | dict.fromkeys([*PLUGGED_PAIR, "expirationTimestamp"]))),
    "answers a null token": case("ann", plugin(PLUGGED_PAIR | {"token": None})),
    "answers only a key": case(Refused("only one of"), plugin(TOKEN | {"clientKeyData": "k"})),
    "answers a number as time": case(
        Refused("expirationTimestamp"), plugin(TOKEN | {"expirationTimestamp": 4102444800})
    ),
    "answers no time zone": case(
        Refused("timezone"), plugin(TOKEN | {"expirationTimestamp": "2999-01-01T00:00:00"})
    ),
    # The file and the address.
    "no apiVersion or kind": case(OK, top={"apiVersion": None, "kind": None}),
    "another apiVersion": case(Refused("apiVersion"), top={"apiVersion": "v2"}),
    "another kind": case(Refused("kind"), top={"kind": "Secret"}),
    "one name twice": case(Refused("2 users named"), top={"users": [ENTRY, dict(ENTRY)]}),
    "missing user": case(Refused("no user named"), top={"users": []}),
    "plain HTTP": case("", pair() | TOKEN, trusting(BROKEN) | INSECURE, serving=None),
    "plain HTTP, missing user": case("", serving=None, top={"users": []}),
    "no scheme": case("", cluster=NO_CA | {"server": "ADDRESS"}, serving=None),
    "no scheme, with an authority": case(Refused("https://HOST"), cluster={"server": "ADDRESS"}),
    "no compression": case("Bearer t uncompressed", cluster={"disable-compression": True}),
    "proxy without a scheme": case(Refused("proxy-url"), cluster={"proxy-url": "127.0.0.1:1"}),
}
# fmt: on


@pytest.fixture(scope="module")
def kubectl():
    return find_binary("kubectl", None, None)


async def ask_kubectl(kubectl, path):
    process = await asyncio.create_subprocess_exec(
        *(kubectl, f"--kubeconfig={path}", "--request-timeout=20s", "get", "--raw=/"),
        env={"HOME": str(path.parent), "PATH": os.environ["PATH"]},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate()
    return None if process.returncode else output.decode()


async def ask_us(path):
    transport = Transport(find_kubeconfig(path, environ={}), ClientOptions(attempts=1))
    try:
        return (await transport.send(Request("ask", "GET", "/"))).decode()
    finally:
        await transport.close()


@pytest.mark.parametrize(("result", "user", "cluster", "serving", "top"), CASES.values(), ids=CASES)
async def test_we_do_what_kubectl_does(
    kubectl, tmp_path, monkeypatch, result, user, cluster, serving, top
):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    async with mirror(tmp_path, serving, CA) as port:
        server = {"server": f"http{'s' if serving else ''}://ADDRESS"} | trusting(CA.pem)
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": server | cluster}],
            "users": [{"name": "a", "user": user}],
        }
        path = tmp_path / "kubeconfig"
        path.write_text(yaml.safe_dump(config | top).replace("ADDRESS", f"127.0.0.1:{port}"))
        if isinstance(result, Refused):
            assert await ask_kubectl(kubectl, path) is None
            with pytest.raises(KubeError) as raised:
                await ask_us(path)
            assert result.cause in str(raised.value).replace(str(tmp_path), "")
        else:
            assert await ask_kubectl(kubectl, path) == result
            assert await ask_us(path) == result
