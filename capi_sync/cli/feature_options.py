"""The flags of source 5, for `options.with_options`."""

from collections.abc import Mapping
from typing import Annotated, Any

from capi_sync.cli.options import setting, text_setting


def _switch(about: str) -> Any:
    return Annotated[bool | None, setting(about, default="off")]


def _repeated(about: str, metavar: str, default: str = "") -> Any:
    return Annotated[list[str] | None, setting(f"{about} Repeatable.", metavar, default)]


FEATURE_KEYS: Mapping[str, Any] = {
    "feature_taints": _switch("Let feature rules set taints."),
    "feature_deny_label_ns": _repeated("Refuse feature labels in this domain.", "[*.]DOMAIN"),
    "feature_extra_label_ns": _repeated("Allow feature labels in this domain anyway.", "DOMAIN"),
    "feature_label_whitelist": text_setting(
        "Write only the feature labels whose name after the slash matches.", "REGEX"
    ),
    "feature_disable": _repeated(
        "labels, annotations, extended-resources, auto-prefix or third-party-labels.", "PART"
    ),
}
FEATURES: Mapping[str, Any] = {
    "features": _switch("Take keys from each cluster's NodeFeatures and NodeFeatureRules."),
    "feature_namespace": _repeated(
        "Trust NodeFeatures here; the first is NFD's own.", "NAME", "node-feature-discovery"
    ),
    "feature_grace": text_setting(
        "How long a vanished NodeFeature keeps its keys.", "DURATION", "5m"
    ),
    **FEATURE_KEYS,
}
