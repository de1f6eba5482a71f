import json

import pytest
import yaml

from capi_sync.api.nfd import NodeFeature
from capi_sync.api.quantity import extended_resource_error
from capi_sync.cli.configuration import load_settings
from capi_sync.cli.errors import CommandError
from capi_sync.cli.files.checks import check_files
from tests.support.nfd import a_feature_rule, a_node_feature, when
from tests.support.process import capi_sync


@pytest.mark.parametrize(
    ("rule", "check", "field", "words"),
    [
        (when("a.b", "c", "Equals", "1"), "schema", "matchExpressions.c.op", "not supported"),
        (when("a.b", "c", "In", 8086), "schema", "c.value[0]", 'Write "8086"'),
        ({"lables": {}}, "schema", "lables", "Did you mean 'labels'"),
        (when("a.b", "c", "Gt"), "guardrail", "matchExpressions.c", "takes one value"),
        (when("a.b", "c", "InRegexp", "(?=a)"), "guardrail", "c", "not a regular expression"),
        ({"labels": {"kubernetes.io/a": "b"}}, "guardrail", "[kubernetes.io/a]", "Kubernetes owns"),
        ({"annotations": {"capi-sync.io/applied": ""}}, "guardrail", "applied]", "bookkeeping"),
        ({"extendedResources": {"a": "500m"}}, "guardrail", "Resources.a", "whole number"),
    ],
)
def test_validate_names_each_mistake(tmp_path, rule, check, field, words):
    file = tmp_path / "rule.yaml"
    file.write_text(yaml.safe_dump(a_feature_rule("gpu", {"name": "r", **rule})))
    (found,) = check_files([str(file)], load_settings({}, None)).findings
    assert (found.finding.check, found.finding.severity) == (check, "error")
    assert found.finding.field.endswith(field)
    assert words in found.finding.message


def test_validate_takes_the_settings_and_skips_node_features():
    rule = {"name": "r", "labels": {"node-role.kubernetes.io/gpu": "", "a": "@a.b.c"}}
    text = yaml.safe_dump_all([a_feature_rule("gpu", rule), a_node_feature("a")])
    flag = "--feature-extra-label-ns=node-role.kubernetes.io"
    result = capi_sync("validate", "-f", "-", "-o", "json", flag, input=text)
    assert (result.returncode, json.loads(result.stdout)) == (0, {"findings": []})
    assert "skipped NodeFeature" in result.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("feature_grace", "-1s"),
        ("feature_grace", "5"),
        ("feature_namespace", ["Not_A_Name"]),
        ("feature_namespace", [","]),
        ("feature_label_whitelist", "("),
        ("feature_deny_label_ns", ["a.*.com"]),
        ("feature_disable", ["everything"]),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(CommandError, match=f"^--{name.replace('_', '-')}: "):
        load_settings({name: value}, None)


def test_only_quantities_that_the_server_takes_are_written():
    values = ["4", "2Gi", "1e3", "1.5k", "2000m", "-1", "0.5", "2GB", "", "1e99", "٣"]
    assert [each for each in values if not extended_resource_error(each)] == values[:5]


def test_equal_features_are_kept_once():
    texts = [json.dumps(a_node_feature(name, {"kernel.config": {"X": "y"}})) for name in "ab"]
    a, b = (NodeFeature.model_validate_json(text).spec.features.attributes for text in texts)
    assert a["kernel.config"] is b["kernel.config"]
