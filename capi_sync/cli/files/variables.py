"""Variables such as `${CLUSTER_NAME}`, which Flux or clusterctl fills in before a file is applied.

Judged as it stands, such a file describes objects that will never exist. So a variable is an error
wherever it could change the result, and is let be in the text that no command reads.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from capi_sync.api.cluster_api import GROUP
from capi_sync.api.findings import Finding, Path, Reason
from capi_sync.api.templates import contract_part, control_plane_model
from capi_sync.api.validation.manifest import without_noise
from capi_sync.sources.policy.values.tables import SEPARATORS

VARIABLE = re.compile(r"\$\{ *[A-Za-z_][^{}\n]{0,200}\}")
SUBSTITUTE = (
    "Substitute the variables first, as `flux envsubst` and `clusterctl generate yaml` do, "
    "and pipe the result into `-f -`"
)

_NEVER_READ = frozenset({"labelsTemplate", "varsTemplate", "variables", "patches", "binaryData"})
_READ_OF_CLUSTER_API = frozenset(
    {
        *("apiVersion", "kind", "metadata", "name", "clusterName", "selector", "paused", "taints"),
        *("providerID", "providerIDList", "infrastructureRef", "class", "classRef", "version"),
        *(
            "failureDomain",
            "failureDomains",
            "classNamespace",
            "configRef",
            "infrastructureTemplate",
        ),
    }
)
_UNREAD_OF_CLUSTER_API = (("spec", "bootstrap"), ("spec", "infrastructure"))
"""A Machine's bootstrap data, and a ClusterClass's template for the cluster's infrastructure."""
_MAPS = ("labels", "annotations", "matchLabels", "data")


def variable_findings(data: Mapping[str, Any]) -> Iterator[Finding]:
    """Yield one for each field with a variable, in an object of a kind that the command reads."""
    of_cluster_api = data["apiVersion"].startswith(f"{GROUP}/")
    if not of_cluster_api and control_plane_model(data):
        data, of_cluster_api = contract_part(data), True
    for path, what, text in _texts(without_noise(data), ()):
        parts = [text]
        if of_cluster_api:
            if path[:2] in _UNREAD_OF_CLUSTER_API or _READ_OF_CLUSTER_API.isdisjoint(path):
                continue
        elif path[:2] == ("metadata", "annotations"):
            continue
        if what == "value" and (path[0] == "data" or path[-2:-1] == ("annotations",)):
            # An annotation or a table's cell may quote a script, where `${HOME}` is meant as it is.
            cells = re.split(f"[{SEPARATORS}\r\n]", text) if path[0] == "data" else parts
            parts = [each for each in cells if len(VARIABLE.sub("$", each).split()) == 1]
        if found := next(filter(None, map(VARIABLE.search, parts)), None):
            message = f"the {what} has the variable {found[0]}. {SUBSTITUTE}"
            yield Finding(path, Reason.INVALID, message, "guardrail")


def _texts(value: object, path: Path) -> Iterator[tuple[Path, str, str]]:
    if isinstance(value, str) and "${" in value:
        yield path, "value", value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, (*path, index))
    elif isinstance(value, dict):
        for key, child in value.items():
            if "${" in key:
                yield (*path, key), "key", key
            elif key not in _NEVER_READ or (path and path[-1] in _MAPS):
                yield from _texts(child, (*path, key))
