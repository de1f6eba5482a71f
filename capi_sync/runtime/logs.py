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
    ]
    if (log_format or ("text" if terminal else "json")) == "json":
        processors += [structlog.processors.format_exc_info, _json_line]
    else:
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal and not os.environ.get("NO_COLOR"),
            sort_keys=False,
            # The rich traceback prints local variables, and those may hold credentials.
            exception_formatter=structlog.dev.plain_traceback,
        )
        processors += [_escaped, renderer]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.WriteLoggerFactory(stream),
        cache_logger_on_first_use=True,
    )


def _json_line(_logger: Any, _method: str, event: EventDict) -> str:
    return _to_json(event)


def _escaped(_logger: Any, _method: str, event: EventDict) -> EventDict:
    escaped = {
        name: printable(value) if isinstance(value, str) else value for name, value in event.items()
    }
    if isinstance(traceback := event.get("exception"), str):
        escaped["exception"] = "\n".join(map(printable, traceback.split("\n")))
    return escaped
