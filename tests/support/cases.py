"""The objects in tests/cases/faults."""

import yaml

from tests.support.process import ROOT


def fault_file(name):
    return ROOT / "tests/cases/faults" / f"{name}.yaml"


def fault(name):
    return yaml.safe_load(fault_file(name).read_text())
