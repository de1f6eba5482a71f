"""What an error quotes of a failed response."""

import pytest

from capi_sync.kube.errors import response_error


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"<html>private</html>", "HTTP 502 Bad Gateway"),
        (b'{"message":"private"}', "HTTP 502 Bad Gateway"),
        (b'["private"]', "HTTP 502 Bad Gateway"),
        (b'{"kind":"Status","message":"etcd is down"}', "etcd is down"),
    ],
)
def test_only_a_status_is_quoted(body, message):
    assert str(response_error("list", 502, body, None)) == f"cannot list: {message}"
