"""Tests of the Pregel back end, for each way in which a Pregel job can end."""

import pytest

from athena_analytics.errors import ErrorCode
from tests.support.arangodb import (
    assert_sample_result,
    list_vertex_writes,
    match_query,
    open_job_storage,
    read_community_ids,
    run_job,
    serve_sample_graph,
)
from tests.support.cli import run_cli
from tests.support.fake_arangodb import FakeArangoDB, faults

BACKENDS = "pregel,local"

is_result_query = match_query("job")
for_each_pregel_version = pytest.mark.parametrize(
    "server", [pytest.param("3.10", marks=pytest.mark.slow), "3.11"], indirect=True
)


@pytest.fixture(params=["3.11"])
def server(request, tmp_path, monkeypatch):
    """A fake single server with the sample graph. The parameter is its version."""
    monkeypatch.setattr("athena_analytics.sources.arangodb.pregel.POLL_SECONDS", 0.01)
    with serve_sample_graph(tmp_path, monkeypatch, request.param) as fake_server:
        yield fake_server


def is_job_start(request):
    return request.method == "POST" and request.path == "/_api/control_pregel"


def is_job_poll(request):
    return request.method == "GET" and request.path.startswith("/_api/control_pregel/")


def list_job_states(server):
    return [job["status"]["state"] for job in server.pregel.jobs.values()]


@for_each_pregel_version
def test_pregel_labels_get_stable_ids_and_second_run_writes_nothing(server):
    transient_states = ["none", "loading", "running", "in error", "recovering", "storing"]
    server.pregel.state_sequence = [*transient_states, "done"]
    record = run_job(backend=BACKENDS)
    assert (record.error, record.backend, record.converged) == (None, "pregel", True)
    expected_metrics = {"runtime": 0.25, "vertex_count": 48, "edge_count": 128}
    assert record.backend_details.items() >= expected_metrics.items()
    [start_request] = filter(is_job_start, server.requests)
    assert start_request.body["algorithm"] == "labelpropagation"
    assert start_request.body["params"].items() >= {"store": False, "maxGSS": 50}.items()

    [job_id] = server.pregel.jobs
    assert list_job_states(server) == ["canceled"]  # Canceling frees the server's memory.
    ids = read_community_ids(server)
    labels = server.pregel.jobs[job_id]["labels"]
    id_label_pairs = {(ids[vertex_id], label) for vertex_id, label in labels.items()}
    assert 1 < len(id_label_pairs) == len(set(ids.values())) == len(set(labels.values())) < 48

    second_record = run_job(backend=BACKENDS)
    assert second_record.written == 0
    assert read_community_ids(server) == ids
    assert second_record.backend_details["pregel_job"] != job_id
    assert run_cli("verify", "--strict").returncode == 0


def test_communities_timing_includes_server_runtime(server):
    def report_long_runtime(server, request):
        status, body = server.execute_request(request)
        return status, {**body, "totalRuntime": 900}

    server.inject_fault(report_long_runtime, is_job_poll, times=100)
    seconds = run_job(backend=BACKENDS).timings["communities"]
    assert 899.99 < seconds < 1800
    assert open_job_storage().log.read_totals().communities.sum == seconds


def test_job_at_superstep_limit_is_recorded_as_not_converged(server):
    assert run_job(backend=BACKENDS, max_rounds=1).converged is False


def test_vertex_inserted_after_job_start_gets_singleton_community(server):
    def insert_vertex_after_start(server, request):
        response = server.execute_request(request)
        server.database["Tools"].insert({"_key": "late"})
        return response

    server.inject_fault(insert_vertex_after_start, is_job_start)
    assert run_job(backend=BACKENDS).error is None
    ids = read_community_ids(server)
    assert ids.pop("Tools/late") not in ids.values()


@pytest.mark.parametrize("final_state", ["fatal error", "canceled"])
def test_failed_job_fails_run_without_fallback(server, final_state):
    server.pregel.state_sequence = ["loading", final_state]
    record = run_job(backend=BACKENDS)
    assert (record.state, record.backend, record.fallback_reason) == ("failed", "pregel", None)
    assert record.error_code == ErrorCode.SERVER_ERROR
    assert final_state in record.error
    assert list_vertex_writes(server) == []


@for_each_pregel_version
def test_lost_job_falls_back_to_next_backend(server):
    server.inject_fault(faults.call_before_request(server.pregel.jobs.clear), is_job_poll, skip=1)
    assert "lost" in run_job(backend=BACKENDS).fallback_reason
    assert_sample_result(server)


@pytest.mark.parametrize("is_coordinator_lost", [False, True])
def test_result_is_read_only_from_coordinator_that_started_job(
    server, monkeypatch, is_coordinator_lost
):
    monkeypatch.setenv("ATHENA_ANALYTICS_RETRY_SECONDS", "0")
    with FakeArangoDB("3.11") as first_server:
        first_server.database = server.database
        crash = faults.call_before_request(first_server.stop_serving)
        first_server.inject_fault(
            crash if is_coordinator_lost else faults.drop_response, is_result_query
        )
        monkeypatch.setenv("ARANGODB_URL", f"{first_server.url},{server.url}")
        record = run_job(backend=BACKENDS)
    assert record.error is None
    if is_coordinator_lost:
        assert record.backend == "local"
        assert "lost" in record.fallback_reason
    else:
        assert (record.backend, record.fallback_reason) == ("pregel", None)
    assert not any(map(is_result_query, server.requests))


def test_canceled_run_cancels_pregel_job(server):
    def cancel_active_run():
        log = open_job_storage().log
        log.request_cancel(log.list_runs(1)[0].id)

    server.pregel.state_sequence = ["running"]
    server.inject_fault(faults.call_before_request(cancel_active_run), is_job_poll)
    assert run_job(backend=BACKENDS).state == "canceled"
    assert list_job_states(server) == ["canceled"]


def test_exceeded_deadline_cancels_pregel_job(server):
    server.pregel.state_sequence = ["running"]
    deadline_seconds = 1
    while not server.pregel.jobs:  # On a slow machine the deadline can pass before the job starts.
        record = run_job(backend=BACKENDS, deadline=deadline_seconds)
        assert record.error_code == ErrorCode.TIMEOUT
        assert "DEADLINE" in record.error.upper()
        deadline_seconds *= 2
    assert list_job_states(server) == ["canceled"]


def test_lost_start_response_does_not_start_second_job(server):
    server.inject_fault(faults.drop_response, is_job_start)
    assert server.url in run_job(backend=BACKENDS).fallback_reason
    assert len(server.pregel.jobs) == 1


def test_authentication_failure_fails_run_without_fallback(server):
    server.inject_fault(faults.return_error(401, 11), lambda request: "pregel" in request.path)
    record = run_job(backend=BACKENDS)
    assert (record.state, record.fallback_reason) == ("failed", None)
    assert record.error_code == ErrorCode.AUTHENTICATION_FAILED


def test_user_without_permission_to_start_job_falls_back(server):
    assert run_cli("init").returncode == 0
    server.users["root"].database = "ro"
    assert "Administrate" in run_job(backend=BACKENDS).fallback_reason
    assert_sample_result(server)


@pytest.mark.parametrize("server", ["3.12"], indirect=True)
def test_server_without_pregel_falls_back(server):
    record = run_job(backend=BACKENDS)
    assert record.backend == "local"
    assert "3.12" in record.fallback_reason
    assert_sample_result(server)
    assert run_job(backend="pregel,precomputed").backend == "precomputed"


def test_cluster_runs_pregel_only_if_edges_are_sharded_by_vertex(server):
    server.is_cluster = True
    assert "sharded" in run_job(backend=BACKENDS).fallback_reason
    server.database["MemoryEdges"].properties["shardKeys"] = ["vertex"]
    assert run_job(backend=BACKENDS).backend == "pregel"


@pytest.mark.parametrize(
    ("options", "expected_keyword"),
    [
        ({"min_confidence": 0.5}, "confidence"),
        ({"half_life": 30}, "timestamp"),
        ({"window": 30}, "timestamp"),
        ({"as_of": "2026-01-01"}, "timestamp"),
        ({"tenant_attribute": "owner"}, "scope"),
    ],
)
def test_unsupported_edge_filter_or_scopes_fall_back(server, options, expected_keyword):
    if "tenant_attribute" in options:
        server.database["Tools"].update({"_key": "t0v2", "owner": "acme"})
    assert expected_keyword in run_job(backend=BACKENDS, **options).fallback_reason
