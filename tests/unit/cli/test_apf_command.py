"""`capi-sync validate` and `capi-sync apf --offline` on priority levels and flow schemas."""

import json
import re
from pathlib import Path

import pytest

from capi_sync.apf.models import PriorityLevelConfiguration
from tests.support.flow_control import as_file, exempt_level, flow_schema, limited_level, subject
from tests.support.process import capi_sync
from tests.support.validation import findings_in, invoke


def recorded(file):
    cases = json.loads((Path(__file__).parents[2] / "cases" / file).read_text())
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


def severities(*objects):
    return [
        (each["object"].split()[1], each["severity"]) for each in findings_in(as_file(*objects))
    ]


@recorded("apf-cases.json")
def test_validate_gives_the_recorded_verdict(case):
    findings = [each for each in findings_in(as_file(case["object"])) if each["check"] == "schema"]
    causes = {(each["field"], each["reason"]) for each in findings if each["severity"] == "error"}
    assert (not causes) == case["allowed"]
    if case["code"] != 400:
        assert causes == {(cause["field"], cause["reason"]) for cause in case["causes"]}
    warned = any(each["severity"] == "warning" for each in findings)
    assert warned == case.get("unknownFieldWarning", False)
    if "defaultedSpec" in case:
        spec = PriorityLevelConfiguration.model_validate_json(as_file(case["object"])).spec
        assert spec.model_dump(by_alias=True, exclude_none=True) == case["defaultedSpec"]


@recorded("apf-seats.json")
def test_apf_gives_the_recorded_seats(case):
    def level(name, type, borrowingLimitPercent, **claim):  # noqa: N803
        numbers = claim["nominalConcurrencyShares"], claim["lendablePercent"]
        if type == "Exempt":
            return exempt_level(*numbers)
        return limited_level(name, *numbers, borrowing=borrowingLimitPercent)

    content = as_file(*(level(**each) for each in case["levels"]))
    seats = f"--server-seats={case['serverConcurrencyLimit']}"
    result = invoke("apf", "--offline", "-f-", "-ojson", seats, input=content)
    levels = json.loads(result.stdout)["levels"]
    assert {each.pop("name"): each for each in levels} == case["expected"]


def test_the_objects_in_the_files_are_judged_together():
    schema = flow_schema("mine", 1000, subject("User", "alice"))
    assert severities(schema) == [("mine", "warning")]
    assert severities(schema, limited_level("mine", 5)) == []
    twins = severities(limited_level("a", 10_000), limited_level("b", 10_000))
    assert {("a", "error"), ("b", "error")} <= set(twins)


def test_a_level_that_needs_a_later_one_is_told_to_move():
    room = limited_level("workload-low", 150, autoupdate="false")
    findings = findings_in(as_file(exempt_level(65), room))
    assert {each["severity"] for each in findings} == {"warning"}
    assert any("Move it after them" in each["message"] for each in findings)


@pytest.mark.parametrize(
    ("broken", "field"),
    [
        ({"kind": "FlowScheme"}, "kind"),
        ({"apiVersion": "flowcontrol.apiserver.k8s.io/v1beta2"}, "apiVersion"),
        ({"metadata": None}, "metadata.name"),
        ({"metadata": []}, "metadata"),
        ({"spec": [{}]}, "spec"),
        (
            {"spec": {"type": "Exempt", "exempt": {"lendablePercent": False}}},
            "spec.exempt.lendablePercent",
        ),
    ],
)
def test_a_malformed_object_is_a_finding(broken, field):
    assert field in [each["field"] for each in findings_in(as_file(exempt_level(0) | broken))]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--offline"], 1),
        (["--offline", "--apf-warn-only"], 0),
        (["--offline", "--apf-exempt-deny-percent=30%"], 0),
        (["--offline", "--server-seats=0"], 2),
        (["--offline", "--apf-level-warn-percent=nan"], 2),
        (["--offline", "-f", "/nonexistent.yaml"], 2),
        ([], 2),
    ],
)
def test_exit_codes(flags, code):
    result = invoke("apf", "-f-", *flags, input=as_file(exempt_level(70)))
    assert result.exit_code == code
    assert len(result.stderr.splitlines()) == (code == 2)


@pytest.mark.parametrize("name", ["short", "long-" * 10 + "name"])
def test_the_table_fits_a_narrow_ascii_terminal(name):
    content = as_file(exempt_level(10_000), limited_level(name, 5))
    env = {"PYTHONIOENCODING": "ascii", "COLUMNS": "80", "NO_COLOR": "1", "FORCE_COLOR": "1"}
    result = capi_sync("apf", "--offline", "-f-", input=content, env=env)
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (1, "")
    assert lines[0].startswith("Denied: 2 objects, 2 errors")
    assert all(len(line) <= 80 and line.isprintable() and "\\" not in line for line in lines)
    # Rows that are too wide are stacked, and then each number has its heading beside it.
    words = " ".join(word for word in result.stdout.split() if not word.isupper())
    assert re.search(r"leader-election 10 25 0 600 #\S* with -f 10 1 0 600 ", words)
    assert f"{name} (new)" in words
