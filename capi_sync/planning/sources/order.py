"""Every source of keys. For each key, the first that wants it wins."""

from capi_sync.planning.sources.machine import MachineSource, TemplateSource
from capi_sync.planning.sources.nfd.source import FeatureSource
from capi_sync.planning.sources.policy.source import PolicySource
from capi_sync.planning.sources.source import Source

SOURCES: list[type[Source]] = [
    MachineSource,
    TemplateSource,
    PolicySource,
    FeatureSource,
]
