"""Which shards have a running process, as their Leases show."""

import asyncio
from datetime import UTC, datetime

from capi_sync.api.lease import Lease
from capi_sync.api.meta import ObjectKey
from capi_sync.fleet.lists import FleetReader
from capi_sync.kube.errors import Forbidden, NotFound
from capi_sync.planning.shards import MAIN, lease_name, shard_of

LONGEST_WAIT = 3.0
"""A little over the default time between renewals."""


async def running_shards(reader: FleetReader) -> dict[str, bool | None]:
    shards = sorted({shard_of(cluster) for cluster in reader.fleet.clusters()})
    return dict(zip(shards, await asyncio.gather(*(_runs(reader, s) for s in shards)), strict=True))


async def _runs(reader: FleetReader, shard: str) -> bool | None:
    key = ObjectKey(reader.fleet.settings.system_namespace, lease_name(shard))
    try:
        spec = (await reader.client.get(Lease, key)).spec
        if not spec.holder_identity or spec.renew_time is None:
            return False
        if (datetime.now(UTC) - spec.renew_time).total_seconds() < spec.lease_duration_seconds:
            return True
        # This machine's clock may be ahead. A renewal proves more than a timestamp.
        await asyncio.sleep(min(spec.lease_duration_seconds, LONGEST_WAIT))
        return (await reader.client.get(Lease, key)).spec.renew_time != spec.renew_time
    except NotFound:
        # A manager without leader election leaves no trace.
        return None if shard == MAIN else False
    except Forbidden:
        return None
