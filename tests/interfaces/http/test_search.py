"""The enriched `SearchMemory`, against a mock of the two routes in Athena's OpenAPI document."""

import threading

import pytest
import requests
from flask import Flask, request
from werkzeug.serving import make_server

from athena_analytics.interfaces.http.routes import search
from tests.support.credentials import make_owned_graph
from tests.support.job_harness import JobHarness
from tests.support.service import ThreadedService

SESSION_OWNERS = {
    "s1": ("acme", "ann"),
    "s2": ("globex", "ann"),
    "s3": ("acme", "cleo"),
    "s4": ("acme", ""),
    "slow": ("acme", "ann"),
}
RESULT_TYPES = {
    "content": str,
    "similarityScore": float,
    "sourceType": str,
    "sourceId": str,
    "timestamp": str,
}


def create_mock_athena(release_event):
    """Return an Athena whose API keys are the tenants' names."""
    app = Flask("athena")

    @app.before_request
    def check_access():
        if "X-API-Key" not in request.headers:
            return {"error": "authentication_failed", "message": "no key"}, 401
        tenant, _ = SESSION_OWNERS.get(request.view_args["session_id"], (None, None))
        if request.headers["X-API-Key"] != tenant:
            return {"code": 5, "message": "session not found", "details": []}, 404
        return None

    @app.get("/api/v1/sessions/<session_id>")
    def get_session(session_id):
        if session_id == "slow":
            release_event.wait(30)
        tenant, user = SESSION_OWNERS[session_id]
        return {"session": {"sessionId": session_id, "tenantId": tenant, "userId": user}}

    @app.post("/api/v1/sessions/<session_id>/context/search")
    def search_memory(session_id):
        fields = {
            "similarityScore": 0.8,
            "sourceType": "mtm",
            "sourceId": "c",
            "timestamp": "2026-01-01T00:00:00Z",
        }
        count = request.get_json().get("limit", 5)
        return {"results": [{"content": f"summary {index}", **fields} for index in range(count)]}

    return app


@pytest.fixture(scope="module")
def athena_url():
    release_event = threading.Event()
    server = make_server("127.0.0.1", 0, create_mock_athena(release_event), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    release_event.set()
    server.shutdown()


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    harness = JobHarness(tmp_path_factory.mktemp("owners"))
    harness.run(*make_owned_graph())
    return harness


@pytest.fixture(scope="module")
def service(harness, athena_url):
    with ThreadedService(harness.make_settings(), athena_url=athena_url) as service:
        yield service


def send_search(url, session_id, key, **body):
    headers = {"X-API-Key": key} if key else {}
    url = f"{url}/api/v1/sessions/{session_id}/context/search"
    return requests.post(url, json={"query": "kiln"} | body, headers=headers, timeout=60)


@pytest.mark.parametrize(
    ("session_id", "key", "marker"), [("s1", "acme", "zircon"), ("s2", "globex", "basalt")]
)
def test_facts_of_session_owner_alternate_with_results(
    service, monkeypatch, session_id, key, marker
):
    monkeypatch.setattr(search, "ENRICHMENT_TIMEOUT_SECONDS", 60)
    results = send_search(service.url, session_id, key, query="likes kiln", limit=2).json()[
        "results"
    ]
    assert [result["sourceType"] for result in results] == ["mtm", "graph_fact"] * 2
    assert results[1]["content"] == f"User [likes {marker}] {marker} kiln"
    assert all(isinstance(value, RESULT_TYPES[name]) for name, value in results[1].items())


@pytest.mark.parametrize(
    ("session_id", "key", "body", "expected_status"),
    [
        ("s1", None, {}, 401),
        ("s2", "acme", {}, 404),
        ("s1", "acme", {"query": "zeppelin"}, 200),
        ("s1", "acme", {"query": 7}, 200),
        ("s3", "acme", {}, 200),
        ("s4", "acme", {}, 200),
        ("slow", "acme", {}, 200),
    ],
    ids=["no key", "other tenant", "no match", "bad query", "no result", "no owner", "timeout"],
)
def test_reply_of_athena_passes_unchanged(
    service, athena_url, session_id, key, body, expected_status
):
    actual = send_search(service.url, session_id, key, **body)
    expected = send_search(athena_url, session_id, key, **body)
    assert (actual.status_code, actual.content) == (expected_status, expected.content)


def test_route_is_absent_without_athena_url(harness):
    with ThreadedService(harness.make_settings()) as service:
        assert send_search(service.url, "s1", "acme").status_code == 404
