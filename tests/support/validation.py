"""`capi-sync validate` inside the test's process, for tests that run it many times."""

import json
import os

from typer.testing import CliRunner

from capi_sync.cli.app import build_app

HEAD = "apiVersion: capi-sync.io/v1alpha1\nkind: NodeLabelPolicy\n"

APP = build_app()


def policy_text(spec="labels: {a: b}", metadata="{name: p}", selector="clusterSelector: {}"):
    """A policy with `metadata` on line 3, `selector` on line 5 and `spec` on line 6."""
    return f"{HEAD}metadata: {metadata}\nspec:\n  {selector}\n  {spec}\n"


def budget_text(spec="batchSize: 1", metadata="{name: b}", selector="clusterSelector: {}"):
    """A budget, on the same lines as a policy."""
    return policy_text(spec, metadata, selector).replace("NodeLabelPolicy", "NodeChangeBudget")


def invoke(*args, input=None, **variables):
    ambient = [name for name in os.environ if name.startswith(("CAPI_SYNC_", "FORCE_COLOR"))]
    env = (
        dict.fromkeys(ambient)
        | {"KUBECONFIG": "/nonexistent/kubeconfig", "COLUMNS": "200"}
        | variables
    )
    return CliRunner().invoke(APP, list(map(str, args)), input, env, catch_exceptions=False)


def findings_in(content, *flags, **variables):
    result = invoke("validate", "-f", "-", "-o", "json", *flags, input=content, **variables)
    findings = json.loads(result.stdout)["findings"]
    assert result.exit_code == any(each["severity"] == "error" for each in findings)
    return findings
