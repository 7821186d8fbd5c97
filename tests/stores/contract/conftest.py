"""Fixtures that run each contract test on every kind of source and store."""

import pytest

from tests.support import store_fixtures

# A cluster rejects more than a single server. tests/stores/arangodb covers version differences.
DEFAULT_SERVER_KIND = "3.12-cluster"
SERVER_KINDS = [
    DEFAULT_SERVER_KIND,
    *(
        pytest.param(kind, marks=pytest.mark.slow)
        for kind in store_fixtures.FAKE_SERVER_KINDS
        if kind != DEFAULT_SERVER_KIND
    ),
    "real",
]


@pytest.fixture(params=["files", *SERVER_KINDS])
def store_fixture(request, tmp_path, monkeypatch):
    """An empty store fixture, in files and on each kind of ArangoDB server."""
    with store_fixtures.open_store_fixture(request.param, tmp_path, monkeypatch) as fixture:
        yield fixture


@pytest.fixture(params=SERVER_KINDS)
def arango_fixture(request, tmp_path, monkeypatch):
    """An empty store fixture on each kind of ArangoDB server."""
    with store_fixtures.open_store_fixture(request.param, tmp_path, monkeypatch) as fixture:
        yield fixture
