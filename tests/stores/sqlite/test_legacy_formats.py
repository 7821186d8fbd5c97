"""A state file of each legacy format is fully readable, and the next run keeps its topic ids."""

import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from tests.stores.sqlite.cli_helpers import export_rows, run_json_command
from tests.stores.sqlite.legacy_formats import (
    ERASED_ID,
    FORMAT_2_EDGES,
    FORMAT_3_EDGES,
    FORMAT_3_SETTINGS,
    dump_database,
    make_vertex_documents,
    read_recorded_output,
    restore_legacy_state,
)
from tests.support.cli import run_cli
from tests.support.sample_graphs import make_clique_pairs
from tests.support.stored_bytes import read_state_bytes

# The members of each community in the fixture of format 1, by community id.
FORMAT_1_COMMUNITIES = {
    2: ["Tools/go", "Tools/grpc", "Projects/billing", "Tools/docker"],
    1: ["Tools/zigbee", "Tools/mqtt", "Projects/heating", "Concepts/scenes"],
}
# The commands whose responses `format2.json` has, by their indices in it.
FORMAT_2_COMMANDS = {
    6: "entity Tools/docker",
    7: "entity Tools/oven",
    8: "entity Concepts/a",
    9: "entity Tools/go",
    10: "entity Tools/docker --limit 1 --offset 1",
    12: "bridges --by score --limit 9",
    14: "communities --limit 2 --offset 1",
    15: "communities 2 --limit 3 --offset 1",
    16: "changes",
}
NEW_EXPORT_COLUMN_COUNT = 4  # The trailing columns that an export has gained since format 3.


def assert_common_keys_equal(actual, expected, command_line):
    """Assert that `actual` equals `expected`, ignoring the keys that only one of them has."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in actual.keys() & expected.keys():
            assert_common_keys_equal(actual[key], expected[key], command_line)
    elif isinstance(actual, list) and isinstance(expected, list):
        assert len(actual) == len(expected), command_line
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_common_keys_equal(actual_item, expected_item, command_line)
    else:
        assert actual == expected, command_line


def list_legacy_columns(row):
    """Return the (name, value) pairs of the exported `row`, without the columns added later."""
    return list(row.items())[:-NEW_EXPORT_COLUMN_COUNT]


class TestFormat1:
    @pytest.fixture(autouse=True)
    def legacy_state(self, job):
        return restore_legacy_state(job.state, 1)

    def test_vertices_stages_and_run_history_are_preserved(self, job):
        rows = export_rows(job)
        assert {row["_id"]: row["community_id"] for row in rows} == {
            vertex_id: community_id
            for community_id, members in FORMAT_1_COMMUNITIES.items()
            for vertex_id in members
        }
        bridge_degrees = [(row["name"], row["degree"]) for row in rows if row["is_bridge"]]
        assert bridge_degrees == [("docker", 4), ("mqtt", 4)]
        assert [run.state for run in job.storage.log.list_runs(5)] == ["done"]
        assert job.storage.log.read_totals().outcomes == {"done": 1}

    def test_queries_and_report_succeed_without_edges(self, job, tmp_path):
        assert "docker, billing, go" in run_json_command(job, "entity docker")["explanation"]
        ranking = run_json_command(job, "bridges")["items"]
        assert [bridge["name"] for bridge in ranking] == ["docker", "mqtt"]
        assert len(run_json_command(job, "communities 1")["items"]) == 4
        for command_line in ("find doc", "communities", "communities 1", "bridges", "changes"):
            assert run_cli(*command_line.split(), "--state", job.state).returncode == 0
        process = run_cli("report", "--state", job.state, "--out", tmp_path / "r.html")
        assert process.returncode == 0

    def test_graphml_export_fails_without_edges(self, job, tmp_path):
        process = run_cli("export", "--state", job.state, "--out", tmp_path / "out.graphml")
        assert process.returncode == 1
        assert process.stderr.endswith("[result_too_old]\n")

    def test_next_run_keeps_ids_and_adds_joins(self, job):
        expected_ids = job.read_community_ids()
        edges = [
            pair for members in FORMAT_1_COMMUNITIES.values() for pair in make_clique_pairs(members)
        ]
        record = job.run([*edges, ("Tools/docker", "Tools/mqtt")])
        assert job.read_community_ids() == expected_ids
        assert record.moved == 0
        assert run_json_command(job, "entity docker")["joins"][0]["via"][0]["name"] == "mqtt"


@pytest.mark.parametrize("version", [2, "2in3"])
class TestFormat2:
    @pytest.fixture
    def recorded_output(self, job, version):
        restore_legacy_state(job.state, version)
        return read_recorded_output(2)

    def test_queries_match_recorded_responses(self, job, recorded_output):
        for index, command_line in FORMAT_2_COMMANDS.items():
            actual = run_json_command(job, command_line)
            assert_common_keys_equal(actual, recorded_output["answers"][index], command_line)

    def test_export_matches_recorded_rows_plus_topic_path(self, job, recorded_output):
        expected = [
            [*row.items(), ("topic_path", [row["community_id"]])]
            for row in recorded_output["last_rows"]
        ]
        assert [list_legacy_columns(row) for row in export_rows(job)[255:]] == expected

    def test_next_run_keeps_ids_and_history(self, job, recorded_output):
        expected_ids = job.read_community_ids()
        record = job.run(FORMAT_2_EDGES, make_vertex_documents(FORMAT_2_EDGES))
        assert job.read_community_ids() == expected_ids
        assert record.moved == 0
        assert len(job.storage.log.list_runs(9)) == 3
        _new_run, *actual = run_json_command(job, "changes --since 2026-01-01")["items"]
        assert_common_keys_equal(actual, recorded_output["answers"][16]["items"], "changes")


class TestFormat3:
    @pytest.fixture(autouse=True)
    def legacy_state(self, job):
        return restore_legacy_state(job.state, 3)

    def test_queries_and_export_match_recorded_output(self, job):
        recorded_output = read_recorded_output(3)
        for command_line, expected in recorded_output["answers"].items():
            assert_common_keys_equal(run_json_command(job, command_line), expected, command_line)
        actual = [dict(list_legacy_columns(row)) for row in export_rows(job)]
        assert actual == recorded_output["rows"]

    def test_edge_log_is_decoded_completely(self, job):
        ids = list(job.read_entities())
        actual = [
            (ids[row["source"]], ids[row["target"]], row["weight"], row["relation"], row["time"])
            for row in job.open_snapshot().edges.to_pylist()
        ]
        expected = [
            (
                document["_from"],
                document["_to"],
                document["weight"],
                document["relation"],
                datetime.fromisoformat(document["last_seen"]).timestamp(),
            )
            for document in FORMAT_3_EDGES
        ]
        assert Counter(actual) == Counter(expected)

    def test_next_run_keeps_ids_and_erases_deleted_vertex(self, job):
        cache_path = Path(f"{job.state}-cache")
        cache_path.write_text(ERASED_ID)
        expected_ids = job.read_community_ids()
        assert b"diagnosis" in job.state.read_bytes()
        documents = make_vertex_documents(FORMAT_3_EDGES, owner="ann")
        record = job.run(FORMAT_3_EDGES, documents, **FORMAT_3_SETTINGS)
        assert job.read_community_ids() == expected_ids
        assert record.moved == 0
        assert not cache_path.exists()
        assert b"diagnosis" not in job.state.read_bytes()
        assert "diagnosis" not in str(job.open_snapshot().get_table("changes").to_pylist())

    def test_next_run_keeps_previous_changes(self, job):
        job.run(
            FORMAT_3_EDGES, make_vertex_documents(FORMAT_3_EDGES, owner="ann"), **FORMAT_3_SETTINGS
        )
        [_new_run, actual] = run_json_command(job, "changes --since 2026-01-01")["items"]
        [expected] = read_recorded_output(3)["answers"]["changes"]["items"]
        assert actual["run_id"] == expected["run_id"]
        assert actual["counts"] == expected["counts"]

    def test_forget_erases_only_tenant(self, job):
        [removed_scope] = run_json_command(job, "forget --tenant ann")["items"]
        assert removed_scope["vertex_count"] == 11
        assert removed_scope["edge_count"] == len(FORMAT_3_EDGES)
        assert not re.search(b"diagnosis|zigbee", read_state_bytes(job.state))


@pytest.mark.parametrize("version", [1, 2, 3, 4, "4merged", "4tenants"])
def test_reading_legacy_file_does_not_modify_it(job, version):
    expected = dump_database(restore_legacy_state(job.state, version))
    run_json_command(job, "scopes")
    export_rows(job)
    assert dump_database(job.state) == expected


@pytest.mark.parametrize(
    ("version", "corrupting_sql"),
    [
        (2, "UPDATE meta SET value = '[7]' WHERE key = 'ranking'"),
        (2, "UPDATE meta SET value = '{' WHERE key = 'result'"),
        (2, "UPDATE stage_values SET arrow = substr(arrow, 1, 700)"),
        (2, "UPDATE crossings SET neighbours = x'00'"),
        (2, "UPDATE vertices SET bridge_score = 'x'"),
        (3, "UPDATE meta SET value = 'x' WHERE key = 'next_id'"),
        (3, "UPDATE communities SET summary = '{}'"),
        (3, "UPDATE changes SET events = '[7]'"),
        (3, "UPDATE vertex_columns SET data = substr(data, 1, 30)"),
        (3, "UPDATE edge_segments SET records = x'00'"),
        (3, "DELETE FROM edge_segments"),
    ],
)
def test_corrupt_legacy_file_prints_one_line_error(job, version, corrupting_sql):
    with closing(sqlite3.connect(restore_legacy_state(job.state, version))) as db:
        db.executescript(corrupting_sql)
    process = run_cli("communities", "--state", job.state)
    assert process.returncode == 1
    [error_line] = process.stderr.splitlines()
    assert error_line.endswith("[corrupt_data]")
    assert str(job.state) in error_line
