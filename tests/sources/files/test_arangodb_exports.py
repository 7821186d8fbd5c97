"""Tests of exports and dumps in every layout that ArangoDB's tools write."""

import gzip
import pickle
import threading

import pytest

from athena_analytics.errors import InputError
from tests.sources.files.writers import (
    EDGE_DOCUMENTS,
    EXPORT_LAYOUTS,
    VERTEX_DOCUMENTS,
    make_dump_stem,
    make_structure_file,
    wrap_in_envelopes,
    write_collections,
    write_files,
)
from tests.support.common import VERTEX_COLLECTIONS, get_dataset_path
from tests.support.file_loading import (
    assert_error,
    assert_load_fails,
    decode_json_column,
    load_edges,
    load_files,
    load_vertex_column,
    make_file_source,
    to_json_lines,
)

FOUR_VALID_LINES = to_json_lines(EDGE_DOCUMENTS) + b"\n"  # The last one is blank.
EDGE_TEMPLATE = b'{"_from": "V/a", "_to": "V/b", "weight": %b}\n'
NEGATIVE_EDGE = EDGE_TEMPLATE % b"-1"
UNCLOSED_ARRAY = b"[\n" + to_json_lines(EDGE_DOCUMENTS).replace(b"\n", b",\n")


def write_edge_file(directory, content):
    """Write an export to `directory` whose edge file has `content`, and return `directory`."""
    return write_files(write_collections(directory), {"E.jsonl": content})


@pytest.mark.parametrize("layout", EXPORT_LAYOUTS)
def test_export_in_any_layout_loads_same_graph(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    directory = write_collections(tmp_path / "it's a=1 [x]*?\"", layout)
    vertex_table, _, dangling_count = load_files(directory)
    assert vertex_table.to_pydict() == {
        "_id": ["V/a", "V/b"],
        "name": [None, "Bé\n"],
        "community_id": [None, None],
        "is_bridge": [False, False],
        "bridge_score": [0, 0],
        "statements": [None, None],
        "scope": [None, None],
    }
    assert load_edges(directory) == [("V/a", "V/b", 2.5), ("V/b", "V/a", 1)]
    assert dangling_count == 1
    assert make_file_source(directory).estimate_graph_size().edge_count == 3
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize("layout", [name for name in EXPORT_LAYOUTS if name != "split dump"])
def test_export_with_empty_collections_loads_empty_graph(tmp_path, layout):
    graph = load_files(write_collections(tmp_path, layout, [], [])).graph
    assert (graph.vertex_count, graph.edge_count) == (0, 0)


def test_missing_data_file_is_accepted_only_in_split_dump(tmp_path):
    assert load_edges(write_collections(tmp_path / "split", "split dump", edges=[])) == []
    files = EXPORT_LAYOUTS["dump"]("V", VERTEX_DOCUMENTS) | make_structure_file("E")
    directory = write_files(tmp_path / "unsplit", files)
    assert_load_fails(directory, "graph_not_found", "collection E", "data file")


def test_envelope_log_keeps_last_entry_of_each_key(tmp_path):
    insertions = wrap_in_envelopes([{"_key": key, "name": "old"} for key in "abc"])
    changes = [
        {"type": 2302, "key": "a", "rev": "9"},
        {"type": 2302, "data": {"_key": "c"}},
        {"type": 2300, "key": "b", "data": {"_key": "b", "name": "new"}},
    ]
    write_files(tmp_path, {"V.data.json": insertions + to_json_lines(changes), "E.data.json": b""})
    actual = load_files(tmp_path).vertex_table.select(["_id", "name"]).to_pylist()
    assert actual == [{"_id": "V/b", "name": "new"}]


def test_named_graph_overrides_collection_settings(tmp_path):
    write_collections(tmp_path, "dump")
    assert_load_fails(tmp_path, "graph_not_found", "--include-system-collections", named_graph="g")
    definition = {
        "_key": "g",
        "edgeDefinitions": [{"collection": "E", "from": ["V"], "to": ["V"]}],
        "orphanCollections": ["orphan-1"],
    }
    write_files(tmp_path, EXPORT_LAYOUTS["dump with envelopes"]("_graphs", [definition]))
    write_files(tmp_path, EXPORT_LAYOUTS["dump"]("orphan-1", [{"_key": "z"}]))
    vertex_table, graph, _ = load_files(tmp_path, named_graph="g", edge_collections=["other"])
    assert vertex_table["_id"].to_pylist() == ["V/a", "V/b", "orphan-1/z"]
    assert graph.edge_count == 2
    assert_load_fails(tmp_path, "graph_not_found", "'h'", ": g)", named_graph="h")


@pytest.mark.parametrize("layout", ["lines", "dump with envelopes"])
def test_edge_excluded_by_filter_is_not_validated(tmp_path, layout):
    edge_attributes = [
        {"relation": "it's", "confidence": 0.7, "a'/b": 1},
        {"relation": "it's", "a'/b": 2, "weight": -1},
        {"relation": "it's", "confidence": 0.69, "a'/b": "unchecked"},
        {"relation": "other", "confidence": "unchecked"},
        {},
    ]
    edges = [{"_from": "V/a", "_to": "V/b"} | attributes for attributes in edge_attributes]
    write_collections(tmp_path, layout, edges=edges)
    selection = {"relations": ["it's"], "min_confidence": 0.7, "weight_attribute": "a'/b"}
    assert [weight for *_, weight in load_edges(tmp_path, **selection)] == [1, 2]
    selection = {"min_confidence": 0, "weight_attribute": "absent"}
    assert_load_fails(tmp_path, "invalid_value", "line 4 ", 'confidence "unchecked"', **selection)


@pytest.mark.parametrize("layout", ["lines", "dump with envelopes"])
@pytest.mark.parametrize("requested_names", [["tags"], ["name", "Name", "tags", "tags"]])
def test_requested_attributes_are_loaded_as_json(tmp_path, layout, requested_names):
    documents = [
        {"_key": "b", "name": "x", "Name": 7, "tags": None},
        {"_key": "a", "tags": ["é", {"k": 1}]},
    ]
    write_collections(tmp_path, layout, documents)
    graph = load_files(tmp_path, requested_names, ["weight"]).graph
    actual = {name: decode_json_column(column) for name, column in graph.attributes.items()}
    expected = {
        name: [document.get(name) for document in reversed(documents)] for name in requested_names
    }
    assert actual == expected
    assert graph.attributes["tags"].null_count == 1
    assert decode_json_column(graph.edge_attributes["weight"]) == [2.5, None]


def test_stored_community_ids_keep_their_json_type(tmp_path):
    stored_ids = [7, 7.0, "7", -1.5, 2**63 + 1, "é", True, {"b": 1.0, "a": [2]}, None]
    expected = ["7", "7", '"7"', "-1.5", str(2**63 + 1), '"é"', "true", '{"a":[2],"b":1}', None]
    documents = [{"_key": str(i), "community_id": value} for i, value in enumerate(stored_ids)]
    write_collections(tmp_path, vertices=documents)
    assert load_vertex_column(tmp_path, "community_id") == expected


@pytest.mark.parametrize(
    ("content", "expected_code", "expected_parts"),
    [
        (FOUR_VALID_LINES + NEGATIVE_EDGE, "invalid_value", ["line 5 ", "weight -1"]),
        (FOUR_VALID_LINES + EDGE_TEMPLATE % b"1e999", "invalid_value", ["line 5 ", "weight"]),
        (FOUR_VALID_LINES + EDGE_TEMPLATE % b"NaN", "invalid_value", ["line 5 ", "weight NaN"]),
        (FOUR_VALID_LINES + EDGE_TEMPLATE % b'"2"', "invalid_value", ["line 5 ", 'weight "2"']),
        (FOUR_VALID_LINES + EDGE_TEMPLATE % b"true", "invalid_value", ["line 5 ", "weight true"]),
        (FOUR_VALID_LINES + b'{"_from": "V/a"}', "invalid_value", ["line 5 ", "_to"]),
        (FOUR_VALID_LINES + EDGE_TEMPLATE[:20], "malformed_file", ["line 5 ", "truncated"]),
        (EDGE_TEMPLATE[:20] + b"\n" + FOUR_VALID_LINES, "malformed_file", ["line 1 ", "truncated"]),
        (FOUR_VALID_LINES + b"[1]\n" + FOUR_VALID_LINES, "malformed_file", ["line 5 ", "object"]),
        (FOUR_VALID_LINES + b'{"_to": 1, "_to": 2}', "malformed_file", ["line 5 ", "duplicate"]),
        (FOUR_VALID_LINES + EDGE_TEMPLATE % b'"\xe9"', "malformed_file", ["line 5 ", "UTF-8"]),
        (FOUR_VALID_LINES.decode().encode("utf-16"), "malformed_file", ["UTF-8"]),
        (UNCLOSED_ARRAY, "malformed_file", ["truncated"]),
        (UNCLOSED_ARRAY[:-2], "malformed_file", ["truncated"]),
        (UNCLOSED_ARRAY[:-9], "malformed_file", ["truncated"]),
        (UNCLOSED_ARRAY + NEGATIVE_EDGE + b"]", "invalid_value", ["document 4 ", "weight -1"]),
        (gzip.compress(FOUR_VALID_LINES)[:-4], "malformed_file", ["truncated"]),
        (gzip.compress(FOUR_VALID_LINES)[:-8] + b"\0" * 8, "malformed_file", ["corrupt"]),
    ],
)
def test_invalid_edge_file_is_rejected_with_location(
    tmp_path, content, expected_code, expected_parts
):
    assert_load_fails(write_edge_file(tmp_path, content), expected_code, "E.jsonl", *expected_parts)


@pytest.fixture(scope="module")
def large_content():
    """Valid edges that exceed both the size estimate's sample and one of DuckDB's buffers."""
    return (EDGE_TEMPLATE % b'1, "note": "%b"' % (b"x" * 200)) * 150_000


@pytest.mark.parametrize(
    ("corrupt_content", "expected_code", "expected_parts"),
    [
        (
            lambda content: content + NEGATIVE_EDGE + FOUR_VALID_LINES,
            "invalid_value",
            ["line 150001 ", "weight -1"],
        ),
        (lambda content: content + b"{]\n" + FOUR_VALID_LINES, "malformed_file", ["line 150001 "]),
        (lambda content: gzip.compress(content, 1)[:-100], "malformed_file", ["truncated", "gzip"]),
        (lambda content: gzip.compress(content, 1)[:-8] + b"\0" * 8, "malformed_file", ["corrupt"]),
        (
            lambda content: gzip.compress(NEGATIVE_EDGE + content, 1),
            "invalid_value",
            ["line 1 ", "weight -1"],
        ),
    ],
)
def test_error_in_large_file_is_reported_without_leaking_threads(
    tmp_path, large_content, corrupt_content, expected_code, expected_parts
):
    initial_threads = set(threading.enumerate())
    write_edge_file(tmp_path, corrupt_content(large_content))
    assert_load_fails(tmp_path, expected_code, *expected_parts)
    new_threads = set(threading.enumerate()) - initial_threads
    assert all(thread.name.startswith("kernel") for thread in new_threads)  # That pool persists.


@pytest.mark.parametrize(
    ("files", "expected_code", "expected_parts"),
    [
        ({}, "graph_not_found", ["collection E", "E.jsonl"]),
        ({"E.csv": b""}, "graph_not_found", ["E.csv", "--type jsonl"]),
        ({"E.json": b"", "E.jsonl.gz": b""}, "ambiguous_input", ["E.json ", "E.jsonl.gz"]),
        ({"E.0.data.json": b"", "E.0.data.json.gz": b""}, "ambiguous_input", ["E.0.data.json.gz"]),
        (
            {"ENCRYPTION": b"aes-256-ctr", "E.structure.json": b"\x9c"},
            "unsupported_format",
            ["ENCRYPTION"],
        ),
        ({f"{make_dump_stem('E')}.data.vpack.gz": b"\x0b"}, "unsupported_format", ["VelocyPack"]),
        ({"E.structure.json": b'{"param'}, "malformed_file", ["E.structure.json"]),
        (
            {"E.jsonl": b"", "V.jsonl": b'{"name": "x"}'},
            "missing_attribute",
            ["V.jsonl, line 1 ", "_id", "_key"],
        ),
    ],
)
def test_invalid_export_directory_is_rejected(tmp_path, files, expected_code, expected_parts):
    write_files(tmp_path, {"V.jsonl": to_json_lines(VERTEX_DOCUMENTS)} | files)
    assert_load_fails(tmp_path, expected_code, *expected_parts)


def test_dump_of_all_databases_is_rejected_with_subdirectory(tmp_path):
    database_directory = write_files(tmp_path / "athena_ltm", {"dump.json": b"{}"})
    assert_load_fails(tmp_path, "graph_not_found", str(database_directory))


@pytest.mark.parametrize("layout", ["BOM and CRLF", "array", "gzipped lines", "oldest dump"])
def test_export_parts_are_readable_after_pickling(tmp_path, layout):
    parts = make_file_source(write_collections(tmp_path, layout)).split_into_parts(1)
    vertex_readers, edge_readers = pickle.loads(
        pickle.dumps((parts.vertex_readers, parts.edge_readers))
    )
    assert sum(len(batch) for read_part in vertex_readers for batch in read_part([])) == 2
    edge_batches = [batch for read_part in edge_readers for batch in read_part([])]
    weights = [weight for batch in edge_batches for weight in batch["weight"].to_pylist()]
    assert weights == [2.5, 1, 1]
    assert (len(edge_readers) > 1) == (layout == "BOM and CRLF")


@pytest.mark.parametrize(
    ("invalid_line", "expected_code"), [(NEGATIVE_EDGE, "invalid_value"), (b"{]", "malformed_file")]
)
def test_error_in_part_names_line_of_whole_file(tmp_path, invalid_line, expected_code):
    write_edge_file(tmp_path, FOUR_VALID_LINES * 5 + invalid_line)
    read_last_part = make_file_source(tmp_path).split_into_parts(200).edge_readers[-1]
    with pytest.raises(InputError) as raised:
        list(read_last_part([]))
    assert_error(raised.value, expected_code, "line 21 ")


def test_codex_export_loads_with_expected_counts():
    _, graph, dangling_count = load_files(
        get_dataset_path("data/codex"),
        vertex_collections=VERTEX_COLLECTIONS,
        edge_collections=["MemoryEdges"],
    )
    assert (graph.vertex_count, graph.edge_count, dangling_count) == (17_050, 206_205, 0)
