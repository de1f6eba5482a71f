import pytest

from capi_sync.kube.config.kubeconfig import Kubeconfig, Server, User
from capi_sync.kube.config.proxies import proxy_for
from capi_sync.kube.errors import KubeconfigError


def config(host, proxy_url=""):
    return Kubeconfig("test", Server(server=f"https://{host}", proxy_url=proxy_url), User())


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.example", "", False),
        ("api.example", "*", True),
        ("api.example", "other, EXAMPLE", True),
        ("api.example", ".example", True),
        ("api.example", "*.example", True),
        ("api.example", "ample,", False),
        ("api.example:6443", "api.example:6443", True),
        ("api.example", "api.example:6443", False),
        ("192.0.2.1", "192.0.2.0/24", True),
        ("192.0.2.1", "192.0.2.128/25,2001:db8::/32", False),
        ("[2001:db8::1]:6443", "2001:db8::/32", True),
        ("127.0.0.1:6443", "", True),
        ("localhost", "", True),
    ],
)
def test_no_proxy(host, no_proxy, direct):
    environ = {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": no_proxy}
    assert proxy_for(config(host), environ) == (None if direct else "http://proxy.example:3128")


@pytest.mark.parametrize("url", ["socks5://proxy.example", "socks5h://proxy.example:1080"])
def test_the_environment_may_name_a_socks_proxy(url):
    assert proxy_for(config("api.example"), {"HTTPS_PROXY": url}) == url


def test_proxy_url_beats_the_environment():
    environ = {"HTTPS_PROXY": "other.example", "NO_PROXY": "*"}
    assert proxy_for(config("localhost", "http://own.example"), environ) == "http://own.example"


@pytest.mark.parametrize(
    "url",
    [
        "socks4://u:hunter2@a",
        "socks5://:hunter2@a",
        "socks5://é:hunter2@a",
        "http://u:hunter2@[",
        "ftp://u:hunter2@a",
    ],
)
def test_an_unusable_proxy_is_named_but_not_quoted(url):
    with pytest.raises(KubeconfigError, match="proxy-url in test") as raised:
        proxy_for(config("api.example", url), {})
    assert "hunter2" not in str(raised.value)
