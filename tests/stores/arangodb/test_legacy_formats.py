"""Tests that a result in a legacy format is fully readable, and that the next run keeps its ids.

Each directory in `legacy_formats/` has the collections after two runs of the release with that
format, and the output of its queries and its export. Format 2's graph has topics and tenants, and
the entity Zebedee was deleted between its runs.

Format 3's directories were written by commit 724476c on ArangoDB 3.12.4, from the graph of
`tests.stores.contract.scoped_graph` and a subgraph without an owner. Between the runs Zebedee was
deleted, and each subgraph gained a fourth clique. Ann's new clique has edges to a vertex of Bob's,
so that one community spans two users. `format3` has no owner attributes. `format3_owners` has them
and was run with the defaults, which ignored them. `format3_tenants` was run with
`--tenant-attribute tenant_id`.
"""

import csv
import gzip
import json
from collections import Counter
from operator import itemgetter
from pathlib import Path

import pytest

from athena_analytics.scopes import Scope, ScopeFilter
from tests.stores.contract.scoped_graph import MARKERS, make_clique
from tests.support.arangodb import (
    is_edge_query,
    list_documents,
    list_write_requests,
    open_job_storage,
    read_community_ids,
    read_revisions,
    read_stored_text,
    read_vertices,
    run_job,
    set_environment,
)
from tests.support.cli import run_cli
from tests.support.fake_arangodb import FakeArangoDB, faults
from tests.support.stored_bytes import read_partitions

OWNER_FORMATS = ("3_owners", "3_tenants")
FORMATS = (1, 2, 3, *OWNER_FORMATS)
DIRECTORY_BY_FORMAT = {
    name: Path(__file__).parent / "legacy_formats" / f"format{name}" for name in FORMATS
}
FORMAT_1_DIRECTORY = DIRECTORY_BY_FORMAT[1]
OPTIONS_BY_FORMAT = {
    1: {"stages": "degree"},
    2: {"stages": "degree,pagerank", "tenant_attribute": "owner", "relations": "A,B"},
    3: {"stages": "degree"},
    "3_owners": {"stages": "degree"},
    "3_tenants": {"stages": "degree", "tenant_attribute": "tenant_id"},
}
SCOPE_FLAGS_BY_FORMAT = {2: "--tenant 7"} | dict.fromkeys(OWNER_FORMATS, "--tenant acme --user ann")
LEGACY_INDEX_FIELDS = {
    "analytics_runs": "number",
    "analytics_communities": "size",
    "analytics_stages": "stage",
}
CROSS_SCOPE_VERTEX_ID = "Identities/narwhal_stray"  # Bob's vertex in a community of Ann's.


def read_fixture_file(legacy_format, name):
    """Return the text of the file `name` of `legacy_format`, which may be compressed."""
    [path] = DIRECTORY_BY_FORMAT[legacy_format].glob(f"{name}*")
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).decode()


# The output of each query, by format and command line.
RECORDED_OUTPUTS = {name: json.loads(read_fixture_file(name, "answers.json")) for name in FORMATS}


@pytest.fixture
def server(legacy_format, monkeypatch):
    """A fake cluster with the collections of `legacy_format`, and a read-only user."""
    with FakeArangoDB(is_cluster=True) as server:
        server.database.load_directory(DIRECTORY_BY_FORMAT[legacy_format])
        for collection, field in LEGACY_INDEX_FIELDS.items():
            server.database[collection].indexes.append({"type": "persistent", "fields": [field]})
        server.users["root"].database = "ro"
        server.users["root"].collections = {"*": "ro"}
        set_environment(monkeypatch, server.env)
        yield server


def grant_write_access(server):
    server.users["root"].collections = dict.fromkeys(server.database.collections, "rw")


def run_query(command_line):
    """Return the parsed JSON output of `command_line`."""
    process = run_cli(*command_line.split(), "--json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def drop_new_fields(actual, expected):
    """Return `actual` without the fields, at any depth, that `expected` does not have."""
    if type(actual) is type(expected) is dict:
        shared_names = [name for name in expected if name in actual]
        return {name: drop_new_fields(actual[name], expected[name]) for name in shared_names}
    if type(actual) is type(expected) is list and len(actual) == len(expected):
        return list(map(drop_new_fields, actual, expected, strict=True))
    return actual


def drop_fields(value, *names):
    """Return `value` without the fields `names`, at any depth."""
    if type(value) is dict:
        return {key: drop_fields(item, *names) for key, item in value.items() if key not in names}
    if type(value) is list:
        return [drop_fields(item, *names) for item in value]
    return value


def parse_export(text):
    """Return the rows of the CSV export `text`, sorted by `_id` and without `strength`."""
    rows = drop_fields(list(csv.DictReader(text.splitlines())), "strength")
    return sorted(rows, key=itemgetter("_id"))


def assert_ids_are_inherited(previous_ids, current_ids):
    """Assert that each previous community's largest part kept its id, or joined a larger part."""
    overlaps = Counter((id_, current_ids[vertex]) for vertex, id_ in previous_ids.items())
    for previous_id in set(previous_ids.values()):
        part_sizes = {new: size for (old, new), size in overlaps.items() if old == previous_id}
        max_size = max(part_sizes.values())
        largest_part_ids = [id_ for id_, size in part_sizes.items() if size == max_size]
        assert any(overlaps[id_, id_] >= max_size for id_ in largest_part_ids)


@pytest.mark.parametrize(
    ("legacy_format", "command_line"),
    [
        (legacy_format, command_line)
        for legacy_format, outputs in RECORDED_OUTPUTS.items()
        for command_line in outputs
        if "strength" not in command_line
    ],
)
def test_query_on_legacy_result_matches_recorded_output(server, legacy_format, command_line):
    # Those releases returned a timestamp only if a setting used it.
    expected = drop_fields(RECORDED_OUTPUTS[legacy_format][command_line], "strength", "time")
    actual = run_query(command_line.replace("bridges Tools/", "entity Tools/"))
    if command_line.startswith("find"):  # Format 1's release matched only prefixes of names.
        actual["items"] = actual["items"][: len(expected["items"])]
    if command_line.startswith("related"):  # The recorded scores are approximate.
        expected = {item["_id"] for item in expected["items"][:5]}
        actual = {item["_id"] for item in actual["items"][:5]}
    assert drop_new_fields(actual, expected) == expected
    assert list_write_requests(server) == []


@pytest.mark.parametrize("legacy_format", [1])
@pytest.mark.parametrize(
    "command_line", ["neighbours Tools/docker", "related Tools/docker", "path Tools/go Tools/oven"]
)
def test_edge_query_on_format_1_fails_with_result_too_old(server, command_line):
    process = run_cli(*command_line.split())
    assert process.returncode == 1
    assert process.stderr.rstrip().endswith("[result_too_old]")


@pytest.mark.parametrize("legacy_format", FORMATS)
def test_legacy_result_has_complete_export_and_history(server, legacy_format, tmp_path):
    export_path = tmp_path / "export.csv"
    assert run_cli("export", "--out", export_path).returncode == 0
    expected = parse_export(read_fixture_file(legacy_format, "export.csv"))
    actual = parse_export(export_path.read_text())
    assert drop_new_fields(actual, expected) == expected
    assert [record.state for record in open_job_storage().log.list_runs(5)] == ["done", "done"]
    verification = run_cli("verify", "--strict")
    if "tenant_attribute" in OPTIONS_BY_FORMAT[legacy_format]:
        # Those releases stored no digest for each tenant, so `verify` skips the scopes.
        assert verification.returncode == 1
        assert verification.stderr.rstrip().endswith("[verification_failed]")
        assert "scopes" in verification.stdout
    else:
        assert verification.returncode == 0
    assert list_write_requests(server) == []


@pytest.mark.parametrize("legacy_format", [2])
def test_partly_overwritten_legacy_stage_is_omitted(server):
    server.database["analytics_state"].update({"_key": "state", "stages": {"degree": None}})
    opened = open_job_storage().results.open_scope(ScopeFilter("7"))
    assert list(opened.record.stages) == ["pagerank"]
    assert opened.snapshot.get_stage_values("degree") is None


@pytest.mark.parametrize("legacy_format", FORMATS)
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_upgrade_run_keeps_ids_and_deletes_legacy_documents(server, legacy_format, is_interrupted):
    grant_write_access(server)
    previous_ids = read_community_ids(server)
    options = OPTIONS_BY_FORMAT[legacy_format]
    if is_interrupted:
        server.inject_fault(
            faults.return_error(400, 10),
            lambda request: request.method == "DELETE" and "/document/" in request.path,
        )
        assert run_job(**options).state == "failed"
        server.requests.clear()
    assert run_job(**options).error is None
    if not is_interrupted:  # The edges are read for the analysis, but not for the legacy result.
        assert sum(map(is_edge_query, server.requests)) == 1
    current_ids = read_community_ids(server)
    assert_ids_are_inherited(previous_ids, current_ids)
    for vertex in read_vertices(server).values():
        assert vertex["topic_path"][0] == vertex["community_id"]
    assert not any(request.path == "/_api/collection" for request in list_write_requests(server))

    assert server.database["analytics_state"].get("state")["format"] == 4
    assert not any("items" in document for document in list_documents(server, "analytics_state"))
    stages = [document["stage"] for document in list_documents(server, "analytics_stages")]
    assert sorted(stages) == sorted(options["stages"].split(",") * len(current_ids))
    assert "zebedee" not in read_stored_text(server).lower()
    assert run_query(f"changes {SCOPE_FLAGS_BY_FORMAT.get(legacy_format, '')}")["items"]
    assert open_job_storage().log.read_totals().outcomes["done"] == 3
    assert run_cli("verify", "--strict").returncode == 0
    revisions = read_revisions(server)
    assert run_job(**options).written == 0
    assert read_revisions(server) == revisions


@pytest.mark.parametrize("legacy_format", OWNER_FORMATS)
def test_upgrade_run_splits_ids_and_history_by_scope(server, legacy_format):
    grant_write_access(server)
    previous_ids = read_community_ids(server)
    [previous_record] = open_job_storage().log.list_runs(1)
    record = run_job(**OPTIONS_BY_FORMAT[legacy_format])
    assert (record.error, record.scope_count) == (None, 5)
    current_ids = read_community_ids(server)
    moved_vertices = {vertex for vertex, id_ in previous_ids.items() if current_ids[vertex] != id_}
    assert moved_vertices == {CROSS_SCOPE_VERTEX_ID}
    assert current_ids[CROSS_SCOPE_VERTEX_ID] not in previous_ids.values()
    markers = MARKERS | {Scope(): "okapi"}
    partitions = read_partitions(open_job_storage().results)
    assert partitions.keys() == markers.keys()
    for scope, partition in partitions.items():
        tables = {
            name: partition.read_table(name).to_pylist() for name in partition.manifest.tables
        }
        assert {marker for marker in markers.values() if marker in str(tables)} == {markers[scope]}
        changes = [row for row in tables["changes"] if row["run_id"] == previous_record.id]
        new_clique = make_clique(markers[scope], 3)
        assert {row["_id"] for row in changes if row["kind"] == "arrived"} >= set(new_clique)
        new_community_ids = {row["community_id"] for row in changes if row["kind"] == "born"}
        assert new_community_ids == {str(previous_ids[new_clique[0]])}


@pytest.mark.parametrize("legacy_format", ["3_tenants"])
def test_forget_on_format_3_deletes_documents_without_owner_attributes(server):
    grant_write_access(server)
    assert run_cli("forget", "--tenant", "initech").returncode == 0
    stored_text = read_stored_text(server)
    assert {marker for marker in MARKERS.values() if marker not in stored_text} == {"axolotl"}
    assert run_query("top degree --tenant globex")["items"]


@pytest.mark.parametrize("legacy_format", [2])
def test_forget_on_format_2_keeps_edges_of_other_tenants(server):
    grant_write_access(server)
    command_line = "neighbours Concepts/a0x0 --tenant 7"
    expected = run_query(command_line)["items"]
    assert expected
    assert run_cli("forget", "--tenant", "").returncode == 0
    assert run_query(command_line)["items"] == expected
    for collection in ("analytics_communities", "analytics_stages"):
        assert {document["tenant"] for document in list_documents(server, collection)} == {"7"}


@pytest.mark.parametrize("legacy_format", OWNER_FORMATS)
def test_forget_user_is_rejected_if_legacy_result_is_not_partitioned_by_user(server):
    grant_write_access(server)
    process = run_cli("forget", "--tenant", "initech", "--user", "zelda")
    assert process.returncode == 2
    assert process.stderr.rstrip().endswith("[not_scoped]")


@pytest.mark.parametrize("legacy_format", [3])
def test_init_creates_owner_indexes_that_job_user_cannot_create(server):
    def find_collections_with_owner_index():
        return {
            name
            for name, collection in server.database.collections.items()
            if any(index["fields"] == ["tenant", "user"] for index in collection.indexes)
        }

    grant_write_access(server)
    assert run_job().error is None
    assert find_collections_with_owner_index() == set()
    server.users["root"].database = "rw"
    assert run_cli("init").returncode == 0
    assert find_collections_with_owner_index() == {"analytics_communities", "analytics_stages"}
