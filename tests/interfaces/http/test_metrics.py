"""The metrics and the probes reflect the store, and still respond while it is unavailable."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import psutil
import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.http.app import create_app
from athena_analytics.interfaces.http.worker.launcher import Launcher
from athena_analytics.interfaces.web.serving import THREAD_COUNT
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.service import ServiceSettings
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.sqlite.run_log import SqliteRunLog
from tests.support.cli import run_cli
from tests.support.common import open_state_storage, wait_until
from tests.support.fake_arangodb import faults
from tests.support.service import API_PREFIX, INSUFFICIENT_MEMORY_LIMIT, ServiceProcess


def test_metrics_reflect_cli_run_and_not_later_dry_run(full_run_services):
    assert run_cli("run", *full_run_services.cli_arguments).returncode == 0
    service = full_run_services.start_process()
    (record,) = service.list_runs()
    assert service.run_job(dry_run=True)["state"] == "done"

    expected = {
        "store_up": 1,
        "state:idle": 1,
        "runs_total:done": 1,
        "runs_total:dry_run": 1,
        "runs_total:failed": 0,
        "last_run_outcome:done": 1,
        "last_success_timestamp_seconds": datetime.fromisoformat(record["finished_at"]).timestamp(),
        "pregel_duration_seconds_count": 1,
        "pregel_duration_seconds_sum": record["timings"]["communities"],
        "pregel_duration_seconds_bucket:3600.0": 1,
        "bridge_calc_duration_seconds_sum": record["timings"]["bridges"],
        "bridges_found_total": 2,
        "phase_seconds:storing": record["timings"]["storing"],
        "peak_memory_bytes": record["peak_memory"],
        "vertices": 8,
        "edges": 13,
        "communities": 2,
        "modularity": 12 / 13 - 0.5,
        "largest_share": 0.5,
        "moved_vertices": 0,
        "removed_vertices": 0,
        "lone_vertices": 0,
        "written_vertices": 8,
        "fallback": 0,
    }
    metrics = service.scrape_metrics()
    actual = {name: metrics[name] for name in expected}
    assert actual == pytest.approx(expected, rel=1e-12)
    assert (
        "# TYPE memos_analytics_bridges_found_total gauge"
        in service.get_unauthenticated("/metrics").text
    )

    # The web process stays small, even with the indexes' libraries, and loads neither the compiler
    # nor DuckDB.
    assert psutil.Process(service.process.pid).memory_info().rss < 220e6
    mapped_files = service.list_mapped_files()
    assert [path for path in mapped_files if re.search("numba|llvmlite|duckdb", path)] == []


def test_metrics_report_failed_first_run_without_result_gauges(file_services, tmp_path):
    service = file_services.start_thread()
    lease = open_state_storage(tmp_path / "state.db").log.acquire_lease(RunRecord())
    during_run = service.scrape_metrics()
    assert (during_run["state:loading"], during_run["state:idle"]) == (1, 0)

    lease.close()  # This simulates the death of the run's process.

    after_run = service.scrape_metrics()
    assert (after_run["last_run_outcome:failed"], after_run["state:idle"]) == (1, 1)
    assert after_run["last_success_timestamp_seconds"] == 0
    assert "modularity" not in after_run


def test_metrics_keep_last_values_while_database_is_down(arango_services):
    service = arango_services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)
    service.run_job()
    service.scrape_metrics()

    arango_services.fake_arangodb.inject_fault(faults.service_unavailable, times=float("inf"))

    wait_until(lambda: service.get_unauthenticated("/ready").status_code == 503)
    metrics_text = service.get_unauthenticated("/metrics").text
    assert "memos_analytics_store_up 0.0" in metrics_text
    assert 'memos_analytics_last_run_outcome{outcome="failed"} 1.0' in metrics_text
    assert service.get("/runs").status_code == 503
    arango_services.fake_arangodb.clear_faults()
    wait_until(lambda: service.get_unauthenticated("/ready").status_code == 200)


def test_service_with_unresponsive_database_starts_and_answers_probes():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        address = f"127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        with ServiceProcess(env={"ARANGODB_URL": f"http://{address}"}) as service:
            assert service.get_unauthenticated("/health").status_code == 200
            assert "memos_analytics_store_up 0.0" in service.get_unauthenticated("/metrics").text
            response = service.get_unauthenticated("/ready")
            assert response.status_code == 503
            assert address not in response.text


@pytest.mark.parametrize(
    ("graph", "state", "expected_code", "keyword"),
    [
        ("missing", "s.db", "file_not_found", "graph"),
        (".", "missing/s.db", "io_error", "directory"),
    ],
)
def test_readiness_probe_identifies_missing_path(tmp_path, graph, state, expected_code, keyword):
    settings = JobSettings(graph=tmp_path / graph, state=tmp_path / state)
    storage = open_state_storage(settings.state)
    client = create_app(settings, ServiceSettings(), storage, Launcher(storage)).test_client()
    # The first probe may time out on the store before it checks the paths.
    wait_until(lambda: keyword in client.get("/ready").json["error"])
    assert client.get("/ready").json["code"] == expected_code


def test_requests_blocked_on_store_do_not_exhaust_server_threads(tmp_path):
    unblock = threading.Event()
    blocked_run_ids = []

    class BlockingRunLog(SqliteRunLog):
        def find_run(self, run_id):
            blocked_run_ids.append(run_id)
            unblock.wait()

    state_path = tmp_path / "state.db"
    storage = open_state_storage(state_path)._replace(log=BlockingRunLog(state_path, 10))
    app = create_app(JobSettings(), ServiceSettings(), storage, Launcher(storage))
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        futures = [
            executor.submit(app.test_client().get, f"{API_PREFIX}/runs/x")
            for _ in range(THREAD_COUNT)
        ]

        def are_all_blocked_or_rejected():
            return len(blocked_run_ids) + sum(future.done() for future in futures) == THREAD_COUNT

        wait_until(are_all_blocked_or_rejected)
        unblock.set()
    assert len(blocked_run_ids) < THREAD_COUNT
    responses = [future.result() for future in futures]
    outcomes = {(response.status_code, response.json["code"]) for response in responses}
    assert outcomes == {(404, ErrorCode.NOT_FOUND), (503, ErrorCode.BUSY)}
    assert app.test_client().get(f"{API_PREFIX}/runs").status_code == 200
