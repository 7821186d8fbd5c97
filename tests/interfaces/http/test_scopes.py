"""The admin service and the `trigger` command on a graph with several scopes."""

import re

import pytest
import requests

from athena_analytics.errors import ErrorCode
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.stores.run_record import RunRecord
from tests.support.cli import run_cli_subprocess
from tests.support.four_scopes import (
    ANN,
    BOB,
    GLOBEX_ANN,
    SCOPES,
    UNOWNED,
    find_scopes,
    get_counts,
    get_filter,
    get_flags,
    get_owner,
    get_vertex_id,
    make_documents,
    make_invalid_documents,
)
from tests.support.report_harness import STORES, ReportHarness, open_report_harness
from tests.support.service import (
    API_PREFIX,
    TEST_API_KEY,
    TIMEOUT_SECONDS,
    BackgroundCommand,
    ServiceProcess,
    assert_error_response,
)

READ_KEY = "a-read-key-for-tests"
CLIENT_ENV = {"ATHENA_ANALYTICS_API_KEY": TEST_API_KEY}
SINGLE_SCOPE_QUERIES = [query for query in QUERIES if query.name not in ("scopes", "overview")]


def start_service(harness):
    return ServiceProcess(*harness.flags, env=harness.env | {"ATHENA_ANALYTICS_READ_KEY": READ_KEY})


@pytest.fixture(params=STORES)
def harness(request, tmp_path):
    """A store of each kind with a result for four scopes."""
    with open_report_harness(tmp_path, request.param) as harness:
        harness.run(*make_documents())
        yield harness


@pytest.fixture
def service(harness):
    with start_service(harness) as service:
        yield service


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    """A service for the tests that do not change the stored result."""
    harness = ReportHarness(tmp_path_factory.mktemp("scopes"))
    harness.run(*make_documents(), stages=["degree"])
    with start_service(harness) as service:
        yield service


def fetch_scopes(service):
    """Return the items of `/scopes`, keyed by (tenant, user)."""
    return {(item["tenant"], item["user"]): item for item in service.get("/scopes").json()["items"]}


def list_grown_scopes(service):
    """Return the scopes whose stored result has more vertices than their initial graph."""
    return [
        scope
        for scope, item in fetch_scopes(service).items()
        if item["vertex_count"] > get_counts(scope)["vertex_count"]
    ]


def test_scope_list_supports_pagination_and_filtering(shared_service):
    page = shared_service.get("/scopes?limit=2&offset=1").json()
    assert page["next_offset"] == 3
    for item, scope in zip(page["items"], (ANN, BOB), strict=True):
        expected = get_owner(scope) | get_counts(scope) | {"state": "done"}
        assert expected.items() <= item.items()
    assert len(shared_service.get("/scopes?user=ann").json()["items"]) == 2


@pytest.mark.parametrize("query", SINGLE_SCOPE_QUERIES, ids=lambda query: query.name)
def test_lookup_requires_filter_that_identifies_one_scope(shared_service, query):
    vertex_id = get_vertex_id(ANN)
    entity = shared_service.get(f"/entities/{vertex_id}", params=get_filter(ANN)).json()
    values = dict.fromkeys(["id", "entity_id", "source", "target"], vertex_id)
    values |= {
        "ids": [vertex_id],
        "community_id": entity["community_id"],
        "text": "left0",
        "stage": "degree",
    }
    required_arguments = {
        parameter.name: values[parameter.name]
        for parameter in query.parameters
        if parameter.is_argument and f"<{parameter.name}>" not in query.route
    }
    path = re.sub(r"<(\w+)>", lambda match: str(values[match[1]]), query.route)

    def send_query(**scope_filter):
        if query.http_method == "POST":
            return shared_service.post(path, json=required_arguments | scope_filter)
        return shared_service.get(path, params=required_arguments | scope_filter)

    message = assert_error_response(send_query(), 400, ErrorCode.AMBIGUOUS_SCOPE)
    assert '"tenant"' in message
    assert '"user"' in message
    message = assert_error_response(send_query(tenant="acme"), 400, ErrorCode.AMBIGUOUS_SCOPE)
    assert '"tenant"' not in message
    assert '"user"' in message
    message = assert_error_response(send_query(tenant="initech"), 404, ErrorCode.NOT_FOUND)
    assert "initech" in message
    response = send_query(**get_filter(ANN))
    assert response.status_code == 200
    assert find_scopes(response.text) <= {ANN}


def test_overview_describes_whole_result_or_one_scope(shared_service):
    response = shared_service.get("/overview")
    assert response.json()["result"]["scope_count"] == 4
    assert find_scopes(response.text) == set()
    for scope in (BOB, UNOWNED):
        overview = shared_service.get("/overview", params=get_filter(scope)).json()
        assert get_counts(scope).items() <= overview["result"].items()
        assert overview["stages"] == ["degree"]


@pytest.mark.parametrize("path", ["/forget", "/trigger"])
def test_rejected_request_starts_no_run(shared_service, path):
    for key, status, code in [
        (READ_KEY, 403, ErrorCode.PERMISSION_DENIED),
        ("wrong", 401, ErrorCode.AUTHENTICATION_FAILED),
    ]:
        response = requests.post(
            shared_service.url + API_PREFIX + path,
            json={"tenant": "acme"},
            headers={"X-API-Key": key},
            timeout=TIMEOUT_SECONDS,
        )
        assert_error_response(response, status, code)
    for body in ({"tenant": 7}, {"tenant": ["acme"]}, {"tenant_id": "acme"}):
        assert_error_response(shared_service.post(path, json=body), 400, ErrorCode.INVALID_ARGUMENT)
    response = shared_service.post(f"{path}?tenant=acme")
    assert_error_response(response, 400, ErrorCode.INVALID_ARGUMENT)
    assert len(shared_service.list_runs()) == 1


def test_forget_without_owner_names_required_fields(shared_service):
    response = shared_service.post("/forget", json={"tenant": None})
    message = assert_error_response(response, 400, ErrorCode.INVALID_ARGUMENT)
    assert '"tenant"' in message
    assert '"user"' in message


def test_forget_removes_scope_immediately_without_loading_numba(harness, service):
    assert service.get("/bridges", params=get_filter(ANN)).ok  # This caches the partition.
    lease = harness.storage.log.acquire_lease(RunRecord())
    conflict_response = service.post("/forget", json=get_owner(ANN))
    lease.finish_run(lease.record.to_finished("canceled"))
    lease.close()
    assert_error_response(conflict_response, 409, ErrorCode.LEASE_HELD)
    assert conflict_response.json()["run_id"] == lease.record.id
    assert list(fetch_scopes(service)) == SCOPES

    response = service.post("/forget", json=get_owner(ANN))
    assert response.json() == {"items": [get_owner(ANN) | get_counts(ANN)]}
    assert_error_response(service.get("/bridges", params=get_filter(ANN)), 404, ErrorCode.NOT_FOUND)
    assert list(fetch_scopes(service)) == [UNOWNED, BOB, GLOBEX_ANN]
    assert service.post("/forget", json=get_owner(ANN)).json() == {"items": []}
    assert service.list_runs()[0]["operation"] == "forget"
    assert service.scrape_metrics()["scopes"] == 3
    # On ArangoDB, DuckDB parses the keys of the topic and stage documents to remove.
    library_pattern = "numba|llvmlite" if harness.fake_server else "numba|llvmlite|duckdb"
    assert [path for path in service.list_mapped_files() if re.search(library_pattern, path)] == []


def test_trigger_body_with_owner_restricts_run_to_matching_scopes(harness, service):
    last_success = service.scrape_metrics()["last_success_timestamp_seconds"]
    harness.write_graph(*make_documents(grown=SCOPES))
    record = service.run_job(tenant="acme", user="bob")
    assert (record["state"], record["operation"]) == ("done", "refresh")
    assert (record["scope_count"], record["changed_scope_count"]) == (4, 1)
    assert list_grown_scopes(service) == [BOB]
    assert service.scrape_metrics()["last_success_timestamp_seconds"] == last_success

    assert service.run_job()["changed_scope_count"] == 3  # The filter applies to one request only.


@pytest.mark.parametrize("harness", ["files"], indirect=True)
def test_trigger_command_sends_scope_flags_with_and_without_wait(harness, service):
    harness.write_graph(*make_documents(grown=SCOPES))
    arguments = ("trigger", "--url", service.url)
    run_id = run_cli_subprocess(*arguments, *get_flags(UNOWNED), env=CLIENT_ENV).stdout.strip()
    assert service.wait_for_run(run_id)["state"] == "done"
    assert list_grown_scopes(service) == [UNOWNED]
    result = run_cli_subprocess(*arguments, "--tenant", "acme", "--wait", env=CLIENT_ENV)
    assert result.returncode == 0
    assert "4, 2 changed" in result.stdout
    assert list_grown_scopes(service) == [UNOWNED, ANN, BOB]


@pytest.mark.parametrize("harness", ["files"], indirect=True)
@pytest.mark.parametrize(
    ("active_operation", "flags", "expected_scopes"),
    [("run", get_flags(BOB), [BOB]), ("refresh", [], SCOPES), ("forget", [], SCOPES)],
)
def test_trigger_command_triggers_again_after_different_active_operation(
    harness, service, active_operation, flags, expected_scopes
):
    harness.write_graph(*make_documents(grown=SCOPES))
    lease = harness.storage.log.acquire_lease(RunRecord(operation=active_operation))
    arguments = ("trigger", "--url", service.url, "--wait", *flags)
    with BackgroundCommand(*arguments, env=CLIENT_ENV) as trigger:
        trigger.wait_for_event("following the active run")
        lease.finish_run(lease.record.to_finished("done"))
        assert trigger.process.wait(300) == 0
    assert list_grown_scopes(service) == expected_scopes


def test_metrics_count_scopes_without_naming_them(harness, service):
    def read_scope_gauges():
        metrics = service.scrape_metrics()
        return [metrics[name] for name in ("scopes", "changed_scopes", "failed_scopes")]

    assert read_scope_gauges() == [4, 4, 0]
    harness.write_graph(*make_invalid_documents(BOB, grown=SCOPES))
    assert service.run_job()["state"] == "failed"
    assert read_scope_gauges() == [4, 3, 1]
    metrics_text = service.get_unauthenticated("/metrics").text
    assert not re.search(r"\b(acme|globex|ann|bob)\b", metrics_text)
    assert find_scopes(metrics_text + service.read_log()) == set()
