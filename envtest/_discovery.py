"""From kinds to URL paths."""

import threading
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote

from envtest._errors import ApiError, EnvtestError, UnknownKind
from envtest._transport import Transport

_AGGREGATED = ",".join(
    [
        "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList",
        "application/json",
    ]
)


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def collection(self, namespace: str | None) -> str:
        """Return the path of the objects in `namespace`, or in all namespaces."""
        scope = f"/namespaces/{_segment(namespace)}" if self.namespaced and namespace else ""
        return f"{_root(self.api_version)}{scope}/{self.plural}"

    def item(self, name: str, namespace: str | None, subresource: str | None = None) -> str:
        # Without a name the path is the collection's, and a delete would empty it.
        if not name:
            raise EnvtestError(f"The {self.kind} has no name. Give one.")
        path = f"{self.collection(namespace or 'default')}/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path


class Discovery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._resolved: dict[str, Resource] = {}

    def resolve(self, kind: str) -> Resource:
        """Resolve "Kind", "version/Kind" or "group/version/Kind"."""
        with self._lock:
            if kind not in self._resolved:
                self._resolved[kind] = self._look_up(kind)
            return self._resolved[kind]

    def forget(self, but: Collection[str] = ()) -> None:
        """`but` names the CRDs that have not changed. A group without a dot has no CRDs."""
        with self._lock:
            self._resolved = {
                kind: each
                for kind, each in self._resolved.items()
                if "." not in each.group or f"{each.plural}.{each.group}" in but
            }

    def resources(self, api_version: str) -> list[Resource]:
        """Return what the server offers in one group version now."""
        try:
            listed = self._transport.request("GET", _root(api_version))
        except ApiError as error:
            # 503 is an aggregated API whose backend is away.
            if error.status in (404, 503):
                return []
            raise
        return [
            Resource(api_version, entry["kind"], entry["name"], entry["namespaced"])
            for entry in listed.get("resources") or ()
            if "/" not in entry["name"]
        ]

    def announces(self, api_version: str, plural: str) -> bool:
        """Tell whether /apis, which lags behind a group's own document, lists the resource."""
        index = self._transport.request("GET", "/apis", headers={"Accept": _AGGREGATED})
        if index["kind"] != "APIGroupDiscoveryList":
            return api_version in self._group_versions()
        return any(
            f"{group['metadata']['name']}/{version['version']}" == api_version
            and resource["resource"] == plural
            for group in index["items"]
            for version in group.get("versions", ())
            for resource in version.get("resources", ())
        )

    def _group_versions(self) -> list[str]:
        """Return every version of every named group, each group's preferred one first."""
        groups = self._transport.request("GET", "/apis")["groups"]
        return [version["groupVersion"] for group in groups for version in group["versions"]]

    def _look_up(self, kind: str) -> Resource:
        api_version, _, name = kind.rpartition("/")
        matches = self._matches(name, [api_version or "v1"])
        if not matches and not api_version:
            matches = self._matches(name, self._group_versions())
        if not matches:
            raise UnknownKind(
                f"The server has no kind {kind!r}. Check the spelling, or install its CRD."
            )
        if len(matches) > 1:
            choices = ", ".join(f"{match.api_version}/{name}" for match in matches)
            raise EnvtestError(f"Several groups have the kind {kind!r}. Name one of: {choices}.")
        return matches[0]

    def _matches(self, kind: str, api_versions: list[str]) -> list[Resource]:
        by_group: dict[str, Resource] = {}
        for api_version in api_versions:
            for resource in self.resources(api_version):
                if resource.kind == kind:
                    by_group.setdefault(resource.group, resource)
        return list(by_group.values())


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _segment(name: str) -> str:
    return quote(name, safe=":")
