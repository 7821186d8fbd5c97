"""Fixtures for the tests that run on the fake ArangoDB server."""

import pytest
import tenacity

from tests.support.arangodb import serve_sample_graph


@pytest.fixture(autouse=True)
def _disable_retry_backoff(monkeypatch):
    target = "athena_analytics.sources.arangodb.client._RETRY_BACKOFF"
    monkeypatch.setattr(target, tenacity.wait_none())


@pytest.fixture
def server(request, tmp_path, monkeypatch):
    """A fake cluster with the sample graph. The parameter, if any, is its version."""
    version = getattr(request, "param", "3.12")
    with serve_sample_graph(tmp_path, monkeypatch, version, is_cluster=True) as fake_server:
        yield fake_server
