"""Tests that storing writes only the values that differ, and preserves the application's data."""

import itertools
import re
import threading
from functools import partial
from pathlib import Path

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.stores.arangodb import vertices, writer
from athena_analytics.stores.run_record import RunRecord
from tests.stores.sqlite.tampering import store_tables
from tests.support.arangodb import (
    CLIQUES,
    LEASE_EXPIRY_SECONDS,
    RING_EDGES,
    ROOT_WRITE_COUNT,
    assert_sample_result,
    get_bind_vars,
    get_patches,
    is_bridge_query,
    is_query,
    list_documents,
    list_vertex_writes,
    list_write_requests,
    match_bulk_write,
    match_query,
    open_job_storage,
    open_result,
    read_snapshot,
    read_vertices,
    run_job,
)
from tests.support.cli import run_cli
from tests.support.fake_arangodb import FakeArangoDB, User, faults
from tests.support.fake_arangodb.query import Query

BRIDGE_IDS = list(itertools.chain(*RING_EDGES))
BRIDGE_ID = BRIDGE_IDS[0]
NON_BRIDGE_ID = CLIQUES[0][2]

is_topic_write = match_bulk_write("analytics_communities")


@pytest.fixture(params=["aql", "local"])
def bridge_pass(request, monkeypatch):
    """Each value of the bridge pass setting, which is also set in the environment."""
    monkeypatch.setenv("ATHENA_ANALYTICS_BRIDGE_PASS", request.param)
    return request.param


def update_vertex(server, vertex_id, **attributes):
    collection, key = vertex_id.split("/")
    server.database[collection].update({"_key": key, **attributes})


def delete_edges(server, endpoint_pairs):
    for edge in list_documents(server, "MemoryEdges"):
        if (edge["_from"], edge["_to"]) in endpoint_pairs:
            server.database["MemoryEdges"].remove(edge)


def insert_edge_to_foreign_collection(server):
    """Connect `BRIDGE_ID` to a vertex in Sessions, which is not part of the graph."""
    server.database.create_collection("Sessions").insert({"_key": "s", "community_id": 99})
    server.database["MemoryEdges"].insert({"_from": BRIDGE_ID, "_to": "Sessions/s"})


def list_patches(server):
    return [patch for request in list_vertex_writes(server) for patch in get_patches(request)]


def test_vertex_writes_respect_batch_limit_and_set_only_result_attributes(server, bridge_pass):
    assert run_job().written == 48
    assert_sample_result(server)
    assert max(len(get_patches(request)) for request in list_vertex_writes(server)) == 5
    attributes = {name for patch in list_patches(server) for name in patch}
    assert attributes == {"_key", "community_id", "topic_path", "is_bridge", "bridge_score"}
    assert "is_bridge" not in read_vertices(server)[NON_BRIDGE_ID]
    assert any(map(is_bridge_query, server.requests)) == (bridge_pass == "aql")


def test_first_run_writes_each_vertex_once(server, bridge_pass):
    assert run_job().bridge_count == 16
    written_ids = [
        f"{get_bind_vars(request)['@collection']}/{patch['_key']}"
        for request in list_vertex_writes(server)
        for patch in get_patches(request)
    ]
    assert sorted(written_ids) == sorted(read_vertices(server))


def test_run_on_unchanged_graph_rewrites_no_vertex_topic_or_stage_document(server, bridge_pass):
    run_job(stages="degree,pagerank")
    server.requests.clear()
    record = run_job(stages="degree,pagerank")
    assert (record.error, record.bridge_count) == (None, 16)
    assert record.documents_written == ROOT_WRITE_COUNT
    assert record.documents_read >= 48 + 128
    assert not any(map(is_bridge_query, server.requests))
    assert {request.path for request in list_write_requests(server)} == {
        "/_api/document/analytics_state",
        "/_api/document/analytics_state/state",
        "/_api/document/analytics_runs",
    }


def test_recount_covers_only_vertices_with_changed_score(server):
    run_job()
    source = NON_BRIDGE_ID
    target = CLIQUES[4][3]
    server.database["MemoryEdges"].insert({"_from": source, "_to": target})
    server.requests.clear()
    record = run_job()
    recounted_ids = {
        f"{bind_vars['@collection']}/{key}"
        for bind_vars in map(get_bind_vars, filter(is_bridge_query, server.requests))
        for key in bind_vars["keys"]
    }
    assert recounted_ids == {source, target}
    assert (record.written, record.bridge_count) == (2, 18)
    bulk_document_count = sum(
        len(request.body)
        for request in list_write_requests(server)
        if type(request.body) is list and "analytics_runs" not in request.path
    )
    assert record.documents_written == 2 + bulk_document_count


def test_recount_corrects_score_after_concurrent_edge_deletion(server):
    delete_first_ring_edge = partial(delete_edges, server, RING_EDGES[:1])
    server.inject_fault(faults.call_before_request(delete_first_ring_edge), faults.is_vertex_write)
    assert run_job().error is None
    assert not read_vertices(server)[BRIDGE_ID].get("is_bridge")


def test_concurrent_recount_queries_correct_every_score(server, monkeypatch):
    monkeypatch.setattr(vertices, "_VERTICES_PER_RECOUNT_QUERY", 1)
    server.inject_fault(
        faults.call_before_request(partial(delete_edges, server, RING_EDGES)),
        faults.is_vertex_write,
    )
    barrier = threading.Barrier(2, timeout=60)
    injection = server.inject_fault(
        faults.call_before_request(barrier.wait), is_bridge_query, times=2
    )
    assert run_job().error is None
    assert injection.affected_count == 2
    assert not barrier.broken
    vertex_by_id = read_vertices(server)
    assert [vertex_by_id[vertex_id]["bridge_score"] for vertex_id in BRIDGE_IDS] == [0] * 16


def test_recount_on_single_server_ignores_neighbour_in_foreign_collection(server):
    server.is_cluster = False
    insert_edge_to_foreign_collection(server)
    record = run_job()
    assert record.error is None
    assert not any("recount" in warning for warning in record.warnings)
    assert_sample_result(server)


def test_recount_on_cluster_is_skipped_with_warning_for_foreign_collection(server):
    insert_edge_to_foreign_collection(server)
    record = run_job()
    assert (record.error, record.bridge_count) == (None, 16)
    assert "recount" in record.warnings[-1]
    assert "Sessions" in record.warnings[-1]
    assert_sample_result(server)


def test_lease_is_not_rechecked_between_consecutive_writes(server, monkeypatch):
    monkeypatch.setattr(writer, "monotonic", lambda: 1.0)
    monkeypatch.setattr("athena_analytics.pipeline.active_run.HEARTBEAT_SECONDS", 600)
    run_job()
    first_write, *_, last_write = map(server.requests.index, list_vertex_writes(server))
    queries = filter(is_query, server.requests[first_write:last_write])
    assert "analytics_state" not in {get_bind_vars(request)["@collection"] for request in queries}


@pytest.mark.parametrize(
    "fault",
    [faults.fail_documents(0.5, error_number=1465), faults.internal_error, faults.too_few_replicas],
    ids=["document_errors", "internal_error", "too_few_replicas"],
)
def test_vertex_write_is_retried_during_failover(server, fault):
    injection = server.inject_fault(fault, faults.is_vertex_write, skip=1, times=6)
    assert run_job().error is None
    assert injection.affected_count == 6
    assert_sample_result(server)


def test_recount_starts_after_last_community_id_is_written(server):
    server.inject_fault(faults.fail_documents(0.5), faults.is_vertex_write, times=12)
    run_job()
    recount_start = list(map(is_bridge_query, server.requests)).index(True)
    later_writes = filter(faults.is_vertex_write, server.requests[recount_start:])
    assert not any("community_id" in get_patches(request)[0] for request in later_writes)
    assert_sample_result(server)


def test_stale_and_mistyped_bridge_attributes_are_repaired(server, bridge_pass):
    run_job()
    update_vertex(server, BRIDGE_ID, is_bridge=1)
    update_vertex(server, RING_EDGES[1][0], bridge_score="1")
    update_vertex(server, NON_BRIDGE_ID, is_bridge=True, bridge_score=3)
    update_vertex(server, CLIQUES[1][2], bridge_score=0.5)
    assert run_job().written == 4
    assert_sample_result(server)
    vertex_by_id = read_vertices(server)
    assert vertex_by_id[BRIDGE_ID]["is_bridge"] is True
    assert vertex_by_id[NON_BRIDGE_ID]["is_bridge"] is False
    assert vertex_by_id[NON_BRIDGE_ID]["bridge_score"] == 0


def test_precomputed_run_clears_bridge_without_community_and_writes_no_ids(server, bridge_pass):
    run_job()
    update_vertex(server, BRIDGE_ID, community_id=None)
    moved_id = CLIQUES[3][3]
    move_vertex = partial(update_vertex, server, moved_id, community_id=99)
    server.inject_fault(faults.call_before_request(move_vertex), match_query("expected"))
    assert run_job(backend="precomputed").bridge_count == 14
    vertex_by_id = read_vertices(server)
    assert vertex_by_id[BRIDGE_ID]["is_bridge"] is False
    assert vertex_by_id[BRIDGE_ID]["topic_path"] is None
    assert vertex_by_id[moved_id]["community_id"] == 99


def test_vertex_deleted_during_write_back_is_not_recreated(server, bridge_pass):
    server.fail_on_warning = True  # The vertex's dangling edges cause warnings.
    delete_vertex = partial(server.database["Tools"].remove, NON_BRIDGE_ID)
    server.inject_fault(faults.call_before_request(delete_vertex), faults.is_vertex_write)
    record = run_job()
    assert (record.error, record.written) == (None, 47)
    assert NON_BRIDGE_ID not in read_vertices(server)
    assert run_job().removed == 1


def test_bulk_write_resends_only_conflicting_documents(server):
    server.inject_fault(faults.fail_documents(0.5, seed=1), is_topic_write)
    assert run_job().error is None
    first_batch, retry_batch = (request.body for request in filter(is_topic_write, server.requests))
    assert 0 < len(retry_batch) < len(first_batch)
    assert all(document in first_batch for document in retry_batch)


def test_persistent_write_conflict_fails_run(server, monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_RETRY_SECONDS", "0")
    server.inject_fault(faults.fail_documents(), faults.is_vertex_write, times=1000)
    record = run_job()
    assert record.error_code == ErrorCode.SERVER_ERROR
    assert re.search("write.*1200", record.error)


def test_schema_rejection_of_one_vertex_fails_run_and_names_vertex(server):
    server.database["Tools"].validator = lambda document: document["_id"] != NON_BRIDGE_ID
    record = run_job()
    assert record.error_code == ErrorCode.SERVER_ERROR
    assert re.search(f"{NON_BRIDGE_ID}.*1620", record.error)


@pytest.mark.parametrize(("status", "error_number"), [(410, 1500), (500, 32)])
def test_recount_batch_over_query_limit_is_halved(server, status, error_number):
    def is_large_bridge_query(request):
        return is_bridge_query(request) and len(get_bind_vars(request)["keys"]) > 3

    server.inject_fault(
        faults.return_error(status, error_number), is_large_bridge_query, times=1000
    )
    assert run_job().bridge_count == 16
    assert_sample_result(server)
    for request in filter(is_bridge_query, server.requests):
        assert request.body["options"]["maxRuntime"]


def test_recount_timeout_for_single_vertex_suggests_local_bridge_pass(server):
    server.inject_fault(faults.return_error(410, 1500), is_bridge_query, times=1000)
    record = run_job()
    assert record.error_code == ErrorCode.TIMEOUT
    assert re.search("QUERY_SECONDS.*ATHENA_ANALYTICS_BRIDGE_PASS=local", record.error)


def test_unknown_user_on_server_without_authentication_may_write(server):
    injection = server.inject_fault(
        lambda *_: (200, {"result": "none"}), lambda request: "/user/" in request.path
    )
    assert run_job().error is None
    assert injection.affected_count == 1


def test_persistent_replica_shortage_is_not_reported_as_permission_error(server, monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_RETRY_SECONDS", "0")
    server.inject_fault(faults.too_few_replicas, faults.is_vertex_write, times=1000)
    record = run_job()
    assert record.error_code == ErrorCode.SERVER_ERROR
    assert "replicas" in record.error
    assert "grant" not in record.error


def test_high_water_mark_is_stored_before_first_vertex_write(server):
    stored_next_ids = []

    def record_next_id():
        stored_next_ids.append(server.database["analytics_state"].get("state")["next_id"])

    server.inject_fault(faults.call_before_request(record_next_id), faults.is_vertex_write)
    run_job()
    [next_id] = stored_next_ids
    assert next_id > max(vertex["community_id"] for vertex in read_vertices(server).values())


@pytest.mark.parametrize("conflict_fraction", [1, 0])
def test_run_sends_no_further_batch_after_losing_lease(server, monkeypatch, conflict_fraction):
    monkeypatch.setattr(writer, "monotonic", server.get_time)

    def stall_until_lease_expires(server, request):
        server.clock_offset += LEASE_EXPIRY_SECONDS
        return faults.fail_documents(conflict_fraction)(server, request)

    server.inject_fault(stall_until_lease_expires, faults.is_vertex_write, skip=1)
    assert run_job().error_code == ErrorCode.LEASE_LOST
    assert len(list_vertex_writes(server)) == 2


def test_heartbeat_fails_over_from_hung_coordinator_before_lease_expires(server, monkeypatch):
    test_finished = threading.Event()

    def block_request(server, request):
        test_finished.wait(100)

    with FakeArangoDB(is_cluster=True) as first_server:
        first_server.database = server.database
        monkeypatch.setenv("ARANGODB_URL", f"{first_server.url},{server.url}")
        monkeypatch.setenv("ATHENA_ANALYTICS_LEASE_SECONDS", "5")
        lease = open_job_storage().log.acquire_lease(RunRecord())
        injection = first_server.inject_fault(block_request, times=1000)
        try:
            assert lease.send_heartbeat() is False
            assert injection.affected_count == 1
        finally:
            test_finished.set()


def test_heartbeat_renews_lease_by_server_clock(server):
    server.clock_offset = -86_400
    lease = open_job_storage().log.acquire_lease(RunRecord())
    for _ in range(5):
        server.clock_offset += 40
        lease.send_heartbeat()
    assert open_job_storage().log.list_runs(1)[0].state == "loading"


@pytest.mark.parametrize("skip", range(3))
def test_state_update_with_lost_response_is_applied_once(server, skip):
    open_job_storage().log.create_collections()
    injection = server.inject_fault(
        faults.drop_response, lambda request: "/analytics_state" in request.path, skip=skip
    )
    store_tables(open_job_storage(), {}, next_id=3)
    assert injection.affected_count == 1
    assert open_job_storage().log.read_totals().outcomes == {"done": 1}


def test_unarchived_run_is_archived_by_next_run(server):
    server.inject_fault(faults.return_error(400, 10), match_bulk_write("analytics_runs"))
    first_record = run_job()
    second_record = run_job()
    run_ids = [record.id for record in open_job_storage().log.list_runs(5)]
    assert run_ids == [second_record.id, first_record.id]


def test_documents_of_unrequested_stage_are_deleted(server):
    run_job(stages="degree,wcc")
    run_job(stages="wcc")
    assert {document["stage"] for document in list_documents(server, "analytics_stages")} == {"wcc"}


def test_stage_and_topic_documents_have_documented_fields(server):
    run_job(stages="degree")
    guide = (Path(__file__).parents[3] / "docs" / "arangodb.md").read_text()
    [degree_query] = re.findall(r"```aql\n(FOR .*?)```", guide, re.DOTALL)
    result = open_result()

    request = {"query": degree_query, "bindVars": {"tenant": None, "user": None}}
    actual_degrees = list(Query(server, User(), request).iterate_results())
    assert actual_degrees == [[item["_id"], 6] for item in result.top("degree", limit=10)["items"]]

    [topic] = result.communities(limit=1)["items"]
    document = server.database["analytics_communities"].get(str(topic["community_id"]))
    assert (document["size"], document["parent"], document["tenant"]) == (6, None, None)
    for name in ("names", "collections", "members", "bridges", "cohesion", "level"):
        assert document["summary"][name] == topic[name]
    assert {type(link["community_id"]) for link in document["summary"]["links"]} == {int}


def test_two_graphs_in_one_database_have_separate_leases_and_results(server):
    other_options = {"vertex_collections": "People", "edge_collections": "Knows"}
    people = server.database.create_collection("People")
    _, source = people.insert({})
    _, target = people.insert({})
    knows = server.database.create_collection("Knows", is_edge_collection=True)
    knows.insert({"_from": source["_id"], "_to": target["_id"]})
    default_record = run_job()
    lease = open_job_storage().log.acquire_lease(RunRecord())
    other_record = run_job(**other_options)
    other_run_ids = [record.id for record in open_job_storage(**other_options).log.list_runs(5)]
    assert other_run_ids == [other_record.id]
    default_run_ids = [record.id for record in open_job_storage().log.list_runs(5)]
    assert default_run_ids == [lease.record.id, default_record.id]
    assert len(read_snapshot().topics) == 8
    assert len(read_snapshot(**other_options).topics) == 1


def test_dry_run_writes_no_vertex_or_topic(server):
    assert run_job(dry_run=True).written == 48
    assert list_vertex_writes(server) == []
    assert not any(map(is_topic_write, server.requests))


def test_verify_and_export_send_no_writes(server, tmp_path):
    run_job(stages="degree")
    server.requests.clear()
    export_path = tmp_path / "export.csv"
    assert run_cli("verify", "--strict").returncode == 0
    assert run_cli("export", "--out", export_path).returncode == 0
    assert len(export_path.read_text().splitlines()) == 1 + 48
    assert list_write_requests(server) == []
