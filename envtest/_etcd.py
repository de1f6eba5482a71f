"""The API server's keys, through etcd's JSON gateway."""

from base64 import b64decode, b64encode
from dataclasses import dataclass

from envtest._transport import Object, Transport


@dataclass(frozen=True)
class Entry:
    created: int
    modified: int
    value: bytes


class Etcd:
    """Keys are relative to the API server's prefix, as in "namespaces/default"."""

    def __init__(self, transport: Transport, prefix: str) -> None:
        self._transport = transport
        self._prefix = prefix

    def entries(self, *, values: bool = False) -> dict[str, Entry]:
        # "0" is the character after "/".
        end = b64encode(f"{self._prefix}0".encode()).decode()
        answer = self._call("range", "", range_end=end, keys_only=not values)
        return {
            b64decode(kv["key"]).decode().removeprefix(f"{self._prefix}/"): Entry(
                int(kv["create_revision"]), int(kv["mod_revision"]), b64decode(kv.get("value", ""))
            )
            for kv in answer.get("kvs", ())
        }

    def put(self, key: str, value: bytes) -> int:
        """Return the revision of the write."""
        return int(self._call("put", key, value=b64encode(value).decode())["header"]["revision"])

    def delete(self, key: str) -> None:
        self._call("deleterange", key)

    def _call(self, operation: str, key: str, **fields: object) -> Object:
        body = {"key": b64encode(f"{self._prefix}/{key}".encode()).decode(), **fields}
        answer: Object = self._transport.request("POST", f"/v3/kv/{operation}", body)
        return answer
