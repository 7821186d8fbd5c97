"""The admin API's routes over HTTP, on a service that never starts a run."""

import http.client
import json
import re
from contextlib import closing

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.http.app import MAX_BODY_BYTES
from athena_analytics.stores.run_record import RunRecord
from tests.support.common import open_state_storage
from tests.support.service import API_PREFIX, TEST_API_KEY, ServiceProcess, assert_error_response

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A service with five finished runs and an active one, so a valid trigger returns 409."""
    directory = tmp_path_factory.mktemp("api")
    storage = open_state_storage(directory / "state.db")
    for i in range(5):
        lease = storage.log.acquire_lease(RunRecord(id=f"run{i}"))
        lease.finish_run(lease.record.to_finished("done"))
    active_lease = storage.log.acquire_lease(RunRecord(id="run5"))
    # The key has the trailing newline that `echo` writes into a Kubernetes Secret.
    env = {"ATHENA_ANALYTICS_API_KEY": f"{TEST_API_KEY}\n"}
    with ServiceProcess("--graph", directory, "--state", storage.log.path, env=env) as service:
        yield service
    active_lease.close()


@pytest.mark.parametrize(
    "headers",
    [
        {"X-API-Key": TEST_API_KEY},
        {"Authorization": f"Bearer {TEST_API_KEY}"},
        {"Authorization": f"bearer {TEST_API_KEY}", "Host": "analytics.athena.svc"},
    ],
)
def test_api_key_is_accepted_as_header_or_bearer_token(service, headers):
    response = requests.post(f"{service.url}{API_PREFIX}/trigger", headers=headers)
    assert_error_response(response, 409, ErrorCode.LEASE_HELD)
    assert TEST_API_KEY not in service.read_log()


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"X-API-Key": ""},
        {"X-API-Key": TEST_API_KEY[:-1]},
        {"X-API-Key": "clé"},
        {"Authorization": f"Basic {TEST_API_KEY}"},
    ],
)
def test_missing_or_invalid_api_key_returns_401(service, headers):
    response = requests.post(f"{service.url}{API_PREFIX}/trigger", headers=headers)
    assert_error_response(response, 401, ErrorCode.AUTHENTICATION_FAILED)
    assert TEST_API_KEY not in service.read_log()


def test_openapi_security_matches_route_behaviour(service):
    document = service.get_unauthenticated("/openapi.json").json()
    public_paths = set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            response = requests.request(method, service.url + re.sub("{.*?}", "x", path))
            assert (response.status_code == 401) == ("security" not in operation)
            assert str(response.status_code) in operation["responses"]
            if response.ok:
                public_paths.add(path)
    assert public_paths == {"/health", "/ready", "/metrics", "/openapi.json"}


def test_openapi_schemas_match_models(service):
    response = service.get_unauthenticated("/openapi.json")
    schemas = response.json()["components"]["schemas"]
    references = set(re.findall(r'"\$ref": ?"(.*?)"', response.text))
    assert references <= {f"#/components/schemas/{name}" for name in schemas}
    assert schemas["RunRecord"]["properties"].keys() == service.fetch_record("run0").keys()
    assert schemas["TriggerRequest"]["additionalProperties"] is False
    assert "code" in schemas["Problem"]["required"]
    assert schemas["ErrorCode"]["enum"] == list(ErrorCode)


@pytest.mark.parametrize(
    ("body", "expected_code", "expected_text"),
    [
        ("{", "invalid_argument", "JSON"),
        (b"\xff\xfe", "invalid_argument", "JSON"),
        pytest.param("[" * 100_000, "invalid_argument", "JSON", id="deeply_nested"),
        ("[]", "invalid_argument", "object"),
        ("dry_run=true", "invalid_argument", "JSON"),
        ('{"dry_run": "no"}', "invalid_argument", "dry_run"),
        (
            '{"dryrun": true}',
            "invalid_argument",
            "tenant, user, stages, params, dry_run, allow_shrink",
        ),
        ('{"graph": "other"}', "invalid_argument", "'graph'"),
        ('{"state": "other.db"}', "invalid_argument", "'state'"),
        ('{"database": "other"}', "invalid_argument", "'database'"),
        ('{"stages": "pagerank"}', "invalid_argument", "stages"),
        ('{"stages": ["pagernk"]}', "unknown_stage", "pagerank"),
        (
            '{"stages": ["pagerank"], "params": {"pagerank": {"damping": 2}}}',
            "invalid_stage_parameter",
            "pagerank.damping",
        ),
        (
            '{"stages": ["pagerank"], "params": {"pagerank": {"damping": NaN}}}',
            "invalid_stage_parameter",
            "pagerank.damping",
        ),
        (
            '{"params": {"pagerank": {"damping": 0.5}}}',
            "invalid_stage_parameter",
            '"stages": ["pagerank"]',
        ),
        ('{"stages": ["bfs"]}', "invalid_stage_parameter", '"params.bfs.source"'),
    ],
)
def test_trigger_with_invalid_body_returns_400(service, body, expected_code, expected_text):
    response = service.post("/trigger", data=body)
    assert expected_text in assert_error_response(response, 400, expected_code)


@pytest.mark.parametrize("body", ["", "\n", "{}", '{"stages": ["wcc"], "dry_run": true}'])
def test_trigger_accepts_valid_body_without_content_type(service, body):
    response = service.post("/trigger", data=body)
    assert_error_response(response, 409, ErrorCode.LEASE_HELD)
    assert response.json()["run_id"] == "run5"


@given(st.sampled_from(["damping", "max_rounds", "weight_attribute", "norm"]), JSON_VALUES)
def test_trigger_with_arbitrary_parameter_value_never_returns_500(service, name, value):
    body = json.dumps({"stages": ["pagerank"], "params": {"pagerank": {name: value}}})
    assert service.post("/trigger", data=body).status_code in (400, 409)


def test_trigger_rejects_option_in_query_string(service):
    response = service.post("/trigger?dry_run=true")
    assert "dry_run" in assert_error_response(response, 400, ErrorCode.INVALID_ARGUMENT)


def test_body_over_limit_returns_413(service):
    body = b" " * (MAX_BODY_BYTES + 1)
    chunked_body = iter([body])
    for data in (body, chunked_body):
        response = service.post("/trigger", data=data)
        message = assert_error_response(response, 413, ErrorCode.LIMIT_EXCEEDED)
        assert f"{MAX_BODY_BYTES:,}" in message


def test_huge_content_length_is_rejected_before_body_is_sent(service):
    with closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
        connection.request("POST", f"{API_PREFIX}/trigger", headers={"Content-Length": str(10**10)})
        assert connection.getresponse().status == 413


def test_run_list_is_paginated_newest_first(service):
    first_page = service.get("/runs?limit=4").json()
    last_page = service.get(f"/runs?limit=2&offset={first_page['next_offset']}").json()
    actual_ids = [record["id"] for record in first_page["runs"] + last_page["runs"]]
    assert actual_ids == ["run5", "run4", "run3", "run2", "run1", "run0"]
    assert last_page["next_offset"] is None


@pytest.mark.parametrize("query", ["limit=0", "limit=x", "offset=-1", f"offset={2**64}", "page=2"])
def test_run_list_with_invalid_pagination_returns_400(service, query):
    message = assert_error_response(service.get(f"/runs?{query}"), 400, ErrorCode.INVALID_ARGUMENT)
    assert query.partition("=")[0] in message


def test_unknown_run_returns_404(service):
    for response in (service.get("/runs/nothing"), service.post("/runs/nothing/cancel")):
        assert "nothing" in assert_error_response(response, 404, ErrorCode.NOT_FOUND)


def test_cancel_of_finished_run_returns_409(service):
    response = service.post("/runs/run0/cancel")
    assert "done" in assert_error_response(response, 409, ErrorCode.CONFLICT)


def test_routing_errors_have_json_bodies(service):
    assert_error_response(service.get_unauthenticated("/nothing"), 404, ErrorCode.NOT_FOUND)
    response = service.get("/trigger")
    assert_error_response(response, 405, ErrorCode.UNSUPPORTED)
    assert "POST" in response.headers["Allow"]
