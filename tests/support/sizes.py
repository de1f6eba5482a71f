"""Parameters of which `make test` runs only the small one."""

import pytest


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)
