"""`find_communities` matches the job on files, and `open_result` reads what the job stored."""

import json
import random

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import athena_analytics as aa
from athena_analytics.errors import ErrorCode
from tests.interfaces.python import round_trips
from tests.queries.oracle import generate_random_edges, make_nested_communities
from tests.support.assertions import expect_error
from tests.support.cli import run_cli
from tests.support.common import write_export
from tests.support.sample_graphs import SAMPLE_EDGES, make_clique_pairs

EDGE_PAIRS = [
    edge if isinstance(edge, tuple) else (edge["_from"], edge["_to"])
    for edge in make_nested_communities()
]
SINGLE_EDGE_GRAPH = aa.Graph.from_dataframe({"source": [1], "target": [2], "last_seen": ["soon"]})


def build_graph(pairs):
    return aa.Graph.from_dataframe(pd.DataFrame(pairs, columns=["source", "target"]))


def get_topic_paths(table):
    """Return the `topic_path` of each row of `table`, by its `_id` as a string."""
    ids = map(str, table["_id"].to_pylist())
    return dict(zip(ids, table["topic_path"].to_pylist(), strict=True))


def get_tree_depth(table):
    return max(map(len, table["topic_path"].to_pylist()))


def test_find_communities_with_integer_ids_matches_job_and_keeps_id_type(tmp_path):
    rng = random.Random(0)
    state_path = tmp_path / "state.db"
    pairs = []
    table = None
    for _ in range(3):
        pairs += [rng.choices(range(-20, 180), k=2) for _ in range(200)]
        frame = pd.DataFrame(pairs, columns=["source", "target"])
        frame.to_csv(tmp_path / "edges.csv", index=False)
        aa.run_job(tmp_path / "edges.csv", state_path)
        result = aa.open_result(state_path)

        table = aa.find_communities(aa.Graph.from_dataframe(frame), previous=table)

        assert table["_id"].to_pylist() == sorted(set(frame.to_numpy().flat))
        actual = table.set_column(0, "_id", table["_id"].cast(pa.string())).sort_by("_id")
        assert actual.to_pydict() == result.table().select(actual.column_names).to_pydict()
        expected_labels = {
            item["community_id"]: item["label"] for item in result.communities(limit=99)["items"]
        }
        topics = aa.list_topics(table).to_pylist()
        actual_labels = {row["community_id"]: row["label"] for row in topics if row["level"] == 1}
        assert actual_labels == expected_labels


@pytest.mark.parametrize(
    "convert",
    [
        round_trips.keep_table,
        round_trips.convert_to_pandas,
        round_trips.round_trip_pandas,
        round_trips.round_trip_parquet,
        round_trips.round_trip_shuffled_pandas_parquet,
    ],
)
def test_previous_table_preserves_ids_and_labels_and_prevents_id_reuse(convert, tmp_path):
    first = aa.find_communities(build_graph(EDGE_PAIRS + make_clique_pairs("abc")))
    pairs = EDGE_PAIRS + make_clique_pairs("abcd")
    second = aa.find_communities(build_graph(pairs), convert(first, tmp_path))
    assert get_topic_paths(first).items() <= get_topic_paths(second).items()
    assert aa.list_topics(convert(second, tmp_path))["label"] == aa.list_topics(first)["label"]

    topic_added = aa.find_communities(build_graph(pairs + make_clique_pairs("pqr")), second)
    topic_removed = aa.find_communities(build_graph(pairs), topic_added)
    last = aa.find_communities(
        build_graph(pairs + make_clique_pairs("xyz")), convert(topic_removed, tmp_path)
    )
    assert get_topic_paths(last)["x"][0] > get_topic_paths(topic_added)["p"][0]


def test_previous_label_is_kept_despite_slightly_better_candidate():
    previous = aa.find_communities(build_graph(make_clique_pairs("bcde")))
    graph = build_graph(make_clique_pairs("abcde"))
    assert aa.list_topics(aa.find_communities(graph))["label"].to_pylist() == ["a, b, c"]
    table = aa.find_communities(graph, previous.to_pandas())
    assert aa.list_topics(table)["names"].to_pylist() == [["b", "c", "d"]]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_previous_table_from_export_preserves_ids(tmp_path, suffix):
    graph_path = tmp_path / "graph"
    state_path = tmp_path / "state.db"
    output_path = tmp_path / f"out.{suffix}"
    for pairs in (EDGE_PAIRS[300:], EDGE_PAIRS):
        aa.run_job(write_export(graph_path, pairs), state_path, stages=["degree"])
    assert run_cli("export", "--state", state_path, "--out", output_path).returncode == 0
    previous = round_trips.read_exported_table(output_path)
    actual = get_topic_paths(aa.find_communities(aa.Graph.from_files(graph_path), previous))
    assert actual == get_topic_paths(aa.open_result(state_path).table())
    assert actual != get_topic_paths(aa.find_communities(aa.Graph.from_files(graph_path)))


def test_previous_table_from_other_method_seeds_ids_but_not_clustering():
    ring = nx.ring_of_cliques(200, 6)
    # Each previous community consists of two cliques.
    previous = {"_id": list(ring), "community_id": [vertex // 12 + 1 for vertex in ring]}
    table = aa.find_communities(aa.Graph.from_networkx(ring), previous)
    assert set(aa.list_topics(table)["size"].to_pylist()) == {6}
    assert set(table["community_id"].to_pylist()) >= set(previous["community_id"])


def test_time_and_tenant_settings_match_job_for_every_graph_constructor(tmp_path):
    rng = random.Random(2)
    edges = [
        edge | {"last_seen": f"2026-01-{rng.randint(1, 30):02}T00:00:00Z"}
        for edge in generate_random_edges(2)
    ]
    endpoints = [edge[role] for edge in edges for role in ("_from", "_to")]
    vertices = {id_: {"owner": len(id_) % 2} for id_ in endpoints}
    settings = {
        "half_life": 3,
        "window": 25,
        "as_of": "2026-01-28",
        "tenant_attribute": "owner",
        "relations": ["USES"],
        "resolution": 1.5,
    }
    aa.run_job(write_export(tmp_path / "graph", edges, vertices), tmp_path / "state.db", **settings)
    expected = get_topic_paths(aa.open_result(tmp_path / "state.db").table())

    file_graph = aa.Graph.from_files(tmp_path / "graph", attributes=["owner"])
    edge_frame = pd.DataFrame(edges)
    edge_frame["last_seen"] = pd.to_datetime(edge_frame["last_seen"])
    vertex_frame = pd.DataFrame([{"_id": id_, **owner} for id_, owner in vertices.items()])
    frame_graph = aa.Graph.from_dataframe(
        edge_frame, source="_from", target="_to", vertices=vertex_frame
    )
    for graph in (file_graph, frame_graph, aa.Graph.from_networkx(file_graph.to_networkx())):
        assert get_topic_paths(aa.find_communities(graph, **settings)) == expected
    assert get_topic_paths(aa.find_communities(file_graph)) != expected


def test_from_files_and_find_communities_ignore_environment(tmp_path, monkeypatch):
    graph_path = write_export(tmp_path, EDGE_PAIRS)
    expected = aa.find_communities(aa.Graph.from_files(graph_path))
    for name, value in {"RELATIONS": "X", "LEVELS": "1", "THREADS": "x", "DRY_RUN": "1"}.items():
        monkeypatch.setenv(f"ATHENA_ANALYTICS_{name}", value)
    graph = aa.Graph.from_files(graph_path)
    assert graph.edge_count == len(EDGE_PAIRS)
    assert aa.find_communities(graph).equals(expected, check_metadata=True)
    assert get_tree_depth(expected) == 2
    assert get_tree_depth(aa.find_communities(graph, levels=1)) == 1


def test_find_communities_on_empty_graph_returns_empty_table():
    previous = aa.find_communities(SINGLE_EDGE_GRAPH)
    with pytest.warns(RuntimeWarning, match="100%"):
        empty_table = aa.find_communities(aa.Graph.from_arrays([], []), previous)
    assert len(empty_table) == 0
    assert len(aa.list_topics(empty_table)) == 0
    assert len(aa.find_communities(build_graph(make_clique_pairs("abc")), empty_table)) == 3


@pytest.mark.parametrize(
    ("arguments", "code", "values"),
    [
        ({"level": 2}, ErrorCode.INVALID_SETTING, ["'level'"]),
        ({"levels": 0}, ErrorCode.INVALID_SETTING, ["levels"]),
        ({"half_life": 3}, ErrorCode.INVALID_VALUE, ["last_seen", "'soon'", "time_attribute="]),
        (
            {"tenant_attribute": "owner"},
            ErrorCode.MISSING_ATTRIBUTE,
            ["'owner'", "tenant_attribute="],
        ),
        ({"previous": "last.parquet"}, ErrorCode.INVALID_ARGUMENT, ["previous"]),
        ({"previous": {"_id": [1]}}, ErrorCode.INVALID_ARGUMENT, ["previous"]),
        (
            {"previous": {"_id": [1, 1], "community_id": [1, 2]}},
            ErrorCode.DUPLICATE_VERTEX,
            ["'1'"],
        ),
    ],
)
def test_find_communities_with_invalid_argument_names_python_keyword(arguments, code, values):
    with expect_error(code, *values):
        aa.find_communities(SINGLE_EDGE_GRAPH, **arguments)


def test_invalid_timestamp_error_names_edge_endpoints():
    graph = aa.Graph.from_dataframe({"source": [417], "target": [892], "last_seen": ["soon"]})
    with expect_error(ErrorCode.INVALID_VALUE, "417", "892"):
        aa.find_communities(graph, half_life=3)


def test_time_setting_without_timestamps_warns():
    with pytest.warns(RuntimeWarning, match="'seen'.*time_attribute="):
        aa.find_communities(SINGLE_EDGE_GRAPH, window=1, time_attribute="seen")


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_round_trip_preserves_graph(graph_class):
    expected = graph_class()
    expected.add_nodes_from([(9, {"team": "x"}), (1, {"team": 3, "tags": ["a"]})])
    expected.add_weighted_edges_from([(1, 2, 0.5), (1, 2, 4), (2, 2, 1)], relation="USES")
    expected.add_edge(3, 1, weight=2)
    actual = aa.Graph.from_networkx(expected).to_networkx()
    assert type(actual) is graph_class
    assert nx.utils.graphs_equal(actual, expected)


def test_open_result_without_stored_result_raises(tmp_path):
    with expect_error(ErrorCode.NO_RESULT):
        aa.open_result(tmp_path / "state.db")


def test_result_methods_match_json_output_of_commands(tmp_path):
    state_path = tmp_path / "state.db"
    for edges in (SAMPLE_EDGES[:25], SAMPLE_EDGES):
        record = aa.run_job(write_export(tmp_path / "graph", edges), state_path, stages=["degree"])
    result = aa.open_result(state_path)
    answers_by_command_line = {
        "find ock": result.find("ock"),
        "entity docker": result.entity("docker"),
        "neighbours docker --limit 2": result.neighbours("docker", limit=2),
        "related go oven": result.related("go", "oven"),
        "related go mqtt": result.related(np.array(["go", "mqtt"])),
        "related go": result.related(ids=["go"]),
        "path go gluten": result.path("go", "gluten"),
        "top degree --topic 1": result.top("degree", topic=np.int64(1)),
        "communities": result.communities(),
        "communities 2 --by centrality": result.communities(2, by="centrality"),
        "bridges --by importance": result.bridges(by="importance"),
        "changes --since 2020-01-01": result.changes(since=record.started_at.replace(year=2020)),
    }
    for command_line, answer in answers_by_command_line.items():
        output = run_cli(*command_line.split(), "--json", "--state", state_path).stdout
        assert answer == json.loads(output)


def test_result_methods_with_invalid_arguments_raise(tmp_path):
    aa.run_job(
        write_export(tmp_path / "graph", SAMPLE_EDGES), tmp_path / "state.db", stages=["degree"]
    )
    result = aa.open_result(tmp_path / "state.db")
    with expect_error(ErrorCode.NOT_FOUND, "pagerank", "stages="):
        result.top("pagerank")
    with expect_error(ErrorCode.INVALID_ARGUMENT, "limit"):
        result.find("a", limit=0)
    with expect_error(ErrorCode.INVALID_ARGUMENT, "limt"):
        result.find("a", limt=1)
    with expect_error(ErrorCode.INVALID_ARGUMENT, "missing", "'ids'"):
        result.related()
    with expect_error(ErrorCode.NOT_FOUND, "'nothing'"):
        result.path("go", "nothing")
    with expect_error(ErrorCode.INVALID_ARGUMENT, "'vertices'"):
        result.table("vertices")
