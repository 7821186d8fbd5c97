"""The MCP server, tested over stdio with the SDK's client."""

import asyncio
import os
import re
import sys
from typing import NamedTuple

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.queries.catalogue import QUERIES
from tests.support.cli import CLI_COMMAND, run_cli
from tests.support.four_scopes import (
    ANN,
    BOB,
    GLOBEX_ANN,
    SCOPES,
    UNOWNED,
    find_scopes,
    get_filter,
    get_flags,
    get_vertex_id,
    make_documents,
)
from tests.support.sentence_graphs import store_facts

mcp = pytest.importorskip("mcp")


class ToolResult(NamedTuple):
    """The text that a tool returned, and the error code at its end if the call failed."""

    text: str
    error_code: ErrorCode | None


async def call_tool(client, tool_name, **arguments):
    response = await client.call_tool(tool_name, arguments)
    [content] = response.content
    if not response.is_error:
        return ToolResult(content.text, None)
    return ToolResult(content.text, ErrorCode(re.search(r"\[(\w+)\]$", content.text)[1]))


def create_client(state_path, *flags):
    """Return a client that starts the `mcp` command on `state_path` with `flags`."""
    program, *arguments = [*CLI_COMMAND, "mcp", "--state", str(state_path), *flags]
    parameters = mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    return mcp.Client(parameters)


def test_tools_return_short_form_of_most_recent_result(tmp_path):
    async def run_session():
        async with create_client(tmp_path / "state.db") as client:
            tools = (await client.list_tools()).tools
            assert {tool.name for tool in tools} == {query.name for query in QUERIES}
            for tool in tools:
                assert tool.annotations.read_only_hint
                for schema in tool.input_schema["properties"].values():
                    assert schema["description"]
            response = await call_tool(client, "recall", text="Kim")
            assert response.error_code == ErrorCode.NO_RESULT

            result = store_facts(tmp_path, [("Kim", "works for", "Acme")])
            response = await call_tool(client, "recall", text="Kim")
            assert response == ToolResult(result.recall("Kim").short(), None)
            assert "Acme" in (await call_tool(client, "neighbours", id="kim")).text
            for tool_name, arguments, code, value in [
                ("find", {"text": "Kim", "limit": 0}, ErrorCode.INVALID_ARGUMENT, "limit"),
                ("entity", {"id": "Zed"}, ErrorCode.NOT_FOUND, "Zed"),
            ]:
                response = await call_tool(client, tool_name, **arguments)
                assert response.error_code == code
                assert value in response.text

            store_facts(tmp_path, [("Kim", "works for", "Acme"), ("Kim", "moved to", "Oslo")])
            response = await call_tool(client, "recall", text="Who moved?")
            assert "- Kim [moved to] Oslo" in response.text

    asyncio.run(run_session())


@pytest.mark.parametrize(
    ("server_filter", "visible_scopes"),
    [
        (get_filter(ANN), {ANN}),
        ({"tenant": "acme"}, {ANN, BOB}),
        ({"user": "ann"}, {ANN, GLOBEX_ANN}),
        ({"tenant": ""}, {UNOWNED}),
    ],
)
def test_tools_return_only_scopes_in_server_filter(job, server_filter, visible_scopes):
    job.run(*make_documents(), stages=["degree"])
    community_ids = job.read_community_ids()
    flags = [argument for role, name in server_filter.items() for argument in (f"--{role}", name)]

    async def query_scope(client, tool, scope):
        """Return the outputs of `tool` for a vertex of `scope`, with each form of owner filter."""
        vertex_id = get_vertex_id(scope)
        values = {
            **dict.fromkeys(["id", "source", "target"], vertex_id),
            "ids": [vertex_id],
            "text": "left0",
            "stage": "degree",
        }
        if tool.name in ("community", "members"):
            values["id"] = str(community_ids[vertex_id])
        required_arguments = {name: values[name] for name in tool.input_schema.get("required", ())}
        outputs = []
        for owner_arguments in ({}, dict.fromkeys(server_filter), get_filter(scope)):
            response = await call_tool(client, tool.name, **required_arguments, **owner_arguments)
            echoes_id = response.error_code or tool.name == "batch"
            outputs.append(response.text.replace(vertex_id, "") if echoes_id else response.text)
        return outputs

    async def run_session():
        outputs = []
        async with create_client(job.state, *flags) as client:
            for tool in (await client.list_tools()).tools:
                owner_parameters = tool.input_schema["properties"].keys() & {"tenant", "user"}
                assert owner_parameters == {"tenant", "user"} - server_filter.keys()
                for scope in SCOPES:
                    outputs += await query_scope(client, tool, scope)
            scope_list = await call_tool(client, "scopes")
        assert find_scopes(" ".join(outputs)) == visible_scopes
        assert scope_list.text.count("done") == len(visible_scopes)

    asyncio.run(run_session())


def test_tool_call_without_scope_names_missing_arguments(job):
    job.run(*make_documents())

    async def run_session():
        async with create_client(job.state) as client:
            response = await call_tool(client, "recall", text="left0")
            assert response.error_code == ErrorCode.AMBIGUOUS_SCOPE
            assert "`tenant`" in response.text
            assert "`user`" in response.text
            response = await call_tool(client, "recall", text="left0", user="bob")
            assert find_scopes(response.text) == {BOB}

    asyncio.run(run_session())


def test_scoped_server_reflects_creation_and_erasure_of_its_scope(job):
    job.run(*make_documents([ANN]))

    async def run_session():
        async with create_client(job.state, *get_flags(BOB)) as client:
            response = await call_tool(client, "recall", text="left0")
            assert response.error_code == ErrorCode.NOT_FOUND

            job.run(*make_documents())
            response = await call_tool(client, "recall", text="left0")
            assert find_scopes(response.text) == {BOB}
            response = await call_tool(client, "recall", text="left0", user="ann")
            assert response.error_code == ErrorCode.PERMISSION_DENIED

            assert run_cli("forget", "--state", job.state, *get_flags(BOB)).returncode == 0
            response = await call_tool(client, "recall", text="left0")
            assert response.error_code == ErrorCode.NOT_FOUND

    asyncio.run(run_session())


def test_tenant_flag_on_unscoped_result_fails_at_startup(tmp_path):
    store_facts(tmp_path, [("Kim", "works for", "Acme")])
    result = run_cli("mcp", "--state", tmp_path / "state.db", "--tenant", "north")
    assert result.returncode == 2
    assert result.error_code == ErrorCode.NOT_SCOPED
    assert "--tenant-attribute" in result.stderr


def test_mcp_command_without_sdk_names_package_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    result = run_cli("mcp")
    assert result.returncode == 2
    assert result.error_code == ErrorCode.MISSING_DEPENDENCY
    assert "athena-analytics[mcp]" in result.stderr
