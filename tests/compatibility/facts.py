"""What capi-sync offers, seen from outside, as sets of lines.

The recorder stores each set, and the tests want every stored line in today's. So an addition
passes, and a removal or a change fails. The wording of a line is itself a stored format.
"""

import json
import os
import re
import ssl
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from enum import Enum
from importlib import import_module
from io import StringIO
from unittest.mock import patch

import yaml
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from capi_sync.cli.app import build_app
from charts.tools import run_tool
from tests.support.fleet import SYSTEM
from tests.support.process import ROOT, capi_sync, environment, http_get, http_status
from tests.support.waiting import wait_for
from tests.support.webhooks import post_review, served_certificate

CHART = ROOT / "charts/capi-sync"
_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
# Programs branch on these words. Other strings are names, or prose that may change.
_WORDS = ("type", "state", "outcome", "mode", "severity", "check", "rule")
_IDENTIFIED_BY = {
    "changes": ("cluster", "node", "type", "key", "old", "new", "source"),
    "impact": ("effect", "cluster", "kind", "namespace", "name", "pods"),
    "held": ("policy", "budget", "nodes", "change"),
    "clusters": ("cluster", "nodes"),
    "budgets": ("budget", "heldNodes"),
    "keys": ("type", "key", "value", "source"),
}
_REQUIRED = " is required"
CHANGED = {
    r"v1alpha1\.spec\.counts defaults to ": "So does a new budget without `counts`.",
    r"Deployment/\S+ serves metrics as plain HTTP": "The manifests serve `/metrics` over TLS",
}
"""What a release offered and this one does not, each with the changelog's words on it."""


def broken(recorded, today):
    """Return the recorded lines that no longer hold, and the demands that are new."""
    recorded = set(recorded)
    lost = {line for line in recorded - today if not line.endswith(_REQUIRED)}
    lost = {line for line in lost if not any(re.match(each, line) for each in CHANGED)}
    # What is required inside a new command or field is no demand on an old program.
    known = {line.removesuffix(" exists") for line in recorded}
    demands = {line for line in today - recorded if line.endswith(_REQUIRED)}
    return sorted(lost | {line for line in demands if line.partition(": ")[0] in known})


def variable(setting):
    return "CAPI_SYNC_" + setting.upper().replace("-", "_")


def exports():
    packages = map(import_module, ("capi_sync", "envtest"))
    return {f"{each.__name__}.{name}" for each in packages for name in each.__all__}


def commands():
    group = get_command(build_app())
    helps = group.context_settings.get("help_option_names", ["--help"])
    found = {f"capi-sync: {flag} is a switch" for flag in helps}
    for name, command in {"capi-sync": group, **group.commands}.items():
        found.add(f"{name} exists")
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            if each in arguments:
                spellings = [f"argument {arguments.index(each) + 1}"]
            else:
                spellings = [*each.opts, *each.secondary_opts]
            traits = ["is a switch" if getattr(each, "is_flag", False) else "takes a value"]
            traits += ["repeats"] * each.multiple + ["is required"] * each.required
            if isinstance(each.default, Enum):
                traits += [f"may be {choice.value}" for choice in type(each.default)]
            variables = [each.envvar] if isinstance(each.envvar, str) else each.envvar or ()
            traits += [f"reads {envvar}" for envvar in variables]
            traits += [f"defaults to {each.default}"] * bool(each.default)
            found |= {f"{name}: {spelling} {trait}" for spelling in spellings for trait in traits}
    return found


def envtest_options(empty_folder):
    """Return the flags of `python -m envtest`, and the plugin's options and fixtures."""

    def printed(*args):
        options = {"cwd": empty_folder, "env": environment(), "text": True}
        return subprocess.check_output([sys.executable, "-m", *args], **options)

    plugin = "pytest", "--disable-plugin-autoload", "-p", "envtest", "-p", "no:cacheprovider"
    texts = {
        "python -m envtest": (r"(?m)^  (--[-\w]+)", printed("envtest", "--help")),
        "pytest option": (r"(?m)^  ((?:--)?envtest[-\w]+)", printed(*plugin, "--help")),
        "pytest fixture": (r"(?m)^(envtest\w*) --", printed(*plugin, "--fixtures")),
    }
    return {f"{what} {name}" for what, where in texts.items() for name in re.findall(*where)}


def settings_read(names, folder):
    """Return each variable and file key that is read: its bad value is refused by its name."""
    policies, file = folder / "none.yaml", folder / "bad.yaml"
    policies.write_text("")
    # Hundreds of processes would take minutes, and so would building the command each time.
    command = get_command(build_app())

    def refusal(*flags, **variables):
        with (
            patch.dict(os.environ, environment(**variables), clear=True),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()) as errors,
        ):
            code = command.main(["validate", "-f", str(policies), *flags], standalone_mode=False)
        return errors.getvalue() if code == 2 else ""

    found = set()
    for name in names:
        if f"{variable(name)}: " in refusal(**{variable(name): "("}):
            found.add(f"the variable {variable(name)} is read")
        camel = re.sub(r"-(\w)", lambda match: match[1].upper(), name)
        for key in (name, name.replace("-", "_"), camel):
            file.write_text(f"{key}: '('")
            if f"{key}: " in refusal(f"--config={file}"):
                found.add(f"the key {key} is read")
    return found


def schema(node, path, definitions=None):
    """Return the fields of a JSON Schema, with their types, choices and defaults."""
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    types = node.get("type", [])
    found = {f"{path} exists"}
    found |= {f"{path} may be {each}" for each in ([types] if isinstance(types, str) else types)}
    found |= {f"{path} may be {json.dumps(each)}" for each in node.get("enum", ())}
    found |= {f"{path}: {name}{_REQUIRED}" for name in node.get("required", ())}
    if "default" in node:
        found.add(f"{path} defaults to {json.dumps(node['default'], sort_keys=True)}")
    inner = {f".{name}": field for name, field in node.get("properties", {}).items()}
    inner |= {"[]": node.get("items"), ".*": node.get("additionalProperties")}
    for step, field in inner.items():
        if isinstance(field, dict):
            found |= schema(field, path + step, definitions)
    return found


def crd(definition):
    spec = definition["spec"]
    found = {f"{definition['metadata']['name']} is {spec['scope']} {spec['names']['kind']}"}
    found |= {f"short name {name}" for name in spec["names"].get("shortNames", ())}
    for version in spec["versions"]:
        if version["served"]:
            found |= schema(version["schema"]["openAPIV3Schema"], version["name"])
    return found


def chart(values_file):
    """Return the chart's values, and what comes of a file that sets them."""
    document = json.loads((CHART / "values.schema.json").read_text())
    found = schema(document, "values", document.get("definitions"))
    for values in yaml.safe_load_all(values_file.read_text()):
        flags = f"--namespace={SYSTEM}", "--values=-"
        text = run_tool("helm", "template", "capi-sync", CHART, *flags, input=json.dumps(values))
        for each in filter(None, yaml.load_all(text.stdout, yaml.CSafeLoader)):
            name = f"{each['kind']}/{each['metadata']['name']}"
            found.add(f"{name} is rendered")
            if pod := each["kind"] in ("Deployment", "Job") and json.dumps(each):
                found |= {
                    f"values{path} reaches {name}"
                    for path, value in _walk(values)
                    if isinstance(value, str) and len(value) > 2 and value in pod
                }
                if "--metrics-bind-address" in pod:
                    how = "over TLS" if "--metrics-secure" in pod else "as plain HTTP"
                    found.add(f"{name} serves metrics {how}")
                if "replicas" in each["spec"]:
                    found.add(f"{name} has {each['spec']['replicas']} replicas")
    return found


def _walk(value, path=""):
    yield path, value
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _walk(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _walk(inner, f"{path}[]")


def call(fleet, step):
    """Run one command on the fleet, and return its exit code and the shape of its JSON."""
    plane = getattr(fleet, step.get("plane", "management"))
    for each in step.get("after creating", ()):
        plane.api.create(each)
    text = step.get("input", "")
    text = text if isinstance(text, str) else yaml.safe_dump_all(text)
    result = capi_sync(*step["command"].split(), f"--kubeconfig={plane.kubeconfig}", input=text)
    found = {f"exits with {result.returncode}"}
    for path, value in _walk(json.loads(result.stdout)) if result.stdout else ():
        found.add(f"${path} is {_TYPES[type(value)]}")
        if path.rpartition(".")[2] in _WORDS:
            found.add(f"${path} may be {json.dumps(value)}")
    return found


def answers(snapshot, command):
    """Return what a command finds in a snapshot: each item of each list, without its prose."""
    result = capi_sync(*command.split(), f"--snapshot={snapshot}", "-o", "json")
    assert result.stdout, result.stderr
    found = set()
    for name, items in json.loads(result.stdout).items():
        for item in items if name in _IDENTIFIED_BY else ():
            fields = {each: item[each] for each in _IDENTIFIED_BY[name] if each in item}
            found.add(f"{name} has {json.dumps(fields, sort_keys=True)}")
    return found


def start_serving(launch, fleet, config):
    """Start a manager with every part that has metrics or routes."""
    return launch(
        fleet.management.kubeconfig,
        f"--config={config}",
        "--gc",
        "--leader-elect",
        "--health-probe-bind-address=127.0.0.1:0",
        "--webhook-bind-address=127.0.0.1:0",
        f"--webhook-cert-dir={fleet.management.webhook_cert_dir}",
    )


def metrics(manager):
    text = http_get(f"http://127.0.0.1:{manager.port('metrics')}/metrics")
    found = set()
    for family in text_string_to_metric_families(text):
        for name, labels, *_ in family.samples:
            # The client library adds these two kinds of its own accord.
            if not name.startswith("process_") and not name.endswith("_created"):
                found |= {f"{name} is of a {family.type}", *(f"{name} has {n}" for n in labels)}
    return found


def route(manager, plane, request):
    if "review" not in request:
        port = manager.port(request["server"])
        return {f"answers {http_status(f'http://127.0.0.1:{port}' + request['path'])[0]}"}
    authority = (plane.webhook_cert_dir / "ca.crt").read_text()
    response = post_review(manager.port("webhooks"), authority, request["path"], request["review"])
    return {"allows" if response["allowed"] else f"denies with {response['status']['code']}"}


def start_configured(launch, plane, folder, *flags, env=None):
    """Start a manager in a folder where `certs`, which the config files name, holds a pair."""
    (folder / "certs").symlink_to(plane.webhook_cert_dir)
    with chdir(folder):
        manager = launch(plane.kubeconfig, *flags, env=env)
    manager.wait_for_log("started")
    return manager


def effects(manager, plane):
    """Return every value of a setting that a running manager shows."""
    found = set()
    for each in plane.api.list("ConfigMap"):
        if each["metadata"]["name"] == "capi-sync-settings":
            where = f"published in {each['metadata']['namespace']}"
            values = json.loads(each["data"].get("settings.json", "{}"))
            found |= {f"{where}: {name} = {_plain(value)}" for name, value in values.items()}
    for each in plane.api.list("Lease"):
        name = f"{each['metadata']['namespace']}/{each['metadata']['name']}"
        if not name.startswith("kube-"):
            found.add(f"Lease {name} lasts {each['spec']['leaseDurationSeconds']}s")
    for name, labels, value, *_ in manager.samples():
        if name.endswith("max_concurrent_reconciles") and labels["controller"] == "nodes":
            found.add(f"workers: {value:g}")
        elif name == "capi_sync_gc_deleted_total":
            found.add(f"collects {labels['kind']} in {labels['cluster']}")
    if manager.logged("serving webhooks"):
        own = ssl.PEM_cert_to_DER_cert(served_certificate(manager.port("webhooks")))
        given = ssl.PEM_cert_to_DER_cert((plane.webhook_cert_dir / "tls.crt").read_text())
        found.add(f"serves webhooks with {'the given' if own == given else 'its own'} certificate")
    return found


def _plain(value):
    """JSON has one kind of number, so 10 and 10.0 are the same value."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def wait_until_kept(recorded, today):
    def kept():
        assert not (lost := broken(recorded, today())), lost
        return True

    wait_for(kept)


def wait_until_idle(manager, *controllers):
    """Wait until each controller has run, and has nothing queued or running."""

    def idle():
        samples = manager.samples()
        for name in controllers:
            done = manager.metric("controller_runtime_reconcile_total", samples, controller=name)
            assert 0 < done == manager.metric("workqueue_adds_total", samples, controller=name)
        return True

    wait_for(idle, message="an idle manager")
