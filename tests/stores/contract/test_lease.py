"""Contract tests of the lease and the run records, for every `RunLog`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from athena_analytics.errors import LeaseHeldError, LeaseLostError
from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.scopes import ALL_SCOPES, Partitioning
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.stores.run_record import RunRecord


@pytest.fixture
def storage(store_fixture):
    """Empty storage whose history keeps three runs."""
    store_fixture.load_graph([("Tools/a", "Tools/b")])
    return store_fixture.open_storage(keep_runs=3)


def commit_empty_result(storage, lease, next_id=0):
    """Commit a result without scopes under `lease`, and return the committed record."""
    active_run = ActiveRun(lease, 600, threading.Event(), None)
    with closing(BlobSpool()) as spool:
        stored_result = StoredResult.from_store(storage.results, ALL_SCOPES)
        stored_result.commit_entries(active_run, spool, Partitioning(), [], next_id)
    return active_run.final_record


def record_finished_run(storage, state="done"):
    """Begin a run, finish it at once in `state`, and return its record."""
    with closing(storage.log.acquire_lease(RunRecord())) as lease:
        record = lease.record.to_finished(state)
        lease.finish_run(record)
    return record


def test_new_storage_has_no_runs_and_no_result(storage):
    assert storage.log.list_runs(5) == []
    assert storage.log.find_run("unknown") is None
    assert storage.log.read_totals().outcomes == {}
    assert not storage.log.request_cancel("unknown")
    opened = storage.results.open_scope()
    assert opened.record is None
    assert len(opened.snapshot.entities) == 0


def test_exactly_one_of_concurrent_runs_acquires_lease(store_fixture, storage):
    def acquire_lease(_):
        """Return the lease, or the id of the run that holds it."""
        try:
            return store_fixture.open_storage().log.acquire_lease(RunRecord())
        except LeaseHeldError as error:
            return error.run_id

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(acquire_lease, range(6)))
    [lease] = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    with closing(lease):
        assert outcomes.count(lease.record.id) == 5
        [record] = storage.log.list_runs(9)
        assert (record.id, record.state) == (lease.record.id, "loading")


def test_adopted_lease_saves_record_and_receives_cancel_request(store_fixture, storage):
    with closing(storage.log.acquire_lease(RunRecord(dry_run=True))) as original_lease:
        with pytest.raises(LeaseLostError):
            storage.log.adopt_lease("wrong token")
        with closing(
            store_fixture.open_storage().log.adopt_lease(original_lease.token)
        ) as adopted_lease:
            assert adopted_lease.record == original_lease.record
            record = adopted_lease.record.model_copy(update={"state": "running"})
            assert adopted_lease.send_heartbeat(record) is False
            assert storage.log.find_run(record.id) == record
            assert not storage.log.request_cancel("another run")
            assert storage.log.request_cancel(record.id)
            assert adopted_lease.send_heartbeat() is True
            adopted_lease.finish_run(record.to_finished("canceled"))
        with pytest.raises(LeaseLostError):
            original_lease.finish_run(record.to_finished("failed"))
    assert storage.log.find_run(record.id).state == "canceled"
    assert not storage.log.request_cancel(record.id)


def test_abandoned_lease_fails_its_run_and_rejects_further_writes(store_fixture, storage):
    abandoned_lease = storage.log.acquire_lease(RunRecord())
    store_fixture.abandon_lease(abandoned_lease)
    failed_record = storage.log.find_run(abandoned_lease.record.id)
    assert failed_record.state == "failed"
    assert storage.log.list_runs(1) == [failed_record]
    assert storage.log.read_totals().outcomes == {"failed": 1}
    assert storage.log.read_totals().last_run == failed_record
    with closing(storage.log.acquire_lease(RunRecord())) as next_lease:
        with pytest.raises(LeaseLostError):
            abandoned_lease.send_heartbeat()
        with pytest.raises(LeaseLostError):
            commit_empty_result(storage, abandoned_lease, next_id=5)
        next_lease.finish_run(next_lease.record.to_finished("done"))
    assert [record.state for record in storage.log.list_runs(5)] == ["done", "failed"]
    assert storage.log.find_run(failed_record.id) == failed_record
    assert storage.log.read_totals().outcomes == {"failed": 1, "done": 1}


def test_history_is_paged_and_pruned_while_totals_count_all_runs(storage):
    states = ("done", "failed", "done", "done", "failed")
    newest_first = [record_finished_run(storage, state) for state in states][::-1]
    log = storage.log
    assert log.list_runs(10) == newest_first[:3]
    assert log.list_runs(1) + log.list_runs(1, 1) + log.list_runs(5, 2) == newest_first[:3]
    assert log.list_runs(5, 3) == []
    assert log.find_run(newest_first[2].id) == newest_first[2]
    assert log.find_run(newest_first[3].id) is None
    totals = log.read_totals()
    assert totals.outcomes == {"done": 3, "failed": 2}
    assert totals.last_run == newest_first[0]
    assert totals.last_success == newest_first[1].finished_at


def test_run_abandoned_after_commit_keeps_committed_outcome(store_fixture, storage):
    lease = storage.log.acquire_lease(RunRecord())
    committed_record = commit_empty_result(storage, lease)
    store_fixture.abandon_lease(lease)
    assert committed_record.state == "done"
    assert storage.log.find_run(lease.record.id) == committed_record
    record_finished_run(storage)
    assert storage.log.find_run(lease.record.id) == committed_record
    assert storage.log.read_totals().outcomes == {"done": 2}
