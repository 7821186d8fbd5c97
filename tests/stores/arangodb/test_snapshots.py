"""Tests of where a snapshot's blobs are stored, and that obsolete ones are deleted."""

import pytest

from athena_analytics.errors import CorruptDataError, ErrorCode
from athena_analytics.runtime.filesystems import list_directory, parse_location
from tests.support.arangodb import (
    CLIQUES,
    assert_sample_result,
    get_bind_vars,
    is_edge_query,
    list_live_keys,
    list_vertex_writes,
    match_bulk_write,
    match_query,
    open_job_storage,
    open_result,
    read_community_ids,
    read_snapshot,
    read_stored_text,
    run_job,
)
from tests.support.cli import run_cli
from tests.support.fake_arangodb import User, faults
from tests.support.fake_arangodb.query import Query
from tests.support.stored_bytes import read_partitions

DIRECTORY_VARIABLE = "ATHENA_ANALYTICS_SNAPSHOT_FOLDER"


@pytest.fixture(params=["collection", "directory", "s3"])
def list_stored_keys(request, server, tmp_path, monkeypatch):
    """A function that returns the keys of all blobs, for each kind of blob store."""
    if request.param == "collection":
        return lambda: server.database["analytics_state"].documents.keys() - {"state"}
    if request.param == "s3":
        directory = request.getfixturevalue("s3").get_url("blobs")
    else:
        directory = tmp_path / "blobs"
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(directory))
    return lambda: set(list_directory(parse_location(directory) / "athena_ltm-analytics_state"))


def insert_edge(server, source=CLIQUES[0][2], target=CLIQUES[4][3], **attributes):
    """Insert an edge, by default between two cliques, and return its document."""
    _, edge = server.database["MemoryEdges"].insert({"_from": source, "_to": target, **attributes})
    return edge


def test_only_latest_snapshot_is_kept_and_readers_need_no_setting(
    server, list_stored_keys, monkeypatch
):
    run_job(stages="degree")
    first_keys = list_stored_keys()
    assert first_keys == list_live_keys()
    run_job(stages="degree")
    assert list_stored_keys() == list_live_keys()
    insert_edge(server)
    run_job()
    assert list_stored_keys() == list_live_keys() != first_keys
    monkeypatch.delenv(DIRECTORY_VARIABLE, raising=False)
    assert len(read_snapshot().edges) == 129


def test_run_moves_snapshot_when_directory_setting_changes(server, tmp_path, monkeypatch):
    def list_blob_files():
        return list(tmp_path.glob("*/*-*/*"))

    run_job()
    state_collection = server.database["analytics_state"]
    expected_ids = read_community_ids(server)
    for name in ("first", "second"):
        monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path / name))
        assert run_job().error is None
        assert list(state_collection.documents) == ["state"]
        assert {path.name for path in list_blob_files()} == list_live_keys()
        assert {path.parts[-3] for path in list_blob_files()} == {name}
    monkeypatch.delenv(DIRECTORY_VARIABLE)
    assert run_job().error is None
    assert list_blob_files() == []
    assert state_collection.documents.keys() == {"state", *list_live_keys()}
    assert state_collection.get("state")["folders"] == []
    assert read_community_ids(server) == expected_ids


def test_unwritable_directory_fails_run_before_loading(server, tmp_path, monkeypatch):
    regular_file = tmp_path / "file"
    regular_file.touch()
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(regular_file))
    record = run_job()
    assert record.error_code == ErrorCode.FILE_NOT_FOUND
    assert str(regular_file) in record.error
    assert not any(map(is_edge_query, server.requests))


def test_failure_before_commit_keeps_result_and_next_run_deletes_orphaned_blobs(
    server, monkeypatch
):
    monkeypatch.setattr("athena_analytics.stores.arangodb.writer._UPLOAD_BATCH_BYTES", 1)
    run_job()
    previous_keys = list_live_keys()
    edge = insert_edge(server)
    server.requests.clear()
    server.inject_fault(faults.return_error(400, 10), match_bulk_write("analytics_state"), skip=1)
    record = run_job()
    assert (record.state, record.partly_stored) == ("failed", False)
    assert list_vertex_writes(server) == []
    state_collection = server.database["analytics_state"]
    assert state_collection.documents.keys() > {"state", *previous_keys}
    server.database["MemoryEdges"].remove(edge)
    assert run_job().error is None
    assert state_collection.documents.keys() == {"state", *list_live_keys()}


def test_corrupt_blob_fails_read_and_next_run_repairs_it(server, monkeypatch):
    monkeypatch.setattr("athena_analytics.snapshot.packing.SMALL_PARTITION_BYTES", 0)
    run_job()
    expected_ids = read_community_ids(server)
    [partition] = read_partitions(open_job_storage().results).values()
    tables = partition.manifest.tables
    state_collection = server.database["analytics_state"]
    state_collection.update({"_key": tables["edges"][0].key, "data": "AAAA"})
    state_collection.remove(tables["entities"][0].key)
    with pytest.raises(CorruptDataError):
        read_snapshot().get_table("edges")
    assert run_job().error is None
    assert run_cli("verify", "--strict").returncode == 0
    assert read_community_ids(server) == expected_ids


def test_missing_snapshot_error_has_reset_query_that_preserves_ids(server):
    run_job()
    expected_ids = read_community_ids(server)
    state_collection = server.database["analytics_state"]
    for key in state_collection.get("state")["snapshot"]["root"]:
        state_collection.remove(key)
    record = run_job()
    assert record.error_code == ErrorCode.CORRUPT_DATA
    reset_query = record.error.split("`")[1]
    list(Query(server, User(), {"query": reset_query}).iterate_results())
    assert run_job().error is None
    assert read_community_ids(server) == expected_ids


def test_reader_retries_when_snapshot_is_replaced_during_read(server):
    run_job()
    insert_edge(server)
    injection = server.inject_fault(
        faults.call_before_request(run_job), match_query("keys"), skip=2
    )
    assert len(read_snapshot().edges) == 129
    assert injection.affected_count == 1


def test_query_reads_only_state_collection(server):
    run_job()
    server.requests.clear()
    assert open_result().neighbours(CLIQUES[0][2])["items"]
    collections = {get_bind_vars(request)["@collection"] for request in server.requests}
    assert collections == {"analytics_state"}


@pytest.mark.parametrize("has_failed_write_back", [False, True])
def test_deleted_entities_are_erased_from_all_job_collections(server, has_failed_write_back):
    run_job()
    vertex_ids = [f"Concepts/asthma{i}" for i in range(4)]
    hub_id, *leaf_ids = vertex_ids
    concepts = server.database["Concepts"]
    for vertex_id in vertex_ids:
        concepts.insert({"_key": vertex_id.split("/")[1], "name": f"My {vertex_id}"})
    edges = [
        insert_edge(server, leaf_id, hub_id, context_nuance="has asthma", weight=99)
        for leaf_id in leaf_ids
    ]
    edges += [insert_edge(server, hub_id, target) for target in (hub_id, CLIQUES[4][3])]
    for _ in range(2):
        record = run_job(stages="degree", params={"degree": {"weighted": True}})
        assert record.stages["degree"].summary["top"] == hub_id
    for edge in edges:
        server.database["MemoryEdges"].remove(edge)
    for vertex_id in vertex_ids:
        concepts.remove(vertex_id)
    if has_failed_write_back:
        server.inject_fault(faults.return_error(400, 10), faults.is_vertex_write, times=1000)
        assert run_job(stages="degree").partly_stored
        server.clear_faults()
    assert run_job(stages="degree").error is None
    assert "asthma" not in read_stored_text(server).lower()
    assert_sample_result(server)
