"""Writes the kustomize manifests from the chart, and the chart's generated parts from the code."""

import json
import re
import subprocess
from itertools import groupby
from typing import Any

import yaml
from typer.core import TyperGroup, TyperOption
from typer.main import get_command

from capi_sync.cli.app import build_app
from capi_sync.sources.settings import LINK_PATTERN
from charts.tools import ROOT, run_tool

CHART = "charts/capi-sync"
HEADER = f"# Written by `make generate` from {CHART}. Do not edit.\n"
CRDS = [
    f"api/capi-sync.io_{plural}.yaml"
    for plural in ("nodelabelpolicies", "nodechangebudgets", "nodechanges")
]

COLLECTOR = "manager.enabled=false,webhook.enabled=false,collector.enabled=true"
WEBHOOK = "manager.enabled=false"
CERT_MANAGER = "webhook.certManager.enabled=true"
MONITORING = "monitoring.podMonitor=true,monitoring.alerts=true"
PRUNE = "manager.replicas=0,prune.enabled=true"

MANIFESTS = {
    "controllers/deployment.yaml": ("", ["manager"]),
    "controllers/flow-control.yaml": ("", ["flow-control"]),
    "controllers/rbac.yaml": ("", ["account", "manager-rbac"]),
    "webhooks/configuration.yaml": ("", ["webhook-configuration"]),
    "webhooks/rbac.yaml": ("", ["webhook-rbac"]),
    "webhooks/service.yaml": ("", ["webhook-service"]),
    "controllers/collector/collector.yaml": (COLLECTOR, ["collector"]),
    "controllers/monitoring/monitoring.yaml": (MONITORING, ["monitoring"]),
    "controllers/prune/job.yaml": (PRUNE, ["prune"]),
    "webhooks/cert-manager/certificate.yaml": (CERT_MANAGER, ["cert-manager"]),
    "webhooks/standalone/webhook.yaml": (
        WEBHOOK,
        ["account", "webhook-rbac", "webhook", "webhook-service", "webhook-configuration"],
    ),
}
"""Each file's values and templates."""

_WORKLOAD_ROLE = """\
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {name}
rules:
{rules}---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {name}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {name}}}
subjects:
- {{kind: ServiceAccount, name: capi-sync-workload, namespace: kube-system}}
"""

# The chart sets these itself, or a Pod has no use for them.
_RESERVED = re.compile(
    r".*-bind-address|kubeconfig|context|config|shard|leader-elect|system-namespace|webhook-cert-dir"
)
# These follow `hints.enabled` and `metrics.secure`.
_FROM_VALUES = "autoscaler-hints", "metrics-secure"
_BY_METAVAR: dict[str | None, dict[str, Any]] = {
    "N": {"type": "integer", "minimum": 0},
    "PERCENT": {"type": "number", "minimum": 0, "maximum": 100},
    "DURATION": {"type": "string", "pattern": r"^(0|([0-9]*\.?[0-9]+(ns|us|ms|s|m|h))+)$"},
    "NAME": {"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"},
    "FORMAT": {"enum": ["text", "json"]},
    "LEVEL": {"enum": ["debug", "info", "warning", "error"]},
    "LINK": {"type": "string", "pattern": f"^{LINK_PATTERN}$"},
    "RESOURCE=NODE": {
        "type": "string",
        "pattern": "^([-a-z0-9]+/)?[-a-z0-9.]+=(name|(label|field):[^,]+)$",
    },
}
_BY_NAME: dict[str, dict[str, Any]] = {
    "workers": {"type": "integer", "minimum": 1},
    "kube-api-qps": {"type": "number", "minimum": 0},
}


def render(*values: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    flags = ["--namespace=capi-sync-system", *(f"--set={each}" for each in values if each)]
    return run_tool("helm", "template", "capi-sync", CHART, *flags, check=check)


def chart_files() -> dict[str, str]:
    group = get_command(build_app())
    assert isinstance(group, TyperGroup)

    def options(command: str) -> dict[str, TyperOption]:
        flags = (each for each in group.commands[command].params if isinstance(each, TyperOption))
        named = {each.opts[0].removeprefix("--"): each for each in flags}
        return {name: named[name] for name in sorted(named) if not _RESERVED.fullmatch(name)}

    settings = {name: _schema(name, option) for name, option in options("run").items()}
    schema = json.loads((ROOT / CHART / "values.schema.json").read_text())
    schema["properties"]["settings"]["properties"] = {
        name: each for name, each in settings.items() if name not in _FROM_VALUES
    }
    flags = {
        command: [name for name in options(command) if name in settings]
        for command in ("run", "webhook", "gc", "prune")
    }
    header = "# Written by `make generate`: the settings that each command takes.\n"
    return {
        f"{CHART}/values.schema.json": json.dumps(schema, indent=2) + "\n",
        f"{CHART}/files/flags.yaml": header + yaml.safe_dump(flags),
        f"{CHART}/files/crd.yaml": "---\n".join((ROOT / path).read_text() for path in CRDS),
    }


def _schema(name: str, option: TyperOption) -> dict[str, Any]:
    if option.is_flag:
        return {"type": "boolean"}
    one = _BY_NAME.get(name) or _BY_METAVAR.get(option.metavar, {"type": "string"})
    if name == "namespace":  # One name, or a list of them.
        return one | {"type": ["string", "array"], "items": one}
    return {"type": "array", "items": one} if option.multiple else one


def kustomize_files() -> dict[str, str]:
    files = {}
    for values, entries in groupby(MANIFESTS.items(), lambda entry: entry[1][0]):
        parts = re.split(r"(?m)^---\n# Source: .*/(.*)\.yaml\n", render(values).stdout)
        documents = list(zip(parts[1::2], parts[2::2], strict=True))
        for path, (_, templates) in entries:
            chosen = [text.strip() for source, text in documents if source in templates]
            files[path] = HEADER + "\n---\n".join(chosen) + "\n"
    return files


def workload_files() -> dict[str, str]:
    """A workload cluster's roles have the rules that the chart grants for the local cluster."""

    def rules(role: str, values: str) -> str:
        pattern = rf"(?ms)^kind: ClusterRole\nmetadata:\n  name: {role}\n.*?^rules:\n(.*?)\n+---$"
        found = re.search(pattern, render("settings.local-cluster=true", values).stdout)
        assert found is not None, role
        return found[1] + "\n"

    base = rules("capi-sync-local", "")
    features = rules("capi-sync-local", "settings.features=true").removeprefix(base)
    collector = rules("capi-sync-local-gc", "settings.gc=true")
    roles = {
        "role": ("capi-sync-workload", base),
        "features/role": ("capi-sync-workload-features", features),
        "collector/role": ("capi-sync-workload-collector", collector),
    }
    return {
        f"api/workload-role/{path}.yaml": HEADER + _WORKLOAD_ROLE.format(name=name, rules=text)
        for path, (name, text) in roles.items()
    }


if __name__ == "__main__":
    for files in (chart_files, kustomize_files, workload_files):
        for path, text in files().items():
            (ROOT / path).write_text(text)
