"""A base Flask application with access control, a body size limit and JSON error responses."""

from collections.abc import Callable, Mapping
from typing import Any

import structlog
from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, RequestEntityTooLarge

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.hints import HintFormatter, format_as_json_field
from athena_analytics.interfaces.web.access import install_access_check
from athena_analytics.interfaces.web.credentials import AuthenticationError, PermissionDeniedError

log = structlog.get_logger()

type JsonObject = dict[str, Any]
type ErrorBodyFactory = Callable[[int, str, ErrorCode], Mapping[str, Any]]

_CODE_BY_STATUS = {
    401: ErrorCode.AUTHENTICATION_FAILED,
    403: ErrorCode.PERMISSION_DENIED,
    404: ErrorCode.NOT_FOUND,
    405: ErrorCode.UNSUPPORTED,
    409: ErrorCode.CONFLICT,
    413: ErrorCode.LIMIT_EXCEEDED,
    429: ErrorCode.BUSY,
    503: ErrorCode.BUSY,
}


def create_base_app(
    authenticate: Callable[[], None] | None,
    max_body_bytes: int,
    make_error_body: ErrorBodyFactory,
    format_setting: HintFormatter = format_as_json_field,
) -> Flask:
    """Return an application without routes that converts exceptions to JSON responses.

    An HTTPException keeps its status, and has the error code of the AnalyticsError that it was
    raised `from`, if any. A UsageError is 400, and any other AnalyticsError is 503. Any other
    exception is logged, and is 500.

    Args:
        authenticate: Raises unless the request has valid credentials. With None, only loopback
            requests are accepted.
        max_body_bytes: The max size of a request body.
        make_error_body: Returns the JSON body for an HTTP status, a message and an error code.
            It may read `flask.request`.
        format_setting: Formats the setting that an error's hint names.
    """
    app = Flask("athena_analytics", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = max_body_bytes
    install_access_check(app, authenticate)

    @app.errorhandler(Exception)
    def handle_error(error: Exception) -> Response:
        status, message = _get_status_and_message(error, format_setting)
        response = jsonify(make_error_body(status, message, _get_error_code(error, status)))
        response.status_code = status
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if isinstance(error, MethodNotAllowed):
            response.allow.update(error.valid_methods or ())
        return response

    @app.after_request
    def add_default_headers(response: Response) -> Response:
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return app


def get_code_for_status(status: int) -> ErrorCode:
    """Return the error code for an HTTP error `status` whose cause has no code of its own."""
    default_code = ErrorCode.INVALID_ARGUMENT if status < 500 else ErrorCode.INTERNAL_ERROR
    return _CODE_BY_STATUS.get(status, default_code)


def _get_error_code(error: Exception, status: int) -> ErrorCode:
    """Return the code of the AnalyticsError that is or caused `error`, or else that of `status`."""
    cause = error.__cause__ if isinstance(error, HTTPException) else error
    if isinstance(cause, AnalyticsError):
        return cause.code
    return get_code_for_status(status)


def _get_status_and_message(error: Exception, format_setting: HintFormatter) -> tuple[int, str]:
    """Return the HTTP status and the message for `error`. Log it if it is unexpected."""
    if isinstance(error, RequestEntityTooLarge):
        return 413, f"The request body exceeds the limit of {request.max_content_length:,} bytes."
    if isinstance(error, HTTPException):
        return error.code or 500, error.description or error.name
    if isinstance(error, AuthenticationError | PermissionDeniedError):
        return 401 if isinstance(error, AuthenticationError) else 403, str(error)
    if isinstance(error, AnalyticsError):
        status = 400 if isinstance(error, UsageError) else 503
        return status, str(error.set_hint_formatter(format_setting))
    log.error("request failed", method=request.method, path=request.path, exc_info=error)
    return 500, "Internal server error; the server's log has the details."
