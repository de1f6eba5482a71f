import re
import subprocess
import sys

from tests.support.process import ROOT

PAGE = (ROOT / "docs/guarantees.md").read_text()


def test_every_test_that_the_page_names_exists():
    code = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert set(re.findall(r"`(test_\w+)`", PAGE)) <= set(re.findall(r"def (test_\w+)", code))


def would_run(names):
    """Return those that pytest finds, would not skip, and does not expect to fail."""
    files = [
        file
        for file in (ROOT / "tests").rglob("test_*.py")
        if names & set(re.findall(r"def (test_\w+)", file.read_text()))
    ]
    # A setup plan collects the tests and applies their marks, but runs no test and no fixture.
    flags = "--setup-plan", "-m", "not xfail", "-k", " or ".join(names), "-p", "no:cacheprovider"
    command = [sys.executable, "-m", "pytest", *flags, *files]
    plan = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert plan.returncode == 0, plan.stdout[-2000:] + plan.stderr
    return set(re.findall(r"(?m)^ +\S+\.py::(test_\w+)", plan.stdout))


def test_every_reported_fault_has_a_test():
    # A number need not be a link.
    rows = re.findall(r"(?m)^\| \[?(\d+)\b.*\|(.*)\|$", PAGE)
    tests = {int(number): set(re.findall(r"`(test_\w+)`", cell)) for number, cell in rows}
    assert len(tests) == len(rows), "two rows have one number"
    assert {*range(1, 29), *range(54, 64)} <= set(tests)
    running = would_run(set().union(*tests.values()))
    assert [number for number, names in tests.items() if not names or names - running] == []
