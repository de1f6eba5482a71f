import re

from tests.support.process import ROOT

PAGE = (ROOT / "docs/guarantees.md").read_text()


def test_every_test_that_the_page_names_exists():
    code = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert set(re.findall(r"`(test_\w+)`", PAGE)) <= set(re.findall(r"def (test_\w+)", code))


def test_every_reported_fault_has_a_test():
    rows = re.findall(r"(?m)^\| \[(\d+)\].*`test_\w+` \|$", PAGE)
    assert sorted(map(int, rows)) == list(range(1, 29))
