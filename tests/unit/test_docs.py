"""The docs' commands and code are real, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from capi_sync.cli.app import build_app

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md"), *ROOT.glob("tests/*/*.md")])
COMMANDS = get_command(build_app()).commands
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def read(page):
    return (ROOT / page).read_text()


def flags(command):
    return {flag for each in command.params for flag in each.opts if flag.startswith("-")}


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
