"""The `trigger` command and its client. The CronJob sees only the command's exit status."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import SecretStr

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.interfaces.http.client import ServiceClient
from athena_analytics.stores.run_record import RunRecord
from tests.support.cli import run_cli
from tests.support.common import open_state_storage
from tests.support.service import (
    API_PREFIX,
    INSUFFICIENT_MEMORY_LIMIT,
    TEST_API_KEY,
    TIMEOUT_SECONDS,
    BackgroundCommand,
)


def start_waiting_trigger(service):
    return BackgroundCommand("trigger", "--url", service.url, "--wait")


def acquire_lease(directory, **record_fields):
    """Return the lease of the state file in `directory`, as a run from the CLI would hold it."""
    return open_state_storage(directory / "state.db").log.acquire_lease(RunRecord(**record_fields))


def test_trigger_wait_on_failed_run_exits_1_with_its_error(file_services):
    service = file_services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)
    result = run_cli("trigger", "--url", service.url, "--wait")
    assert result.returncode == 1
    error_line = result.stderr.splitlines()[-1]
    assert error_line.endswith("[out_of_memory]")
    assert "25 MB" in error_line


def test_trigger_without_wait_prints_run_id_or_exits_3(file_services, tmp_path):
    service = file_services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)
    lease = acquire_lease(tmp_path)
    result = run_cli("trigger", "--url", service.url)
    assert result.returncode == 3
    assert result.stderr.rstrip().endswith("[lease_held]")
    assert lease.record.id in result.stderr

    lease.finish_run(lease.record.to_finished("done"))
    result = run_cli("trigger", "--url", f"{service.url}{API_PREFIX}/trigger")
    assert result.returncode == 0
    assert service.get(f"/runs/{result.stdout.strip()}").ok


def test_trigger_wait_follows_active_run_across_service_restart(file_services, tmp_path):
    service = file_services.start_thread()
    lease = acquire_lease(tmp_path)
    with start_waiting_trigger(service) as trigger:
        trigger.wait_for_event("run loading", run_id=lease.record.id)
        service.stop()
        trigger.wait_for_event("waiting for the service")
        restarted_service = file_services.start_thread(port=service.port)
        for state in ("running", "storing"):
            lease.send_heartbeat(lease.record.model_copy(update={"state": state}))
            trigger.wait_for_event(f"run {state}")
        lease.finish_run(lease.record.to_finished("done"))
        assert trigger.process.wait(TIMEOUT_SECONDS) == 0
    assert len(restarted_service.list_runs()) == 1


def test_trigger_wait_triggers_again_after_active_dry_run(file_services, tmp_path):
    service = file_services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)
    lease = acquire_lease(tmp_path, dry_run=True)
    with start_waiting_trigger(service) as trigger:
        trigger.wait_for_event("following the active run")
        lease.finish_run(lease.record.to_finished("done"))
        assert trigger.process.wait(TIMEOUT_SECONDS) == 1
    assert [record["dry_run"] for record in service.list_runs()] == [False, True]


def test_client_with_lost_trigger_response_starts_no_second_run(file_services):
    service = file_services.start_thread(memory_limit=INSUFFICIENT_MEMORY_LIMIT)

    class LossyProxyHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            service.run_job()  # The run finishes, and the client receives no response.

        def do_GET(self):
            response = service.get(self.path.removeprefix(API_PREFIX))
            self.send_response(response.status_code)
            self.end_headers()
            self.wfile.write(response.content)

    with HTTPServer(("127.0.0.1", 0), LossyProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        client = ServiceClient(f"http://127.0.0.1:{proxy.server_port}", None, 60)
        final_record = client.run_until_finished()
        proxy.shutdown()

    assert [record["id"] for record in service.list_runs()] == [final_record.id]


def test_client_with_invalid_api_key_does_not_retry(file_services):
    url = file_services.start_thread().url
    client = ServiceClient(url, SecretStr("wrong"), retry_timeout_seconds=1e9)
    with pytest.raises(AnalyticsError, match="ATHENA_ANALYTICS_API_KEY") as raised:
        client.run_until_finished()
    assert raised.value.code == ErrorCode.AUTHENTICATION_FAILED


def test_client_error_has_code_from_service(file_services):
    url = file_services.start_thread(stages=["pagernk"]).url
    with pytest.raises(AnalyticsError, match="pagernk") as raised:
        ServiceClient(url, SecretStr(TEST_API_KEY), retry_timeout_seconds=0).trigger_run()
    assert raised.value.code == ErrorCode.UNKNOWN_STAGE


def test_client_raises_connection_failed_after_retry_timeout():
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        with pytest.raises(AnalyticsError) as raised:
            ServiceClient(url, None, retry_timeout_seconds=0.1).run_until_finished()
    assert raised.value.code == ErrorCode.CONNECTION_FAILED
    assert url in str(raised.value)


@pytest.mark.parametrize(
    "url", ["", "localhost:8080", "http://", "http://localhost:x", "http://me:sesame@localhost"]
)
def test_client_rejects_invalid_url_without_quoting_it(url):
    with pytest.raises(UsageError, match="--url") as raised:
        ServiceClient(url, None, retry_timeout_seconds=0)
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT
    assert "sesame" not in str(raised.value)
