"""Assertions on errors that do not depend on the wording of their messages."""

from contextlib import contextmanager

import pytest

from athena_analytics.errors import AnalyticsError


@contextmanager
def expect_error(code, *values):
    """Assert that the block raises an AnalyticsError with `code` whose message has all `values`."""
    with pytest.raises(AnalyticsError) as raised:
        yield
    message = str(raised.value)
    assert raised.value.code == code, message
    for value in values:
        assert value in message
