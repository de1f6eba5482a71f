"""Installing CRDs, and waiting for discovery to follow."""

from functools import partial

from envtest._discovery import Discovery
from envtest._errors import ApiError
from envtest._transport import Object, Transport
from envtest._wait import wait_for

_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TIMEOUT = 10.0
_LONG_AGO = "2000-01-01T00:00:00Z"


class Crds:
    def __init__(self, transport: Transport, discovery: Discovery) -> None:
        self._transport = transport
        self._discovery = discovery

    def get(self, name: str) -> Object:
        crd: Object = self._transport.request("GET", f"{_PATH}/{name}")
        return crd

    def write(self, crd: Object) -> None:
        """Create the CRD, or replace the one of that name."""
        name = crd["metadata"]["name"]
        wait_for(partial(self._write, crd), timeout=_TIMEOUT, message=f"writing the CRD {name}")

    def wait_until_served(self, name: str) -> None:
        message = f"the CRD {name} must be established and in discovery"
        wait_for(partial(self._established, name), timeout=_TIMEOUT, message=message)
        crd = self.get(name)
        wait_for(partial(self._discovered, crd, True), timeout=_TIMEOUT, message=message)

    def wait_until_gone(self, crd: Object) -> None:
        message = f"the CRD {crd['metadata']['name']} must leave discovery"
        wait_for(partial(self._discovered, crd, False), timeout=_TIMEOUT, message=message)

    def _write(self, crd: Object) -> bool:
        name = crd["metadata"]["name"]
        try:
            current = self.get(name)["metadata"]
        except ApiError as error:
            if error.status != 404:
                raise
            return self._send("POST", _PATH, _at_version(crd, ""))
        if "deletionTimestamp" in current:
            raise AssertionError("a CRD of that name is still being deleted")
        return self._send("PUT", f"{_PATH}/{name}", _at_version(crd, current["resourceVersion"]))

    def _established(self, name: str) -> bool:
        crd = self.get(name)
        conditions = {c["type"]: c for c in crd.get("status", {}).get("conditions") or ()}
        for required in ("NamesAccepted", "Established"):
            condition = conditions.get(required, {})
            if condition.get("status") != "True":
                raise AssertionError(f"not {required}: {condition.get('message', 'no status yet')}")
        if conditions["Established"].get("lastTransitionTime") == _LONG_AGO:
            return True
        # For five seconds after this time, the server delays each create by two, to let its
        # peers catch up. It has none here.
        conditions["Established"]["lastTransitionTime"] = _LONG_AGO
        patch = {
            "metadata": {"resourceVersion": crd["metadata"]["resourceVersion"]},
            "status": {"conditions": list(conditions.values())},
        }
        return self._send("PATCH", f"{_PATH}/{name}/status", patch)

    def _discovered(self, crd: Object, present: bool) -> bool:
        spec = crd["spec"]
        plural = spec["names"]["plural"]
        for version in spec["versions"]:
            api_version = f"{spec['group']}/{version['name']}"
            wanted = present and version["served"]
            listed = any(r.plural == plural for r in self._discovery.resources(api_version))
            if listed != wanted or (wanted and not self._discovery.announces(api_version, plural)):
                raise AssertionError(f"discovery of {plural} in {api_version} is out of date")
        return True

    def _send(self, method: str, path: str, body: Object) -> bool:
        """Return False on a conflict: the server's controllers write to CRDs too."""
        try:
            self._transport.request(method, path, body)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True


def _at_version(crd: Object, resource_version: str) -> Object:
    return crd | {"metadata": crd["metadata"] | {"resourceVersion": resource_version}}
