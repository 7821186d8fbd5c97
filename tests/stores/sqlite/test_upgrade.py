"""A legacy state file gives the output of its release, and the first run splits it into scopes.

The oracle is the recorded query and export output of the release that wrote each fixture.
"""

import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.stores.conversion import convert_legacy_result
from tests.stores.sqlite.cli_helpers import export_rows, run_json_command
from tests.stores.sqlite.large_graph import get_copy_directory
from tests.stores.sqlite.legacy_formats import (
    CROSS_SCOPE_VERTEX,
    FORMAT_4_SETTINGS,
    OWNER_BY_MARKER,
    dump_database,
    make_owned_graph,
    read_recorded_output,
    restore_legacy_state,
)
from tests.support.cli import run_cli
from tests.support.paused_run import UNCOMMITTED, pause_run
from tests.support.stored_bytes import decompress_frames, read_partitions, read_state_bytes

FORMAT_4_VERSIONS = [4, "4merged", "4tenants"]
OLDER_VERSIONS = ["2merged", "3tenants"]
TABLE_NAMES = ("entities", "topics", "edges", "changes")
MARKER_BY_SCOPE = {
    (tenant or "", user or ""): marker for marker, (tenant, user) in OWNER_BY_MARKER.items()
}
CROSS_SCOPE_NAME = "birch-crossing"


@pytest.fixture
def recorded_output(job, version):
    """The output of the release that wrote the fixture `version`, which is also restored."""
    restore_legacy_state(job.state, version)
    output = read_recorded_output(version)
    for response in output["answers"].values():
        for item in response.get("items", ()):
            item.pop("strength", None)  # Only the release of format 3 had this field of a bridge.
    return output


def project_keys(actual, expected):
    """Return `actual` without the keys, at any depth, that `expected` lacks."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: project_keys(actual[key], expected[key]) for key in actual.keys() & expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(project_keys, actual, expected, strict=True))
    return actual


def assert_response_matches(harness, command_line, expected):
    """Assert that the output of `command_line` on `harness` equals `expected` in its keys."""
    if command_line.startswith("recall"):  # The facts are stored, but their ranking is not.
        facts = run_json_command(harness, f"{command_line} --limit 200")["items"]
        for fact in expected["items"]:
            assert fact in [project_keys(actual, fact) for actual in facts], command_line
        return
    actual = run_json_command(harness, command_line)
    assert project_keys(actual, expected) == expected, command_line


def assert_same_rows(actual, expected):
    """Assert that `actual` has the rows of `expected` in any order, ignoring additional columns."""

    def count_rows(rows):
        return Counter(str([row[name] for name in expected[0]]) for row in rows)

    assert count_rows(actual) == count_rows(expected)


def assert_partitions_are_isolated(harness):
    """Assert that each partition of `harness` contains the marker of its own scope only."""
    partitions = read_partitions(harness.storage.results)
    assert partitions.keys() == MARKER_BY_SCOPE.keys()
    for scope, partition in partitions.items():
        parts = (partition.fetch_part(part.key) for part in partition.manifest.parts)
        data = b"".join(map(decompress_frames, parts))
        assert find_markers(data.decode("latin-1")) == {MARKER_BY_SCOPE[scope]}


def find_markers(text):
    return set(re.findall("|".join(OWNER_BY_MARKER), text))


def get_scope_flags(marker):
    tenant, user = OWNER_BY_MARKER[marker]
    return "--tenant", tenant or "", "--user", user or ""


def get_recorded_ids(recorded_output):
    """Return the community id of each vertex in `recorded_output`."""
    return {row["_id"]: row["community_id"] for row in recorded_output["tables"]["entities"]}


def run_upgrade(harness, version, **settings):
    """Run the job on the graph of the last run in the fixture `version`, and return the record."""
    graph = make_owned_graph(2, has_owners=version != 4)
    return harness.run(*graph, **FORMAT_4_SETTINGS, **settings)


@pytest.mark.parametrize("version", FORMAT_4_VERSIONS)
class TestBeforeFirstRun:
    def test_queries_match_recorded_responses(self, job, recorded_output):
        for command_line, expected in recorded_output["answers"].items():
            assert_response_matches(job, command_line, expected)

    @pytest.mark.parametrize("table_name", TABLE_NAMES)
    def test_export_matches_recorded_rows(self, job, recorded_output, table_name):
        assert_same_rows(export_rows(job, table_name), recorded_output["tables"][table_name])

    def test_verify_succeeds_on_unchanged_graph(self, job, recorded_output, version):
        job.write_graph(*make_owned_graph(2, has_owners=version != 4))
        process = run_cli("verify", *job.flags)
        assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("version", OLDER_VERSIONS)
class TestOlderFormats:
    def test_queries_and_export_match_recorded_output(self, job, recorded_output):
        for command_line, expected in recorded_output["answers"].items():
            assert_response_matches(job, command_line, expected)
        assert_same_rows(export_rows(job), recorded_output["tables"]["entities"])

    def test_first_run_isolates_scopes_and_erases_deleted_vertices(
        self, job, recorded_output, version
    ):
        assert b"apple-x" in job.state.read_bytes()
        run_upgrade(job, version)
        assert_partitions_are_isolated(job)
        assert b"apple-x" not in read_state_bytes(job.state)


@pytest.mark.parametrize("version", [*OLDER_VERSIONS, *FORMAT_4_VERSIONS])
def test_first_run_keeps_topic_ids(job, recorded_output, version):
    run_upgrade(job, version)
    actual = job.read_community_ids()
    expected = get_recorded_ids(recorded_output)
    if version != 4:  # Its edges cross scopes, so it is now isolated, with a new id.
        assert actual.pop(CROSS_SCOPE_VERTEX) > max(expected.values())
        del expected[CROSS_SCOPE_VERTEX]
    assert actual == expected
    with closing(sqlite3.connect(job.state)) as db:
        assert db.execute("PRAGMA user_version").fetchall() == [(5,)]


@pytest.mark.parametrize("version", [4])
def test_first_run_without_owners_keeps_history(job, recorded_output, version):
    assert run_upgrade(job, version).changes == {}
    for command_line, expected in recorded_output["answers"].items():
        items = run_json_command(job, command_line).get("items")
        if command_line.startswith(("history", "changes")):
            legacy_items = items[len(items) - len(expected["items"]) :]
            assert project_keys(legacy_items, expected["items"]) == expected["items"], command_line


@pytest.mark.parametrize("version", ["4merged", "4tenants"])
class TestFirstRunWithScopes:
    def test_partitions_contain_no_text_of_other_scopes(self, job, recorded_output, version):
        assert f"apple-a2, {CROSS_SCOPE_NAME}" in str(recorded_output["tables"]["topics"])
        assert run_upgrade(job, version).scope_count == len(OWNER_BY_MARKER)
        assert_partitions_are_isolated(job)

    def test_topic_history_is_visible_only_in_its_scope(self, job, recorded_output, version):
        upgrade_record = run_upgrade(job, version)

        def summarize_history(items):
            """Return the key fields of the legacy runs in `items`, without `CROSS_SCOPE_NAME`."""
            return [
                (
                    [item.get(key) for key in ("run_id", "size", "kind", "community_id")],
                    [name for name in item["names"] if name != CROSS_SCOPE_NAME],
                    [event["kind"] for event in item.get("events", ())],
                )
                for item in items
                if item["run_id"] != upgrade_record.id
            ]

        checked_markers = set()
        for recorded_line, expected in recorded_output["answers"].items():
            markers = find_markers(str(expected).replace(CROSS_SCOPE_NAME, ""))
            if not (recorded_line.startswith("history") and markers):
                continue
            [marker] = markers
            command_line = recorded_line.partition(" --tenant")[0]
            items = run_json_command(job, command_line, *get_scope_flags(marker))["items"]
            assert summarize_history(items) == summarize_history(expected["items"]), command_line
            for other_marker in OWNER_BY_MARKER.keys() - markers:
                flags = (*get_scope_flags(other_marker), "--state", job.state)
                process = run_cli(*command_line.split(), *flags)
                assert process.returncode == 1
                assert process.stderr.endswith("[not_found]\n")
            checked_markers.add(marker)
        assert checked_markers >= {"apple", "birch", "cedar"}

    def test_changes_are_assigned_to_scope_that_they_name(self, job, recorded_output, version):
        upgrade_record = run_upgrade(job, version)

        def count_legacy_changes(rows):
            return Counter(
                (row["run_id"], row["kind"], row["_id"], row["community_id"])
                for row in rows
                if row["run_id"] != upgrade_record.id
            )

        recorded_rows = recorded_output["tables"]["changes"]
        for marker in ("cedar", "dogwood"):
            scope_rows = (row for row in recorded_rows if marker in find_markers(str(row)))
            expected = count_legacy_changes(scope_rows)
            flags = get_scope_flags(marker)
            response = run_json_command(job, "changes --since 2026-01-01", *flags)
            events = (event | run for run in response["items"] for event in run["events"])
            assert expected
            assert count_legacy_changes(events) >= expected
            assert find_markers(str(response)) == {marker}

    def test_failed_scope_keeps_result_without_names_of_other_scopes(self, job, recorded_output):
        def select_failed_scope(ids):
            return {vertex_id: ids[vertex_id] for vertex_id in ids if "apple" in vertex_id}

        edges, vertices = make_owned_graph(2)
        edges.append(edges[10] | {"weight": -1})
        record = job.attempt_run(edges, vertices, **FORMAT_4_SETTINGS)
        assert (record.failed_scope_count, record.error_code) == (1, ErrorCode.SCOPE_FAILED)
        assert "user 'ann'" in record.error
        expected = select_failed_scope(get_recorded_ids(recorded_output))
        assert select_failed_scope(job.read_community_ids()) == expected
        assert_partitions_are_isolated(job)

    def test_scope_deleted_before_upgrade_is_erased(self, job, recorded_output):
        edges, vertices = make_owned_graph(2)
        job.run(
            [edge for edge in edges if "cedar" not in edge["_from"]],
            {vertex_id: owner for vertex_id, owner in vertices.items() if "cedar" not in vertex_id},
            allow_shrink=True,
        )
        assert not re.search(b"cedar|globex", read_state_bytes(job.state))

    def test_refresh_before_first_full_run_is_rejected(self, job, recorded_output):
        job.write_graph(*make_owned_graph(2))
        process = run_cli("run", *job.flags, "--tenant", "acme")
        assert process.returncode == 1
        assert process.stderr.endswith("[partitioning_changed]\n")


@pytest.mark.parametrize("version", ["4tenants"])
def test_first_run_without_user_attribute_keeps_one_scope_per_tenant(job, recorded_output, version):
    record = run_upgrade(job, version, tenant_attribute="tenant_id", user_attribute="-")
    assert (record.scope_count, record.moved, record.changes) == (3, 0, {})
    assert_same_rows(export_rows(job, "changes"), recorded_output["tables"]["changes"])


def test_unused_tenant_attribute_converts_to_unpartitioned_result(job):
    restore_legacy_state(job.state, 4)
    head = job.storage.results.read_head()
    selection = head.record.selection.model_copy(update={"tenant_attribute": "ownr"})
    record = head.record.model_copy(update={"selection": selection})
    legacy_result = job.storage.results.read_legacy_partition(head, with_edges=True)
    assert not convert_legacy_result(record, legacy_result).root.partitioning.is_scoped


def test_first_run_removes_legacy_unpacked_copy(job):
    restore_legacy_state(job.state, 4)
    cache_directory = get_copy_directory(job.state)
    cache_directory.mkdir(0o700)
    copy_directory = cache_directory / ("0" * 32)
    copy_directory.mkdir()
    (copy_directory / "entities").write_text("apple")
    run_upgrade(job, 4)
    assert not cache_directory.exists()


class TestForget:
    @pytest.mark.parametrize("version", ["3tenants", "4tenants"])
    def test_forget_tenant_leaves_other_tenants_unchanged(self, job, recorded_output):
        [removed_scope] = run_json_command(job, "forget --tenant globex")["items"]
        assert (removed_scope["tenant"], removed_scope["vertex_count"]) == ("globex", 12)
        assert not re.search(b"cedar|globex", read_state_bytes(job.state))
        for command_line, expected in recorded_output["answers"].items():
            if command_line.endswith("acme"):
                assert_response_matches(job, command_line, expected)

    @pytest.mark.parametrize(
        ("version", "flags"),
        [
            (2, "--tenant acme"),
            (4, "--tenant acme"),
            ("4merged", "--tenant acme"),
            ("4tenants", "--tenant acme --user ann"),
        ],
    )
    def test_forget_of_unpartitioned_owner_is_rejected(self, job, version, flags):
        restore_legacy_state(job.state, version)
        expected_rows = export_rows(job)
        process = run_cli("forget", *flags.split(), "--state", job.state)
        assert process.returncode == 2
        assert process.stderr.endswith("[not_scoped]\n")
        assert export_rows(job) == expected_rows

    def test_forget_user_after_first_run_erases_its_data(self, job):
        restore_legacy_state(job.state, "4merged")
        run_upgrade(job, "4merged")
        run_json_command(job, "forget --tenant acme --user bob")
        assert b"birch" not in read_state_bytes(job.state)


@pytest.mark.parametrize("version", [1, 2, 3, *FORMAT_4_VERSIONS])
@pytest.mark.parametrize("outcome", ["failed", "killed"])
def test_first_run_without_commit_leaves_legacy_result_intact(job, version, outcome):
    def dump_result():
        """Return the SQL dump of the state file, without the run log."""
        statements = dump_database(job.state)
        return sorted(sql for sql in statements if not re.search('"runs"|totals|sqlite_seq', sql))

    restore_legacy_state(job.state, version)
    expected_dump = dump_result()
    expected_rows = export_rows(job)
    job.write_graph(*make_owned_graph(2))
    flags = (*job.flags, "--allow-shrink")
    if outcome == "killed":
        with pause_run(flags, UNCOMMITTED):
            pass
    else:
        (job.graph / "MemoryEdges.jsonl").write_text("{")
        assert run_cli("run", *flags).returncode == 1
    assert dump_result() == expected_dump
    assert export_rows(job) == expected_rows
    assert job.run(*make_owned_graph(2), allow_shrink=True).scope_count == len(OWNER_BY_MARKER)
