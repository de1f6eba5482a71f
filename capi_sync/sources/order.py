"""Every source of keys. For each key, the first that wants it wins."""

from capi_sync.sources.machine import MachineSource, TemplateSource
from capi_sync.sources.nfd.source import FeatureSource
from capi_sync.sources.policy.source import PolicySource
from capi_sync.sources.settings import ConfiguredSource

SOURCES: list[type[ConfiguredSource]] = [
    MachineSource,
    TemplateSource,
    PolicySource,
    FeatureSource,
]
