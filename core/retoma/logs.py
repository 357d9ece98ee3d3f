"""What a service writes on stderr: a JSON object a line, or text for a terminal."""

import logging
import sys
from collections.abc import MutableMapping
from contextvars import ContextVar
from typing import Any

import structlog

# The process and step that the current task or thread is running.
RUNNING: ContextVar[tuple[str, str | None] | None] = ContextVar("running", default=None)


def configure() -> None:
    """Lines of the standard `logging` module, which steps and libraries use, take the same form."""
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    fields: list[structlog.typing.Processor] = [
        _add_process,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*fields, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            renderer, foreign_pre_chain=[structlog.stdlib.add_logger_name, *fields]
        )
    )
    logging.root.addHandler(handler)


def _add_process(_: object, __: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    if running := RUNNING.get():
        line.setdefault("process_id", running[0])
        line.setdefault("step", running[1])
    return line
