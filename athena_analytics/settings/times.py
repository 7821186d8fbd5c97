"""Parsing of timestamps, in settings and in edge attributes."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

lazy from dateutil import parser as dateutil_parser

SECONDS_PER_DAY = 86_400
# Epoch values of at least this magnitude are in milliseconds. As seconds they would be
# after the year 5000.
MIN_EPOCH_MILLISECONDS = 1e11
# Fragments of error messages: "is not <EXPECTED>", and "the date <EITHER_WAY>".
EXPECTED_TIME_FORMATS = "a date, a date and time, or seconds or milliseconds since 1970"
AMBIGUOUS_DATE_REASON = "may have the day or the month first"
# A date of three numbers that ends in the year. The others are day and month, in either order.
YEAR_LAST_DATE_PATTERN = r"^(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)\b"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_EPOCH_SECONDS = 253_402_300_799  # 9999-12-31T23:59:59Z
_MAX_TIMESTAMP_CHARACTERS = 100  # Longer text is not a timestamp, and would be slow to parse.
_MONTH_COUNT = 12
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(E[-+]?\d+)?", re.ASCII)
# 20240131 may be a date or a number of seconds, so it is rejected.
_DATE_OR_SECONDS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d:)60")
_BRACKETED_ZONE = re.compile(r"(.*?)\s*[\[(]([^\[(]*)[\])]")
# A zone name next to an offset is redundant, and dateutil would read GMT+0200 as UTC-02:00.
_REDUNDANT_ZONE_NAME = re.compile(r"(GMT|UTC)(?=[-+]\d)|(?<= [-+]\d{4}) [A-Z]+$")


class AmbiguousDateError(ValueError):
    """A date is valid with either the day or the month first, such as 03/05/2026."""


def parse_datetime(value: object) -> datetime:
    """Parse `str(value)` as a UTC datetime with microsecond precision. The default zone is UTC.

    Raises:
        AmbiguousDateError: The order of the day and the month cannot be determined.
        ValueError: `value` is not a date, a date and time, or seconds or milliseconds since 1970.
    """
    text = str(value).strip()
    if _is_ambiguous_date(text):
        raise AmbiguousDateError(f"the date {AMBIGUOUS_DATE_REASON}; use the format 2026-01-31")
    try:
        if len(text) > _MAX_TIMESTAMP_CHARACTERS or _DATE_OR_SECONDS.fullmatch(text):
            raise ValueError(text)
        if _NUMBER.fullmatch(text.upper()):
            number = float(text)
            microseconds_per_unit = 1e3 if abs(number) >= MIN_EPOCH_MILLISECONDS else 1e6
            return _EPOCH + timedelta(microseconds=round(number * microseconds_per_unit))
        zone_name = None
        if zone_match := _BRACKETED_ZONE.fullmatch(text):
            text, zone_name = zone_match.groups()
        timestamp = _parse_calendar_time(_LEAP_SECOND.sub("59", text.upper()))
        if timestamp.tzinfo is None:
            timestamp = timestamp.replace(tzinfo=ZoneInfo(zone_name) if zone_name else UTC)
        return timestamp.astimezone(UTC)
    except ValueError, ArithmeticError, LookupError, OSError:
        raise ValueError(f"the value is not {EXPECTED_TIME_FORMATS}, such as 2026-01-31") from None


def convert_epoch_seconds(seconds: float) -> datetime:
    """Convert `seconds` since 1970 to a UTC datetime, clamped to the last second of year 9999."""
    return datetime.fromtimestamp(min(seconds, _MAX_EPOCH_SECONDS), UTC)


def _is_ambiguous_date(text: str) -> bool:
    """Return whether `text` starts with two different numbers that could each be the month."""
    match = re.match(YEAR_LAST_DATE_PATTERN, text)
    if not match:
        return False
    smaller, larger = sorted((int(match["first"]), int(match["second"])))
    return 0 < smaller < larger <= _MONTH_COUNT


def _parse_calendar_time(text: str) -> datetime:
    """Parse the upper-case `text` as ISO 8601, or else with dateutil. The result may be naive."""
    try:
        return datetime.fromisoformat(text.removesuffix(" UTC").replace("/", "-"))
    except ValueError:
        pass
    # The order is unambiguous if the first number is the year, or is at least 13.
    is_day_first = re.match(r"(1[3-9]|[23]\d)\D", text) is not None
    timestamp: datetime = dateutil_parser.parse(
        _REDUNDANT_ZONE_NAME.sub("", text),
        default=datetime.min,
        dayfirst=is_day_first,
        tzinfos=_require_utc_offset,
    )
    if timestamp.year == datetime.min.year:
        raise ValueError("the date has no year")
    return timestamp


def _require_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int | None:
    """Return `offset_seconds`. Reject a `zone_name` without one: CST and IST are ambiguous."""
    if zone_name and offset_seconds is None:
        raise ValueError(zone_name)
    return offset_seconds
