"""Vectorised parsing of timestamp columns. `settings/times.py` defines the accepted formats."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.settings import times

# A smaller timestamp is more likely a year, or a spreadsheet's day number.
MIN_PLAUSIBLE_SECONDS = 100_000

_TRUE_STRINGS = pa.array(["true", "t", "yes", "y", "1"], TEXT)
_FALSE_STRINGS = pa.array(["false", "f", "no", "n", "0"], TEXT)
_NULL_STRINGS = pa.array(["", "null", "none", "nan", "nat", "na", "n/a"], TEXT)
# Go writes the year 1 for a time that is not set, and other languages write 1970.
_UNSET_SECONDS = (0.0, datetime.min.replace(tzinfo=UTC).timestamp())

# The formats that Arrow parses, each as a pattern and the type to cast to.
_ISO_PREFIX = r"^(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_ISO_FORMATS = (
    (_ISO_PREFIX + r")(Z|[-+]\d\d:\d\d)$", pa.timestamp("ns", "UTC")),
    (_ISO_PREFIX + r")?$", pa.timestamp("ns")),
)
# A number outside this range of 9 to 14 digits may be a date without dashes, or no timestamp.
_EPOCH_FORMAT = (r"^[1-9]\d{8,13}(\.\d+)?$", pa.float64())
_MIN_EPOCH_NUMBER = 1e8
_MAX_EPOCH_NUMBER = 1e14

_TRIAL_CAST_ROWS = 8
_MONTHS_PER_YEAR = 12
_MICROSECONDS_PER_SECOND = 1e6
_MICROSECONDS_PER_MILLISECOND = 1e3
# The pattern of a year, and the digits to prepend to it.
_CENTURY_PREFIXES = ((r"\d{4}", ""), (r"[7-9]\d", "19"), (r"\d\d", "20"))


def parse_timestamps(values: pa.Array) -> pa.Array:
    """Convert `values`, which are strings, numbers, dates or timestamps, to seconds since 1970.

    A missing or empty value becomes null, an unparsable one NaN, and a date whose day and month
    are ambiguous becomes infinity. Common formats take a fast path with the same result.
    """
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.float64())
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _to_seconds(values)
    if _has_only_epoch_numbers(values):
        return _to_seconds(pc.if_else(pc.is_nan(values), None, values.cast(pa.float64())))
    strings = cast_to_strings(values)
    for _, arrow_type in _ISO_FORMATS:
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow, so it is first tried on a few rows.
            strings[:_TRIAL_CAST_ROWS].cast(arrow_type)
            return _to_seconds(strings.cast(arrow_type))
    return _parse_mixed_formats(strings)


def parse_expiry_times(values: pa.Array) -> pa.Array:
    """Convert `values`, which are timestamps or flags, to expiry times in seconds since 1970.

    A true flag becomes negative infinity. A false flag or an unset time becomes null. Other
    values are as in `parse_timestamps`, with NaN below `MIN_PLAUSIBLE_SECONDS`.
    """
    flags = _normalize_flags(values)
    is_true = pc.is_in(flags, _TRUE_STRINGS)
    is_flag = pc.or_(is_true, pc.is_in(flags, _FALSE_STRINGS))
    seconds = parse_timestamps(pc.if_else(is_flag, None, cast_to_strings(values)))
    is_unset = pc.is_in(seconds, pa.array(_UNSET_SECONDS))
    seconds = pc.if_else(pc.less(pc.abs(seconds), MIN_PLAUSIBLE_SECONDS), math.nan, seconds)
    return pc.if_else(is_true, -math.inf, pc.if_else(is_unset, None, seconds))


def parse_validity_flags(values: pa.Array) -> pa.Array:
    """Convert the flags `values` to expiry times: negative infinity if false, otherwise null."""
    return pc.if_else(pc.is_in(_normalize_flags(values), _FALSE_STRINGS), -math.inf, None)


def cast_to_strings(values: pa.Array) -> pa.Array:
    """Cast the scalar `values` to strings. JSON is only unquoted, which suffices for timestamps."""
    if isinstance(values.type, pa.JsonType):
        return pc.utf8_trim(values.storage.cast(TEXT), '"')
    return values.cast(TEXT)


def has_year_last_dates(strings: pa.Array) -> bool:
    """Return whether any of `strings` is a date with the year last, such as 03/05/2026."""
    return bool(pc.match_substring_regex(strings, times.YEAR_LAST_DATE_PATTERN).true_count)


def detect_day_first(chunks: Iterable[pa.Array]) -> bool | None:
    """Return whether the year-last dates in a column's `chunks` start with the day.

    Return None if no date determines the order, or if the dates contradict each other.
    """
    day_first_values = set()
    for strings in chunks:
        first_numbers, second_numbers, _ = pc.extract_regex(
            strings, times.YEAR_LAST_DATE_PATTERN
        ).flatten()
        for is_day_first, numbers in ((True, first_numbers), (False, second_numbers)):
            if pc.greater(numbers.cast(pa.int8()), _MONTHS_PER_YEAR).true_count:
                day_first_values.add(is_day_first)
    return day_first_values.pop() if len(day_first_values) == 1 else None


def move_year_first(strings: pa.Array, is_day_first: bool | None) -> pa.Array:
    """Reformat the year-last dates in `strings` as year-month-day, if `is_day_first` is known."""
    if is_day_first is None:
        return strings
    month_and_day = r"-\2-\1" if is_day_first else r"-\1-\2"
    for year_pattern, century in _CENTURY_PREFIXES:
        pattern = times.YEAR_LAST_DATE_PATTERN.replace(r"\d{4}|\d\d", year_pattern)
        strings = pc.replace_substring_regex(strings, pattern, rf"{century}\3{month_and_day}")
    return strings


def _has_only_epoch_numbers(values: pa.Array) -> bool:
    """Return whether `values` are floats in the range of `_EPOCH_FORMAT`."""
    if not pa.types.is_floating(values.type):
        return False
    min_value = pc.min(values).as_py()
    return bool(_MIN_EPOCH_NUMBER < min_value <= pc.max(values).as_py() < _MAX_EPOCH_NUMBER)


def _parse_mixed_formats(strings: pa.Array) -> pa.Array:
    """Parse `strings` with Arrow where it knows the format, and each other distinct value once."""
    remaining = pc.utf8_trim_whitespace(strings)
    remaining = pc.if_else(pc.is_in(pc.ascii_lower(remaining), _NULL_STRINGS), None, remaining)
    parsed_columns = []
    for pattern, arrow_type in (*_ISO_FORMATS, _EPOCH_FORMAT):
        with suppress(pa.ArrowInvalid):
            is_match = pc.match_substring_regex(remaining, pattern)
            matches = pc.if_else(is_match, remaining, None)
            parsed_columns.append(_to_seconds(matches.cast(arrow_type)))
            remaining = pc.if_else(is_match, None, remaining)
    encoded = remaining.dictionary_encode()
    distinct_seconds = pa.array(map(_parse_timestamp, encoded.dictionary.to_pylist()), pa.float64())
    return pc.coalesce(*parsed_columns, distinct_seconds.take(encoded.indices))


def _parse_timestamp(text: str) -> float:
    """Return `text` in seconds since 1970, infinity if it is ambiguous, or NaN if unparsable."""
    try:
        return times.parse_datetime(text).timestamp()
    except ValueError as error:
        return math.inf if isinstance(error, times.AmbiguousDateError) else math.nan


def _normalize_flags(values: pa.Array) -> pa.Array:
    """Return `values` as trimmed lowercase strings, with a data frame's 0.0 and 1.0 as 0 and 1."""
    strings = pc.ascii_lower(pc.utf8_trim_whitespace(cast_to_strings(values)))
    return pc.replace_substring_regex(strings, r"^([01])\.0$", r"\1")


def _to_seconds(values: pa.Array) -> pa.Array:
    """Convert timestamps or epoch numbers to seconds since 1970, with microsecond precision."""
    if pa.types.is_floating(values.type):
        is_in_seconds = pc.less(values, times.MIN_EPOCH_MILLISECONDS)
        scale = pc.if_else(is_in_seconds, _MICROSECONDS_PER_SECOND, _MICROSECONDS_PER_MILLISECOND)
        return pc.divide(pc.round(pc.multiply(values, scale)), _MICROSECONDS_PER_SECOND)
    microseconds = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return pc.divide(microseconds.cast(pa.float64(), safe=False), _MICROSECONDS_PER_SECOND)
