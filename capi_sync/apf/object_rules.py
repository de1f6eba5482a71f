"""The guardrails that look at one object and count no seats."""

from collections.abc import Iterator

from capi_sync.apf.breach import Breach, severity_above, short
from capi_sync.apf.models import AUTOUPDATE, EXEMPT, MANDATORY, FlowControlObject, LevelSpec
from capi_sync.apf.settings import FlowControlSettings

_ANNOTATION = ("metadata", "annotations", AUTOUPDATE)


def deletion_breaches(name: str, *, stock: bool) -> Iterator[Breach]:
    if name in MANDATORY:
        message = (
            f"{name} is mandatory: until the API server recreates it, without any tuning, "
            "its requests may be misrouted. Leave it in place"
        )
        yield Breach("deletion", "error", (), message)
    elif stock:
        message = (
            f"{name} is a stock object: its requests go elsewhere until the API server "
            f"recreates it, within a minute. To change it, edit it and set {AUTOUPDATE} to false"
        )
        yield Breach("deletion", "warning", (), message)


def autoupdate_breaches(
    old: FlowControlObject | None, new: FlowControlObject, *, stock: bool
) -> Iterator[Breach]:
    """For an object whose spec is not a stock one."""
    if not new.metadata.autoupdates or new.metadata.name in MANDATORY:
        return
    if not stock:
        message = (
            "the API server deletes an object with this annotation within a minute, "
            "unless it is one of that release's own. Remove the annotation"
        )
        yield Breach("autoupdate-deletes", "warning", _ANNOTATION, message)
    elif not (old and old.metadata.autoupdates and old.spec == new.spec):
        message = (
            "the API server will revert this spec within a minute. "
            'Set the annotation to "false" to keep it'
        )
        yield Breach("autoupdate-reverts", "warning", _ANNOTATION, message)


def level_breaches(
    old: LevelSpec | None, new: LevelSpec, settings: FlowControlSettings
) -> Iterator[Breach]:
    if new.type == "Exempt" and new.exempt is None and (old is None or old.exempt):
        message = (
            f"without this block the API server ignores the level {EXEMPT}, and health probes "
            "compete with all other requests. Write `exempt: {}` for the defaults"
        )
        yield Breach("exempt-block", "error", ("spec", "exempt"), message)
    queues, had = new.queues, old.queues if old else 0
    warn, deny = settings.apf_queues_warn, settings.apf_queues_deny
    if queues > had and (severity := severity_above(queues, warn, deny)):
        message = f"{queues} queues cost memory in every API server. " + (
            f"The largest value that passes is {max(deny, had)}"
            if severity == "error"
            else f"Prefer {warn} or fewer"
        )
        path = ("spec", "limited", "limitResponse", "queuing", "queues")
        yield Breach("queues", severity, path, message)


def missing_level(name: str, *, certain: bool = True) -> Breach:
    doubt = "does not exist" if certain else "is not a stock one, and may not exist"
    message = f"the level {short(name)} {doubt}. The API server skips this schema until it does"
    path = ("spec", "priorityLevelConfiguration", "name")
    return Breach("missing-level", "warning", path, message)
