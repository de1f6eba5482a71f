"""Waiting for objects whose fields appear over time."""

import envtest


def wait_for(condition, *, timeout=30.0, message=""):
    """Like envtest's, but a field that is not there, such as a condition, also means "not yet"."""
    __tracebackhide__ = True

    def attempt():
        try:
            return condition()
        except LookupError as missing:
            raise AssertionError(f"there is no {missing!r}") from missing

    return envtest.wait_for(attempt, timeout=timeout, message=message or repr(condition))
