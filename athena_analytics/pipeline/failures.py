"""Conversion of arbitrary exceptions to errors that can be stored in a run record."""

import structlog

from athena_analytics.errors import AnalyticsError, ErrorCode


def to_analytics_error(exception: Exception) -> AnalyticsError:
    """Return `exception` if it is an `AnalyticsError`, and otherwise one that describes it.

    An unexpected exception is also logged with its traceback.
    """
    if isinstance(exception, AnalyticsError):
        return exception
    if isinstance(exception, MemoryError):
        return AnalyticsError(
            "The run ran out of memory; increase its memory, or filter the graph.",
            code=ErrorCode.OUT_OF_MEMORY,
        )
    structlog.get_logger().error("unexpected fault", exc_info=exception)
    summary = f"Unexpected {type(exception).__name__}"
    error = AnalyticsError(
        f"{summary}: {str(exception).rstrip('.')}.", code=ErrorCode.INTERNAL_ERROR
    )
    return error.with_redacted_message(f"{summary}.")
