"""The references name all that the code has, and the links lead somewhere."""

import re
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from capi_sync.api.policy_crd import policy_crd
from capi_sync.cli.app import build_app

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md"), *ROOT.glob("tests/*/*.md")])
COMMANDS = get_command(build_app()).commands
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def read(page):
    return (ROOT / page).read_text()


def quoted(*pages):
    """The words and flags that the pages set as code, outside examples."""
    spans = re.findall(r"`([^`]+)`", FENCE.sub("", "".join(map(read, pages))))
    return set(re.findall(r"[-\w]+", " ".join(spans)))


def flags(command):
    return {flag for each in command.params for flag in each.opts if flag.startswith("-")}


def schema_words(schema):
    for name, field in schema.get("properties", {}).items():
        yield name
        yield from schema_words(field)
    if "items" in schema:
        yield from schema_words(schema["items"])


def test_the_policy_reference_names_every_field():
    fields = policy_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    words = {*schema_words(fields["spec"]), *schema_words(fields["status"])}
    assert {"maxDisruptedNodes", "shards"} <= words
    assert not words - quoted("docs/policies.md")


def test_the_settings_reference_names_every_flag_of_run_and_no_other():
    rows = re.findall(r"(?m)^\| (`--.*?) \|", read("docs/settings.md"))
    listed = set(re.findall(r"--[-\w]+(?=`)", " ".join(rows)))
    guardrails = {flag for flag in quoted("docs/apf.md") if flag.startswith("--apf-")}
    assert listed | guardrails | {"--config"} == flags(COMMANDS["run"])


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_reference_names_each_command_and_its_own_flags(name):
    [row] = re.findall(rf"(?m)^\| \[?`{name}`.*", read("docs/commands.md").partition("\n## ")[0])
    named = set(re.findall(r"(?<=`)--?\w[-\w]*", row))
    settings = flags(COMMANDS["run"])
    own = [set(each.opts) for each in COMMANDS[name].params if each.opts[0].startswith("-")]
    assert not [spellings for spellings in own if not spellings & (named | settings)]
    assert named <= flags(COMMANDS[name])


def test_every_command_in_the_docs_exists_with_its_flags():
    text = "".join(map(read, PAGES))
    code = [
        *(block for _, block in FENCE.findall(text)),
        *re.findall(r"`(.+?)`", FENCE.sub("", text)),
    ]
    calls = re.findall(r"(?m)(?:^|\$ |&& |=\S+ )capi-sync ([a-z]+)([^|#\n]*)", "\n".join(code))
    assert len(calls) > 20
    for name, rest in calls:
        assert set(re.findall(r"(?<= )--?[a-z][-\w]*", rest)) <= flags(COMMANDS[name]), name + rest


def test_the_operations_page_names_every_metric_and_chart_value():
    code = "".join(path.read_text() for path in ROOT.glob("capi_sync/**/*.py"))
    metrics = set(re.findall(r'"(capi_sync_\w+)"', code))
    assert "capi_sync_build_info" in metrics
    values = yaml.safe_load(read("charts/capi-sync/values.yaml"))
    assert not {*metrics, *values} - quoted("docs/operations.md")


@pytest.mark.parametrize("page", ["tutorial", "controller"])
def test_the_tutorials_code_is_that_of_the_examples(page):
    examples = "".join(path.read_text() for path in ROOT.glob("examples/*/*.py"))
    blocks = [block for kind, block in FENCE.findall(read(f"docs/{page}.md")) if kind == "python"]
    assert blocks
    assert not [block for block in blocks if block not in examples]


def test_the_readme_lists_every_page():
    pages = [f"(docs/{page.name})" for page in ROOT.glob("docs/*.md")]
    assert not [page for page in pages if page not in read("README.md")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", read(page)))
    return {re.sub(r"[^-\w ]", "", each.lower()).replace(" ", "-") for each in headings}


def test_relative_links_resolve():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", read(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken
