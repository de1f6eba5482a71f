"""Each line of public_api.txt is a promise. Lines may be added, but never changed or removed."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import pytest

PINNED = Path(__file__).with_name("public_api.txt").read_text().splitlines()
PACKAGES = ("capi_sync", "cluster_api", "envtest")


def load(package):
    return import_module("capi_sync.cluster_api" if package == "cluster_api" else package)


def parts(line):
    return line.partition("(")[0].split(".")


def member(owner, name):
    """Return a function or a class, or else the type of an attribute if that is declared."""
    if hasattr(owner, name):
        found = getattr(owner, name)
        return get_type_hints(found.fget)["return"] if isinstance(found, property) else found
    for base in owner.__mro__:
        if name in (annotations := inspect.get_annotations(base)):
            return annotations[name]
    ours = [base for base in owner.__mro__ if base.__module__.startswith(PACKAGES)]
    source = "".join(map(inspect.getsource, ours))
    assert re.search(rf"self\.{name}\b[^=\n]* = ", source), f"{name} is gone"
    return None


def signature(function, pinned):
    """Without types, and without optional parameters that are not public and shift none that is."""
    names = set(re.findall(r"[(*\s](\w+)(?=[=,)])", pinned))
    every = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    last = max((index for index, each in enumerate(every) if each.name in names), default=-1)
    shown = [
        each.replace(annotation=each.empty)
        for index, each in enumerate(every)
        if each.name in names
        or each.default is each.empty
        or (index < last and each.kind is not each.KEYWORD_ONLY)
    ]
    return str(inspect.Signature(shown)) + " async" * inspect.iscoroutinefunction(function)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_exports_are_the_pinned_names_for_python_and_for_type_checkers(package):
    module = load(package)
    imports = (
        n for n in ast.walk(ast.parse(inspect.getsource(module))) if type(n) is ast.ImportFrom
    )
    typed = {
        name.name for each in imports if each.module.startswith(package) for name in each.names
    }
    pinned = {parts(line)[1] for line in PINNED if parts(line)[0] == package}
    assert set(module.__all__) == pinned
    assert typed == pinned or package == "cluster_api"  # That one imports nothing lazily.


def test_every_pinned_member_has_its_signature():
    def current(line):
        package, *names = parts(line)
        found = load(package)
        for name in names:
            found = member(found, name)
        return ".".join(parts(line)) + (signature(found, line) if "(" in line else "")

    assert [current(line) for line in PINNED] == PINNED
