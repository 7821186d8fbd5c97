"""`export`. Each output is read back with a different library from the one that wrote it."""

import csv
import json
import os
import signal
import subprocess
import sys
import textwrap

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.export.table import build_result_table
from tests.support.cli import CLI_COMMAND, CliResult, run_cli
from tests.support.common import write_export
from tests.support.job_harness import make_member_ids, make_named_cliques

CLIQUE_A = make_member_ids("a")
CLIQUE_B = make_member_ids("b")
VERTEX_IDS = CLIQUE_A + CLIQUE_B
EDGES = [*make_named_cliques("ab"), (CLIQUE_A[0], CLIQUE_B[0])]
ENTITY_COLUMNS = [
    "_id",
    "name",
    "community_id",
    "is_bridge",
    "bridge_score",
    "topic_path",
    "community_label",
    "topic_label",
    "tenant",
    "user",
]


def export_rows(state_path, suffix, table="entities"):
    """Export `table` from `state_path` in the format `suffix`, and return the rows as dicts."""
    output_path = state_path.with_name(f"it's out.{suffix}")  # The quote must be escaped in SQL.
    result = run_cli("export", "--state", state_path, "--out", output_path, "--table", table)
    assert result.returncode == 0, result.stderr
    if suffix == "parquet":
        return pq.read_table(output_path).to_pylist()
    with output_path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file) if suffix == "csv" else map(json.loads, file))


def export_column(state_path, suffix, column_name):
    return [row[column_name] for row in export_rows(state_path, suffix)]


def assert_overwrite_is_rejected(arguments, protected_path):
    """Assert that the command `arguments` rejects its `--out`, and `protected_path` is intact."""
    original_bytes = protected_path.read_bytes()
    result = run_cli(*arguments)
    assert result.returncode == 2, result.stderr
    assert result.error_code == ErrorCode.INVALID_ARGUMENT
    assert str(arguments[-1]) in result.stderr
    assert "--out" in result.stderr
    assert protected_path.read_bytes() == original_bytes


def test_export_contains_stored_rows_in_every_format(job):
    job.run(EDGES)
    community_ids = job.read_community_ids()
    topics = job.read_topics()
    expected = []
    for vertex_id, row in sorted(job.read_entities().items()):
        community_id = community_ids[vertex_id]
        label = topics[community_id]["label"]
        expected.append(
            {name: row.get(name) for name in ENTITY_COLUMNS}
            | {"community_id": community_id, "topic_path": [community_id]}
            | {"community_label": label, "topic_label": label}
        )
    assert export_rows(job.state, "jsonl") == expected
    assert export_rows(job.state, "parquet") == expected
    expected_csv = [
        {name: "" if value is None else json.dumps(value).strip('"') for name, value in row.items()}
        for row in expected
    ]
    assert export_rows(job.state, "csv") == expected_csv


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_export_of_empty_graph_has_no_rows(job, suffix):
    job.run([], stages="degree")
    assert export_rows(job.state, suffix) == []


def test_csv_export_escapes_spreadsheet_formulas(job):
    formula_names = ["=1+1", "+x", "-x", "@x", "\tx", "\rx", " =x"]
    safe_names = ['a,"b"\nc', "x=1", "日本"]
    names = formula_names + safe_names
    job.run([], {f"Tools/{i}": {"name": name} for i, name in enumerate(names)})
    escaped_names = [f"'{name}" for name in formula_names]
    assert export_column(job.state, "csv", "name") == escaped_names + safe_names
    assert export_column(job.state, "jsonl", "name") == names


@pytest.mark.parametrize("community_ids", [[0, 7, "7", None], ["x", "7", None], [-3, 2**53]])
def test_jsonl_export_preserves_types_of_precomputed_ids(job, community_ids):
    vertices = {CLIQUE_A[i]: {"community_id": id_} for i, id_ in enumerate(community_ids)}
    job.run([], vertices, backend="precomputed")
    assert export_column(job.state, "jsonl", "community_id") == community_ids


@pytest.mark.parametrize(
    "community_ids", [[3, -4], ["x", "7"], [7, "7", {"a": [1]}]], ids=json.dumps
)
def test_topic_path_starts_with_community_id_of_any_type(job, community_ids):
    vertices = {CLIQUE_A[i]: {"community_id": id_} for i, id_ in enumerate([*community_ids, None])}
    job.run([], vertices, backend="precomputed")
    expected = [*([id_] for id_ in community_ids), None]
    assert export_column(job.state, "jsonl", "topic_path") == expected
    csv_values = export_column(job.state, "csv", "topic_path")
    assert [json.loads(value or "null") for value in csv_values] == expected
    *assigned_rows, unassigned_row = export_rows(job.state, "parquet")
    for row in assigned_rows:
        assert row["topic_path"] == [row["community_id"]]
    assert unassigned_row["topic_path"] is None


def test_result_table_equals_parquet_export_with_arrow_types(job):
    empty_table = build_result_table(job.storage.results.open_scopes(), 1)
    assert empty_table.to_pydict() == {name: [] for name in ENTITY_COLUMNS}
    job.run(EDGES, stages="pagerank")
    table = build_result_table(job.storage.results.open_scopes(), 1)
    assert table.to_pylist() == export_rows(job.state, "parquet")
    assert table.column_names == [*ENTITY_COLUMNS[:5], "pagerank", *ENTITY_COLUMNS[5:]]
    assert table["topic_path"].type == pa.list_(pa.int64())


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_export_of_topics_and_changes_matches_stored_result(job, suffix):
    job.run(EDGES)
    assert export_rows(job.state, suffix, "changes") == []
    record = job.run([*EDGES, ("Tools/new", CLIQUE_A[3])])

    actual_topics = [
        (int(row["community_id"]), row["label"], int(row["size"]))
        for row in export_rows(job.state, suffix, "topics")
    ]
    topics_by_size = sorted(job.read_topics().items(), key=lambda item: -item[1]["size"])
    assert actual_topics == [(id_, topic["label"], topic["size"]) for id_, topic in topics_by_size]

    changes_by_kind = {row["kind"]: row for row in export_rows(job.state, suffix, "changes")}
    assert changes_by_kind["arrived"]["_id"] == "Tools/new"
    assert changes_by_kind["arrived"]["run_id"] == record.id
    assert int(changes_by_kind["grown"]["before"]) == 8
    assert int(changes_by_kind["grown"]["after"]) == 9


def test_edge_export_has_filters_and_decayed_weights_of_the_run(job):
    source, target = CLIQUE_A[:2]
    edge = {
        "_from": source,
        "_to": target,
        "weight": 8,
        "last_seen": "2026-01-01T00:00:00Z",
        "relation": "USES",
        "context_nuance": "=daily",
        "confidence": 0.75,
    }
    cross_scope_edge = (source, CLIQUE_B[0])
    vertices = {source: {"owner": "a"}, target: {"owner": "a"}, CLIQUE_B[0]: {"owner": "b"}}
    settings = {"tenant_attribute": "owner", "half_life": 10, "as_of": "2026-01-21T00:00:00Z"}
    job.run([edge, cross_scope_edge], vertices, **settings)
    job.write_graph(EDGES)  # The export must not depend on the current graph.
    assert export_rows(job.state, "jsonl", "edges") == [
        {
            "_from": source,
            "_to": target,
            "relation": "USES",
            "context": "=daily",
            "weight": pytest.approx(2),
            "confidence": 0.75,
            "last_seen": "2026-01-01 00:00:00",
            "created_at": None,
            "tenant": "a",
            "user": None,
        }
    ]
    assert export_rows(job.state, "csv", "edges")[0]["context"] == "'=daily"
    output_path = job.state.with_name("out.graphml")
    assert run_cli("export", "--state", job.state, "--out", output_path).returncode == 0
    actual = list(nx.read_graphml(output_path).edges(data="weight"))
    assert actual == [(source, target, pytest.approx(2))]


@pytest.mark.parametrize(
    ("output_name", "table", "exit_status", "code"),
    [
        ("out.xlsx", "entities", 2, ErrorCode.INVALID_ARGUMENT),
        ("out.graphml", "topics", 2, ErrorCode.INVALID_ARGUMENT),
        ("missing/out.csv", "entities", 1, ErrorCode.IO_ERROR),
    ],
)
def test_export_to_invalid_path_prints_one_error_line(job, output_name, table, exit_status, code):
    job.run(EDGES)
    output_path = job.graph / output_name
    result = run_cli("export", "--state", job.state, "--out", output_path, "--table", table)
    assert result.returncode == exit_status
    assert result.error_code == code
    assert len(result.stderr.splitlines()) == 1


class TestStageColumns:
    @pytest.mark.parametrize("backend", ["local", "precomputed"])
    def test_export_includes_stage_values(self, job, backend):
        vertices = {id_: {"community_id": id_ in CLIQUE_A} for id_ in VERTEX_IDS}
        params = {"bfs": {"source": CLIQUE_B[0]}}
        record = job.run(EDGES, vertices, backend=backend, stages="bfs,hits", params=params)
        assert list(record.stages) == ["bfs", "hits"]
        distances = nx.shortest_path_length(nx.DiGraph(EDGES), CLIQUE_B[0])
        rows = export_rows(job.state, "jsonl")
        actual = {row["_id"]: row["bfs"] for row in rows}
        assert actual == {id_: distances.get(id_) for id_ in VERTEX_IDS}
        assert len([name for name in rows[0] if name.startswith("hits")]) > 1

    def test_undirected_stage_traverses_edges_in_both_directions(self, job):
        job.run(EDGES, stages="bfs", params={"bfs": {"source": CLIQUE_B[0]}}, undirected=True)
        expected = nx.shortest_path_length(nx.Graph(EDGES), CLIQUE_B[0])
        assert {row["_id"]: row["bfs"] for row in export_rows(job.state, "parquet")} == expected

    def test_export_omits_stages_of_previous_run(self, job):
        job.run(EDGES, stages="degree")
        job.run()
        assert list(export_rows(job.state, "jsonl")[0]) == ENTITY_COLUMNS

    def test_failed_stage_does_not_affect_communities_or_other_stages(self, job):
        job.run(EDGES, stages="bfs", params={"bfs": {"source": CLIQUE_A[0]}})
        params = {"bfs": {"source": "Tools/none"}}
        record = job.attempt_run(make_named_cliques("abc"), stages="bfs,degree", params=params)
        assert record.state == "failed"
        assert record.error_code == ErrorCode.STAGE_FAILED
        assert "bfs" in record.error
        assert "Tools/none" in record.error
        assert len(job.read_communities()) == 3
        first_row = export_rows(job.state, "jsonl")[0]
        assert "degree" in first_row
        assert "bfs" not in first_row

    def test_stage_over_memory_limit_fails_and_result_is_stored(self, job):
        vertices = {id_: {"community_id": 1} for id_ in VERTEX_IDS}
        record = job.attempt_run(EDGES, vertices, stages="degree", memory_limit="1MB")
        assert record.state == "failed"
        assert record.error_code == ErrorCode.STAGE_FAILED
        assert record.stages["degree"].error_code == ErrorCode.OUT_OF_MEMORY
        assert "degree" in record.error
        assert "ATHENA_ANALYTICS_MEMORY_LIMIT" in record.error
        assert len(job.read_entities()) == 16

    def test_param_flag_is_merged_with_params_variable(self, job, monkeypatch):
        job.run(EDGES)
        params = {"pagerank": {"damping": 0.5, "max_rounds": 90}, "bfs": {"source": CLIQUE_A[0]}}
        monkeypatch.setenv("ATHENA_ANALYTICS_PARAMS", json.dumps(params))
        monkeypatch.setenv("ATHENA_ANALYTICS_STAGES", "pagerank")
        result = run_cli("run", *job.flags, "--json", "--param", "pagerank.damping=0.7")
        [(stage_name, report)] = json.loads(result.stdout)["stages"].items()
        assert stage_name == "pagerank"
        assert report["params"]["damping"] == 0.7
        assert report["params"]["max_rounds"] == 90


class TestInputProtection:
    @pytest.mark.parametrize("output_name", ["state.csv", "edges.csv", "graph/Tools.jsonl"])
    def test_output_onto_state_or_graph_file_is_rejected(self, tmp_path, monkeypatch, output_name):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "edges.csv").write_text("a,b\n")
        write_export(tmp_path / "graph", EDGES)
        graph = "graph" if "/" in output_name else "edges.csv"
        assert run_cli("run", "--graph", graph, "--state", "state.csv").returncode == 0
        arguments = ["export", "--state", "state.csv", "--out"]
        assert_overwrite_is_rejected([*arguments, tmp_path / output_name], tmp_path / output_name)
        assert run_cli(*arguments, "graph/out.jsonl").returncode == 0

    @pytest.mark.parametrize("create_link", [os.link, os.symlink])
    @pytest.mark.parametrize("name", ["state.db", "state.db-1.owner", "graph/Tools.jsonl"])
    def test_output_onto_link_to_input_is_rejected(self, job, tmp_path, create_link, name):
        job.run(EDGES)
        (tmp_path / "state.db-1.owner").touch()
        for command_name, output_name in [("export", "out.csv"), ("report", "out.html")]:
            create_link(tmp_path / name, tmp_path / output_name)
            arguments = [command_name, "--state", job.state, "--out", tmp_path / output_name]
            assert_overwrite_is_rejected(arguments, tmp_path / name)

    def test_report_onto_state_file_with_html_suffix_is_rejected(self, job):
        job.run(EDGES)
        state_path = job.state.rename(job.state.with_suffix(".html"))
        arguments = ["report", "--state", state_path, "--out", state_path]
        assert_overwrite_is_rejected(arguments, state_path)

    def test_output_onto_file_of_named_graph_is_rejected(self, job):
        write_export(job.graph, EDGES)
        edges_path = (job.graph / "MemoryEdges.jsonl").rename(job.graph / "Links.jsonl")
        edge_definition = {"collection": "Links", "from": ["Concepts"], "to": ["Concepts"]}
        graphs_path = job.graph / "_graphs.jsonl"
        graphs_path.write_text(json.dumps({"_key": "g", "edgeDefinitions": [edge_definition]}))
        job.run(named_graph="g")
        for path in (graphs_path, edges_path):
            assert_overwrite_is_rejected(["export", "--state", job.state, "--out", path], path)

    def test_output_onto_vertex_table_or_moved_graph_is_rejected(self, tmp_path):
        edges_path = tmp_path / "edges.csv"
        moved_edges_path = tmp_path / "moved.csv"
        vertices_path = tmp_path / "vertices.csv"
        edges_path.write_text("a,b\n")
        moved_edges_path.write_text("a,b\n")
        vertices_path.write_text("id,name\na,A\nb,B\n")
        state_flags = ("--state", tmp_path / "state.db")
        result = run_cli("run", "--graph", edges_path, "--vertices", vertices_path, *state_flags)
        assert result.returncode == 0
        for path in (edges_path, moved_edges_path, vertices_path):
            arguments = ["export", *state_flags, "--graph", moved_edges_path, "--out", path]
            assert_overwrite_is_rejected(arguments, path)


@pytest.mark.parametrize(
    ("command_name", "output_name"),
    [("export", "out.graphml"), ("export", "out.csv"), ("report", "out.html")],
)
def test_sigterm_removes_temporary_file_and_preserves_previous_output(
    job, command_name, output_name
):
    job.run(EDGES)
    output_path = job.state.with_name(output_name)
    output_path.write_text("previous output")
    # The signal arrives when the temporary file is complete, just before it is renamed.
    script = textwrap.dedent("""
        import os, pathlib, signal
        from athena_analytics.interfaces.cli.main import main
        pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
        main()""")
    arguments = [command_name, "--state", job.state, "--out", output_path]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -signal.SIGTERM
    assert list(output_path.parent.glob(".writing-*")) == []
    assert output_path.read_text() == "previous output"


def test_write_failure_reports_os_error_and_preserves_previous_output(job):
    job.run([], [f"Tools/{number:0200}" for number in range(1000)])
    output_path = job.state.with_name("out.csv")
    output_path.write_text("previous output")
    size_limited_command = ["sh", "-c", 'ulimit -f 128; exec "$@"', "sh", *CLI_COMMAND]
    process = subprocess.run(
        [*size_limited_command, "export", "--state", job.state, "--out", output_path],
        capture_output=True,
        text=True,
    )
    result = CliResult(process.returncode, process.stdout, process.stderr)
    assert result.returncode == 1
    assert result.error_code == ErrorCode.IO_ERROR
    [error_line] = result.stderr.splitlines()
    assert f"{output_path}: File too large." in error_line
    assert output_path.read_text() == "previous output"
