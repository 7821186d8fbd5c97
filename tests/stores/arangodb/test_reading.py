"""Tests that reading a graph never loses or repeats a batch, and limits its load on the server."""

import math
import threading

import pytest

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb import cursor
from athena_analytics.sources.arangodb.aql import AqlQuery
from athena_analytics.sources.arangodb.client import Client
from tests.support.arangodb import (
    EDGES,
    assert_sample_result,
    is_bridge_query,
    is_edge_query,
    is_query,
    list_documents,
    match_query,
    open_job_source,
    read_vertices,
    run_job,
)
from tests.support.fake_arangodb import FakeArangoDB, faults

EXPECTED_EDGES = sorted(EDGES)
CURSOR_FAULTS = {
    "dropped_response": faults.drop_response,
    "truncated_response": faults.truncate_response,
    "unavailable": faults.service_unavailable,
    "expired_cursor": faults.expire_cursors,
    "query_killed": faults.query_killed,
    "query_not_found": faults.query_not_found,
}


def read_edge_endpoints():
    """Return the sorted `_from` and `_to` of all edges that the source yields."""
    edges = [edge for batch in open_job_source().iter_edges() for edge in batch.to_pylist()]
    return sorted((edge["_from"], edge["_to"]) for edge in edges)


def reorder_edges_and_drop_response(server, request):
    """Update every edge and reverse their order, so that a restarted scan has other batches."""
    collection = server.database["MemoryEdges"]
    for edge in reversed(list_documents(server, "MemoryEdges")):
        collection.remove(edge)
        collection.insert(edge | {"weight": 2})
    server.execute_request(request)


@pytest.fixture
def crashing_server(server):
    """A second coordinator in the cluster of `server`, which crashes during the third fetch."""
    with FakeArangoDB(is_cluster=True) as peer:
        peer.database = server.database
        server.peers.append(peer)
        peer.inject_fault(
            faults.call_before_request(peer.stop_serving), faults.is_cursor_fetch, skip=2
        )
        yield peer


@pytest.mark.parametrize("server", ["3.10", "3.11", "3.12"], indirect=True)
@pytest.mark.parametrize("skip", [0, 11], ids=["first_fetch", "last_fetch"])
@pytest.mark.parametrize("fault_name", CURSOR_FAULTS)
def test_scan_with_transient_fault_yields_each_edge_once(server, fault_name, skip):
    injection = server.inject_fault(CURSOR_FAULTS[fault_name], faults.is_cursor_fetch, skip=skip)
    assert read_edge_endpoints() == EXPECTED_EDGES
    assert injection.affected_count == 1
    assert server.cursors == {}


@pytest.mark.parametrize("server", ["3.11"], indirect=True)
def test_lost_batch_is_refetched_without_restarting_scan(server):
    server.inject_fault(faults.drop_response, faults.is_cursor_fetch, skip=3, times=2)
    assert read_edge_endpoints() == EXPECTED_EDGES
    assert sum(map(is_edge_query, server.requests)) == 1


@pytest.mark.parametrize("server", ["3.10"], indirect=True)
def test_scan_restarted_on_changed_data_yields_each_row_once(server):
    injection = server.inject_fault(
        reorder_edges_and_drop_response, faults.is_cursor_fetch, skip=3, times=2
    )
    assert read_edge_endpoints() == EXPECTED_EDGES
    assert injection.affected_count == 2


@pytest.mark.parametrize("server", ["3.10"], indirect=True)
def test_keyless_query_restarted_on_changed_data_fails(server):
    server.inject_fault(reorder_edges_and_drop_response, faults.is_cursor_fetch, skip=3)
    query = AqlQuery("read MemoryEdges", "FOR e IN MemoryEdges RETURN e.weight")
    with pytest.raises(AnalyticsError, match=r"cursor.*MemoryEdges") as raised:
        list(cursor.stream_row_lists(Client(ArangoSettings()), query))
    assert raised.value.code == ErrorCode.SERVER_ERROR


def test_scan_restarts_on_other_coordinator_without_requesting_lost_cursor(
    server, crashing_server, monkeypatch
):
    monkeypatch.setenv("ARANGODB_URL", f"{crashing_server.url},{server.url}")
    assert read_edge_endpoints() == EXPECTED_EDGES
    [lost_cursor_id] = crashing_server.cursors
    assert not any(lost_cursor_id in request.path for request in server.requests)
    assert sum(map(is_edge_query, server.requests)) == 1


def test_scan_behind_load_balancer_restarts_after_one_short_timeout(
    server, crashing_server, monkeypatch
):
    monkeypatch.setattr("athena_analytics.sources.arangodb.client._FAIL_FAST_SECONDS", 0.5)

    def forward_request(_, request):
        if crashing_server.stopped.is_set():
            return server.handle_request(request)
        response = crashing_server.handle_request(request)
        return None if crashing_server.stopped.is_set() else response

    with FakeArangoDB() as load_balancer:
        load_balancer.inject_fault(forward_request, times=math.inf)
        monkeypatch.setenv("ARANGODB_URL", load_balancer.url)
        assert read_edge_endpoints() == EXPECTED_EDGES
    [lost_cursor_id] = crashing_server.cursors
    methods = [request.method for request in server.requests if lost_cursor_id in request.path]
    assert methods == ["POST", "DELETE"]


def test_scan_fails_if_cursor_expires_repeatedly(server):
    server.inject_fault(faults.expire_cursors, faults.is_cursor_fetch, times=1000)
    with pytest.raises(AnalyticsError, match="resumed") as raised:
        read_edge_endpoints()
    assert raised.value.code == ErrorCode.SERVER_ERROR


def test_memory_limit_error_after_first_batches_fails_scan(server):
    server.inject_fault(faults.return_error(500, 32), faults.is_cursor_fetch, skip=2)
    with pytest.raises(AnalyticsError, match="ATHENA_ANALYTICS_QUERY_MEMORY") as raised:
        read_edge_endpoints()
    assert raised.value.code == ErrorCode.OUT_OF_MEMORY


@pytest.mark.parametrize("body", [b"<html>Welcome</html>", b"{}", b"", b"[1]"])
def test_malformed_cursor_response_fails_scan(server, body):
    server.inject_fault(lambda *_: (200, body), faults.is_cursor_fetch)
    with pytest.raises(AnalyticsError, match="invalid response") as raised:
        read_edge_endpoints()
    assert raised.value.code == ErrorCode.CONNECTION_FAILED


def test_empty_batch_does_not_end_scan(server):
    def return_empty_batch(server, request):
        cursor_id, batch_id = request.path.split("/")[-2:]
        return 200, {"result": [], "hasMore": True, "id": cursor_id, "nextBatchId": batch_id}

    server.inject_fault(return_empty_batch, faults.is_cursor_fetch, skip=1)
    assert read_edge_endpoints() == EXPECTED_EDGES


def test_response_of_several_megabytes_is_parsed(server):
    server.database["Tools"].insert({"_key": "long", "name": "é" * 3_000_000})
    names = [
        name for batch in open_job_source().iter_vertices() for name in batch["name"].to_pylist()
    ]
    assert len(names) == 49
    assert max(map(len, names)) == 3_000_000


def test_cursor_of_slow_reader_does_not_expire(server):
    server.is_cluster = False  # A single server's default time to live is only 30 seconds.
    for _ in open_job_source().iter_edges():
        server.clock_offset += 120
    [request] = filter(is_edge_query, server.requests)
    assert request.body["options"]["stream"]
    assert request.body["memoryLimit"] > 0


def test_only_vertex_lookups_by_key_fill_block_cache(server):
    assert run_job(stages="degree").error is None
    assert run_job(stages="degree", relations="none", allow_shrink=True).error is None
    lookup_predicates = (match_query("expected"), is_bridge_query, faults.is_vertex_write)
    for request in filter(is_query, server.requests):
        is_lookup = any(predicate(request) for predicate in lookup_predicates)
        assert request.body["options"]["fillBlockCache"] == is_lookup


def test_closed_scan_deletes_its_cursors(server):
    batches = open_job_source().iter_vertices()
    next(batches)
    batches.close()
    assert server.cursors == {}


@pytest.mark.parametrize("fault_name", ["query_killed", "query_not_found"])
@pytest.mark.parametrize("predicate", [is_edge_query, match_query("keys")], ids=["scan", "lookup"])
def test_query_aborted_at_start_is_retried(server, fault_name, predicate):
    injection = server.inject_fault(CURSOR_FAULTS[fault_name], predicate)
    assert run_job().error is None
    assert injection.affected_count == 1


@pytest.mark.parametrize("read_batch", ["10", "1000"])
def test_run_leaves_no_open_cursor(server, monkeypatch, read_batch):
    monkeypatch.setenv("ATHENA_ANALYTICS_READ_BATCH", read_batch)
    assert run_job(stages="degree").error is None
    assert run_job().error is None
    assert server.cursors == {}


def test_vertex_collections_are_read_concurrently(server):
    barrier = threading.Barrier(4, timeout=60)
    server.inject_fault(
        faults.call_before_request(barrier.wait), match_query("@collection"), times=4
    )
    assert sum(map(len, open_job_source().iter_vertices())) == 48


def test_edge_to_vertex_inserted_during_run_is_skipped_and_counted(server):
    def insert_vertex_and_edge():
        server.database["Tools"].insert({"_key": "late"})
        server.database["MemoryEdges"].insert({"_from": "Tools/late", "_to": EDGES[0][0]})

    server.inject_fault(faults.call_before_request(insert_vertex_and_edge), is_edge_query)
    record = run_job()
    assert (record.state, record.skipped_edges, record.vertex_count) == ("done", 1, 48)
    assert "community_id" not in read_vertices(server)["Tools/late"]
    assert_sample_result(server)


def test_named_graph_overrides_collection_settings(server):
    definition = {"collection": "MemoryEdges", "from": ["Tools", "Concepts"], "to": ["Projects"]}
    server.database.create_graph("memory", [definition], orphans=["Identities"])
    assert run_job(named_graph="memory", vertex_collections="Ignored").vertex_count == 48
    assert_sample_result(server)


def test_setting_with_aql_syntax_is_treated_as_name(server):
    name = 'x` RETURN 1 // "'
    edge = {"_from": "a/b", "_to": "c/d", "relation": name, name: 5}
    server.database["MemoryEdges"].insert(edge)
    [batch] = open_job_source(relations=[name], weight_attribute=name).iter_edges()
    assert batch["weight"].to_pylist() == [5]
