"""Tests of id indexing, loading and size estimates, against plain Python and generated arrays."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import InputError
from athena_analytics.graph import id_index
from athena_analytics.sources.files import ids as ids_module
from athena_analytics.sources.files.tables import text_table
from athena_analytics.sources.vertex_loading import load_vertices
from benchmarks.generate import generate_planted_graph, replace_edges, write_export
from tests.support.common import VERTEX_COLLECTIONS
from tests.support.file_loading import (
    assert_error,
    load_files,
    make_file_source,
    to_json_lines,
    write_file,
)

STRINGS = st.text("a\0é", max_size=20)
GENERATED_EDGE_COUNT = 150_000


@given(st.lists(STRINGS, unique=True), st.lists(st.none() | STRINGS))
def test_id_index_lookup_matches_dict_lookup(ids, other_ids):
    queries = [*other_ids, *ids, *(f"{vertex_id}a" for vertex_id in ids)]
    positions = {vertex_id: position for position, vertex_id in enumerate(ids)}
    index = id_index.IdIndex(pa.array(["sliced off", *ids], TEXT)[1:])
    actual = index.find_positions(pa.array(["sliced off", *queries], pa.string())[1:])
    assert actual.tolist() == [positions.get(query, -1) for query in queries]


def test_id_index_distinguishes_ids_with_colliding_hashes(monkeypatch):
    original_hash = id_index._hash_words

    def hash_to_zero_for_first_seeds(bounds, text, seed):
        return original_hash(bounds, text, seed) * np.uint64(seed > 1)

    monkeypatch.setattr(id_index, "_hash_words", hash_to_zero_for_first_seeds)
    ids = ["a", "b", "Tools/12345678", "Tools/12345679", "Xools/12345678"]
    index = id_index.IdIndex(pa.array([*ids, "a"]))
    actual = index.find_positions(pa.array(["c", "Tools/1234567", *ids[::-1]]))
    assert actual.tolist() == [-1, -1, 4, 3, 2, 1, 0]


def test_id_index_distinguishes_ids_that_differ_in_two_characters():
    """Check ids of which a tenth collide under DuckDB's `hash`."""
    ids = pa.array(f"Tools/u{i % 10}-entity{i // 10}" for i in range(200_000))
    is_vertex = np.random.default_rng(0).random(len(ids)) < 0.5
    actual = id_index.IdIndex(ids.filter(is_vertex)).find_positions(ids)
    assert np.array_equal(actual, np.where(is_vertex, np.cumsum(is_vertex) - 1, -1))


@pytest.fixture(scope="module")
def generated_graph():
    return generate_planted_graph(60_000, GENERATED_EDGE_COUNT)


@pytest.fixture(scope="module")
def generated_export(generated_graph, tmp_path_factory):
    return write_export(generated_graph, tmp_path_factory.mktemp("export"))


def test_generated_export_loads_as_original_arrays(generated_graph, generated_export):
    _, actual, dangling_count = load_files(
        generated_export, vertex_collections=VERTEX_COLLECTIONS, edge_collections=["MemoryEdges"]
    )
    assert actual.ids == generated_graph.ids
    assert dangling_count == 0
    for name in ("source", "target", "weight"):
        assert np.array_equal(getattr(actual, name), getattr(generated_graph, name))
        assert getattr(actual, name).flags.writeable


def test_perturbed_generated_graph_differs_in_one_percent_of_edges(generated_graph):
    is_changed = replace_edges(generated_graph).source != generated_graph.source
    assert is_changed.mean() == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize("extension", ["jsonl", "jsonl.gz", "json"])
def test_size_estimate_of_large_export_is_within_five_percent(
    generated_graph, generated_export, tmp_path, extension
):
    vertex_lines = b"".join(
        (generated_export / f"{name}.jsonl").read_bytes() for name in VERTEX_COLLECTIONS
    )
    edge_lines = (generated_export / "MemoryEdges.jsonl").read_bytes()
    for name, content in (("V", vertex_lines), ("E", edge_lines)):
        if extension == "json":
            content = b"[%b]" % b",".join(content.splitlines())
        elif extension == "jsonl.gz":
            content = gzip.compress(content, 1)
        write_file(tmp_path, content, f"{name}.{extension}")
    documents = json.loads(b"[%b]" % b",".join(vertex_lines.splitlines()))
    text_bytes = sum(len(document["_id"] + document["name"]) for document in documents)

    size = make_file_source(tmp_path).estimate_graph_size()
    expected = (len(generated_graph.ids), len(generated_graph.source), text_bytes)
    assert (size.vertex_count, size.edge_count, size.text_bytes) == pytest.approx(
        expected, rel=0.05
    )


def test_size_of_long_edge_list_is_extrapolated_from_prefix(generated_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(ids_module, "_MAX_COUNTED_ROWS", 50_000)
    monkeypatch.setattr(text_table, "_CHUNK_CHARACTERS", 1 << 16)
    graph = generated_graph
    path = tmp_path / "edges.csv"
    endpoints = {"source": graph.ids.take(graph.source), "target": graph.ids.take(graph.target)}
    pyarrow.csv.write_csv(pa.table(endpoints), path)
    vertex_count = len(load_files(path).vertex_table)
    with path.open("a") as file:
        file.write("a last row,that would be rejected,if it were read\n")

    size = make_file_source(path).estimate_graph_size()
    assert vertex_count == len({*graph.source, *graph.target})
    expected = (vertex_count, GENERATED_EDGE_COUNT)
    assert (size.vertex_count, size.edge_count) == pytest.approx(expected, rel=0.1)


def test_weight_array_is_none_unless_a_loaded_weight_differs_from_one(tmp_path):
    write_file(tmp_path, to_json_lines([{"_key": "a"}]), "V.jsonl")
    for name, target, weight in (("E", "V/a", 1), ("dangling", "V/x", 5), ("weighted", "V/a", 3)):
        edge = {"_from": "V/a", "_to": target, "weight": weight}
        write_file(tmp_path, to_json_lines([edge] * 2), f"{name}.jsonl")
    assert load_files(tmp_path, edge_collections=["E", "dangling"]).graph.weight is None
    _, graph, dangling_count = load_files(tmp_path, edge_collections=["E", "dangling", "weighted"])
    assert graph.weight.tolist() == [1, 1, 3, 3]
    assert dangling_count == 2


def test_duplicate_vertex_id_is_rejected(tmp_path):
    write_file(tmp_path, to_json_lines([{"_key": "a"}, {"_key": "b"}, {"_id": "V/a"}]), "V.jsonl")
    write_file(tmp_path, "", "E.jsonl")
    with pytest.raises(InputError) as raised:
        load_files(tmp_path)
    assert_error(raised.value, "duplicate_vertex", "'V/a'")


def test_vertex_scan_of_edge_list_reports_progress_before_first_vertex(tmp_path):
    """Check for an early progress call, which is where a run can be canceled."""
    source = make_file_source(write_file(tmp_path, "source,target\n" + "a,b\n" * 10))
    progress_counts = []
    vertex_table = load_vertices(source, (), lambda _task, count=0: progress_counts.append(count))
    assert progress_counts[0] == 0
    assert progress_counts[-1] == len(vertex_table) == 2
