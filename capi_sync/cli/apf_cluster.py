"""Reading a cluster's priority levels and flow schemas."""

from collections.abc import Mapping
from typing import Any

from capi_sync.apf.models import FlowSchema, PriorityLevelConfiguration
from capi_sync.apf.preview import Configuration
from capi_sync.api.meta import ObjectT
from capi_sync.cli.errors import CommandError
from capi_sync.cli.session import open_session
from capi_sync.kube.client import Client
from capi_sync.kube.errors import KubeError
from capi_sync.settings import Settings


async def read_cluster(flags: Mapping[str, Any]) -> tuple[Configuration, Settings]:
    try:
        async with open_session(flags) as session:
            levels = await _by_name(session.client, PriorityLevelConfiguration)
            schemas = await _by_name(session.client, FlowSchema)
    except KubeError as error:
        hint = "Or pass --offline to start from the stock levels"
        raise CommandError(f"{str(error).rstrip('.')}. {hint}") from None
    return Configuration(levels, schemas), session.settings


async def _by_name(client: Client, model: type[ObjectT]) -> dict[str, ObjectT]:
    objects = await client.list(model)
    for key, item in objects.quarantined.items():
        # Leaving one level out would make every other level's seats wrong.
        raise CommandError(f"cannot read {model.resource.kind} {key}: {item.reason}")
    return {each.metadata.name: each for each in objects}
