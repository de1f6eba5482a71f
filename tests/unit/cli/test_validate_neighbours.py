"""`validate` on objects that other projects advise or ship."""

import json

import pytest

from tests.support.cases import fault, fault_file
from tests.support.nfd import a_feature_rule, when
from tests.support.process import capi_sync


def findings(obj, code=0):
    result = capi_sync("validate", "-f", "-", "-o", "json", input=json.dumps(obj))
    assert result.returncode == code, result.stdout + result.stderr
    return json.loads(result.stdout)["findings"]


@pytest.mark.parametrize(
    ("urls", "verbs", "level", "severity"),
    [
        (["/readyz"], ["*"], "exempt", "warning"),
        (["/healthz", "/livez", "/readyz"], ["get"], "exempt", "warning"),
        (["/livez/ping", "/readyz/*"], ["get", "create"], "exempt", "warning"),
        (["/readyz"], ["get"], "global-default", "warning"),
        (["/readyz", "/metrics"], ["get"], "exempt", "error"),
        (["/readyzz"], ["get"], "exempt", "error"),
        (["/*"], ["get"], "exempt", "error"),
        (["*"], ["get"], "global-default", "error"),
    ],
)
def test_anonymous_health_checks_get_a_warning_at_most(urls, verbs, level, severity):
    schema = fault("anonymous-health-checks")
    schema["spec"] |= {"priorityLevelConfiguration": {"name": level}, "matchingPrecedence": 50}
    schema["spec"]["rules"][0]["nonResourceRules"] = [{"verbs": verbs, "nonResourceURLs": urls}]
    assert [each["severity"] for each in findings(schema, int(severity == "error"))] == [severity]


@pytest.mark.parametrize("apart", [False, True])
def test_health_checks_do_not_excuse_the_rest_of_a_schema(apart):
    schema = fault("anonymous-health-checks")
    rules = schema["spec"]["rules"]
    pods = {"verbs": ["list"], "apiGroups": [""], "resources": ["pods"], "clusterScope": True}
    rules += [{"subjects": rules[0]["subjects"]}] * apart
    rules[-1]["resourceRules"] = [pods]
    assert "from every limit" in findings(schema, 1)[0]["message"]


def test_sprigs_functions_are_valid():
    assert findings(fault("sprig-functions")) == []


def test_openshifts_group_is_a_warning():
    (finding,) = findings(fault("openshift-group"))
    assert (finding["severity"], finding["field"]) == ("warning", "apiVersion")
    assert "nfd.openshift.io is not read" in finding["message"]
    planned = capi_sync("plan", "-f", fault_file("openshift-group"))
    assert "nfd.openshift.io is not read" in planned.stderr
    assert findings(fault("openshift-group") | {"apiVersion": "nfd.k8s.io/v1alpha1"}, 1)


@pytest.mark.parametrize(
    ("rule", "meant"),
    [
        (when("pci.devices", "vendor", "Exists"), "'pci.device'"),
        (when("pcie.device", "vendor", "Exists"), "'pci.device'"),
        (when("cpu.speed_in_gigahertz", "a", "Exists"), "Check the name"),
        ({"matchAny": [when("kernel.loadedmodules", "a", "Exists")]}, "'kernel.loadedmodule'"),
        (when("pci.device", "vendors", "Exists"), "'vendor'"),
        (when("pci.device", "Class", "Exists"), "'class'"),
        ({"labels": {"a": "@kernel.versions.major"}}, "'kernel.version'"),
        (when("PCI.Device", "vendor", "Exists"), None),
        (when("pci.device", "iommu_group/type", "Exists"), None),
        (when("vendor.accelerator", "count", "Exists"), None),
        (when("rule.matched", "anything", "Exists"), None),
    ],
)
def test_a_misspelt_feature_is_a_warning(rule, meant):
    found = findings(a_feature_rule("r", {"name": "r", "labels": {"a": "b"}, **rule}))
    assert [each["severity"] for each in found] == ["warning"] * bool(meant)
    assert not meant or meant in found[0]["message"]
