"""Server start-up and access control."""

import errno
import os
import socket

import pytest
import requests

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.interfaces.web.application import create_base_app
from athena_analytics.interfaces.web.credentials import AuthenticationError
from athena_analytics.interfaces.web.serving import open_listener
from athena_analytics.settings.service import ServiceSettings
from tests.support.cli import run_cli
from tests.support.service import API_PREFIX, TIMEOUT_SECONDS, assert_error_response


def create_test_client(authenticate=None):
    """Return a client of an application whose `/action` succeeds and whose `/crash` raises."""
    app = create_base_app(
        authenticate, 100, lambda status, message, code: {"error": message, "code": code}
    )
    app.post("/action")(lambda: "done")

    @app.get("/crash")
    def raise_unexpected_error():
        raise RuntimeError("internal detail")

    return app.test_client()


@pytest.mark.parametrize(
    ("host", "origin", "expected_status"),
    [
        ("127.0.0.1:8080", None, 200),
        ("localhost:8080", "http://localhost:8080", 200),
        ("LOCALHOST", None, 200),
        ("[::1]:8080", "http://[::1]:8080", 200),
        ("rebound.example:8080", "http://rebound.example:8080", 403),
        ("127.0.0.1.example:8080", None, 403),
        ("[", None, 403),
        ("127.0.0.1:8080", "https://other.example", 403),
        ("127.0.0.1:8080", "http://127.0.0.1:3000", 403),
        ("127.0.0.1:8080", "null", 403),
    ],
)
def test_server_without_api_key_rejects_cross_site_requests(host, origin, expected_status):
    headers = {"Host": host}
    if origin:
        headers["Origin"] = origin
    assert create_test_client().post("/action", headers=headers).status_code == expected_status


def test_route_not_marked_public_requires_api_key():
    def reject_request():
        raise AuthenticationError("No key.")

    response = create_test_client(reject_request).post("/action")
    assert (response.status_code, response.json["code"]) == (401, ErrorCode.AUTHENTICATION_FAILED)


def test_unexpected_exception_returns_500_without_details():
    response = create_test_client().get("/crash")
    assert (response.status_code, response.json["code"]) == (500, ErrorCode.INTERNAL_ERROR)
    assert "internal detail" not in response.json["error"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_open_listener_without_api_key_rejects_non_loopback_host(host):
    with pytest.raises(UsageError, match="ATHENA_ANALYTICS_API_KEY") as raised:
        open_listener(host, 0, has_api_key=False)
    assert raised.value.code == ErrorCode.INVALID_SETTING


def test_accepted_connections_do_not_delay_small_writes():
    with (
        open_listener("127.0.0.1", 0, has_api_key=False) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_open_listener_on_bound_port_raises_io_error():
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        port = bound_socket.getsockname()[1]
        with pytest.raises(AnalyticsError, match=str(port)) as raised:
            open_listener("127.0.0.1", port, has_api_key=False)
    assert raised.value.code == ErrorCode.IO_ERROR
    assert str(raised.value).endswith(f"{os.strerror(errno.EADDRINUSE)}.")


def test_blank_api_key_is_treated_as_unset():
    assert ServiceSettings.from_environment(api_key=" \n").api_key is None


def test_multiline_api_key_is_rejected_without_being_quoted():
    with pytest.raises(UsageError, match="ASCII") as raised:
        ServiceSettings.from_environment(api_key="first\nsecond")
    assert raised.value.code == ErrorCode.INVALID_SETTING
    assert "second" not in str(raised.value)


def test_serve_with_unknown_stage_fails_at_start_up(tmp_path, monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_STAGES", "pagernk")
    result = run_cli("serve", "--state", tmp_path / "state.db", "--port", 0)
    assert result.returncode == 2
    assert result.stderr.rstrip().endswith("[unknown_stage]")
    assert "pagerank" in result.stderr


def test_service_without_api_key_accepts_loopback_requests(file_services):
    assert file_services.start_process(api_key=None).list_runs() == []


def test_read_key_allows_only_read_requests(file_services):
    service = file_services.start_process(env={"ATHENA_ANALYTICS_READ_KEY": "only-reads\n"})
    run_id = service.run_job()["id"]

    def send_request(method, path, key="only-reads", **options):
        headers = {"Authorization": f"Bearer {key}"}
        url = service.url + API_PREFIX + path
        return requests.request(method, url, headers=headers, timeout=TIMEOUT_SECONDS, **options)

    assert send_request("GET", "/recall?text=anything").status_code == 200
    assert send_request("GET", f"/runs/{run_id}").status_code == 200
    assert send_request("POST", "/entities", json={"ids": ["Concepts/a0"]}).status_code == 200
    for path in ("/trigger", f"/runs/{run_id}/cancel"):
        assert_error_response(send_request("POST", path), 403, ErrorCode.PERMISSION_DENIED)
    response = send_request("GET", "/runs", key="another")
    assert_error_response(response, 401, ErrorCode.AUTHENTICATION_FAILED)
    assert [record["id"] for record in service.list_runs()] == [run_id]
    assert "only-reads" not in service.read_log()


@pytest.mark.parametrize("api_key", ["", "one-key"])
def test_read_key_without_distinct_api_key_is_rejected_without_being_quoted(api_key):
    with pytest.raises(UsageError, match="ATHENA_ANALYTICS_API_KEY") as raised:
        ServiceSettings.from_environment(api_key=api_key, read_key="one-key")
    assert raised.value.code == ErrorCode.INVALID_SETTING
    assert "one-key" not in str(raised.value)
