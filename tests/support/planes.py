"""Control planes that the tests share. Each starts on first use and is reset after each test."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from capi_sync.api.policy_crd import budget_crd, change_crd, policy_crd
from capi_sync.api.stand_ins import cluster_api_crds
from envtest import Environment


def capi_crds(version):
    """Cluster API's real CRDs if CAPI_SYNC_UPSTREAM names them, else our stand-ins."""
    if upstream := os.environ.get("CAPI_SYNC_UPSTREAM"):
        return [Path(upstream, f"capi-{version}")]
    return cluster_api_crds(version)


@cache
def _management_crds(capi):
    return [*capi_crds(capi), policy_crd(), budget_crd(), change_crd()]


class Planes:
    def __init__(self):
        self._running = {}
        self._used = {}

    def get(self, name, *, version=None, crds=()):
        if name not in self._running:
            self._running[name] = environment = Environment(version, use_existing_cluster=False)
            environment.start()
            if crds:
                environment.install_crds(*crds)
        self._used[name] = self._running[name]
        return self._used[name]

    def management(self, capi="v1beta2"):
        return self.get(f"management-{capi}", crds=_management_crds(capi))

    def reset(self):
        while self._used:
            self._used.popitem()[1].reset()

    def stop(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Environment.stop, self._running.values()))
