"""The collector's flags, for `options.with_options`."""

from collections.abc import Mapping
from typing import Annotated, Any

from capi_sync.cli.options import setting, text_setting

COLLECTOR: Mapping[str, Any] = {
    "gc_interval": text_setting("How often every collected kind is listed.", "DURATION", "1h"),
    "gc_grace": text_setting("Objects younger than this stay.", "DURATION", "1m"),
    "gc_resource": Annotated[
        list[str] | None,
        setting(
            "Collect this besides NFD's two kinds. RESOURCE is [NAMESPACE/]PLURAL[.GROUP], and "
            "NODE is where an object names its Node: name, label:KEY or field:PATH. Repeatable.",
            "RESOURCE=NODE",
        ),
    ],
}
FLEET_COLLECTOR: Mapping[str, Any] = {
    "gc": Annotated[
        bool | None,
        setting("Delete per-node objects whose Node is gone, in every cluster.", default="off"),
    ],
    **COLLECTOR,
}
