"""A program written against a release keeps working. If one of these fails, mend the product."""

import json

from tests.compatibility import facts
from tests.compatibility.facts import broken
from tests.compatibility.releases import RELEASES
from tests.support.process import ROOT, capi_sync
from tests.support.waiting import wait_for


def test_every_release_is_recorded():
    # Without a folder, every other test here would be skipped.
    assert {"b908a7d", "507a6e2"} <= {release.name for release in RELEASES}


def test_additions_pass_unless_they_demand_something_of_an_old_program():
    recorded = ["plan exists", "plan: -f takes a value", "plan: -f is required"]
    today = {"plan exists", "plan: -f takes a value", "new exists", "new: -x is required"}
    assert broken(recorded, today) == []
    assert broken(recorded, today | {"plan: -x is required"}) == ["plan: -x is required"]
    assert broken(recorded, today - {"plan: -f takes a value"}) == ["plan: -f takes a value"]


def test_what_has_changed_on_purpose_is_in_the_changelog():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [words for words in facts.CHANGED.values() if words not in changelog] == []


def test_the_python_interface(release):
    # tests/unit/test_public_api.py holds the code to today's lines.
    pinned = set((ROOT / "tests/unit/public_api.txt").read_text().splitlines())
    assert broken(release.read("public_api.txt"), pinned) == []
    assert broken(release.read("exports.txt"), facts.exports()) == []


def test_commands_with_their_flags_and_arguments(release):
    assert broken(release.read("commands.txt"), facts.commands()) == []


def test_envtests_command_and_plugin(release, tmp_path):
    assert broken(release.read("envtest.txt"), facts.envtest_options(tmp_path)) == []


def test_every_variable_and_config_key_is_still_read(release, tmp_path):
    today = facts.settings_read(release.read("every-setting.yaml"), tmp_path)
    assert broken(release.read("settings.txt"), today) == []


def test_the_fields_of_policies_and_budgets(release):
    for file, which in {"crd.json": (), "budget-crd.json": ("budget",)}.items():
        if release.has(file):
            today = facts.crd(json.loads(capi_sync("crds", *which, "-o", "json").stdout))
            assert broken(facts.crd(release.read(file)), today) == []


def test_chart_values(release):
    today = facts.chart(release.folder / "chart-values.yaml")
    assert broken(release.read("chart.txt"), today) == []


def test_exit_codes_and_json(release, fleet):
    lost = [
        f"{step['command']}: {line}"
        for step in release.read("calls.json")
        for line in broken(step["result"], facts.call(fleet, step))
    ]
    assert lost == []


def test_routes_and_metrics(release, fleet, launch):
    manager = facts.start_serving(launch, fleet, release.folder / "manager.yaml")
    wait_for(lambda: manager.logged("cluster connected"))
    for each in release.read("routes.json"):
        facts.wait_until_kept(
            each["result"], lambda each=each: facts.route(manager, fleet.management, each)
        )
    facts.wait_until_kept(release.read("metrics.txt"), lambda: facts.metrics(manager))
