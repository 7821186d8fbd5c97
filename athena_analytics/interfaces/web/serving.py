"""Serving a WSGI application with waitress until SIGTERM or SIGINT."""

import logging
import signal
import socket
from typing import Any

import structlog
from flask import Flask
from waitress.server import create_server

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.hints import Hint
from athena_analytics.interfaces.web.access import is_loopback
from athena_analytics.runtime import logs

log = structlog.get_logger()

THREAD_COUNT = 64
# The threads that long requests may occupy. The others stay free for probes and status requests.
MAX_BLOCKING_REQUESTS = THREAD_COUNT - 16

_MAX_CONNECTIONS = 500
# waitress reads a whole body before the application sees it. A body that exceeds the application's
# limit by less than this gets the JSON error. waitress rejects a larger one unread, in plain text.
_BODY_MARGIN_BYTES = 4 * 2**20


def open_listener(host: str, port: int, *, has_api_key: bool) -> socket.socket:
    """Return a socket that listens on `host` and `port`. Port 0 selects a free port.

    Raises:
        UsageError: `host` is not loopback, and `has_api_key` is false.
        AnalyticsError: The address cannot be bound.
    """
    if not (has_api_key or is_loopback(host)):
        raise UsageError(
            f"The host {host!r} is not a loopback address, so it requires an API key",
            Hint("set {}", "api_key"),
            code=ErrorCode.INVALID_SETTING,
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    is_dual_stack = host == "::" and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=is_dual_stack)
        # Connections inherit this. Without it, a response's body waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise AnalyticsError(
            f"Cannot listen on {host} port {port}: {reason}.", code=ErrorCode.IO_ERROR
        ) from None


def get_listener_url(listener: socket.socket) -> str:
    """Return the HTTP URL of the address on which `listener` listens."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_app(app: Flask, listener: socket.socket) -> None:
    """Log the event `listening` with its `url`, and serve `app` on `listener` until a signal.

    Call it on the main thread. After SIGTERM or SIGINT, requests in progress have five seconds to
    finish. A second signal terminates the process immediately.
    """
    logs.configure_structlog()
    logging.basicConfig(handlers=[_StructlogHandler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # This logger warns whenever a request waits for a thread to wake up.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        app,
        sockets=[listener],
        threads=THREAD_COUNT,
        connection_limit=_MAX_CONNECTIONS,
        asyncore_use_poll=True,
        max_request_body_size=app.config["MAX_CONTENT_LENGTH"] + _BODY_MARGIN_BYTES,
        ident="athena-analytics",
        clear_untrusted_proxy_headers=False,  # The engine reads X-Forwarded-Proto.
    )
    _set_shutdown_handler(_handle_shutdown_signal)
    try:
        log.info("listening", url=get_listener_url(listener))
        server.run()
    finally:
        server.close()
    log.info("stopping")


def _set_shutdown_handler(handler: Any) -> None:
    """Install `handler` for SIGINT and SIGTERM."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)


def _handle_shutdown_signal(*_: object) -> None:
    """Start a graceful shutdown, and restore the default handlers for a second signal."""
    _set_shutdown_handler(signal.SIG_DFL)
    raise SystemExit(0)  # waitress shuts down cleanly on this exception.


class _StructlogHandler(logging.Handler):
    """Forwards the records of the standard `logging` module to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, record.getMessage(), logger=record.name, exc_info=record.exc_info)
