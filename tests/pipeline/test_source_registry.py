"""Selection of a source by the URL scheme of the graph."""

import subprocess
import sys

import pytest

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.arangodb.source import ArangoSource
from athena_analytics.sources.files.source import FileSource
from athena_analytics.sources.hugegraph.source import HugeGraphSource
from athena_analytics.sources.registry import create_source


@pytest.mark.parametrize(
    ("graph", "expected_type"),
    [
        ("edges.csv", FileSource),
        ("s3://bucket/edges.csv", FileSource),
        ("hugegraph://memory", HugeGraphSource),
        (None, ArangoSource),
    ],
)
def test_source_type_follows_graph_scheme(monkeypatch, graph, expected_type):
    for variable in ("ARANGODB_URL", "HUGEGRAPH_URL", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(variable, "http://127.0.0.1:1")
    settings = JobSettings.from_environment(graph=graph)
    assert isinstance(create_source(settings, settings.selection), expected_type)


def test_source_without_graph_or_database_raises_invalid_setting():
    settings = JobSettings.from_environment()
    with pytest.raises(UsageError) as raised:
        create_source(settings, settings.selection)
    assert raised.value.code == ErrorCode.INVALID_SETTING


def test_wiring_import_loads_no_source_and_no_numba():
    script = "import sys, athena_analytics.pipeline.wiring; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    source_modules = {source.__module__ for source in (ArangoSource, FileSource, HugeGraphSource)}
    assert {"numba", *source_modules}.isdisjoint(modules)
