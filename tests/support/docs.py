"""Parts of the manual, for the tests that follow its steps."""

import re

from tests.support.process import ROOT


def section(page, heading):
    """Return the text below a second-level heading, with its subsections."""
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"(?ms)^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)[1]
