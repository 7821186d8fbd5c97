"""The query routes of a running service."""

from urllib.parse import quote

import psutil
import pytest
import requests

from athena_analytics.interfaces.http.app import create_app
from athena_analytics.interfaces.http.worker.launcher import Launcher
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.service import ServiceSettings
from tests.stores.sqlite.legacy_formats import restore_legacy_state
from tests.support.common import open_state_storage
from tests.support.job_harness import JobHarness
from tests.support.sample_graphs import BREAD_IDS, SAMPLE_EDGES
from tests.support.service import API_PREFIX, TEST_API_KEY, ServiceProcess

REQUEST_TIMEOUT_SECONDS = 120
ID_WITH_RESERVED_CHARACTERS = "Tools/a b//100%?#\n"
ROUTES = ["/overview", "/communities", "/bridges", "/changes", "/entities/Tools/go"]
FIRST_ID_BY_ROUTE = {
    "/find?text=OCK": "Tools/docker",
    "/neighbours?id=Tools/oven": "Concepts/autolyse",
    "/related?ids=Concepts/gluten&ids=Concepts/starter&ids=Tools/oven": "Concepts/autolyse",
    "/path?source=Tools/oven&target=Tools/mqtt": "Tools/oven",
    "/path?source=Tools/oven&target=Tools/mqtt&avoid=Tools/go&avoid=Tools/grpc": "Tools/oven",
    "/top?stage=degree": "Tools/docker",
    "/top?stage=degree&topic=3": "Tools/oven",
    "/communities/3/members?by=centrality&offset=3": "Tools/oven",
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    harness = JobHarness(tmp_path_factory.mktemp("api"))
    harness.run(SAMPLE_EDGES)
    harness.run([*SAMPLE_EDGES, (ID_WITH_RESERVED_CHARACTERS, "Tools/go")], stages=["degree"])
    with ServiceProcess(*harness.flags) as running_service:
        yield running_service


def test_page_is_public_and_data_routes_require_api_key(service):
    page = service.get_unauthenticated("/")
    assert page.status_code == 200
    assert page.headers["X-Frame-Options"] == "DENY"
    assert "Tools/docker" not in page.text
    headers = {"If-None-Match": page.headers["ETag"]}
    response = requests.get(service.url, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS)
    assert response.status_code == 304
    assert {service.get_unauthenticated(API_PREFIX + route).status_code for route in ROUTES} == {
        401
    }
    response = requests.post(
        service.url + API_PREFIX + "/entities", timeout=REQUEST_TIMEOUT_SECONDS
    )
    assert response.status_code == 401


def test_find_entity_and_community_routes_return_consistent_data(service):
    [entity] = service.get("/find", params={"text": "Ove"}).json()["items"]
    assert entity == {
        "_id": "Tools/oven",
        "name": "oven",
        "community_id": 3,
        "label": ", ".join(entity["names"]),
        "names": service.get("/communities/3").json()["names"],
        "is_bridge": True,
        "bridge_score": 1,
        "topic_path": [3],
        "topic": {key: entity[key] for key in ("community_id", "label", "names")},
    }
    [join] = service.get("/entities/Tools/oven").json()["joins"]
    assert join["via"] == [{"_id": "Tools/docker", "name": "docker"}]
    assert service.get("/communities/3").json()["links"][0]["label"] == join["label"]
    first_page = service.get("/communities/3/members?limit=3").json()
    last_page = service.get(f"/communities/3/members?offset={first_page['next_offset']}").json()
    assert [member["_id"] for member in first_page["items"] + last_page["items"]] == sorted(
        BREAD_IDS
    )


def test_bridges_overview_and_changes_routes_describe_last_run(service):
    assert service.get("/bridges?by=score&limit=1").json()["items"][0]["name"] == "docker"
    first_run, last_run = service.get("/overview").json()["history"]
    [run_changes] = service.get(f"/changes?since={first_run['id']}").json()["items"]
    assert run_changes["run_id"] == last_run["id"]
    assert run_changes["counts"] == {"grown": 1, "arrived": 1}


@pytest.mark.parametrize(("route", "expected_id"), FIRST_ID_BY_ROUTE.items())
def test_query_route_returns_expected_item_and_requires_api_key(service, route, expected_id):
    assert service.get(route).json()["items"][0]["_id"] == expected_id
    assert service.get_unauthenticated(API_PREFIX + route).status_code == 401


def test_edge_query_on_legacy_result_returns_409(tmp_path):
    restore_legacy_state(tmp_path / "old.db", 2)
    storage = open_state_storage(tmp_path / "old.db")
    client = create_app(JobSettings(), ServiceSettings(), storage, Launcher(storage)).test_client()
    response = client.get(f"{API_PREFIX}/neighbours?id=Tools/go")
    assert (response.status_code, response.json["code"]) == (409, "result_too_old")


def test_batch_keeps_request_order_and_lists_missing_ids(service):
    ids = ["Tools/oven", "x", ID_WITH_RESERVED_CHARACTERS, "Tools/oven"]
    body = service.post("/entities", json={"ids": ids}).json()
    assert [item["_id"] for item in body["items"]] == ["Tools/oven", ID_WITH_RESERVED_CHARACTERS]
    assert body["missing"] == ["x"]
    assert service.post("/entities", json={"ids": ["x"] * 1001}).status_code == 400


def test_entity_route_accepts_percent_encoded_id(service):
    response = service.get(f"/entities/{quote(ID_WITH_RESERVED_CHARACTERS, safe='')}")
    assert response.json()["_id"] == ID_WITH_RESERVED_CHARACTERS


@pytest.mark.parametrize(
    ("route", "expected_status", "expected_code"),
    [
        ("/entities/Tools/nothing", 404, "not_found"),
        ("/communities/99", 404, "not_found"),
        ("/communities/%223%22/members", 404, "not_found"),
        ("/communities/NaN", 404, "not_found"),
        ("/neighbours?id=docker", 404, "not_found"),
        ("/related?ids=Tools/go&ids=Tools/nothing", 404, "not_found"),
        ("/path?source=Tools/go&target=%00", 404, "not_found"),
        ("/top?stage=pagerank", 404, "not_found"),
        ("/communities?parent=99", 404, "not_found"),
        ("/related", 400, "invalid_argument"),
        ("/related?" + "ids=Tools/go&" * 101, 400, "invalid_argument"),
        ("/path?source=Tools/go", 400, "invalid_argument"),
        ("/find?text=", 400, "invalid_argument"),
        ("/find?text=a&limit=201", 400, "invalid_argument"),
        ("/find?text=a&tenant=ann", 400, "not_scoped"),
        ("/top?stage=wcc", 400, "invalid_argument"),
        ("/entities?name=go", 405, "unsupported"),
        ("/neighbours?id=Tools/go&since=lately", 400, "invalid_argument"),
        ("/communities?limit=0", 400, "invalid_argument"),
        ("/communities?offset=99999999999999999999", 400, "invalid_argument"),
        ("/bridges?by=luck", 400, "invalid_argument"),
    ],
)
def test_invalid_request_returns_error_status_and_code(
    service, route, expected_status, expected_code
):
    response = service.get(route)
    assert response.status_code == expected_status
    assert response.json()["success"] is False
    assert response.json()["code"] == expected_code


def test_accept_text_plain_returns_short_format(service):
    response = requests.get(
        f"{service.url}{API_PREFIX}/neighbours?id=Tools/oven",
        headers={"X-API-Key": TEST_API_KEY, "Accept": "text/plain"},
        timeout=REQUEST_TIMEOUT_SECONDS,
    )
    assert response.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert response.text.startswith("Edges of oven:\n")


def test_openapi_document_describes_every_parameter(service):
    document = service.get_unauthenticated("/openapi.json").json()
    assert f"{API_PREFIX}/entities/{{entity_id}}" in document["paths"]
    undescribed_parameters = [
        (path, parameter["name"])
        for path, operations in document["paths"].items()
        for operation in operations.values()
        for parameter in operation["parameters"]
        if not parameter["description"]
    ]
    assert undescribed_parameters == []


def test_queries_do_not_load_llvmlite_or_duckdb_in_web_process(service):
    for route in [*ROUTES, *FIRST_ID_BY_ROUTE, "/entities/Tools/docker"]:
        service.get(route)
    memory_maps = psutil.Process(service.process.pid).memory_maps()
    mapped_paths = " ".join(mapping.path for mapping in memory_maps)
    assert not any(library in mapped_paths for library in ("llvmlite", "duckdb"))
