"""Tests with one fault at a seeded random point, which the run or the next one must recover from.

A concurrent writer updates the same vertices throughout, and none of its writes may fail.
"""

import random
import signal
import subprocess
from functools import partial

import pytest

from athena_analytics.errors import AnalyticsError, LeaseHeldError
from tests.support.arangodb import (
    CLIQUES,
    LEASE_EXPIRY_SECONDS,
    assert_sample_result,
    open_job_storage,
    read_community_ids,
    read_vertices,
    run_job,
    serve_sample_graph,
)
from tests.support.cli import CLI_COMMAND, run_cli
from tests.support.fake_arangodb import faults
from tests.support.fake_arangodb.concurrent_writer import ConcurrentWriter

# Lower bounds on the number of requests of each kind that a first run sends.
MIN_REQUEST_COUNT = 90
MIN_FETCH_COUNT = 14
MIN_WRITE_COUNT = 12


@pytest.fixture(params=[0, pytest.param(1, marks=pytest.mark.slow)])
def seed(request):
    return request.param


@pytest.fixture
def rng(seed):
    return random.Random(seed)


@pytest.fixture
def server(seed, tmp_path, monkeypatch):
    """A fake cluster with a concurrent writer. `seed` selects the version and the bridge pass."""
    monkeypatch.setenv("ATHENA_ANALYTICS_BRIDGE_PASS", ("aql", "local")[seed % 2])
    version = ("3.10", "3.11", "3.12")[seed % 3]
    with serve_sample_graph(tmp_path, monkeypatch, version, is_cluster=True) as server:
        # Tests may delete the last vertex of a clique, which an upsert would recreate.
        upserted_ids = [vertex_id for clique in CLIQUES for vertex_id in clique[:-1]]
        with ConcurrentWriter(server, upserted_ids, seed) as writer:
            yield server
        assert writer.acknowledged_counts
        assert writer.failed_count == 0
        assert writer.find_lost_updates() == []


def assert_verified_result(server):
    assert run_cli("verify", "--strict").returncode == 0
    assert_sample_result(server)


@pytest.mark.parametrize(
    ("fault", "predicate", "max_skip", "times"),
    [
        (faults.drop_response, faults.match_any_request, MIN_REQUEST_COUNT, 1),
        (faults.truncate_response, faults.match_any_request, MIN_REQUEST_COUNT, 1),
        (faults.expire_cursors, faults.is_cursor_fetch, MIN_FETCH_COUNT, 1),
        (faults.service_unavailable, faults.match_any_request, MIN_REQUEST_COUNT, 3),
        (faults.fail_documents(0.4, error_number=1465), faults.is_vertex_write, MIN_WRITE_COUNT, 5),
    ],
    ids=["dropped_response", "truncated_response", "expired_cursor", "503", "document_errors"],
)
def test_run_succeeds_despite_transient_fault(server, rng, fault, predicate, max_skip, times):
    injection = server.inject_fault(fault, predicate, skip=rng.randrange(max_skip), times=times)
    record = run_job(stages="degree")
    assert (record.error, record.written, record.bridge_count) == (None, 48, 16)
    assert injection.affected_count
    server.clear_faults()
    assert open_job_storage().log.read_totals().outcomes == {"done": 1}
    assert_verified_result(server)


def test_outage_fails_run_and_next_run_repairs_result(server, rng, monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_RETRY_SECONDS", "0")
    server.inject_fault(
        faults.service_unavailable, skip=rng.randrange(MIN_REQUEST_COUNT), times=10**6
    )
    try:
        record = run_job(stages="degree")
        code = record.error_code
        message = record.error
    except AnalyticsError as error:  # The outage began before the run had acquired the lease.
        code = error.code
        message = str(error)
    assert code == "server_error"
    assert "ATHENA_ANALYTICS_RETRY_SECONDS" in message
    server.clear_faults()
    server.clock_offset += LEASE_EXPIRY_SECONDS
    assert run_job().error is None
    assert_verified_result(server)


def test_vertices_deleted_during_run_are_not_recreated(server, rng):
    for clique in rng.sample(CLIQUES, 3):
        vertex_id = clique[-1]
        delete_vertex = partial(server.database[vertex_id.split("/")[0]].remove, vertex_id)
        server.inject_fault(
            faults.call_before_request(delete_vertex), skip=rng.randrange(MIN_REQUEST_COUNT - 10)
        )
    assert run_job(stages="degree").error is None
    assert len(read_vertices(server)) == 48 - 3
    assert run_cli("verify").returncode == 0
    assert run_job().error is None
    assert run_cli("verify", "--strict").returncode == 0


@pytest.mark.parametrize("seed", [2], indirect=True)
def test_run_killed_during_write_back_is_repaired_with_same_ids(server, rng):
    kill_process = faults.call_before_request(lambda: process.kill())
    server.inject_fault(
        kill_process, faults.is_vertex_write, skip=rng.randrange(MIN_WRITE_COUNT - 2)
    )
    process = subprocess.Popen([*CLI_COMMAND, "run"], stderr=subprocess.DEVNULL)
    assert process.wait(600) == -signal.SIGKILL
    assert run_cli("run").returncode == 3
    partial_ids = read_community_ids(server)
    assert 0 < len(partial_ids) < 48
    server.clock_offset += LEASE_EXPIRY_SECONDS
    assert run_job().error is None
    assert partial_ids.items() <= read_community_ids(server).items()
    outcomes = [
        (record.state, record.partly_stored) for record in open_job_storage().log.list_runs(5)
    ]
    assert outcomes == [("done", False), ("failed", True)]
    assert_verified_result(server)


def test_second_run_during_write_back_fails_with_lease_held(server, rng):
    reported_holder_ids = []

    def start_second_run():
        with pytest.raises(LeaseHeldError) as raised:
            run_job()
        reported_holder_ids.append(raised.value.run_id)

    server.inject_fault(
        faults.call_before_request(start_second_run),
        faults.is_vertex_write,
        skip=rng.randrange(MIN_WRITE_COUNT),
    )
    record = run_job()
    assert record.error is None
    assert reported_holder_ids == [record.id]
    assert_verified_result(server)
