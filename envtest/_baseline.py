"""The state that a reset returns to.

A reset works in etcd, where one request finds every object of every kind, and where no finalizer,
admission webhook or missing namespace controller can hold up a deletion. The API server follows
etcd, so its watchers see ordinary DELETED events.
"""

import contextlib
from dataclasses import replace

from envtest._crds import Crds
from envtest._errors import ApiError
from envtest._etcd import Entry, Etcd

_CRDS = "apiextensions.k8s.io/customresourcedefinitions/"
_API_SERVICES = "apiregistration.k8s.io/apiservices/"

# What the server writes on its own schedule, perhaps after the baseline is taken.
_SERVER_OWNED = (
    "configmaps/kube-system/extension-apiserver-authentication",
    "configmaps/kube-system/kube-apiserver-legacy-service-account-token-tracking",
    "leases/kube-system/apiserver-",
    "leases/kube-system/kube-apiserver-",
    "masterleases/",
    "peerserverleases/",
)


class Baseline:
    def __init__(self, etcd: Etcd, crds: Crds) -> None:
        self._etcd = etcd
        self._crds = crds
        self._bootstrap = {
            key: entry
            for key, entry in etcd.entries(values=True).items()
            if not key.startswith(_SERVER_OWNED)
        }
        # By creation revision, so that a later CRD of the same name does not count as installed.
        self._installed: dict[str, int] = {}
        self._versions: dict[str, int] = {}

    def keep_crds(self, names: list[str]) -> None:
        entries = self._etcd.entries()
        for name in names:
            if entry := entries.get(_CRDS + name):
                self._installed[name], self._versions[name] = entry.created, entry.modified

    def restore(self) -> list[str]:
        """Return the names of the CRDs that are as they were installed."""
        entries = self._etcd.entries()
        extra = [key for key, entry in entries.items() if not self._keeps(key, entry)]
        removed_crds = []
        for key in extra:
            if key.startswith(_CRDS):
                with contextlib.suppress(ApiError):  # Its deletion may just have finished.
                    removed_crds.append(self._crds.get(key.removeprefix(_CRDS)))

        # Contents go before what holds them. Keys go one by one, because watchers rely on each
        # event having a revision of its own.
        for key in sorted(extra, key=lambda k: k.startswith(("namespaces/", _CRDS, _API_SERVICES))):
            self._etcd.delete(key)

        # This also frees the addresses and ports of the deleted Services, which are kept in
        # two bootstrap keys.
        for key, original in self._bootstrap.items():
            if key not in entries or entries[key].modified != original.modified:
                revision = self._etcd.put(key, original.value)
                self._bootstrap[key] = replace(original, modified=revision)

        for crd in removed_crds:
            self._crds.wait_until_gone(crd)
        found = ((name, entries.get(_CRDS + name)) for name in self._installed)
        return [name for name, entry in found if entry and entry.modified == self._versions[name]]

    def _keeps(self, key: str, entry: Entry) -> bool:
        if key in self._bootstrap or key.startswith(_SERVER_OWNED):
            return True
        if key.startswith(_CRDS):
            return self._installed.get(key.removeprefix(_CRDS)) == entry.created
        if key.startswith(_API_SERVICES):
            # The server registers "version.group" for each CRD, whose name is "plural.group".
            group = key.removeprefix(_API_SERVICES).partition(".")[2]
            return any(name.partition(".")[2] == group for name in self._installed)
        return False
