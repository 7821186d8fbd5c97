"""Parsing of the parameters `since` and `until`, and conversion of stored timestamps."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from athena_analytics.errors import UsageError
from athena_analytics.settings.times import parse_datetime

_DURATION_PATTERN = re.compile(
    r"(\d{1,5}(?:\.\d+)?) ?(h|d|w|hours?|days?|weeks?)", re.ASCII | re.IGNORECASE
)
_HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 7 * 24}
_SECONDS_PER_HOUR = 3600
_MAX_QUOTED_CHARACTERS = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The range of `datetime`, in Unix seconds.
_MIN_TIMESTAMP = -62_135_596_800
_MAX_TIMESTAMP = 253_402_300_799


def parse_since(text: str, now: datetime | None = None, parameter_name: str = "since") -> datetime:
    """Parse `text` as a time, or as a duration such as `7d` that is subtracted from `now`.

    Raises:
        UsageError: `text` is neither.
    """
    if duration := _DURATION_PATTERN.fullmatch(text.strip()):
        amount, unit = duration.groups()
        seconds = float(amount) * _HOURS_PER_UNIT[unit[0].lower()] * _SECONDS_PER_HOUR
        return to_datetime((now or datetime.now(UTC)).timestamp() - seconds)
    # A short integer is a year or a duration without its unit, and not a Unix timestamp.
    if not re.fullmatch(r"\d{1,7}", text.strip()):
        with suppress(ValueError):
            return parse_datetime(text)
    raise UsageError(
        f"{parameter_name}: {text[:_MAX_QUOTED_CHARACTERS]!r} is neither a date such as "
        "2026-01-31 nor a duration such as 12h, 7d or 2w."
    )


def parse_until(text: str, now: datetime | None = None) -> datetime:
    """Parse `text` as `parse_since` does. A date without a time of day includes that whole day."""
    time = parse_since(text, now, "until")
    is_date = ":" not in text and time.time() == datetime.min.time()
    return time.replace(hour=23, minute=59, second=59, microsecond=999_999) if is_date else time


def to_datetime(timestamp: float) -> datetime:
    """Convert `timestamp`, in Unix seconds, to a UTC time.

    The value is clamped to the range of `datetime`, since rounding can move it past the year 9999.
    """
    return _EPOCH + timedelta(seconds=min(max(timestamp, _MIN_TIMESTAMP), _MAX_TIMESTAMP))
