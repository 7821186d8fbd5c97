"""Tests of setup and misconfiguration. Each error has a code and a hint, and leaks no password."""

import json
import re
import runpy
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.arangodb.transport import Request, Transport
from tests.support.arangodb import (
    assert_sample_result,
    get_bind_vars,
    list_vertex_writes,
    list_write_requests,
    open_job_storage,
    run_job,
    serve_sample_graph,
    set_environment,
)
from tests.support.cli import run_cli
from tests.support.common import VERTEX_COLLECTIONS
from tests.support.fake_arangodb import FakeArangoDB, User, faults
from tests.support.fake_arangodb.server import ROOT_PASSWORD, TOKEN_TTL_SECONDS

JOB_COLLECTIONS = [f"analytics_{suffix}" for suffix in ("state", "runs", "communities", "stages")]
SCRIPT_DIRECTORY = Path(__file__).parents[3] / "cmd"
WRONG_PASSWORD = "hunter2"


def assert_run_fails(expected_code, *expected_values):
    """Assert that `run` fails with `expected_code` and a message with all `expected_values`.

    The output must contain no password and no traceback, and no other back end may be tried.
    """
    process = run_cli("run")
    assert process.returncode == (2 if expected_code == ErrorCode.INVALID_SETTING else 1)
    output = process.stdout + process.stderr
    for forbidden in ("Traceback", "sésame", WRONG_PASSWORD, "back end unavailable"):
        assert forbidden not in output
    error_line = process.stderr.strip().splitlines()[-1]
    assert error_line.endswith(f"[{expected_code}]")
    for value in expected_values:
        assert value in error_line


def run_init_as_root(monkeypatch):
    with monkeypatch.context() as root_environment:
        root_environment.setenv("ARANGODB_USER", "root")
        assert run_cli("init").returncode == 0


@pytest.fixture
def job_user(server, monkeypatch):
    """The job's user, with the minimum permissions that the guide lists."""
    access_levels = dict.fromkeys([*VERTEX_COLLECTIONS, *JOB_COLLECTIONS], "rw") | {
        "MemoryEdges": "ro"
    }
    server.users["job"] = User(ROOT_PASSWORD, "ro", access_levels)
    monkeypatch.setenv("ARANGODB_USER", "job")
    return server.users["job"]


@pytest.mark.parametrize(
    ("variable", "value", "expected_code", "expected_value"),
    [
        ("ARANGODB_PASSWORD", WRONG_PASSWORD, "authentication_failed", "ARANGODB_PASSWORD"),
        ("ARANGODB_DATABASE", "other db?", "graph_not_found", "ARANGODB_DATABASE"),
        (
            "ARANGODB_URL",
            f"http://root:{WRONG_PASSWORD}@127.0.0.1:1",
            "invalid_setting",
            "ARANGODB_PASSWORD",
        ),
        ("ARANGODB_URL", "tcp://127.0.0.1:1", "invalid_setting", "http://HOST:PORT"),
        ("ARANGODB_URL", "127.0.0.1:1", "invalid_setting", "http://HOST:PORT"),
        (
            "ARANGODB_URL",
            "http://127.0.0.1:1/_db/athena_ltm",
            "invalid_setting",
            "ARANGODB_DATABASE",
        ),
        ("ARANGODB_PASSWORD_FILE", "/no/such/file", "invalid_setting", "ARANGODB_PASSWORD_FILE"),
        ("ARANGODB_CA_FILE", "/no/such/file", "invalid_setting", "ARANGODB_CA_FILE"),
        ("ATHENA_ANALYTICS_BRIDGE_PASS", "both", "invalid_setting", "ATHENA_ANALYTICS_BRIDGE_PASS"),
        (
            "ATHENA_ANALYTICS_VERTEX_COLLECTIONS",
            "Tools,Gad/gets",
            "graph_not_found",
            "collection Gad/gets",
        ),
        ("ATHENA_ANALYTICS_EDGE_COLLECTIONS", "Tools", "invalid_input", "Tools"),
        ("ATHENA_ANALYTICS_NAMED_GRAPH", "memory", "graph_not_found", "graph memory"),
    ],
)
def test_invalid_setting_fails_run_without_writes(
    server, monkeypatch, variable, value, expected_code, expected_value
):
    monkeypatch.setenv(variable, value)
    assert_run_fails(expected_code, expected_value)
    assert list_write_requests(server) == []


def test_unreachable_server_error_names_host(server):
    server.stop_serving()
    assert_run_fails(ErrorCode.CONNECTION_FAILED, server.url)


def test_connection_error_ignores_exception_that_caller_is_handling(server):
    server.stop_serving()
    transport = Transport(ArangoSettings.from_environment(), server.url, ())
    try:
        raise ssl.SSLError("unrelated")
    except ssl.SSLError:
        with pytest.raises(ArangoError, match="refused"):
            transport.send_request(Request("get", "/_api/version"), 5)


def test_server_crash_during_run_error_names_host(server, monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_RETRY_SECONDS", "0")
    server.inject_fault(faults.call_before_request(server.stop_serving), faults.is_vertex_write)
    assert_run_fails(ErrorCode.CONNECTION_FAILED, server.url)


def test_non_arangodb_server_is_reported_as_invalid_response(server):
    server.inject_fault(lambda *_: (404, b"<html>Not Found</html>"))
    assert_run_fails(ErrorCode.CONNECTION_FAILED, server.url, "invalid response")


def test_run_fails_over_from_unresponsive_coordinator(server, monkeypatch):
    with FakeArangoDB() as unresponsive_server:
        unresponsive_server.inject_fault(faults.drop_request, times=1000)
        monkeypatch.setenv("ARANGODB_URL", f"{unresponsive_server.url}/, {server.url}")
        assert run_job().error is None
    assert_sample_result(server)


def test_run_fails_over_when_coordinator_crashes_during_scan(server, monkeypatch):
    with FakeArangoDB(is_cluster=True) as first_server:
        first_server.database = server.database
        first_server.inject_fault(
            faults.call_before_request(first_server.stop_serving), faults.is_cursor_fetch, skip=8
        )
        monkeypatch.setenv("ARANGODB_URL", f"{first_server.url},{server.url}")
        assert run_job().error is None
    assert list_vertex_writes(first_server) == []
    assert_sample_result(server)


def test_password_file_allows_trailing_newline_and_rotation(server, monkeypatch, tmp_path):
    password_path = tmp_path / "password"
    password_path.write_bytes(f"{ROOT_PASSWORD}\r\n".encode())
    monkeypatch.delenv("ARANGODB_PASSWORD")
    monkeypatch.setenv("ARANGODB_PASSWORD_FILE", str(password_path))
    log = open_job_storage().log
    assert log.list_runs(1) == []
    server.users["root"].password = "rotated"
    password_path.write_text("rotated")
    assert log.list_runs(1) == []


def test_token_overrides_password_and_is_not_read_from_environment(server, monkeypatch):
    credentials = {"username": "root", "password": ROOT_PASSWORD}
    token = Client(ArangoSettings()).send_with_retries(
        "log in", "post", "/_open/auth", credentials
    )["jwt"]
    monkeypatch.setenv("ARANGODB_TOKEN", token)
    assert ArangoSettings().token is None
    client = Client(ArangoSettings(token=token, password=WRONG_PASSWORD))
    assert (
        client.send_with_retries("read the version", "get", "/_api/version")["server"] == "arango"
    )
    server.clock_offset += TOKEN_TTL_SECONDS + 1
    with pytest.raises(ArangoError, match="token") as raised:
        client.send_with_retries("read the version", "get", "/_api/version")
    assert raised.value.code == ErrorCode.AUTHENTICATION_FAILED


def test_tls_certificate_is_verified_only_against_ca_file_setting(tmp_path, monkeypatch):
    authority = trustme.CA()
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(ssl_context)
    authority.cert_pem.write_to_path(tmp_path / "issuer.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    (tmp_path / "invalid.pem").write_text("no certificate")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "other.pem"))
    with serve_sample_graph(tmp_path, monkeypatch, ssl_context=ssl_context):
        assert_run_fails(ErrorCode.CONNECTION_FAILED, "ARANGODB_CA_FILE")
        for name in ("other.pem", "invalid.pem"):
            monkeypatch.setenv("ARANGODB_CA_FILE", str(tmp_path / name))
            assert_run_fails(ErrorCode.CONNECTION_FAILED, "ARANGODB_CA_FILE")
        monkeypatch.setenv("ARANGODB_CA_FILE", str(tmp_path / "issuer.pem"))
        assert run_job().error is None


def test_init_is_idempotent(server):
    process = run_cli("init")
    assert process.returncode == 0
    assert re.search("analytics_state.*created", process.stdout)
    assert [index["fields"] for index in server.database["analytics_runs"].indexes] == [["number"]]
    server.requests.clear()
    assert run_cli("init").returncode == 0
    assert list_write_requests(server) == []


def test_init_copies_replication_of_most_replicated_vertex_collection(server):
    replication = {"replicationFactor": 3, "writeConcern": 2}
    server.database["Tools"].properties |= replication
    server.database["Projects"].properties["replicationFactor"] = "satellite"
    assert run_cli("init").returncode == 0
    assert [server.database[name].properties for name in JOB_COLLECTIONS] == [replication] * 4


@pytest.mark.parametrize("port_template", ["{}", "tcp://127.0.0.1:{}"])
def test_settings_fall_back_to_athena_variables(server, monkeypatch, port_template):
    monkeypatch.setenv("ARANGODB_HOST", "127.0.0.1")
    monkeypatch.setenv("ARANGO_ROOT_PASSWORD", WRONG_PASSWORD)
    settings = ArangoSettings.from_environment()
    assert settings.url == server.url
    assert settings.read_password().decode() == ROOT_PASSWORD
    monkeypatch.delenv("ARANGODB_URL")
    monkeypatch.delenv("ARANGODB_PASSWORD")
    assert ArangoSettings.from_environment().url == "http://127.0.0.1:8529"
    monkeypatch.setenv("ARANGODB_PORT", port_template.format(server.url.rpartition(":")[2]))
    monkeypatch.setenv("ARANGO_ROOT_PASSWORD", ROOT_PASSWORD)
    assert run_job().error is None
    assert_sample_result(server)
    monkeypatch.delenv("ARANGODB_HOST")
    assert ArangoSettings.from_environment().url is None


@pytest.mark.parametrize(
    ("host", "port"), [("127.0.0.1", "http"), ("127.0.0.1:1", ""), ("http://127.0.0.1", "1")]
)
def test_invalid_host_or_port_is_rejected(monkeypatch, host, port):
    monkeypatch.setenv("ARANGODB_HOST", host)
    monkeypatch.setenv("ARANGODB_PORT", port)
    with pytest.raises(UsageError, match="ARANGODB_HOST") as raised:
        ArangoSettings.from_environment()
    assert raised.value.code == ErrorCode.INVALID_SETTING


def test_read_only_user_can_store_result_in_state_file(server, tmp_path, monkeypatch):
    server.users["reader"] = User(ROOT_PASSWORD, "ro", {"*": "ro"})
    monkeypatch.setenv("ARANGODB_USER", "reader")
    state_flags = ("--state", tmp_path / "trial.db")
    assert run_cli("run", *state_flags, "--stage", "degree").returncode == 0
    assert run_cli("run", *state_flags).returncode == 0
    assert run_cli("verify", "--strict", *state_flags).returncode == 0
    for query, expected_count in (("communities", 8), ("bridges", 16), ("find t0v2", 1)):
        process = run_cli(*query.split(), *state_flags, "--json", "--limit", 20)
        assert process.returncode == 0
        assert len(json.loads(process.stdout)["items"]) == expected_count
    assert list_write_requests(server) == []
    assert not any("analytics" in name for name in server.database.collections)


def test_load_demo_script_writes_only_to_empty_database(monkeypatch):
    load_demo = runpy.run_path(SCRIPT_DIRECTORY / "load_demo.py")["main"]
    with FakeArangoDB() as server:
        set_environment(monkeypatch, server.env)
        load_demo()
        assert run_job().community_count > 1
        assert run_cli("verify", "--strict").returncode == 0
        server.requests.clear()
        with pytest.raises(SystemExit, match="MemoryEdges"):
            load_demo()
        assert list_write_requests(server) == []


def test_minimum_permissions_suffice_only_after_init(server, job_user, monkeypatch):
    assert_run_fails(ErrorCode.PERMISSION_DENIED, "athena-analytics init")
    run_init_as_root(monkeypatch)
    assert run_job(stages="degree").error is None
    assert_sample_result(server)


def test_missing_write_access_is_detected_before_any_vertex_write(server, job_user):
    job_user.database = "rw"
    job_user.collections = {"*": "rw", "Projects": "ro"}
    assert_run_fails(ErrorCode.PERMISSION_DENIED, "Projects")
    assert list_vertex_writes(server) == []


@pytest.mark.parametrize("collection", ["analytics_state", "analytics_communities", "Tools"])
@pytest.mark.parametrize("is_revoked_during_run", [False, True])
def test_missing_write_access_is_reported_without_retries(
    server, job_user, monkeypatch, collection, is_revoked_during_run
):
    run_init_as_root(monkeypatch)
    rejected_requests = []

    def revoke_access_and_execute(server, request):
        if not is_revoked_during_run or faults.is_vertex_write(request):
            job_user.collections[collection] = "ro"
        status, body = server.execute_request(request)
        if status == 403:
            rejected_requests.append(request)
        return status, body

    monkeypatch.setattr("athena_analytics.pipeline.active_run.HEARTBEAT_SECONDS", 600)
    server.inject_fault(revoke_access_and_execute, times=float("inf"))
    assert_run_fails(ErrorCode.PERMISSION_DENIED, collection, "read-only")
    assert len(rejected_requests) <= 2  # The write itself, and that of the failed run's record.


def test_run_succeeds_when_server_hides_access_levels(server):
    server.inject_fault(
        faults.return_error(403, 403), lambda request: request.path.startswith("/_api/user")
    )
    assert run_job().error is None


def test_preflight_detects_rejected_query_before_any_vertex_write(server):
    def is_bridge_query_explain(request):
        return request.path == "/_api/explain" and "within" in get_bind_vars(request)

    server.inject_fault(faults.return_error(400, 1501, "syntax error"), is_bridge_query_explain)
    assert_run_fails(ErrorCode.SERVER_ERROR, "1501", "bridges")
    assert list_vertex_writes(server) == []


@pytest.mark.parametrize(
    ("patch", "expected_code"),
    [({"format": 5}, ErrorCode.UNSUPPORTED_STATE), ({"run": "{"}, ErrorCode.CORRUPT_DATA)],
)
def test_newer_or_corrupt_state_is_rejected_without_writes(server, patch, expected_code):
    run_job()
    server.database["analytics_state"].update({"_key": "state", **patch})
    server.requests.clear()
    assert_run_fails(expected_code, "analytics_state")
    assert list_write_requests(server) == []


def test_verify_script_reports_mismatched_bridge_score(server):
    run_job()
    server.database["Tools"].update({"_key": "t0v2", "is_bridge": True, "bridge_score": 9})
    arguments = [sys.executable, SCRIPT_DIRECTORY / "verify_analytics.py", "--strict"]
    process = subprocess.run(arguments, capture_output=True, text=True)
    assert process.returncode == 1
    assert re.search(r"Tools/t0v2.*bridge_score\D*9", process.stdout)


def test_reading_run_records_imports_neither_numba_nor_arrow(server):
    run_job()
    script = """
import sys
from athena_analytics.settings.job import JobSettings
from athena_analytics.pipeline.wiring import open_storage
assert open_storage(JobSettings()).log.list_runs(1)
assert not {"numba", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
