"""Fixtures for the tests of changes, history, activity, duplicates and erasure."""

import pytest

from tests.support import store_fixtures
from tests.support.job_harness import JobHarness


@pytest.fixture(params=["files", "3.12-single"])
def store(request, tmp_path, monkeypatch):
    """A `JobHarness` on a state file, and one on the fake ArangoDB server."""
    with store_fixtures.open_store_fixture(request.param, tmp_path, monkeypatch) as store_fixture:
        monkeypatch.delenv("ATHENA_ANALYTICS_READ_BATCH", raising=False)
        yield JobHarness(tmp_path, store_fixture, allow_shrink=True, full_read=True)
