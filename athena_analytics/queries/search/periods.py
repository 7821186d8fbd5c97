"""The English expressions of time in a question, such as "yesterday" or "in August". All is UTC."""

import calendar
import re
from datetime import datetime
from typing import Any, NamedTuple

from dateutil import parser
from dateutil.relativedelta import relativedelta

_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in calendar.month_name[1:]) + "|sept"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR = r"(?:19|20)\d\d"
_UNIT = "day|week|month|year"
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "few": 3}
_COUNT = rf"\d{{1,3}}|{'|'.join(_COUNTS)}"
_PREPOSITION = "in|during|of|last|this"
_EXPRESSION_PATTERN = re.compile(
    rf"""\b(?:
        (?P<day>{_YEAR}-\d\d-\d\d
            | (?:{_DAY}\ (?:of\ )?(?:{_MONTH}) | (?:{_MONTH})\.?\ {_DAY})(?:,?\ {_YEAR})?)
        | (?:(?:{_PREPOSITION})\ )?(?P<month>(?:{_MONTH}),?\ {_YEAR})
        | (?:{_PREPOSITION})\ (?:(?P<bare_month>{_MONTH}) | (?P<year>{_YEAR}))
        | (?:on|last)\ (?P<weekday>{"|".join(calendar.day_name)})
        | (?P<today>today|tonight|this\ morning) | (?P<yesterday>yesterday|last\ night)
        | (?P<ago_count>{_COUNT})\ (?P<ago_unit>{_UNIT})s?\ ago
        | (?:past|the\ last|last(?=\ (?:{_COUNT})\ ))\ (?:(?P<past_count>{_COUNT})\ )?
            (?P<past_unit>{_UNIT})s?
        | (?P<which>this|last)\ (?P<unit>week|month|year)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
RECENCY_PATTERN = re.compile(
    r"\b(?:lately|recently|recent|now|nowadays|currently|current|still|latest|these days"
    r"|at the moment|coming up|upcoming)\b",
    re.IGNORECASE,
)


class Period(NamedTuple):
    """The half-open interval from `start` to `stop` that `expression` in a question names.

    `is_absolute` tells that the expression is a date, whose words a fact's text may contain too.
    """

    start: datetime
    stop: datetime
    expression: str
    is_absolute: bool


def find_period(question: str, now: datetime) -> Period | None:
    """Return the first period that `question` names. One without a year is the latest by `now`."""
    for match in _EXPRESSION_PATTERN.finditer(question):
        groups = {name: text.lower() for name, text in match.groupdict().items() if text}
        try:
            start, stop = _resolve_expression(groups, now)
        except ValueError, OverflowError:  # Such as 31 February.
            continue
        is_absolute = bool(groups.keys() & {"day", "month", "bare_month", "year", "weekday"})
        return Period(start, stop, match[0], is_absolute)
    return None


def _resolve_expression(groups: dict[str, str], now: datetime) -> tuple[datetime, datetime]:
    """Return the start and the end of the expression with these named `groups`."""
    today = _floor_time(now, "day")
    if "past_unit" in groups:
        count = _parse_count(groups.get("past_count", "1"))
        return today - _make_duration(groups["past_unit"], count), today + _make_duration("day", 1)
    if "ago_unit" in groups:
        unit = groups["ago_unit"]
        time = now - _make_duration(unit, _parse_count(groups["ago_count"]))
    elif "which" in groups:
        unit = groups["unit"]
        time = now - _make_duration(unit, int(groups["which"] == "last"))
    elif "today" in groups or "yesterday" in groups:
        unit = "day"
        time = now - _make_duration(unit, int("yesterday" in groups))
    elif "weekday" in groups:
        unit = "day"
        time = parser.parse(groups["weekday"], default=today) - _make_duration("week", 1)
    else:
        [(name, text)] = groups.items()
        unit = name.removeprefix("bare_")
        time = parser.parse(text, default=_floor_time(now, "year"))
        if time > now and not re.search(_YEAR, text):
            time -= _make_duration("year", 1)
    start = _floor_time(time, unit)
    return start, start + _make_duration(unit, 1)


def _parse_count(text: str) -> int:
    return _COUNTS.get(text) or int(text)


def _make_duration(unit: str, count: int) -> relativedelta:
    arguments: dict[str, Any] = {f"{unit}s": count}
    return relativedelta(**arguments)


def _floor_time(time: datetime, unit: str) -> datetime:
    """Return the start of the day, week, month or year `unit` that contains `time`."""
    day = time.replace(hour=0, minute=0, second=0, microsecond=0)
    starts: dict[str, datetime] = {
        "day": day,
        "week": day - _make_duration("day", day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }
    return starts[unit]
