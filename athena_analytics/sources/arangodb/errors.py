"""ArangoDB's error numbers, and the exception for a failed request.

Callers branch on error numbers, because the server's messages differ between versions.
"""

from typing import Any

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.hints import Hint, format_message

BAD_PARAMETER = 10
FORBIDDEN = 11
RESOURCE_LIMIT = 32
READ_ONLY = 1004
CONFLICT = 1200
DOCUMENT_NOT_FOUND = 1202
COLLECTION_NOT_FOUND = 1203
DUPLICATE_NAME = 1207
DUPLICATE_KEY = 1210
DATABASE_NOT_FOUND = 1228
QUERY_KILLED = 1500
COLLECTION_NOT_IN_WITH = 1521
QUERY_NOT_FOUND = 1591
CURSOR_NOT_FOUND = 1600
SCHEMA_VALIDATION_FAILED = 1620
GRAPH_NOT_FOUND = 1924

RETRY_HINT = Hint("retry when the server has less load, or raise {}", "retry_seconds")

_TRANSIENT_ERROR_NUMBERS = {
    *(18, 28, 29, 1601),  # A lock could not be acquired, or a cursor is busy.
    *(READ_ONLY, 1429),  # Too few replicas are in sync.
    *(30, 1457, 1465, 1478, QUERY_NOT_FOUND),  # A server is shutting down or is unreachable.
    *(4, 1495, 1496),  # A failover is in progress. A bulk request then gets internal error 4.
}
_TRANSIENT_STATUSES = {429, 502, 503, 504}
_PRECONDITION_FAILED_STATUS = 412
_MAX_SERVER_MESSAGE_LENGTH = 300
_CODE_BY_ERROR_NUMBER = {
    FORBIDDEN: ErrorCode.PERMISSION_DENIED,
    RESOURCE_LIMIT: ErrorCode.OUT_OF_MEMORY,
    COLLECTION_NOT_FOUND: ErrorCode.GRAPH_NOT_FOUND,
    GRAPH_NOT_FOUND: ErrorCode.GRAPH_NOT_FOUND,
}


class ArangoError(AnalyticsError):
    """A request to ArangoDB failed.

    Attributes:
        error_number: The server's `errorNum`, or 0 if it sent none.
        status: The HTTP status, or 0 if there is none, as after a connection failure.
        is_transient: Whether the same request may succeed later.
        is_retry_exhausted: Whether a retry loop has given up, so that outer loops must not retry.
    """

    code = ErrorCode.SERVER_ERROR

    def __init__(
        self,
        *parts: object,
        code: ErrorCode | None = None,
        error_number: int = 0,
        status: int = 0,
        is_transient: bool = False,
    ) -> None:
        super().__init__(*parts, code=code)
        self.error_number = error_number
        self.status = status
        self.is_transient = is_transient
        self.is_retry_exhausted = False


def make_arango_error(operation: str, body: dict[str, Any], status: int = 0) -> ArangoError:
    """Return the exception for an error response, or for one failed item of a bulk write.

    Args:
        operation: A verb phrase, such as "write Tools/key". Everything from its first slash is
            omitted from the redacted message.
        body: The server's error object, with `errorNum` and `errorMessage`.
        status: The HTTP status, or 0 for an item of a bulk write.
    """
    error_number = body.get("errorNum", 0)
    server_message = " ".join(str(body.get("errorMessage", f"HTTP {status}")).split())
    # A conflict with status 412 is a stale revision, which no retry can fix.
    is_write_conflict = error_number == CONFLICT and status != _PRECONDITION_FAILED_STATUS
    is_transient = (
        is_write_conflict
        or error_number in _TRANSIENT_ERROR_NUMBERS
        or status in _TRANSIENT_STATUSES
    )
    label = f"error {error_number or status}"
    details = f"{label}: {server_message[:_MAX_SERVER_MESSAGE_LENGTH]}"
    message = f"ArangoDB rejected the request to {operation} ({details})"
    hints = []
    if error_number == READ_ONLY:
        message += ", because too few replicas are in sync or the server is in read-only mode"
        hints.append(Hint("retry when it accepts writes, or raise {}", "retry_seconds"))
    elif is_transient:
        hints.append(RETRY_HINT)
    elif error_number == FORBIDDEN:
        message += "; grant the user that permission"
    elif error_number == RESOURCE_LIMIT:
        hints.append(Hint("check the server's limits and {}", "query_memory"))
    error = ArangoError(
        f"{message}.",
        *hints,
        code=_CODE_BY_ERROR_NUMBER.get(error_number),
        error_number=error_number,
        status=status,
        is_transient=is_transient,
    )
    # A document key follows the slash, and the server's message may contain one too.
    redacted_operation = operation.partition("/")[0]
    redacted_message = f"ArangoDB rejected the request to {redacted_operation} ({label})."
    return error.with_redacted_message(format_message(redacted_message, tuple(hints)))
