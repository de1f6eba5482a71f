import json
import os
from pathlib import Path

import pytest
import yaml

from capi_sync.api.nfd import NodeFeature, NodeFeatureRule
from capi_sync.sources.nfd.evaluation import evaluate
from capi_sync.sources.nfd.filtering import KeyFilter
from capi_sync.sources.nfd.rule_set import RuleSet
from capi_sync.sources.settings import FeatureSettings

CASES = json.loads((Path(__file__).parents[3] / "cases/nfd-cases.json").read_text())
SWITCHES = {
    "disableAutoPrefix": "auto-prefix",
    "denyNodeFeatureLabels": "third-party-labels",
    "disableLabels": "labels",
    "disableAnnotations": "annotations",
    "disableExtendedResources": "extended-resources",
}


def outcome(objects, rules, config):
    settings = FeatureSettings(
        feature_namespace="nfd",
        feature_taints=config.get("enableTaints", False),
        feature_extra_label_ns=config.get("extraLabelNs", ()),
        feature_deny_label_ns=config.get("denyLabelNs", ()),
        feature_label_whitelist=config.get("labelWhiteList", ""),
        feature_disable=[part for name, part in SWITCHES.items() if config.get(name)],
    )
    evaluation = evaluate(
        [NodeFeature.model_validate(each) for each in objects],
        RuleSet(map(NodeFeatureRule.model_validate, rules)),
        KeyFilter(settings),
    )
    wants = {key: want for asked in evaluation.wants.values() for key, want in asked.items()}

    def of(key_type):
        return {k.name: v for k, v in wants.items() if k.type == key_type and isinstance(v, str)}

    taints = [(*name.split(":"), value) for name, value in of("taint").items()]
    return {
        "labels": of("label"),
        "annotations": of("annotation"),
        "extendedResources": of("resource"),
        "taints": [{"key": k, "effect": e} | ({"value": v} if v else {}) for k, e, v in taints],
        "errors": [rule.spec.name for rule, result in evaluation.results.items() if result.error],
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_rules_give_what_nfd_gives(case):
    objects = [
        each
        for each in case["nodeFeatures"]
        if NodeFeature.model_validate(each).node_name == "node-1"
    ]
    assert outcome(objects, case["nodeFeatureRules"], case["config"]) == case["expect"]


@pytest.mark.skipif(not os.environ.get("CAPI_SYNC_UPSTREAM"), reason="needs NFD's samples")
def test_every_upstream_sample_compiles_and_evaluates():
    files = Path(os.environ["CAPI_SYNC_UPSTREAM"], "nfd-samples").glob("*.yaml")
    documents = [each for file in files for each in yaml.safe_load_all(file.read_text()) if each]
    objects = [each for each in documents if each["kind"] == "NodeFeature"]
    rules = [each for each in documents if each["kind"] == "NodeFeatureRule"]
    assert objects
    features = {
        "flags": {"cpu.cpuid": {"elements": {"AVX2": {}}}},
        "attributes": {"kernel.version": {"elements": {"major": "6"}}},
        "instances": {
            "pci.device": {"elements": [{"attributes": {"class": "0300", "vendor": "10de"}}]}
        },
    }
    objects.append({"metadata": {"name": "more"}, "spec": {"features": features}})
    labels = {}
    for rule in rules:
        compiled = RuleSet([NodeFeatureRule.model_validate(rule)]).rules
        assert [flaw for each in compiled for flaw in each.flaws()] == []
        found = outcome(objects, [rule], {})
        assert found["errors"] == []
        labels |= found["labels"]
    assert labels["feature.node.kubernetes.io/kernel-version.major"] == "6"
    assert labels["feature.node.kubernetes.io/pci-0300_10de.present"] == "true"
