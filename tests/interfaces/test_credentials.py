"""No route or MCP tool answers outside the scopes of the caller's credential."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from itertools import product
from urllib.parse import quote

import httpx2
import mcp
import pytest
import requests
from mcp.client.streamable_http import streamable_http_client

from athena_analytics.errors import UsageError
from athena_analytics.interfaces.mcp import tools
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.settings.service import ServiceSettings, parse_tenant_keys
from tests.support.credentials import (
    INVALID_CREDENTIALS,
    JWT_SECRET,
    MARKERS,
    READ_KEY,
    SERVICE_OPTIONS,
    TENANT_KEYS,
    VALID_CREDENTIALS,
    make_owned_graph,
    make_query_arguments,
    make_token,
)
from tests.support.job_harness import JobHarness
from tests.support.service import API_PREFIX, ServerProcess, ThreadedService

RUN_ROUTES = [("GET", "/runs"), ("GET", "/runs/1"), ("POST", "/runs/1/cancel")]


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    harness = JobHarness(tmp_path_factory.mktemp("owners"), stages=["degree"])
    harness.run(*make_owned_graph())
    return harness


@pytest.fixture(scope="module")
def service(harness):
    with ThreadedService(harness.make_settings(), **SERVICE_OPTIONS) as service:
        yield service


@pytest.fixture(scope="module")
def mcp_server(harness):
    env = {
        "MEMORY_OS_JWT_SECRET": JWT_SECRET,
        "MEMORY_OS_API_KEYS": TENANT_KEYS,
        "ATHENA_ANALYTICS_READ_KEY": READ_KEY,
    }
    with ServerProcess("mcp", "--http", "--port", 0, "--state", harness.state, env=env) as server:
        yield server


@pytest.fixture(scope="module")
def lookups(harness):
    """Each query, with arguments about each scope, and with that scope named or not."""
    topic_ids = harness.read_community_ids()
    return [
        (
            query,
            scope,
            make_query_arguments(query, marker, topic_ids[f"Concepts/{marker}_kiln"]),
            owners,
        )
        for query, (scope, marker) in product(QUERIES, MARKERS.items())
        for owners in ({}, {"tenant": scope[0], "user": scope[1]})
    ]


def send_lookup(service, query, arguments, headers):
    arguments = dict(arguments)
    route = re.sub(r"<(\w+)>", lambda match: quote(arguments.pop(match[1])), query.route)
    options = {"json" if query.http_method == "POST" else "params": arguments}
    return requests.request(
        query.http_method, service.url + API_PREFIX + route, headers=headers, timeout=60, **options
    )


def assert_within_scopes(text, arguments, allowed_scopes):
    """Assert that `text` has no marker of another scope, except where it quotes `arguments`."""
    for scope, marker in MARKERS.items():
        if scope not in allowed_scopes:
            assert f"{marker} " not in text
            assert marker in json.dumps(arguments) or marker not in text
    if ("acme", "bob") not in allowed_scopes:
        assert "bob" not in text
    if ("globex", "ann") not in allowed_scopes:
        assert "globex" not in text


@asynccontextmanager
async def connect_client(server, headers):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http_client,
        mcp.Client(streamable_http_client(f"{server.url}/mcp", http_client=http_client)) as client,
    ):
        yield client


@pytest.mark.parametrize("name", VALID_CREDENTIALS)
def test_routes_answer_exactly_for_scopes_of_credential(service, lookups, name):
    headers, allowed_scopes = VALID_CREDENTIALS[name]
    for query, scope, arguments, owners in lookups:
        response = send_lookup(service, query, arguments | owners, headers)
        assert_within_scopes(response.text, arguments, allowed_scopes)
        assert response.status_code < 500
        if owners:
            is_allowed = scope in allowed_scopes and (
                not query.reads_runs or name in ("operator", "read key")
            )
            assert response.status_code == (200 if is_allowed else 403), (query.name, response.text)


@pytest.mark.parametrize(
    "name", ["service key", "tenant key", "token as bearer", "token of unknown user"]
)
def test_tools_answer_exactly_for_scopes_of_credential(mcp_server, lookups, name):
    headers, allowed_scopes = VALID_CREDENTIALS[name]

    async def call_tools():
        async with connect_client(mcp_server, headers) as client:
            for query, scope, arguments, owners in lookups:
                tool_arguments = {
                    re.sub(r"^\w+_id$", "id", key): value for key, value in arguments.items()
                }
                result = await client.call_tool(query.name, tool_arguments | owners)
                assert_within_scopes(result.content[0].text, arguments, allowed_scopes)
                if owners:
                    assert result.is_error == (scope not in allowed_scopes or query.reads_runs)

    asyncio.run(call_tools())


@pytest.mark.parametrize("name", INVALID_CREDENTIALS)
def test_invalid_credential_is_refused_everywhere(service, mcp_server, lookups, name):
    headers = INVALID_CREDENTIALS[name]
    responses = [
        send_lookup(service, query, arguments | owners, headers)
        for query, _, arguments, owners in lookups[1::6]
    ]
    for method, route in [*RUN_ROUTES, ("POST", "/trigger"), ("POST", "/forget")]:
        responses.append(
            requests.request(method, service.url + API_PREFIX + route, headers=headers, timeout=60)
        )
    responses.append(requests.post(f"{mcp_server.url}/mcp", json={}, headers=headers, timeout=60))
    assert {(response.status_code, response.json()["code"]) for response in responses} == {
        (401, "authentication_failed")
    }


@pytest.mark.parametrize(
    ("name", "route", "body"),
    [
        ("service key", "/trigger", {}),
        ("service key", "/trigger", {"user": "ann"}),
        ("tenant key", "/trigger", {"tenant": "globex"}),
        ("tenant key", "/forget", {"tenant": ""}),
        ("token", "/trigger", {"stages": []}),
        ("token", "/trigger", {"allow_shrink": True}),
        ("token", "/forget", {"user": "bob"}),
        ("read key", "/forget", {"tenant": "acme"}),
    ],
)
def test_change_outside_own_scopes_is_forbidden(service, name, route, body):
    headers, _ = VALID_CREDENTIALS[name]
    response = requests.post(
        service.url + API_PREFIX + route, json=body, headers=headers, timeout=60
    )
    assert response.status_code == 403


@pytest.mark.parametrize("name", ["service key", "tenant key", "token"])
def test_credentials_of_athena_cannot_read_or_cancel_runs(service, name):
    headers, _ = VALID_CREDENTIALS[name]
    for method, route in RUN_ROUTES:
        response = requests.request(
            method, service.url + API_PREFIX + route, headers=headers, timeout=60
        )
        assert response.status_code == 403


def test_token_refreshes_and_forgets_only_its_scope(job):
    job.run(*make_owned_graph())
    headers, _ = VALID_CREDENTIALS["token"]
    with ThreadedService(job.make_settings(), **SERVICE_OPTIONS) as service:
        url = service.url + API_PREFIX
        removed = requests.post(f"{url}/forget", headers=headers, timeout=60).json()["items"]
        assert [(item["tenant"], item["user"]) for item in removed] == [("acme", "ann")]
        run_id = requests.post(f"{url}/trigger", headers=headers, timeout=60).json()["run_id"]
        conflict = requests.post(f"{url}/trigger", headers={"X-API-Key": "globex-key"}, timeout=60)
        assert conflict.status_code == 409
        assert run_id not in conflict.text
        record = service.wait_for_run(run_id)
    assert (record["operation"], record["changed_scope_count"], record["scope_count"]) == (
        "refresh",
        1,
        3,
    )


def test_two_users_share_mcp_server_whose_log_and_metrics_omit_question(mcp_server):
    async def recall_repeatedly(user):
        async with connect_client(mcp_server, {"X-JWT-Token": make_token(user=user)}) as client:
            results = [
                await client.call_tool("recall", {"text": "my glaze secrets"}) for _ in range(10)
            ]
            return "".join(result.content[0].text for result in results)

    async def recall_concurrently():
        return await asyncio.gather(recall_repeatedly("ann"), recall_repeatedly("bob"))

    ann_text, bob_text = asyncio.run(recall_concurrently())
    assert ("zircon glaze" in ann_text, "quartz" in ann_text) == (True, False)
    assert ("quartz glaze" in bob_text, "zircon" in bob_text) == (True, False)
    mcp_server.wait_for_event(
        "look-up", query="recall", credential="token", user="bob", outcome="ok"
    )
    assert not re.search(f"secrets|{JWT_SECRET}|eyJ", mcp_server.read_log())
    metrics = requests.get(f"{mcp_server.url}/metrics", timeout=60).text
    assert 'memos_analytics_lookups_total{outcome="ok",query="recall"}' in metrics


def test_service_counts_lookups_and_refusals(service):
    before = service.scrape_metrics()
    service.get("/scopes")
    service.get_unauthenticated(f"{API_PREFIX}/scopes")
    after = service.scrape_metrics()
    for name in (
        "lookups_total:ok:scopes",
        "lookup_duration_seconds_count:scopes",
        "refusals_total:authentication_failed",
    ):
        assert after[name] - before.get(name, 0) == 1


def test_tools_have_titles_plain_types_and_continuation(mcp_server):
    async def use_tools():
        async with connect_client(mcp_server, VALID_CREDENTIALS["token"][0]) as client:
            with pytest.raises(mcp.MCPError, match="Unknown tool"):
                await client.call_tool("erase", {})
            page = await client.call_tool("neighbours", {"id": "User", "limit": 3})
            return (await client.list_tools()).tools, page.content[0].text

    definitions, text = asyncio.run(use_tools())
    assert [tool.name for tool in definitions[:2]] == ["recall", "profile"]
    assert len(definitions) == len(QUERIES) - 1
    for tool in definitions:
        assert tool.title
        for name, schema in tool.input_schema["properties"].items():
            assert name not in ("tenant", "user", "entity_id", "community_id")
            assert schema["type"] in ("string", "integer", "number", "array")
    assert text.endswith("call this tool again with offset=3.")
    assert "--" not in text


def test_long_reply_is_shortened_to_page_whose_offset_continues_it(harness, monkeypatch):
    monkeypatch.setattr(tools, "MAX_REPLY_CHARACTERS", 180)
    result = harness.open_result()
    text = tools.build_reply(
        lambda arguments: result.recall("likes", tenant="globex", **arguments).typed, {}
    )
    assert len(text) <= 180
    assert text.endswith(f"offset={text.count('likes basalt')}.")


def test_own_variables_take_precedence_over_those_of_athena(monkeypatch):
    monkeypatch.setenv("MEMORY_OS_API_KEY", "single")
    monkeypatch.setenv("MEMORY_OS_API_KEYS", "a=acme")
    monkeypatch.setenv("MEMORY_OS_JWT_SECRET", "your-secret-key")
    settings = ServiceSettings.from_environment()
    assert parse_tenant_keys(settings.tenant_keys) == {"single": "*", "a": "acme"}
    assert settings.jwt_secret is None
    monkeypatch.setenv("ATHENA_ANALYTICS_TENANT_KEYS", "b=globex")
    assert parse_tenant_keys(ServiceSettings.from_environment().tenant_keys) == {"b": "globex"}


@pytest.mark.parametrize(
    "options", [{"tenant_keys": "a=acme,hunter2"}, {"jwt_secret": "your-secret-key"}]
)
def test_invalid_credential_setting_is_rejected_without_quoting_it(options):
    with pytest.raises(UsageError) as raised:
        ServiceSettings.from_environment(**options)
    assert not re.search("hunter2|your-secret", str(raised.value))


@pytest.mark.parametrize("name", VALID_CREDENTIALS)
def test_scope_figures_and_search_stay_within_scopes_of_credential(service, name):
    headers, allowed_scopes = VALID_CREDENTIALS[name]

    def get_route(route, **parameters):
        url = service.url + API_PREFIX + route
        response = requests.get(url, parameters, headers=headers, timeout=60)
        assert_within_scopes(response.text, {}, allowed_scopes)
        return response

    assert get_route("/caller").ok
    for tenant, user in MARKERS:
        expected_status = 200 if (tenant, user) in allowed_scopes else 403
        assert get_route("/scope", tenant=tenant, user=user).status_code == expected_status
    matches = get_route("/scopes", search="done").json()["items"]
    assert {(item["tenant"], item["user"]) for item in matches} == {*MARKERS} & {*allowed_scopes}
