"""However a worker or the service exits, the record has the cause and the lease is released."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier, Event

import numpy as np
import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.http.worker import supervisor
from athena_analytics.interfaces.http.worker.process import GRACE_SECONDS
from athena_analytics.interfaces.http.worker.supervisor import Supervisor, compute_memory_budget
from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.runtime import resource_limits
from athena_analytics.scopes import ALL_SCOPES, Partitioning
from athena_analytics.settings.job import JobSettings
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.stores.run_record import RunRecord
from tests.support.common import open_state_storage, wait_until
from tests.support.fake_arangodb import faults
from tests.support.service import (
    INSUFFICIENT_MEMORY_LIMIT,
    assert_error_response,
    is_terminated,
    write_two_cliques,
)

PAGE_BYTES = 4096


@pytest.fixture
def short_grace_period(monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0.1)


def test_concurrent_triggers_on_two_replicas_start_one_run(full_run_services):
    replicas = [full_run_services.start_thread(), full_run_services.start_thread()]
    client_count = 8
    barrier = Barrier(client_count)

    def send_trigger(client_index):
        barrier.wait()
        return replicas[client_index % 2].post("/trigger", json={"stages": ["degree"]})

    with ThreadPoolExecutor(client_count) as executor:
        responses = list(executor.map(send_trigger, range(client_count)))

    assert sorted(response.status_code for response in responses) == [200] + [409] * 7
    (run_id,) = {response.json()["run_id"] for response in responses}
    record = replicas[0].wait_for_run(run_id)
    assert (record["state"], record["community_count"], record["bridge_count"]) == ("done", 2, 2)
    assert record["stages"]["degree"]["state"] == "done"
    assert replicas[1].list_runs() == [record]


def test_worker_killed_by_signal_fails_run_and_service_survives(services):
    service = services.start_thread()
    for signal_number, keyword in ((signal.SIGKILL, "SIGKILL"), (signal.SIGSEGV, "Segmentation")):
        run_id = service.trigger_run()
        service.find_worker(run_id).send_signal(signal_number)
        record = service.wait_for_run(run_id)
        assert (record["state"], record["error_code"]) == ("failed", ErrorCode.INTERRUPTED)
        assert keyword in record["error"]
    assert service.scrape_metrics()["runs_total:failed"] == 2


def test_run_over_memory_limit_fails_with_out_of_memory(services):
    service = services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)
    record = service.run_job()
    assert (record["state"], record["error_code"]) == ("failed", ErrorCode.OUT_OF_MEMORY)
    assert "25 MB" in record["error"]
    assert record["peak_memory"] > 25e6
    assert service.get_unauthenticated("/health").status_code == 200


def test_unchanged_graph_is_skipped_despite_different_memory_budget(file_services):
    first_record = file_services.start_thread(memory_limit="3GB").run_job()
    second_record = file_services.start_thread(memory_limit="2GB").run_job()
    assert first_record["reading"] is None
    assert second_record["reading"] == {"unchanged": True}
    assert (second_record["state"], second_record["community_count"]) == ("done", 2)


def test_worker_killed_after_commit_is_recorded_as_done(tmp_path):
    storage = open_state_storage(tmp_path / "state.db")
    lease = storage.log.acquire_lease(RunRecord(bridge_count=7))
    run = ActiveRun(lease, 600, Event(), None)
    with closing(BlobSpool()) as spool:
        StoredResult.from_store(storage.results, ALL_SCOPES).commit_entries(
            run, spool, Partitioning(), [], 0
        )

    Supervisor(JobSettings(state=storage.log.path, memory_limit=1), storage, lease).run()

    record = storage.log.find_run(lease.record.id)
    assert (record.state, record.bridge_count) == ("done", 7)
    assert storage.log.read_totals().outcomes == {"done": 1}


def test_memory_mapped_file_does_not_reduce_memory_budget(tmp_path, monkeypatch):
    """Queries leave file-backed pages in the web process, which the kernel can reclaim."""
    settings = JobSettings(graph=write_two_cliques(tmp_path / "graph"), state=tmp_path / "state.db")
    file_bytes = 1 << 30
    with (tmp_path / "copy").open("wb") as file:
        file.truncate(file_bytes)
    container_bytes = resource_limits.get_resident_memory() / 0.9 + file_bytes
    monkeypatch.setattr(resource_limits, "get_memory_limit", lambda: container_bytes)
    mapping = np.memmap(tmp_path / "copy", mode="r")
    assert not mapping[::PAGE_BYTES].any()  # This makes every page resident.

    storage = open_state_storage(settings.state)
    lease = storage.log.acquire_lease(RunRecord())
    Supervisor(settings, storage, lease).run()

    record = storage.log.find_run(lease.record.id)
    assert (record.state, record.backend) == ("done", "local")


@pytest.mark.parametrize(("requested_bytes", "expected"), [(1000, 800), (300, 300)])
def test_memory_budget_reserves_memory_for_service(requested_bytes, expected):
    actual = compute_memory_budget(requested_bytes, container_bytes=1000, service_bytes=100)
    assert actual == expected


@pytest.mark.usefixtures("short_grace_period")
def test_unresponsive_worker_is_killed_after_deadline(file_services):
    service = file_services.start_thread(deadline=0.5)
    run_id, worker = service.start_suspended_run()
    record = service.wait_for_run(run_id)
    assert (record["state"], record["error_code"]) == ("failed", ErrorCode.TIMEOUT)
    assert "0.5" in record["error"]
    wait_until(lambda: is_terminated(worker))


def test_cancel_from_another_replica_stops_run_and_keeps_stored_result(full_run_services):
    service = full_run_services.start_thread()
    replica = full_run_services.start_thread()
    assert service.run_job()["written"] == 8
    run_id = service.start_endless_run()

    assert replica.post(f"/runs/{run_id}/cancel").status_code == 200

    record = service.wait_for_run(run_id)
    assert (record["state"], record["error_code"]) == ("canceled", ErrorCode.CANCELED)
    assert_error_response(replica.post(f"/runs/{run_id}/cancel"), 409, ErrorCode.CONFLICT)
    next_record = service.run_job()
    assert (next_record["state"], next_record["written"]) == ("done", 0)


@pytest.mark.usefixtures("short_grace_period")
def test_cancel_kills_unresponsive_worker(services):
    service = services.start_thread()
    run_id, worker = service.start_suspended_run()
    service.post(f"/runs/{run_id}/cancel")
    record = service.wait_for_run(run_id)
    assert (record["state"], record["error_code"]) == ("canceled", ErrorCode.CANCELED)
    wait_until(lambda: is_terminated(worker))


def test_sigterm_fails_active_run_before_service_exits(full_run_services):
    service = full_run_services.start_process()
    run_id = service.start_endless_run()
    worker = service.find_worker(run_id)

    assert service.stop() == 0

    assert is_terminated(worker)
    events = [json.loads(line) for line in service.read_log().splitlines()]  # Every line is JSON.
    run_events = [event for event in events if event["event"].startswith("run ")]
    assert {event.get("run_id") for event in run_events} == {run_id}
    record = full_run_services.read_record(run_id).model_dump()
    assert (record["state"], record["error_code"]) == ("failed", ErrorCode.INTERRUPTED)
    assert record["vertex_count"] == 8
    assert "shut down" in record["error"]


@pytest.mark.slow
def test_shutdown_while_storing_extends_grace_period(arango_services):
    def terminate_service_and_delay_response():
        service.process.terminate()
        time.sleep(GRACE_SECONDS + 1)

    def is_topic_write(request):
        return request.path == "/_api/document/analytics_communities"

    arango_services.fake_arangodb.inject_fault(
        faults.call_before_request(terminate_service_and_delay_response), is_topic_write
    )
    service = arango_services.start_process()
    run_id = service.trigger_run(stages=["degree"])

    assert service.process.wait(600) == 0

    restarted_service = arango_services.start_thread()
    record = restarted_service.fetch_record(run_id)
    assert (record["state"], record["error_code"]) == ("failed", ErrorCode.INTERRUPTED)
    assert record["partly_stored"] is False
    assert "shut down" in record["error"]
    assert "communities" in record["error"].lower()
    assert restarted_service.scrape_metrics()["bridges_found_total"] == 2


def test_worker_exits_when_service_is_killed(file_services):
    service = file_services.start_process()
    run_id = service.start_endless_run()
    worker = service.find_worker(run_id)

    service.stop(signal.SIGKILL)

    wait_until(lambda: is_terminated(worker))
    record = file_services.read_record(run_id).model_dump()
    assert (record["state"], record["error_code"]) == ("failed", ErrorCode.INTERRUPTED)
    assert "service died" in record["error"]


def test_trigger_succeeds_after_service_and_worker_are_killed(full_run_services):
    service = full_run_services.start_process(env={"ATHENA_ANALYTICS_LEASE_SECONDS": "2"})
    run_id, worker = service.start_suspended_run()
    service.stop(signal.SIGKILL)
    worker.kill()

    restarted_service = full_run_services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)

    record = restarted_service.wait_for_run(run_id)
    assert record["error_code"] == ErrorCode.INTERRUPTED
    assert "loading" in record["error"]
    assert restarted_service.trigger_run() != run_id


@pytest.mark.parametrize(
    ("graph_name", "expected_code", "expected_text"),
    [("missing", "file_not_found", "missing"), (None, "invalid_setting", "--graph")],
)
def test_run_without_graph_records_cause(
    file_services, tmp_path, graph_name, expected_code, expected_text
):
    file_services.flags["graph"] = tmp_path / graph_name if graph_name else None
    record = file_services.start_thread().run_job()
    assert (record["state"], record["error_code"]) == ("failed", expected_code)
    assert expected_text in record["error"]
