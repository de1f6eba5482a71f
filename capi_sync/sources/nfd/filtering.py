"""Which keys features may write: the default prefix, closed domains and the settings."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from capi_sync.api.syntax import compile_pattern
from capi_sync.decision.intent import Keep, State, checked
from capi_sync.decision.keys import Key, KeyType
from capi_sync.decision.protected import ProtectedKeys
from capi_sync.decision.stock import in_domain
from capi_sync.sources.settings import FeatureSettings

DEFAULT_DOMAIN = "feature.node.kubernetes.io"
MAX_ANNOTATION_BYTES = 1024

_PROFILE_DOMAIN = "profile.node.kubernetes.io"


class KeyFilter:
    def __init__(self, settings: FeatureSettings, allow_keys: Sequence[str] = ()) -> None:
        self.settings = settings
        off = settings.feature_disable
        self._enabled = {
            "label": "labels" not in off,
            "annotation": "annotations" not in off,
            "resource": "extended-resources" not in off,
            "taint": settings.feature_taints,
        }
        self._prefix = "" if "auto-prefix" in off else f"{DEFAULT_DOMAIN}/"
        self._whitelist = compile_pattern(settings.feature_label_whitelist)
        self._protected = ProtectedKeys(allow_keys)
        self.selects = lru_cache(maxsize=4096)(self._selects)
        self.refusal = lru_cache(maxsize=4096)(self._refusal)

    def prefixed(self, key_type: KeyType, values: Mapping[str, str]) -> dict[Key, str]:
        """A key that is written with its prefix beats its bare twin."""
        bare = {self._prefix + name: value for name, value in values.items() if "/" not in name}
        full = {name: value for name, value in values.items() if "/" in name}
        return {Key(key_type, name): value for name, value in (bare | full).items()}

    def _selects(self, key: Key) -> bool:
        """What the settings leave out is no one's mistake, and is not reported."""
        return self._enabled[key.type] and (
            key.type != "label" or bool(self._whitelist.search(key.name.rpartition("/")[2]))
        )

    def _refusal(self, key: Key) -> str | None:
        domain = key.name.partition("/")[0] if "/" in key.name else ""
        if key.type == "taint" and not domain:
            return f"a taint gets no prefix. Write one, such as {DEFAULT_DOMAIN}/"
        if key.type != "resource" and (refusal := self._protected.refusal(key)):
            return refusal
        is_open = in_domain(domain, DEFAULT_DOMAIN)
        if key.type == "label":
            if domain in self.settings.feature_extra_label_ns:
                return None
            if any(_denies(each, domain) for each in self.settings.feature_deny_label_ns):
                return "--feature-deny-label-ns closes this domain"
            is_open |= in_domain(domain, _PROFILE_DOMAIN)
        if in_domain(domain.lower(), "kubernetes.io") and not is_open:
            return f"Kubernetes owns this domain. Use {DEFAULT_DOMAIN}/, or one of your own"
        return None


def _denies(pattern: str, domain: str) -> bool:
    return domain.endswith(pattern[1:]) if pattern.startswith("*") else domain == pattern


def checked_value(key: Key, value: str) -> str | Keep:
    if key.type == "annotation" and len(value.encode()) > MAX_ANNOTATION_BYTES:
        return Keep(State.REJECTED, f"the value is longer than {MAX_ANNOTATION_BYTES} bytes")
    return checked(key, value)
