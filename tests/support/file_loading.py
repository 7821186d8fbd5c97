"""Helpers that write graph files, load them as a run does, and return plain Python values."""

import json
from typing import NamedTuple

import pyarrow as pa
import pytest

from athena_analytics.errors import InputError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.pipeline.loading.graph import load_graph
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.source import FileSource
from athena_analytics.sources.source import SourceReport
from athena_analytics.sources.vertex_loading import load_vertices

OWNER_ATTRIBUTES = ["tenant_id", "user_id", "group_id"]
# One collection of each kind keeps the fixtures short.
_DEFAULT_SELECTION = {"vertex_collections": ["V"], "edge_collections": ["E"]}


class LoadedFiles(NamedTuple):
    """The result of `load_files`."""

    vertex_table: pa.Table
    graph: NumberedGraph
    dangling_count: int


def write_file(directory, content, name="edges.csv"):
    """Write the string or bytes `content` to the file `name` in `directory`. Return its path."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def to_json_lines(documents):
    """Return `documents` as the bytes of a JSON Lines file."""
    return "".join(json.dumps(document) + "\n" for document in documents).encode()


def make_file_source(path, **selection) -> FileSource:
    """Return a source for `path` with the settings in `selection`."""
    return FileSource(path, Selection(**_DEFAULT_SELECTION | selection), thread_count=2)


def load_files(path, vertex_attributes=(), edge_attributes=(), **selection) -> LoadedFiles:
    """Estimate the size of the graph at `path`, then load it with the given attributes."""
    source = make_file_source(path, **selection)
    source.estimate_graph_size()
    vertex_table = load_vertices(source, vertex_attributes, ignore_progress)
    return LoadedFiles(
        vertex_table, *load_graph(source, vertex_table, edge_attributes, ignore_progress)
    )


def load_edges(path, **selection):
    """Return the source id, target id and weight of each edge at `path`, in file order."""
    graph = load_files(path, **selection).graph
    ids = graph.ids.to_pylist()
    weights = [1] * graph.edge_count if graph.weight is None else graph.weight.tolist()
    edges = zip(graph.source, graph.target, weights, strict=True)
    return [(ids[source], ids[target], weight) for source, target, weight in edges]


def load_vertex_column(path, name, **selection):
    """Return the column `name` of the vertices at `path`, in id order."""
    return load_files(path, **selection).vertex_table[name].to_pylist()


def read_edge_column(path, name, **selection):
    """Return the column `name` of the edges at `path` that pass the filters, in file order."""
    batches = make_file_source(path, **selection).iter_edges()
    return [value for batch in batches for value in batch[name].to_pylist()]


def count_source_edges(path):
    """Return the number of edges at `path`, holding only one batch in memory at a time."""
    return sum(map(len, make_file_source(path).iter_edges()))


def read_report(path, **selection) -> SourceReport:
    """Read the whole graph at `path`, and return its source's report."""
    source = make_file_source(path, **selection)
    list(source.iter_vertices())
    list(source.iter_edges())
    return source.build_report()


def read_warnings(path, **selection):
    """Return the warnings from reading `path`, one on each line."""
    return "\n".join(read_report(path, **selection).warnings)


def assert_contains_all(message, expected_parts):
    """Assert that each of `expected_parts` is a substring of `message`."""
    missing_parts = [part for part in expected_parts if part not in message]
    assert not missing_parts, f"{missing_parts} not in {message!r}"


def assert_error(error, expected_code, *expected_parts):
    """Assert that `error` has `expected_code`, and that its message has `expected_parts`."""
    assert error.code == expected_code, f"{error} [{error.code}]"
    assert_contains_all(str(error), expected_parts)


def assert_load_fails(path, expected_code, *expected_parts, **selection):
    """Assert that loading `path` fails as in `assert_error`, with one sentence that names `path`.

    Return the message.
    """
    with pytest.raises(InputError) as raised:
        load_files(path, **selection)
    assert_error(raised.value, expected_code, str(path), *expected_parts)
    message = str(raised.value)
    assert message.endswith(".")
    assert "\n" not in message
    return message


def decode_json_column(column):
    """Return the values of the JSON `column` as Python objects."""
    return [None if text is None else json.loads(text) for text in column.to_pylist()]


def collect_rows(batches, *names):
    """Return a tuple of the columns `names` for each row of `batches`, with JSON decoded."""
    rows = []
    for batch in batches:
        assert all(field.type == pa.json_() for field in batch.schema if field.name.startswith("@"))
        columns = [
            decode_json_column(batch[name]) if name.startswith("@") else batch[name].to_pylist()
            for name in names
        ]
        rows += zip(*columns, strict=True)
    return rows
