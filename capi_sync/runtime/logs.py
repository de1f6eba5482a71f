"""Log output: text for a person at a terminal, JSON lines for anything else."""

import json
import logging
import os
import sys
from typing import Any, TextIO

from capi_sync.api.text import printable

# structlog loads Rich if it can, for tracebacks that we do not use. That takes 0.1 s and 5 MB.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import structlog
    finally:
        del sys.modules["rich"]

import structlog
from structlog.typing import EventDict, Processor

# structlog's own renderer makes a new encoder for each line.
_to_json = json.JSONEncoder(default=repr).encode


def configure_logs(log_format: str | None, level: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    terminal = stream.isatty()
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
        # JSON needs this too, since a log viewer or `jq -r` undoes JSON's own escapes.
        _escaped,
    ]
    if (log_format or ("text" if terminal else "json")) == "json":
        processors.append(_json_line)
    else:
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal and not os.environ.get("NO_COLOR"),
            sort_keys=False,
            # The rich traceback prints local variables, and those may hold credentials.
            exception_formatter=structlog.dev.plain_traceback,
        )
        processors.append(renderer)
    # asyncio and aiohttp report through this handler, unless the program has set up its own.
    if logging.lastResort:
        logging.lastResort.setFormatter(_LibraryFormatter())
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.WriteLoggerFactory(stream),
        cache_logger_on_first_use=True,
    )


def _json_line(_logger: Any, _method: str, event: EventDict) -> str:
    return _to_json(event)


def _escaped(_logger: Any, _method: str, event: EventDict) -> EventDict:
    return {
        name: _printable_lines(value)
        if name == "exception" and isinstance(value, str)
        else _printable_value(value)
        for name, value in event.items()
    }


def _printable_value(value: object) -> object:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {_printable_value(key): _printable_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_printable_value(each) for each in value]
    return value


def _printable_lines(traceback: str) -> str:
    return "\n".join(map(printable, traceback.split("\n")))


class _LibraryFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable_lines(super().format(record))
