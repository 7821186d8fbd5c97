"""No text of a file is lost silently, and each tool's validity fields are read as it means them."""

import gzip
import json
import random

import pytest

from athena_analytics.sources.files.surrogates import replace_in_chunks
from tests.support.file_loading import (
    load_edges,
    load_files,
    read_edge_column,
    read_warnings,
    to_json_lines,
    write_file,
)

PROSE = "They met at the harbour"


def write_node_link(directory, edges, nodes=(), **other_keys):
    graph = {"nodes": list(nodes), "edges": edges, **other_keys}
    return write_file(directory, json.dumps(graph), "graph.json")


def list_targets(path, **selection):
    return [target for _, target, _ in load_edges(path, **selection)]


def test_future_end_keeps_edge_although_it_has_expired_at(tmp_path):
    path = write_file(
        tmp_path,
        "source,target,invalid_at,expired_at\n"
        "a,ends later,2090-06-30,2025-01-01\n"
        "a,retracted,,2025-01-01\n"
        "a,ended,2024-01-01,2090-01-01\n",
    )
    assert list_targets(path) == ["ends later"]


@pytest.mark.parametrize(
    "end_fields",
    [
        {"superseded": True, "valid_to": 1735689600000},
        {"valid": False, "invalidated_at": "2025-01-01"},
        {"valid_to": "2025-01-01"},
    ],
)
def test_superseded_edge_counts_only_before_its_end(tmp_path, end_fields):
    edges = [{"source": "a", "target": "old", **end_fields}, {"source": "a", "target": "new"}]
    path = write_node_link(tmp_path, [*edges, {"source": "a", "target": "x", "superseded": True}])
    assert list_targets(path) == ["new"]
    assert list_targets(path, as_of="2024-06-01") == ["old", "new"]


def test_as_of_prefers_valid_at_and_keeps_endpoints_ingested_later(tmp_path):
    ingested = {"created_at": "2026-05-01T00:00:00Z"}
    nodes = [{"id": name, **ingested} for name in "abcd"]
    edges = [
        {"source": "a", "target": "b", "valid_at": "2020-01-01", **ingested},
        {"source": "a", "target": "c", "valid_at": "2024-01-01", "created_at": "2019-01-01"},
        {"source": "a", "target": "d", "valid_at": None, **ingested},
    ]
    path = write_node_link(tmp_path, edges, nodes)
    assert list_targets(path, as_of="2022-01-01") == ["b"]
    assert load_files(path, as_of="2022-01-01").graph.ids.to_pylist() == ["a", "b"]


@pytest.mark.parametrize("text", [PROSE, [PROSE], {"inner": PROSE}, "港で初めて会いました"])
def test_unread_text_of_json_is_reported_by_field_without_quotation(tmp_path, text):
    nodes = [{"id": "a", "biography": text, "entityType": "old friend"}, {"id": "b"}]
    edges = [{"source": "a", "target": "b", "properties": {"evidence": text, "seen": "3 May 2026"}}]
    warnings = read_warnings(write_node_link(tmp_path, edges, nodes, episodes=[text])).splitlines()
    assert sorted(warning.split("'")[1] for warning in warnings) == [
        "biography",
        "episodes",
        "evidence",
    ]
    assert "harbour" not in str(warnings)


def test_unread_column_is_reported_until_hint_is_followed(tmp_path):
    path = write_file(tmp_path, f"source,target,remark\na,b,{PROSE}\n")
    assert "'remark' has text that is not read" in read_warnings(path)
    assert read_warnings(path, columns="context=remark") == ""
    assert read_edge_column(path, "context", columns="context=remark") == [PROSE]


def test_unread_attribute_of_export_is_reported(tmp_path):
    write_file(tmp_path, to_json_lines([{"_key": "a", "bio": PROSE, "summary": PROSE}]), "V.jsonl")
    write_file(tmp_path, to_json_lines([{"_from": "V/a", "_to": "V/a", "why": PROSE}]), "E.jsonl")
    assert [line.split("'")[1] for line in read_warnings(tmp_path).splitlines()] == ["bio", "why"]


@pytest.mark.parametrize("layout", ["lines", "gzip", "array", "node-link"])
def test_unpaired_surrogate_becomes_replacement_character(tmp_path, layout):
    texts = ["plain"] * 80_000 if layout == "lines" else []  # Rows are yielded before the repair.
    texts += ["tea \ud83d", "\ude00 whole \U0001f600", "C:\\ud83d"]
    edges = [{"_from": "V/a", "_to": "V/a", "context_nuance": text} for text in texts]
    path = tmp_path
    write_file(tmp_path, to_json_lines([{"_key": "a"}]), "V.jsonl")
    match layout:
        case "lines":
            write_file(tmp_path, to_json_lines(edges), "E.jsonl")
        case "gzip":
            write_file(tmp_path, gzip.compress(to_json_lines(edges)), "E.jsonl.gz")
        case "array":
            write_file(tmp_path, json.dumps(edges), "E.json")
        case _:
            path = write_node_link(
                tmp_path, [{"source": "a", "target": "a", "fact": text} for text in texts]
            )
    expected = [*texts[:-3], "tea \ufffd", "\ufffd whole \U0001f600", "C:\\ud83d"]
    assert read_edge_column(path, "context") == expected


@pytest.mark.parametrize("seed", range(20))
def test_surrogate_repair_matches_utf16_decoder_for_any_chunking(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices(["\ud83d", "\ude00", "\\", '"', "ud83d"], k=8)) for _ in range(9)]
    content = json.dumps(texts).encode()
    size = rng.randint(1, 20)
    chunks = (content[start : start + size] for start in range(0, len(content), size))
    expected = [
        text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace") for text in texts
    ]
    assert json.loads(b"".join(replace_in_chunks(chunks))) == expected
