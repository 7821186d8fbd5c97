"""Conversion and validation of the Python API's keyword arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any, Self

import pyarrow as pa
from pydantic import ValidationError

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.hints import format_as_keyword
from athena_analytics.scopes import ScopeFilter
from athena_analytics.settings.base import drop_none_values, to_usage_error
from athena_analytics.settings.job import JobSettings


class KeywordSettings(JobSettings):
    """Job settings that come only from keyword arguments, and never from the environment."""

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Return settings from the `keywords` that are not None. Raise UsageError if invalid."""
        try:
            return cls(**drop_none_values(keywords))
        except ValidationError as error:
            raise to_usage_error(error, code=ErrorCode.INVALID_SETTING) from None

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """Return the constructor's arguments as the only source."""
        return (sources["init_settings"],)


@contextmanager
def format_hints_as_keywords() -> Iterator[None]:
    """Re-raise an AnalyticsError from the block with its hints formatted as keyword arguments."""
    try:
        yield
    except AnalyticsError as error:
        raise error.set_hint_formatter(format_as_keyword) from None


def make_scope_filter(tenant: object, user: object) -> ScopeFilter:
    """Return the filter for `tenant` and `user`. An integer is converted to its decimal string."""
    return ScopeFilter(_to_owner_name("tenant", tenant), _to_owner_name("user", user))


def _to_owner_name(parameter_name: str, argument: object) -> str | None:
    """Convert `argument` to a string or None. Raise UsageError if it is of any other type."""
    value = to_builtin_value(argument)
    if value is None:
        return None
    if type(value) not in (str, int):
        raise UsageError(
            f"{parameter_name} must be a string or an integer, not {type(value).__name__}."
        )
    return str(value)


def to_builtin_value(value: Any) -> Any:
    """Convert a NumPy, pandas or Arrow `value` to built-in types, and a date to an ISO string.

    A list or a tuple is converted recursively, to a list. Any other value is returned unchanged.
    """
    if isinstance(value, list | tuple):
        return [to_builtin_value(item) for item in value]
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value.to_pylist()
    if isinstance(value, date):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else value
