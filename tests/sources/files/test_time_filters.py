"""Tests that last-seen, creation and expiry times have the same meaning in every file format."""

import csv
import json
import time
from datetime import UTC, datetime
from itertools import combinations

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics import Graph, find_communities, run_job
from athena_analytics.pipeline.guards import find_similar_tenants
from athena_analytics.sources.files.arangodb_export import attribute_scan, json_scan
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables import text_table
from tests.sources.files.writers import write_collections
from tests.support.file_loading import (
    assert_contains_all,
    assert_load_fails,
    load_vertex_column,
    read_edge_column,
    read_report,
    read_warnings,
    write_file,
)


def write_csv(directory, edges):
    path = directory / "g.csv"
    with path.open("w", newline="") as file:
        names = list(dict.fromkeys(name for edge in edges for name in edge))
        writer = csv.DictWriter(file, names)
        writer.writeheader()
        writer.writerows(edges)
    return path


def write_parquet(directory, edges):
    path = directory / "g.parquet"
    pq.write_table(pa.Table.from_struct_array(pa.array(edges)), path)
    return path


def write_graphml(directory, edges):
    path = directory / "g.graphml"
    nx.write_graphml(nx.DiGraph((edge["source"], edge["target"], edge) for edge in edges), path)
    return path


def write_json(directory, edges):
    return write_file(directory, json.dumps(edges), "g.json")


def write_arangodb_export(directory, edges):
    vertices = [{"_id": edge[role]} for edge in edges for role in ("source", "target")]
    documents = [{"_from": edge["source"], "_to": edge["target"], **edge} for edge in edges]
    return write_collections(directory, "lines", vertices, documents)


@pytest.fixture(params=[write_csv, write_parquet, write_graphml, write_json, write_arangodb_export])
def edge_writer(request, tmp_path):
    """A function that writes an edge for each keyword, which is its source, and its attributes."""

    def write_edges(**attributes_by_source):
        edges = [
            {"source": source, "target": f"{source}2", **attributes}
            for source, attributes in attributes_by_source.items()
        ]
        return request.param(tmp_path, edges)

    return write_edges


def to_epoch_seconds(iso_date):
    return datetime.fromisoformat(iso_date).replace(tzinfo=UTC).timestamp()


def test_unparsable_edge_attribute_is_null_unless_required(edge_writer):
    path = edge_writer(
        valid={
            "context_nuance": "é",
            "confidence": 0.5,
            "created_at": "2026-01-02",
            "last_seen": "3 May 2026",
        },
        empty={},
        unparsable={"last_seen": "soon", "created_at": "03/05/2026"},
    )
    expected_first_values = {
        "context": "é",
        "confidence": 0.5,
        "created": to_epoch_seconds("2026-01-02"),
        "time": to_epoch_seconds("2026-05-03"),
    }
    for name, expected in expected_first_values.items():
        assert read_edge_column(path, name) == [expected, None, None]
    assert_load_fails(path, "invalid_value", "soon", "--time-attribute", half_life=3)


def test_expired_edges_are_excluded_and_counted(edge_writer):
    path = edge_writer(
        valid={"valid": True},
        invalid={"invalid_at": "2020-03-01T00:00:00Z", "expired_at": "2999-01-01"},
        expired={"expired_at": "2020-03-02"},
        flagged={"valid": False},
        future={"invalid_at": "2998-01-01"},
        unset={"expired_at": "0001-01-01T00:00:00Z", "invalid_at": "null"},
        unparsable={"invalid_at": "never"},
    )
    assert read_edge_column(path, "_from") == ["valid", "future", "unset", "unparsable"]
    report = read_report(path)
    assert report.fields["ended_edges"] == 3
    assert report.fields["next_end"].year == 2998
    [warning] = report.warnings
    assert_contains_all(warning, ["unparsable", ": 1."])
    assert read_report(path, as_of="2020-02-01").fields["ended_edges"] == 1
    assert read_report(path, as_of="2020-03-01").fields["ended_edges"] == 2


def test_as_of_filters_edges_by_creation_time_or_else_last_seen(edge_writer):
    path = edge_writer(
        created_early={"created_at": "2026-01-01", "last_seen": "2026-06-01"},
        created_late={"created_at": "2026-03-01", "last_seen": "2026-01-01"},
        seen_early={"last_seen": "2026-01-01"},
        seen_late={"last_seen": "2026-03-01"},
        untimed={},
    )
    actual = read_edge_column(path, "_from", as_of="2026-02-01")
    assert actual == ["created_early", "seen_early", "untimed"]
    assert_contains_all(read_warnings(path, as_of="2026-02-01"), ["2026-02-01", "weights"])


def test_as_of_excludes_vertices_created_later(tmp_path):
    vertices = [
        {"_id": "a", "created_at": "2026-01-01"},
        {"_id": "b"},
        {"_id": "c", "created_at": 1.8e9},
    ]
    export_path = write_collections(tmp_path, "lines", vertices, [])
    edge_path = write_file(tmp_path, "source,target,made\na,b,2026-01-01\nb,c,2026-03-01\n")
    vertex_text = "id,created_at\na,\nb,\nc,2026-03-01\nd,2026-04-01\n"
    vertex_path = write_file(tmp_path, vertex_text, "v.csv")
    for path, selection in (
        (export_path, {}),
        (edge_path, {"columns": "created=made"}),
        (edge_path, {"columns": "created=made", "vertices": vertex_path}),
    ):
        assert load_vertex_column(path, "_id", as_of="2026-02-01", **selection) == ["a", "b"]


@pytest.mark.parametrize("json_key", ['"valid"', r'"v\u0061lid"'])
def test_attribute_only_in_last_lines_of_export_is_read(tmp_path, monkeypatch, json_key):
    monkeypatch.setattr(json_scan, "CHUNK_BYTES", 300)
    monkeypatch.setattr(attribute_scan, "_CHUNK_BYTES", 3)
    edges = [{"source": f"a{i}", "target": f"b{i}"} for i in range(20)]
    edges[-2] |= {"valid": False}
    edges[-1] |= {"weight": 2, "relation": "IN", "confidence": "high", "last_seen": 1.8e9}
    edge_file = write_arangodb_export(tmp_path, edges) / "E.jsonl"
    edge_file.write_text(edge_file.read_text().replace('"valid"', json_key))

    names = ["valid", "weight", "vapid", "other"]
    assert attribute_scan.find_absent_names(File.from_path(edge_file), names) == {"vapid", "other"}
    assert read_edge_column(tmp_path, "weight")[-2:] == [1, 2]
    assert read_edge_column(tmp_path, "relation")[-2:] == [None, "IN"]
    assert read_edge_column(tmp_path, "confidence")[-2:] == [None, None]
    assert read_edge_column(tmp_path, "time")[-2:] == [None, 1.8e9]
    assert read_report(tmp_path).fields["ended_edges"] == 1


@pytest.mark.parametrize(
    ("column_name", "expected_sources"),
    [("gone", ["b"]), ("valid", ["a", "c"]), ("-", ["a", "b", "c"])],
)
def test_columns_setting_selects_or_disables_expiry_column(tmp_path, column_name, expected_sources):
    path = write_file(tmp_path, "source,target,gone,valid\na,b,TRUE,1\nb,c,no,0\nc,d,2020-01-01,\n")
    assert read_edge_column(path, "_from", columns=f"ended={column_name}") == expected_sources


def test_column_named_ended_is_expiry_only_when_selected(tmp_path):
    path = write_file(tmp_path, "source,target,ended\na,b,2020-01-01\n")
    assert read_edge_column(path, "_from") == ["a"]
    assert read_warnings(path) == ""
    assert "1 expired" in read_warnings(path, columns="ended=ended")


@pytest.mark.parametrize(
    ("last_date", "expected_first_date"),
    [("13/05/2026", "2026-05-03"), ("5/13/26 10:00", "2026-03-05")],
)
def test_day_order_is_detected_from_whole_column(
    tmp_path, monkeypatch, last_date, expected_first_date
):
    monkeypatch.setattr(text_table, "_CHUNK_CHARACTERS", 1)
    path = write_file(tmp_path, f"source,target,last_seen\na,b,03/05/2026\nb,c,\nc,d,{last_date}\n")
    assert read_edge_column(path, "time", half_life=3)[0] == to_epoch_seconds(expected_first_date)


@pytest.mark.parametrize(
    ("name", "selection"), [("last_seen", {"half_life": 3}), ("invalid_at", {})]
)
def test_column_with_ambiguous_day_order_is_rejected(tmp_path, name, selection):
    path = write_file(tmp_path, f"source,target,{name}\na,b,03/05/2026\nb,c,04/05/2026\n")
    expected_parts = ["line 2 ", f"{name} '03/05/2026'", "2026-01-31"]
    assert_load_fails(path, "invalid_value", *expected_parts, **selection)


def test_expired_edge_is_excluded_from_communities(tmp_path):
    rows = [f"{u},{v}," for clique in ("abc", "wxyz") for u, v in combinations(clique, 2)]
    rows += [f"w,{target},2026-03-01" for target in "abc"]
    path = write_file(tmp_path, "\n".join(["source,target,invalid_at", *rows]))
    record = run_job(path, tmp_path / "state.db")
    assert (record.edge_count, record.ended_edges, record.bridge_count) == (9, 3, 0)


def test_unchanged_file_is_read_again_after_edge_expires(tmp_path):
    expiry_time = time.time() + 1
    path = write_file(tmp_path, f"source,target,invalid_at\na,b,\nb,c,\nc,a,{expiry_time}\n")
    first_record = run_job(path, tmp_path / "state.db")
    time.sleep(max(0, expiry_time - time.time()))
    second_record = run_job(path, tmp_path / "state.db", allow_shrink=True)
    started_before_expiry = first_record.selection.clock.timestamp() < expiry_time
    assert first_record.edge_count == (3 if started_before_expiry else 2)
    assert (second_record.edge_count, second_record.ended_edges) == (2, 1)


@pytest.mark.filterwarnings("error")
def test_graph_from_files_keeps_confidence_and_time_for_later_filters(tmp_path):
    text = (
        "source,target,confidence,when\na,b,0.9,2026-03-01\nb,c,0.1,2026-03-01\nc,d,0.9,2020-01-01"
    )
    graph = Graph.from_files(write_file(tmp_path, text), columns="time=when")

    def compute_community_sizes(**settings):
        value_counts = find_communities(graph, **settings)["community_id"].value_counts()
        return sorted(value_counts.field("counts").to_pylist())

    assert compute_community_sizes(min_confidence=0.5) == [2, 2]
    assert compute_community_sizes(min_confidence=0.5, window=30, as_of="2026-03-02") == [1, 1, 2]


def test_tenants_differing_only_in_case_stay_separate_with_warning(tmp_path):
    write_file(tmp_path, "source,target\na,b\nb,c\n")
    write_file(tmp_path, "id,owner\na,North\nb,north\nc,north\n", "nodes.csv")
    record = run_job(tmp_path, tmp_path / "state.db", tenant_attribute="owner")
    assert record.cross_tenant_edges == 1
    assert_contains_all(record.warnings[0], ["'North'", "'north'"])
    assert find_similar_tenants(["north", "north", "", "west"]) is None
