"""No response to any query, through any interface, contains data of another scope."""

import base64
import gzip
import json
import os
import random
import re
from urllib.parse import quote

import pytest
lazy from anyio.from_thread import start_blocking_portal

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.queries.catalogue import QUERIES
from tests.pipeline.scopes.population import change_some_users, find_markers, make_users
from tests.pipeline.scopes.query_responses import make_requests
from tests.support.cli import CLI_COMMAND, run_cli
from tests.support.multi_user_harness import on_every_store
from tests.support.service import ThreadedService

pytestmark = on_every_store

QUERY_BY_NAME = {query.name: query for query in QUERIES}


@pytest.fixture
def users(harness):
    """Users after three runs. The error of the last run names a user who has an invalid edge."""
    users = make_users(seed=1)
    rng = random.Random(1)
    for _ in range(2):
        harness.run(users, stages=("pagerank",))
        change_some_users(users, rng)
    users[2].edges[0]["weight"] = -1
    assert users[2].marker in harness.attempt_run(users, stages=("pagerank",)).error
    return users


def list_requests(harness, caller, target):
    """Return a request of each query in the scope of `caller`, with the ids of user `target`."""
    entities = harness.open_result().table(**target.owner).to_pylist()
    requests = make_requests([entity["_id"] for entity in entities], entities[0]["community_id"])
    assert requests.keys() == QUERY_BY_NAME.keys()
    return [
        (name, arguments, options | caller.owner) for name, (arguments, options) in requests.items()
    ]


def assert_isolated_responses(harness, users, send_query, callers=None):
    """Query as each of `callers` with their own ids and another user's, and check for leaks.

    `send_query` returns whether the query succeeded, and the text of the response.
    """
    for caller in callers or users:
        other_users = [user for user in users if user is not caller]
        for name, arguments, options in list_requests(harness, caller, caller):
            is_ok, text = send_query(name, arguments, options)
            assert is_ok, (name, text)
            assert find_markers(text, other_users) == set(), name
            if name in ("recall", "find", "entity", "top"):
                assert caller.marker in text, name
        target = caller.rng.choice(other_users)
        for name, arguments, options in list_requests(harness, caller, target):
            is_ok, text = send_query(name, arguments, options)
            for id_ in target.vertices:  # An error repeats the id from the request.
                text = re.sub(re.escape(id_) + r"\b", "", text)
            assert find_markers(text, other_users) == set(), name
            if name in ("entity", "neighbours", "path", "community"):
                assert not is_ok, name


def test_python_responses_contain_no_other_scope(harness, users):
    def send_query(name, arguments, options):
        try:
            response = getattr(harness.open_result(), name)(**arguments, **options)
        except AnalyticsError as error:
            return False, str(error)
        return True, "\n".join([json.dumps(response), response.short(), repr(response)])

    assert_isolated_responses(harness, users, send_query)


def test_http_responses_contain_no_other_scope(harness, users):
    def send_query(name, arguments, options):
        query = QUERY_BY_NAME[name]
        parameters = arguments | options
        route = re.sub("<(.*)>", lambda match: quote(str(parameters.pop(match[1]))), query.route)
        if query.http_method == "POST":
            response = service.post(route, json=parameters)
        else:
            response = service.get(route, params=parameters)
        return response.ok, response.text

    with ThreadedService(harness.store_fixture.read_settings()) as service:
        assert_isolated_responses(harness, users, send_query)


def test_command_output_contains_no_other_scope(harness, users):
    def send_query(name, arguments, options):
        name = {"community": "communities", "members": "communities"}.get(name, name)
        if not QUERY_BY_NAME[name].has_command:
            return True, ""
        values = [value[0] if isinstance(value, list) else value for value in arguments.values()]
        flags = [f"--{option}={value}" for option, value in options.items()]
        process = run_cli(name, *values, *flags, *harness.state_flags, "--json")
        return process.returncode == 0, process.stdout + process.stderr

    assert_isolated_responses(harness, users, send_query, users[:2])


def test_scoped_mcp_server_returns_no_other_scope(harness, users):
    mcp = pytest.importorskip("mcp")
    user = users[0]
    flags = [*harness.state_flags, "--tenant", user.scope.tenant, "--user", user.scope.user]
    server_arguments = [*CLI_COMMAND[1:], "mcp", *map(str, flags)]
    server = mcp.StdioServerParameters(
        command=CLI_COMMAND[0], args=server_arguments, env=dict(os.environ)
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(mcp.Client(server)) as client,
    ):

        def send_query(name, arguments, options):
            response = portal.call(client.call_tool, name, arguments | options)
            return not response.is_error, response.content[0].text

        assert_isolated_responses(harness, users, send_query, [user])
        for other_user in users[1:]:
            is_ok, text = send_query("find", {"text": "speaker"}, other_user.owner)
            assert not is_ok
            assert find_markers(text, users) == set()


def test_scoped_export_and_report_contain_no_other_scope(harness, users, tmp_path):
    outputs = [("export", "graph.graphml"), ("report", "report.html")]
    outputs += [("export", "t.csv", "--table", table) for table in ("entities", "topics", "edges")]
    for user in users[:3]:
        owner_flags = [f"--{role}={name}" for role, name in user.owner.items()]
        flags = [*harness.state_flags, *owner_flags]
        for command_name, file_name, *table_flags in outputs:
            path = tmp_path / file_name
            assert run_cli(command_name, "--out", path, *table_flags, *flags).returncode == 0
            text = path.read_text()
            if command_name == "report":
                [payload] = re.findall(r'id="contents" type="text/plain">([^<]*)', text)
                text = gzip.decompress(base64.b64decode(payload)).decode()
            assert find_markers(text, users) == {user.marker}, file_name


def test_table_of_all_scopes_attributes_each_row_to_its_owner(harness, users):
    marker_by_scope = {user.scope: user.marker for user in users}
    for name in ("entities", "topics", "edges", "changes"):
        rows = harness.open_result().table(name).to_pylist()
        assert rows
        for row in rows:
            expected_marker = marker_by_scope[row["tenant"] or "", row["user"] or ""]
            assert find_markers(str(row), users) <= {expected_marker}


def test_query_matching_several_scopes_raises_ambiguous_scope(harness, users):
    for name, arguments, _ in list_requests(harness, users[0], users[0]):
        for owner in ({}, {"tenant": "acme"}, {"user": "alice"}):
            if name == "scopes" or (name == "overview" and not owner):
                continue
            with pytest.raises(UsageError) as raised:
                getattr(harness.open_result(), name)(**arguments, **owner)
            assert raised.value.code == ErrorCode.AMBIGUOUS_SCOPE
            assert find_markers(str(raised.value), users) == set()


def test_multi_scope_run_names_no_entity_in_output_record_log_or_metrics(harness):
    users = make_users(seed=2, scopes=[("t", "a"), ("t", "b"), ("u", "a")])
    users[0].edges.append(users[0].edges[0] | {"_to": "Tools/zq0x_missing"})
    flags = [*harness.flags, "--stage", "pagerank", "--stage", "sssp"]
    flags += ["--param", f"sssp.source={next(iter(users[0].vertices))}"]
    outputs = []
    for weight, expected_status in ((1, 0), ("zq1x", 1)):
        users[1].edges[0]["weight"] = weight
        harness.write_graph(users)
        process = run_cli("run", *flags)
        assert process.returncode == expected_status, process.stderr
        outputs += [process.stdout, process.stderr]
    outputs.append(run_cli("runs", "--json", *harness.state_flags).stdout)
    outputs.append(run_cli("verify", *harness.state_flags).stdout)
    with ThreadedService(harness.store_fixture.read_settings()) as service:
        outputs.append(service.get_unauthenticated("/metrics").text)
    assert [find_markers(output, users) for output in outputs] == [set()] * len(outputs)
