"""Fixtures for the tests of partitioned graphs."""

import pytest

from tests.support import store_fixtures
from tests.support.multi_user_harness import MultiUserHarness


# tests/stores/contract/test_scopes.py covers the ArangoDB adapter in the default suite.
@pytest.fixture(params=["files", pytest.param("3.12-single", marks=pytest.mark.slow), "real"])
def harness(request, tmp_path, monkeypatch):
    """A `MultiUserHarness` on files, on the fake ArangoDB server, and on a real server."""
    with store_fixtures.open_store_fixture(request.param, tmp_path, monkeypatch) as store_fixture:
        monkeypatch.delenv("ATHENA_ANALYTICS_READ_BATCH", raising=False)
        yield MultiUserHarness(tmp_path, store_fixture)


@pytest.fixture
def file_harness(tmp_path):
    """A `MultiUserHarness` on files only."""
    return MultiUserHarness(tmp_path / "files")
