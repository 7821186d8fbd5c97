"""Tests that a run reads one version of its files, within the size limits, in bounded batches."""

import gzip
import json
import os
import pickle
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics.errors import AnalyticsError, InputError
from athena_analytics.pipeline.loading.memory_estimate import estimate_peak_bytes
from athena_analytics.runtime import duckdb_connection
from athena_analytics.sources.files import reader
from athena_analytics.sources.files.arangodb_export import json_input, json_scan
from athena_analytics.sources.files.streams import MAX_RECORD_BYTES
from athena_analytics.sources.source import GraphSize, Source, SourceParts
from benchmarks.processes import measure_command
from tests.sources.files.writers import (
    EDGE_DOCUMENTS,
    EXPORT_LAYOUTS,
    make_dump_stem,
    write_collections,
    write_files,
)
from tests.support.file_loading import (
    assert_error,
    assert_load_fails,
    load_edges,
    make_file_source,
    read_report,
    to_json_lines,
    write_file,
)


def replace_by_rename(path):
    new_path = write_file(path.parent, path.read_bytes().replace(b"a", b"z"), "new")
    new_path.replace(path)


def overwrite_in_place(path):
    """Modify `path` but keep its inode, size and modification time, as `rsync --inplace` can."""
    original_status = path.stat()
    while path.stat().st_ctime_ns == original_status.st_ctime_ns:
        path.write_bytes(path.read_bytes().replace(b"a", b"z"))
        os.utime(path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))


def write_edge_list(directory):
    path = write_file(directory, "from,to\na,b\n")
    return path, path


def write_table_directory(directory):
    write_file(directory, "from,to\na,b\n")
    return directory, write_file(directory, "id\na\nb\n", "nodes.csv")


def write_json_graph(directory):
    path = write_file(directory, '{"nodes": [], "links": [{"source": "a", "target": 1}]}', "g.json")
    return path, path


# Each writes a graph to a directory, and returns the graph's path and the file to modify.
GRAPH_WRITERS = [
    write_edge_list,
    write_table_directory,
    write_json_graph,
    lambda directory: (write_collections(directory), directory / "V.jsonl"),
    lambda directory: (write_collections(directory), directory / "E.jsonl"),
]


def iter_read_steps(source: Source):
    yield source.estimate_graph_size()
    yield from source.iter_vertices()
    yield from source.iter_edges()


@pytest.mark.parametrize("modify_file", [replace_by_rename, overwrite_in_place, os.remove])
@pytest.mark.parametrize("write_graph", GRAPH_WRITERS)
def test_file_modified_after_any_step_fails_read(tmp_path, write_graph, modify_file):
    graph_path, _ = write_graph(tmp_path)
    step_count = len(list(iter_read_steps(make_file_source(graph_path))))
    for completed_steps in range(1, step_count + 1):
        graph_path, file_path = write_graph(tmp_path)
        steps = iter_read_steps(make_file_source(graph_path))
        for _ in range(completed_steps):
            next(steps)
        modify_file(file_path)
        with pytest.raises(InputError) as raised:
            list(steps)
        assert_error(raised.value, "input_changed", file_path.name)


def test_part_added_to_dump_during_read_fails_read(tmp_path):
    source = make_file_source(write_collections(tmp_path, "split dump"))
    list(source.iter_vertices())
    write_file(tmp_path, b"", f"{make_dump_stem('E')}.3.data.json")
    with pytest.raises(InputError) as raised:
        list(source.iter_edges())
    assert_error(raised.value, "input_changed", str(tmp_path))


@pytest.mark.parametrize("part_number", [0, 1])
def test_dump_with_missing_part_is_rejected(tmp_path, part_number):
    write_collections(tmp_path, "split dump")
    (tmp_path / f"{make_dump_stem('E')}.{part_number}.data.json.gz").unlink()
    assert_load_fails(tmp_path, "file_not_found", f"part {part_number} of E")


def collect_part_diagnostics(parts: SourceParts):
    """Read `parts` as executors do, pickling each reader and the diagnostics that it returns."""

    def consume_part(read_part):
        batches = pickle.loads(pickle.dumps(read_part))([])
        while True:
            try:
                next(batches)
            except StopIteration as stop:
                return pickle.loads(pickle.dumps(stop.value))

    return [consume_part(read_part) for read_part in parts.vertex_readers + parts.edge_readers]


def test_report_from_part_diagnostics_equals_unsplit_report(tmp_path):
    edges = [edge | {"relation": name} for edge, name in zip(EDGE_DOCUMENTS, "xyz", strict=True)]
    export_path = write_collections(tmp_path / "export", edges=edges)
    text = "from,to,relation,type\na,b,x,undirected\n#\nb,c,z,undirected\n"
    for path in (export_path, write_file(tmp_path, text)):
        expected = read_report(path, relations="x,z,w")
        source = make_file_source(path, relations="x,z,w")
        assert source.build_report(collect_part_diagnostics(source.split_into_parts(1))) == expected
        assert "relation 'w' (" in expected.warnings[-1]


def test_file_modified_after_split_fails_part_read(tmp_path):
    path = write_file(tmp_path, "from,to\na,b\n")
    parts = make_file_source(path).split_into_parts(1)
    replace_by_rename(path)
    with pytest.raises(InputError) as raised:
        collect_part_diagnostics(parts)
    assert_error(raised.value, "input_changed", str(path))


def test_source_lists_only_files_of_its_graph(tmp_path):
    directory = write_collections(tmp_path / "dump", "split dump")
    definition = {"_key": "g", "edgeDefinitions": [{"collection": "E", "from": ["V"], "to": ["V"]}]}
    write_files(directory, EXPORT_LAYOUTS["lines"]("_graphs", [definition]) | {"dump.json": b"{}"})
    graph_files = set(directory.iterdir())
    write_file(directory, "", "result.jsonl")
    valid_source = make_file_source(directory, named_graph="g", edge_collections="other")
    assert set(valid_source.list_files()) == graph_files
    assert set(make_file_source(directory, named_graph="missing").list_files()) > graph_files

    edge_path = tmp_path / "missing-edges.csv"
    vertex_path = tmp_path / "missing-vertices.csv"
    assert make_file_source(edge_path, vertices=vertex_path).list_files() == [
        edge_path,
        vertex_path,
    ]


def make_edge_document(byte_count):
    """Return the JSON of an edge, padded to exactly `byte_count` bytes."""
    template = b'{"_from":"V/a","_to":"V/b","x":"%b"}'
    return template % (b"x" * (byte_count - len(template % b"")))


@pytest.mark.parametrize(
    "make_content",
    [
        lambda line: to_json_lines(EDGE_DOCUMENTS) + line + b"\n" + to_json_lines(EDGE_DOCUMENTS),
        lambda line: gzip.compress(line, 1),
        lambda line: b"[" + line + b"]",
    ],
)
def test_document_is_accepted_at_size_limit_and_rejected_above(tmp_path, make_content):
    write_collections(tmp_path)
    write_file(tmp_path, make_content(make_edge_document(MAX_RECORD_BYTES)), "E.jsonl")
    assert ("V/a", "V/b", 1) in load_edges(tmp_path)
    write_file(tmp_path, make_content(make_edge_document(MAX_RECORD_BYTES + 2)), "E.jsonl")
    assert_load_fails(tmp_path, "limit_exceeded", "16 MB")


@pytest.mark.parametrize(
    ("prefix", "filler", "repeat_count", "expected_code", "expected_part"),
    [
        ("", "x", MAX_RECORD_BYTES + 1, "limit_exceeded", "16 MB"),
        ("a,b\n" * 2000, "é", MAX_RECORD_BYTES // 2 + 1, "limit_exceeded", "16 MB"),
        ("", "(", 1_000_000, "malformed_file", "1 column"),
        ("", "a,", 500_000, "limit_exceeded", "10,000 columns"),
    ],
    ids=["first line", "later line", "one cell", "many cells"],
)
def test_oversized_line_is_rejected(
    tmp_path, prefix, filler, repeat_count, expected_code, expected_part
):
    path = write_file(tmp_path, prefix + filler * repeat_count)
    assert_load_fails(path, expected_code, expected_part)


def test_long_quoted_cell_before_blank_row_is_read(tmp_path):
    path = write_file(tmp_path, f'source,target,note\na,b,"{"x" * 140_000}"\n\nb,c,\n')
    assert load_edges(path) == [("a", "b", 1), ("b", "c", 1)]


@pytest.mark.parametrize("file_name", ["V.jsonl", "V.jsonl.gz", "V.json"])
@pytest.mark.parametrize(("name_length", "period"), [(10_000, 1), (300_000, 1), (200_000, 500)])
def test_size_estimate_includes_long_names(tmp_path, file_name, name_length, period):
    vertex_count = 6_000_000 // name_length * period
    names = ['"' + "x" * (name_length if i % period == 0 else 9) for i in range(vertex_count)]
    documents = [{"_id": f"V/{i}", "name": name} for i, name in enumerate(names)]
    content = json.dumps(documents).encode() if file_name == "V.json" else to_json_lines(documents)
    if file_name.endswith(".gz"):
        content = gzip.compress(content, 1)
    write_files(tmp_path, {file_name: content, "E.json": b""})
    actual = make_file_source(tmp_path).estimate_graph_size().text_bytes
    assert actual == pytest.approx(sum(map(len, names)), rel=0.15)


def test_memory_estimate_for_long_names_covers_measured_peak():
    """Check against a run on 10,000 names of 10 kB, which peaked well above 600 MiB."""
    assert estimate_peak_bytes(GraphSize(10_000, 10_000, 10_000 * 10_000)) > 600 << 20


def test_batches_of_long_ids_stay_within_byte_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BATCH_BYTES", 100_000)
    ids = [f"{i:010000}" for i in range(100)]
    vertices = [{"_id": vertex_id} for vertex_id in ids]
    edges = [{"_from": vertex_id, "_to": vertex_id} for vertex_id in ids]
    write_collections(tmp_path, vertices=vertices, edges=edges)
    pq.write_table(pa.table({"from": ids, "to": ids}), tmp_path / "e.parquet")
    for path in (tmp_path, tmp_path / "e.parquet"):
        source = make_file_source(path)
        for batches in (list(source.iter_vertices()), list(source.iter_edges())):
            assert [value for batch in batches for value in batch[0].to_pylist()] == ids
            assert max(batch.nbytes for batch in batches) < 110_000


def test_duckdb_memory_exhaustion_is_reported_as_out_of_memory(tmp_path, monkeypatch):
    def connect_with_low_limit(thread_count):
        return duckdb_connection.open_duckdb(thread_count).execute("SET memory_limit='1MB'")

    monkeypatch.setattr(json_scan, "open_shared_duckdb", connect_with_low_limit)
    with pytest.raises(AnalyticsError) as raised:
        list(make_file_source(write_collections(tmp_path)).iter_vertices())
    assert_error(raised.value, "out_of_memory", "V.jsonl")


def test_peak_memory_for_gzipped_file_is_below_decompressed_size(tmp_path):
    line = to_json_lines([{"_from": "V/a", "_to": "V/a", "note": "x" * 4000}])
    write_file(tmp_path, '{"_key": "a"}', "V.jsonl")
    write_file(tmp_path, gzip.compress(line * 1000) * 150, "E.jsonl.gz")
    script = (
        "import sys; from pathlib import Path;"
        "from tests.support.file_loading import count_source_edges;"
        "print(count_source_edges(Path(sys.argv[1])))"
    )
    measurement = measure_command([sys.executable, "-c", script, tmp_path], 300)
    assert int(measurement.stdout) == 150_000
    assert measurement.peak < 150_000 * len(line)


@pytest.mark.parametrize("invalid_index", [0, 1, 57, 99])
def test_syntax_error_in_any_segment_names_correct_line(tmp_path, monkeypatch, invalid_index):
    monkeypatch.setattr(json_input, "CHUNK_BYTES", 100)
    monkeypatch.setattr(json_input, "_SEGMENT_BYTES", 100)
    lines = [b'{"_from": "V/a", "_to": "V/a"}'] * 100
    lines[invalid_index] = b'{"_from": '
    write_file(tmp_path, '{"_key": "a"}', "V.jsonl")
    write_file(tmp_path, gzip.compress(b"\n".join(lines)), "E.jsonl.gz")
    assert_load_fails(tmp_path, "malformed_file", f"line {invalid_index + 1} ")
