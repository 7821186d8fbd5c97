"""Tests that a run stopped while storing leaves a consistent result, or reports a partial one."""

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.active_run import StopSignal
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.arangodb import result_documents, writer
from athena_analytics.stores.run_record import RunRecord
from tests.support.arangodb import (
    LEASE_EXPIRY_SECONDS,
    assert_sample_result,
    is_bridge_query,
    list_documents,
    list_vertex_writes,
    match_bulk_write,
    open_job_storage,
    read_snapshot,
    run_job,
)
from tests.support.cli import run_cli
from tests.support.fake_arangodb import faults

# The sentence that a record appends to its error if the write-back is incomplete.
PARTIAL_WRITE_NOTICE = (
    RunRecord(partly_stored=True).to_finished("failed", "X").error.removeprefix("X ")
)


@pytest.fixture(autouse=True)
def _extend_grace_period(monkeypatch):
    """Make the tests independent of the machine's speed."""
    monkeypatch.setattr(writer, "STOP_GRACE_SECONDS", 600)


def run_until_stopped(server, predicate, skip=0, shutdown_message=None, **options):
    """Run the job, stop it at a request that matches `predicate`, and return its record.

    The first `skip` matches are ignored. The stop is a cancel unless `shutdown_message` is given.
    """
    stop_signal = StopSignal()
    stop_signal.failure_message = shutdown_message
    server.inject_fault(faults.call_before_request(stop_signal.set), predicate, skip=skip)
    record = wiring.run_job(JobSettings.from_environment(**options), cancel_event=stop_signal)
    assert open_job_storage().log.find_run(record.id) == record
    return record


@pytest.mark.parametrize(
    ("predicate", "skip", "expected_recount_queries"),
    [
        (faults.is_vertex_write, 0, 0),
        (is_bridge_query, 1, 2),
        (match_bulk_write("analytics_communities"), 0, 2),
    ],
    ids=["vertices", "recount", "topics"],
)
def test_cancel_during_write_back_finishes_writes_and_skips_recount(
    server, predicate, skip, expected_recount_queries
):
    record = run_until_stopped(server, predicate, skip, stages="degree")
    assert (record.state, record.partly_stored, record.bridge_count) == ("canceled", False, 16)
    assert record.error_code == ErrorCode.CANCELED
    assert "stored" in record.error
    assert PARTIAL_WRITE_NOTICE not in record.error
    assert sum(map(is_bridge_query, server.requests)) == expected_recount_queries
    assert_sample_result(server)
    assert open_job_storage().results.read_record().id == record.id
    assert len(server.database["analytics_communities"].documents) == 8
    assert run_cli("verify", "--strict").returncode == 0
    assert run_job().written == 0


def test_shutdown_during_write_back_finishes_writes_and_fails_run(server):
    record = run_until_stopped(server, faults.is_vertex_write, shutdown_message="Shut down.")
    assert (record.state, record.partly_stored) == ("failed", False)
    assert record.error_code == ErrorCode.INTERRUPTED
    assert record.error.startswith("Shut down.")
    assert "stored" in record.error
    assert_sample_result(server)


def test_cancel_before_commit_writes_no_vertex(server):
    record = run_until_stopped(server, faults.is_cursor_fetch)
    assert record.error_code == ErrorCode.CANCELED
    assert "stored" not in record.error
    assert list_vertex_writes(server) == []


def test_cancel_during_stage_write_back_leaves_rest_to_next_run(server, monkeypatch):
    monkeypatch.setattr(result_documents, "DOCUMENTS_PER_CHUNK", 48)
    run_job(stages="wcc")
    run_until_stopped(server, match_bulk_write("analytics_stages"), stages="degree,pagerank")
    stages = {document["stage"] for document in list_documents(server, "analytics_stages")}
    assert stages == {"wcc", "degree"}
    assert len(read_snapshot().get_stage_values("pagerank")) == 48
    run_job()
    assert list_documents(server, "analytics_stages") == []


def test_cancel_after_grace_period_reports_partial_write(server, monkeypatch):
    monkeypatch.setattr(writer, "STOP_GRACE_SECONDS", 0)
    record = run_until_stopped(server, faults.is_vertex_write)
    assert (record.state, record.partly_stored) == ("canceled", True)
    assert record.error.endswith(PARTIAL_WRITE_NOTICE)
    next_record = run_job()
    assert 0 < next_record.written < 48
    assert not next_record.partly_stored
    assert_sample_result(server)


@pytest.mark.parametrize("is_lease_lost", [False, True])
def test_failure_during_write_back_reports_partial_write_once(server, is_lease_lost):
    def reject_write(server, request):
        if is_lease_lost:
            server.clock_offset += LEASE_EXPIRY_SECONDS
        return faults.return_error(400, 10)(server, request)

    server.inject_fault(reject_write, faults.is_vertex_write, skip=1, times=1000)
    record = run_job()
    assert record.error.count(PARTIAL_WRITE_NOTICE) == 1
    assert open_job_storage().log.find_run(record.id).error.count(PARTIAL_WRITE_NOTICE) == 1
    opened = open_job_storage().results.open_scope()
    assert (opened.record.id, opened.record.state) == (record.id, "failed")
    assert len(opened.snapshot.topics) == 8


def test_failed_stage_is_not_reported_as_partial_write(server):
    record = run_job(stages="sssp", params={"sssp": {"source": "Tools/absent"}})
    assert (record.state, record.partly_stored) == ("failed", False)
    assert record.error_code == ErrorCode.STAGE_FAILED
    assert PARTIAL_WRITE_NOTICE not in record.error
    assert_sample_result(server)
