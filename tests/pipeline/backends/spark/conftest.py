"""Fixtures for the tests of the `spark` back end."""

import pytest


@pytest.fixture(autouse=True)
def staging(tmp_path, monkeypatch):
    """The configured staging directory, which does not exist until a run creates it."""
    directory = tmp_path / "staging"
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_STAGING", str(directory))
    return directory


@pytest.fixture
def one_scope_per_batch(monkeypatch):
    """Batches of a single scope. Only a scope that shares no batch gets the distributed search."""
    monkeypatch.setattr("athena_analytics.pipeline.scopes.batching.MAX_FULL_SEARCH_VERTICES", 0)
