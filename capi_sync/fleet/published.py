"""The settings that affect decisions, published so that a laptop decides as the manager does."""

import asyncio
import json
from typing import Any, NoReturn

import structlog

from capi_sync import Client, KubeError, NotFound
from capi_sync.apf.settings import FlowControlSettings
from capi_sync.api.core import ConfigMap
from capi_sync.api.meta import ObjectKey
from capi_sync.decision.keys import MANAGER
from capi_sync.runtime.backoff import Backoff
from capi_sync.settings import Settings
from capi_sync.sources.settings import FeatureSettings

NAME = "capi-sync-settings"
FILE = "settings.json"
CHECK_INTERVAL = 60.0

# Never `allow_kubeconfig_exec*`: a cluster must not decide what runs on someone's laptop.
PUBLISHED = (
    "namespace",
    "watch_filter",
    "local_cluster",
    "allow_keys",
    "infrastructure",
    "infrastructure_host",
    "allow_field_paths",
    "autoscaler_hints",
    "additional_sync_machine_labels",
    "additional_sync_machine_annotations",
    *FeatureSettings.model_fields,
    *FlowControlSettings.model_fields,
)


async def read_published(client: Client, system_namespace: str) -> dict[str, Any] | None:
    key = ObjectKey(system_namespace, NAME)
    try:
        values = json.loads((await client.get(ConfigMap, key)).data.get(FILE, ""))
    except NotFound:
        return None
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise KubeError(f"ConfigMap {key} is damaged. Delete it, and the manager writes it again")
    return {name.replace("-", "_"): value for name, value in values.items()}


async def keep_published(client: Client, settings: Settings) -> NoReturn:
    values = settings.model_dump(mode="json", include=set(PUBLISHED))
    text = json.dumps({name.replace("_", "-"): values[name] for name in PUBLISHED}, indent=2)
    key = ObjectKey(settings.system_namespace, NAME)
    backoff, reported = Backoff(), ""
    while True:
        try:
            try:
                current = (await client.get(ConfigMap, key)).data.get(FILE)
            except NotFound:
                current = None
            if current != text:
                body = {"metadata": key._asdict(), "data": {FILE: text}}
                await client.apply(ConfigMap, body, manager=MANAGER, force=True)
            delay, reported = CHECK_INTERVAL, ""
        except KubeError as error:
            if str(error) != reported:
                structlog.get_logger().warning(
                    "cannot publish the settings, so other commands will use the defaults",
                    error=str(error),
                )
            delay, reported = backoff.next(), str(error)
        await asyncio.sleep(delay)
