"""The limit on a stage's estimated running time."""

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.hints import Hint

MAX_ESTIMATED_SECONDS = 1800
_SECONDS_PER_HOUR = 3600


def validate_estimated_time(
    stage_name: str, cpu_seconds: float, hint: Hint, *, force: bool
) -> None:
    """Raise a UsageError if `cpu_seconds` exceeds `MAX_ESTIMATED_SECONDS`, unless `force` is true.

    `hint` names a parameter that makes the stage `stage_name` cheaper.
    """
    if cpu_seconds > MAX_ESTIMATED_SECONDS and not force:
        raise UsageError(
            f"{stage_name} needs an estimated {cpu_seconds / _SECONDS_PER_HOUR:,.1f} CPU hours or "
            f"more on this graph, and the limit is {MAX_ESTIMATED_SECONDS / _SECONDS_PER_HOUR:g}",
            hint,
            Hint("override the limit with {}", f"{stage_name}.force", True),
            code=ErrorCode.LIMIT_EXCEEDED,
        )
