"""Authentication, permissions and isolation of ArangoDB's users in the engine."""

from contextlib import contextmanager

import jwt
import pytest

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.interfaces.engine.arango_users import ArangoAuthenticator
from athena_analytics.settings.arango import ArangoSettings
from tests.interfaces.engine.harness import EngineProcess, build_store_body, encode_basic_auth
from tests.interfaces.engine.users import (
    COLLECTION_FIELDS,
    DATABASE,
    GRAPH,
    PASSWORDS,
    read_deployment_env,
)
from tests.support.fake_arangodb import FakeArangoDB, faults

LOAD_BODY = {"database": DATABASE, **COLLECTION_FIELDS}


@pytest.fixture
def engine(multi_user_engine):
    return multi_user_engine


def fetch_token(engine, user):
    credentials = {"username": user, "password": PASSWORDS[user]}
    return engine.request_json("POST", "/_open/auth", credentials, headers={})["jwt"]


def authenticate_user(engine, user):
    """Return a handle on `engine` that sends a new token of `user`."""
    return engine.copy_with_authorization(f"bearer {fetch_token(engine, user)}")


@contextmanager
def open_session(engine, user):
    """Yield a handle on `engine` for `user`, and then delete that user's graphs and jobs."""
    session = authenticate_user(engine, user)
    yield session
    session.send_request("DELETE", "/gen-ai/v1/service/any")


@pytest.mark.parametrize("route", ["loaddata", "loaddataaql"])
def test_load_runs_with_permissions_of_user(engine, route):
    phases = [{"queries": [{"query": "FOR v IN people RETURN {vertices: [v]}"}]}]
    with open_session(engine, "edges_only") as session:
        job = session.gae.try_job(route, **LOAD_BODY, phases=phases)
    assert "error 11" in job["error_message"]  # ArangoDB's error number for "forbidden".


def test_store_runs_with_permissions_of_user(engine, multi_user_arango):
    collection = multi_user_arango.database.create_collection("by_permissions")
    for user, should_fail, expected_count in (("reader", True, 0), ("ann", False, len(GRAPH))):
        with open_session(engine, user) as session:
            graph_id = session.gae.run_job("loaddata", **LOAD_BODY)["graph_id"]
            wcc_job = session.gae.run_job("wcc", graph_id=graph_id)
            body = build_store_body(DATABASE, collection.name, wcc_job)
            store_job = session.gae.try_job("storeresults", **body)
        assert store_job["error"] is should_fail
        assert len(collection.documents) == expected_count


def test_graphs_jobs_and_services_are_private_to_their_user(engine, multi_user_arango):
    collection = multi_user_arango.database.create_collection("isolated")
    with open_session(engine, "ann") as ann, open_session(engine, "reader") as reader:
        service_id = ann.request_json("POST", "/gen-ai/v1/graphanalytics")["serviceInfo"][
            "serviceId"
        ]
        graph_id = ann.gae.run_job("loaddata", **LOAD_BODY)["graph_id"]
        job = ann.gae.run_job("wcc", graph_id=graph_id)
        for session in (reader, engine):
            assert session.request_json("GET", "/v1/graphs") == []
            assert session.request_json("GET", "/v1/jobs") == []
            assert session.request_json("POST", "/gen-ai/v1/list_services") == {"services": []}
            for method, path, body in (
                ("GET", f"/v1/graphs/{graph_id}", None),
                ("DELETE", f"/v1/graphs/{graph_id}", None),
                ("GET", f"/v1/jobs/{job['job_id']}", None),
                ("DELETE", f"/v1/jobs/{job['job_id']}", None),
                ("POST", "/v1/wcc", {"graph_id": graph_id}),
                ("POST", "/v1/storeresults", build_store_body(DATABASE, collection.name, job)),
                ("DELETE", f"/gen-ai/v1/service/{service_id}", None),
                ("DELETE", "/gen-ai/v1/service/any", None),
            ):
                assert session.send_request(method, path, body).json()["error_code"] == 404
        session = engine.copy_with_authorization(encode_basic_auth("ann", PASSWORDS["ann"]))
        assert [graph["graph_id"] for graph in session.request_json("GET", "/v1/graphs")] == [
            graph_id
        ]
        assert 'graphs{protocol="gae"} 1.0' in engine.send_request("GET", "/metrics").text
        ann.request_json("DELETE", f"/gen-ai/v1/service/{service_id}")


def test_credentials_rejected_by_arangodb_return_401(engine):
    token = fetch_token(engine, "ann")
    claims = jwt.decode(token, options={"verify_signature": False})
    foreign_key = jwt.Key.from_secret(b"another server's secret, long enough", "HS256")
    foreign_token = jwt.encode(claims, foreign_key, "HS256")
    for authorization in (
        "",
        "bearer ",
        "bearer é",
        f"bearer {foreign_token}",
        "Basic !",
        encode_basic_auth("ann", "guess"),
        encode_basic_auth("", ""),
        encode_basic_auth("outsider", PASSWORDS["outsider"]),
    ):
        response = engine.send_request("GET", "/v1/jobs", headers={"Authorization": authorization})
        assert response.json()["error_code"] == 401
    credentials = {"username": "ann", "password": "guess"}
    assert engine.send_request("POST", "/_open/auth", credentials, headers={}).status_code == 401
    assert not any(secret in engine.read_log() for secret in (token, "pass-of", "guess"))


def test_token_is_rejected_after_user_loses_access(engine, multi_user_arango, monkeypatch):
    session = authenticate_user(engine, "reader")
    session.request_json("GET", "/v1/jobs")
    monkeypatch.setattr(multi_user_arango.users["reader"], "database", "none")
    assert session.send_request("GET", "/v1/jobs").status_code == 401


def test_graph_is_accessible_with_new_token_after_expiry(engine, multi_user_arango, monkeypatch):
    expired_session = authenticate_user(engine, "ann")
    graph_id = expired_session.gae.run_job("loaddata", **LOAD_BODY)["graph_id"]
    monkeypatch.setattr(multi_user_arango, "clock_offset", 3601)
    assert expired_session.send_request("GET", f"/v1/graphs/{graph_id}").status_code == 401
    with open_session(engine, "ann") as session:
        assert session.request_json("GET", f"/v1/graphs/{graph_id}")["vertex_count"] == len(GRAPH)


@pytest.mark.parametrize("path", ["/graphs", "/api/v1/tasks", "/metrics"])
def test_vermeer_and_metrics_routes_reject_user_token(engine, path):
    assert authenticate_user(engine, "ann").send_request("GET", path).status_code == 401
    assert engine.send_request("GET", path).status_code == 200


def test_user_request_returns_503_while_arangodb_is_unavailable(engine, multi_user_arango):
    session = authenticate_user(engine, "ann")
    multi_user_arango.inject_fault(faults.service_unavailable, times=100)
    response = session.send_request("GET", "/v1/jobs")
    multi_user_arango.clear_faults()
    assert response.status_code == 503
    assert "credentials" in response.json()["error_message"]


def test_authenticator_rejects_server_with_authentication_disabled():
    with FakeArangoDB() as server:
        server.inject_fault(lambda *_: (200, {"server": "arango"}), times=100)
        authenticator = ArangoAuthenticator(
            ArangoSettings.from_environment(url=server.url), ["athena_ltm"]
        )
        with pytest.raises(AnalyticsError) as raised:
            authenticator.authenticate_password("anybody", "anything")
    assert raised.value.code == ErrorCode.UNSUPPORTED


def test_authenticator_requires_server_url():
    with pytest.raises(UsageError, match="ARANGODB_URL") as raised:
        ArangoAuthenticator(ArangoSettings.from_environment(), ["athena_ltm"])
    assert raised.value.code == ErrorCode.INVALID_SETTING


def test_arangodb_login_without_api_key_still_authenticates_loopback(multi_user_arango):
    env = read_deployment_env() | multi_user_arango.env
    with EngineProcess(None, env, api_key=None) as keyless_engine:
        assert keyless_engine.send_request("GET", "/graphs").status_code == 401
