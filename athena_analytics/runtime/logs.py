"""Configure logging to stderr: formatted text on a terminal, and JSON lines otherwise."""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import Processor


class _BestEffortLogger(structlog.WriteLogger):
    """A logger that ignores write errors, so that a full disk or a closed pipe fails no run."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = msg


def configure_structlog(level: int = logging.INFO) -> None:
    """Configure the whole process to log the events of at least `level`."""
    renderer: Processor = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            # Plain tracebacks only: a rich one would print local variables, including secrets.
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # `sys.stderr` is read for each event, because a progress display replaces it temporarily.
        logger_factory=lambda *_: _BestEffortLogger(sys.stderr),
    )


def configure_structlog_default() -> None:
    """Configure logging at the WARNING level, unless structlog is already configured.

    Unconfigured, structlog prints every event to stdout.
    """
    if not structlog.is_configured():
        configure_structlog(logging.WARNING)
