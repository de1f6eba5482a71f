"""Finding the cause in what a task group raises."""

import asyncio
import re
import traceback

_INPUT = re.compile(r"input_value=.*?, (?=input_type=)", re.DOTALL)
"""Pydantic's errors quote the value that they refuse."""


def root_cause(error: BaseException) -> BaseException:
    """Return the first error of nested task groups: the others follow from it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def traceback_of(error: BaseException) -> str:
    """Return what to log as `exception`.

    Given the error itself, structlog by default prints each frame's variables, secrets and all.
    """
    return _INPUT.sub("", "".join(traceback.format_exception(error))).rstrip()


def being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class StartupError(Exception):
    """The manager cannot start. The message names the cause and the remedy."""


class LeadershipLost(Exception):
    """Another replica may be leading by now, so the process must end without draining."""

    exit_code = 1
