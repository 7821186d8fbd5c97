"""Tests that the job's writes never fail the application's writes, and block them only briefly."""

import itertools
import math
import threading
from functools import partial

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb import cursor
from athena_analytics.sources.arangodb.aql import AqlQuery
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.stores.arangodb import patching, schema
from tests.support.arangodb import (
    disable_exclusive_lock,
    get_patches,
    list_vertex_writes,
    run_job,
    set_environment,
)
from tests.support.common import write_export
from tests.support.fake_arangodb import FakeArangoDB, faults
from tests.support.fake_arangodb.concurrent_writer import ConcurrentWriter
from tests.support.fake_arangodb.transactions import Transaction

PATHS = [[f"Tools/g{path}v{i}" for i in range(4)] for path in range(500)]
VERTEX_IDS = list(itertools.chain(*PATHS))
EDGES = [pair for path in PATHS for pair in itertools.pairwise(path)]


@pytest.fixture
def server(monkeypatch):
    """An empty fake single server."""
    with FakeArangoDB() as server:
        set_environment(monkeypatch, server.env)
        yield server


@pytest.fixture
def patches(server, monkeypatch):
    """Patches for 3,000 new vertices in Tools. The server and the patcher use a simulated clock."""
    monkeypatch.setattr(server, "get_time", lambda: server.clock_offset)
    monkeypatch.setattr(patching, "monotonic", server.get_time)
    monkeypatch.setattr(patching, "sleep", partial(advance_clock, server))
    tools = server.database.create_collection("Tools")
    return [{"_key": tools.insert({})[1]["_key"], "community_id": 1} for _ in range(3000)]


def advance_clock(server, seconds):
    server.clock_offset += seconds


def make_patcher(collection="Tools"):
    return patching.Patcher(Client(ArangoSettings()), collection, lambda: None)


def apply_all_patches(patches):
    """Apply `patches` to Tools, and return the updated keys."""
    return [key for keys in make_patcher().apply_patches(patches) for key in keys]


def measure_batch_sizes(server, patcher, patches, *, seconds_per_document, overhead_seconds=0):
    """Apply `patches` with the given simulated costs, and return the size of each batch sent."""

    def add_overhead(server, request):
        status, body = server.execute_request(request)
        if status == 201:
            body["extra"]["stats"]["executionTime"] += overhead_seconds
        return status, body

    server.clear_faults()
    server.requests.clear()
    server.inject_fault(add_overhead, faults.is_vertex_write, times=math.inf)
    server.on_document_written = partial(advance_clock, server, seconds_per_document)
    assert sum(map(len, patcher.apply_patches(patches))) == len(patches)
    return [len(get_patches(request)) for request in list_vertex_writes(server)]


@pytest.mark.parametrize("is_exclusive", [True, False])
def test_concurrent_upserts_all_succeed_only_with_exclusive_lock(
    server, tmp_path, monkeypatch, is_exclusive
):
    if not is_exclusive:
        disable_exclusive_lock(monkeypatch)
    server.database.load_directory(write_export(tmp_path, EDGES))
    with ConcurrentWriter(server, VERTEX_IDS) as writer:
        assert run_job().written == len(VERTEX_IDS)
    assert writer.acknowledged_counts.total() + writer.failed_count > len(VERTEX_IDS)
    assert (writer.failed_count == 0) == is_exclusive
    assert writer.find_lost_updates() == []


def test_patch_query_leaves_no_cursor_or_lock_after_lost_response(server, patches):
    server.inject_fault(faults.drop_response, faults.is_vertex_write)
    assert len(apply_all_patches(patches[:200])) == 200
    assert not any(request.body["options"].get("stream") for request in list_vertex_writes(server))
    assert server.cursors == {}
    assert server.database["Tools"].lock.holders == []


@pytest.mark.parametrize("shard_keys", [["_key"], ["name"]])
@pytest.mark.parametrize("is_grouped_by_shard", [True, False])
def test_writing_one_shard_per_query_prevents_deadlocks(
    server, tmp_path, monkeypatch, is_grouped_by_shard, shard_keys
):
    if not is_grouped_by_shard:
        monkeypatch.setattr(schema, "count_shards", lambda *_: 1)
    server.is_cluster = True
    server.database.load_directory(write_export(tmp_path, EDGES[:300]))
    server.database["Tools"].properties |= {"numberOfShards": 3, "shardKeys": shard_keys}
    with ConcurrentWriter(server, VERTEX_IDS[:400]) as writer:
        assert run_job().written == 400
    assert writer.failed_count == 0
    assert writer.find_lost_updates() == []
    assert (server.database["Tools"].lock.deadlock_count == 0) == is_grouped_by_shard


@pytest.mark.parametrize("overhead_seconds", [0, 1 / 16, 1 / 2])
def test_batch_size_adapts_to_document_cost_regardless_of_overhead(
    server, patches, overhead_seconds
):
    measure_sizes = partial(
        measure_batch_sizes, server, make_patcher(), overhead_seconds=overhead_seconds
    )
    # 20 documents take 39 ms, and the first of 21 counts as overhead.
    assert measure_sizes(patches[:300], seconds_per_document=1 / 512)[-4:-1] == [21] * 3
    assert measure_sizes(patches, seconds_per_document=1 / 65_536)[:4] == [21, 84, 336, 1000]
    # The server kills the first batch, which is then resent in smaller ones.
    killed_size, *retry_sizes = measure_sizes(patches[:53], seconds_per_document=1 / 16)
    assert killed_size == 53
    assert max(retry_sizes) == 4


def test_batch_size_recovers_after_overhead_increase(server, patches):
    measure_sizes = partial(
        measure_batch_sizes, server, make_patcher(), seconds_per_document=1 / 65_536
    )
    assert max(measure_sizes(patches)) == 1000
    sizes = measure_sizes(patches, overhead_seconds=1 / 8)
    assert max(sizes[sizes.index(1) :]) == 1000


def test_interleave_writes_uses_pause_of_one_collection_for_another(server, patches):
    concepts = server.database.create_collection("Concepts")
    for patch in patches[:200]:
        concepts.insert({"_key": patch["_key"]})
    server.on_document_written = partial(advance_clock, server, 1 / 512)
    patchers = [make_patcher("Tools"), make_patcher("Concepts")]
    tasks = {patcher: patcher.apply_patches(patches[:200]) for patcher in patchers}
    assert sum(map(len, patching.interleave_writes(tasks))) == 400
    # The writes take 400 / 512 seconds. Without interleaving, the pauses would double that.
    assert server.clock_offset < 1.1 * 400 / 512


def test_patcher_pauses_at_least_as_long_as_it_held_lock(server, patches):
    intervals = []

    def record_interval(server, request):
        start_time = server.get_time()
        response = server.execute_request(request)
        intervals.append((start_time, server.get_time()))
        return response

    server.inject_fault(record_interval, faults.is_vertex_write, times=math.inf)
    server.on_document_written = partial(advance_clock, server, 1 / 512)
    apply_all_patches(patches[:200])
    assert len(intervals) > 5
    for (start_time, end_time), (next_start_time, _) in itertools.pairwise(intervals):
        assert next_start_time - end_time >= end_time - start_time > 0


def test_patcher_retries_after_lock_timeout(server, patches, monkeypatch):
    monkeypatch.setattr(patching, "_LOCK_TIMEOUT_SECONDS", 0.01)
    tools = server.database["Tools"]
    with Transaction(server, tools):
        monkeypatch.setenv("ATHENA_ANALYTICS_RETRY_SECONDS", "0")
        with pytest.raises(ArangoError, match="ATHENA_ANALYTICS_RETRY_SECONDS") as raised:
            apply_all_patches(patches[:5])
        assert (raised.value.code, raised.value.error_number) == (ErrorCode.SERVER_ERROR, 18)
        assert tools.lock.waiters == []
        monkeypatch.delenv("ATHENA_ANALYTICS_RETRY_SECONDS")
        third_attempt = threading.Event()
        server.inject_fault(
            faults.call_before_request(third_attempt.set), faults.is_vertex_write, skip=2
        )
        thread = threading.Thread(target=apply_all_patches, args=(patches[:5],))
        thread.start()
        assert third_attempt.wait(60)
    thread.join()
    assert tools.get(patches[4])["community_id"] == 1


@pytest.mark.parametrize(
    ("make_client", "variables"),
    [
        (Client, {"ATHENA_ANALYTICS_QUERY_SECONDS": "0.05"}),
        (partial(Client, for_lease=True), {"ATHENA_ANALYTICS_LEASE_SECONDS": "2"}),
        (partial(Client, fail_fast=True), {}),
    ],
    ids=["run", "lease", "interactive"],
)
def test_query_timeout_names_setting_and_does_not_fail_over(
    server, monkeypatch, make_client, variables
):
    set_environment(monkeypatch, variables)
    monkeypatch.setattr("athena_analytics.sources.arangodb.client._FAIL_FAST_SECONDS", 0.5)
    slow_query = AqlQuery("sleep", "FOR i IN 1..10000 RETURN SLEEP(0.005)")
    with FakeArangoDB() as other_server:
        monkeypatch.setenv("ARANGODB_URL", f"{server.url},{other_server.url}")
        with pytest.raises(ArangoError, match="sleep") as raised:
            cursor.fetch_rows(make_client(ArangoSettings()), slow_query)
    assert raised.value.code == ErrorCode.TIMEOUT
    assert all(variable in str(raised.value) for variable in variables)
    assert len(server.requests) == 1
    assert other_server.requests == []
