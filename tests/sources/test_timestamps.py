"""Tests that a timestamp is parsed equally in every format, as a setting and in a column."""

import math
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import UsageError
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.timestamps import parse_timestamps
from tests.support.file_loading import assert_error

FORMATTERS = [
    lambda time: time.isoformat(),
    lambda time: time.replace(tzinfo=None).isoformat(" "),
    lambda time: time.astimezone(timezone(timedelta(hours=-3.5))).isoformat(),
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}999Z",
    lambda time: f" {time:%Y-%m-%dt%H:%M:%S.%f}z",
    lambda time: f"{time.timestamp():.3f}",
    lambda time: str(round(time.timestamp() * 1000)),
]
DATETIMES = st.integers(2 * 10**11, 4 * 10**12).map(
    lambda milliseconds: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
)


@given(DATETIMES, st.lists(st.sampled_from(FORMATTERS), min_size=1, max_size=3))
def test_timestamp_in_any_machine_format_parses_to_same_time(expected, formatters):
    strings = [format_time(expected) for format_time in formatters]
    actual = parse_timestamps(pa.array([*strings, None, " "])).to_pylist()
    assert actual == [expected.timestamp()] * len(strings) + [None, None]
    assert Selection.from_keywords(as_of=strings[0]).clock == expected


@pytest.mark.parametrize(
    "value", [date(1970, 1, 2), datetime(1970, 1, 2, tzinfo=UTC), 86_400, 86_400.0]
)
def test_typed_timestamp_parses_to_epoch_seconds(value):
    assert parse_timestamps(pa.array([value, None])).to_pylist() == [86_400, None]
    assert Selection.from_keywords(as_of=value).clock.timestamp() == 86_400


def test_year_one_leap_second_and_zero_parse_to_epoch_seconds():
    strings = pa.array(["0001-01-01T00:00:00Z", "2016-12-31T23:59:60Z", "0"])
    assert parse_timestamps(strings).to_pylist() == [-62_135_596_800, 1_483_228_799, 0]


@pytest.mark.parametrize(
    "text",
    [
        "2026/05/13 08:30",
        "2026.05.13 8:30",
        "13 May 2026 08:30",
        "May 13, 2026 8:30 AM",
        "13/05/2026 08:30",
        "5/13/26 8:30",
        "13.05.26 08:30",
        "13-May-26 08:30",
        "2026-05-13 08:30:00 UTC",
        "2026-05-13 10:30:00 +0200 CEST",
        "2026-05-13 08:30 GMT",
        "2026-05-13T10:30+02:00[Europe/Berlin]",
        "2026-05-13T10:30[Europe/Berlin]",
        "Wed, 13 May 2026 08:30:00 GMT",
        "Wed May 13 2026 10:30:00 GMT+0200 (Summer Time)",
        "2026-05-13 08:30:00 (UTC)",
    ],
)
def test_timestamp_in_any_human_format_parses_to_same_time(text):
    expected = datetime(2026, 5, 13, 8, 30, tzinfo=UTC)
    assert parse_timestamps(pa.array([text, "NULL"])).to_pylist() == [expected.timestamp(), None]
    assert Selection.from_keywords(as_of=text).clock == expected


@pytest.mark.parametrize(
    "text",
    ["2026-02-30", "20260131", "inf", "1.7e18", "13 May", "10:30", "2026-05-13 8:30 CST", "a (b/)"],
)
def test_invalid_timestamp_is_nan_in_column_and_rejected_as_setting(text):
    assert math.isnan(parse_timestamps(pa.array([text]))[0].as_py())
    with pytest.raises(UsageError) as raised:
        Selection.from_keywords(as_of=text)
    assert_error(raised.value, "invalid_setting", "as_of", "1970")


def test_as_of_with_ambiguous_day_order_is_rejected():
    with pytest.raises(UsageError) as raised:
        Selection.from_keywords(as_of="03/05/2026")
    assert_error(raised.value, "invalid_setting", "as_of", "month")


def test_selection_clock_is_serialised_but_not_read_from_environment(monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_CLOCK", "2001-01-01")
    start_time = datetime.now(UTC)
    selection = JobSettings.from_environment(window=3).selection
    assert start_time <= selection.clock <= datetime.now(UTC)
    assert Selection.model_validate_json(selection.model_dump_json()) == selection
    assert not Selection.model_validate_json('{"relations": ["USES"]}').uses_time


def test_selection_keywords_are_validated_without_environment(monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_RELATIONS", "USES")
    assert Selection.from_keywords(window=None).relations == ()
    for name, value in [("clock", 0), ("window", 0), ("half_life", math.inf), ("colour", 1)]:
        with pytest.raises(UsageError) as raised:
            Selection.from_keywords(**{name: value})
        assert_error(raised.value, "invalid_setting", name)
