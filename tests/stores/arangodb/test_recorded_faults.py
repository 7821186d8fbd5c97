"""Compares the fake server with ArangoDB 3.12.4 on streams, locks, limits and permissions.

The recordings lack the server's state, so `prepare_server` rebuilds it from each example's name.
"""

import json
import re
from contextlib import ExitStack

import pytest
import requests

from athena_analytics.sources.arangodb.errors import make_arango_error
from tests.support.arangodb_recordings import find_differences, load_recording
from tests.support.common import VERTEX_COLLECTIONS
from tests.support.fake_arangodb import FakeArangoDB, User, faults
from tests.support.fake_arangodb.transactions import Transaction

DATABASE_NAME = "rec"
DEAD_COORDINATOR_EXAMPLES = (
    "ClusterCursorOfDeadCoordinator",
    "ClusterCursorOfDeadCoordinatorDelete",
)
# The fake server has no DB-Servers, so their failures are injected.
FAULT_BY_EXAMPLE = {
    "ClusterDeadServerScan": faults.backend_unreachable,
    "ClusterDeadServerPatch": faults.backend_unreachable,
    "ClusterCursorAfterFailover": faults.query_killed,
}


@pytest.fixture(scope="module")
def examples():
    """The recorded exchanges, by example name."""
    return {example["name"]: example["exchanges"] for example in load_recording("faults-3.12.4")}


def prepare_server(server, example_name, exit_stack):
    """Create the state that `example_name` needs. `exit_stack` ends any open transaction."""
    database = server.database
    for collection in (*VERTEX_COLLECTIONS, "Other", "Strict"):
        database.create_collection(collection)
        for index in range(50 if collection == "Concepts" else 5):
            document = {"_key": f"k{index}", "name": "n"}
            if collection == "Concepts":
                document["community_id"] = index
            database[collection].insert(document)
    database["Strict"].validator = lambda document: "topic_path" not in document
    edges = database.create_collection("MemoryEdges", is_edge_collection=True)
    for index, target in enumerate(["Other/k0", "Tools/gone", "Nowhere/k0"]):
        edges.insert({"_from": f"Tools/k{index}", "_to": target})
    server.users = {
        "root": User(),
        "rec_ro": User("", "ro", {"*": "ro", "Other": "none"}),
        "rec_none": User("", "none", {}),
    }
    if re.search("Conflict|LockTimeout", example_name):
        transaction = exit_stack.enter_context(Transaction(server, database["Tools"]))
        transaction.write_document("k1", lambda: database["Tools"].update({"_key": "k1"}))
    if example_name in FAULT_BY_EXAMPLE:
        server.inject_fault(FAULT_BY_EXAMPLE[example_name])


def get_credentials(example_name):
    """Return the user and the password with which `example_name` was recorded."""
    if example_name.endswith("LoginRefused"):
        return "root", "wrong"
    if example_name.endswith("LoginUnknownUser"):
        return "unknown", ""
    if example_name.endswith("NoDatabaseAccess"):
        return "rec_none", ""
    if re.search("Rights|AsUser", example_name):
        return "rec_ro", ""
    return "root", ""


def send_request(server, example_name, request, cursor_id=None, timeout_seconds=60):
    """Send the recorded `request` to `server`, with `cursor_id` in place of the recorded one."""
    is_database_missing = re.search("NoDatabase($|AsUser)", example_name)
    database_name = "missing" if is_database_missing else DATABASE_NAME
    path = re.sub(r"(?<=cursor/)\d+", str(cursor_id), request["path"])
    return requests.request(
        request["method"],
        f"{server.url}/_db/{database_name}{path}",
        data=json.dumps(request["body"]) if "body" in request else None,
        headers=request.get("headers"),
        auth=get_credentials(example_name),
        timeout=timeout_seconds,
    )


def compare_responses(example_name, actual, expected):
    """Return the differences between the response `actual` and the recording `expected`."""
    if actual.status_code != expected["status"]:
        return [f"status is {actual.status_code}, expected {expected['status']}"]
    # The fake server returns only some of a collection's properties.
    must_be_complete = not example_name.endswith("Count")
    return list(find_differences(actual.json(), expected["body"], must_be_complete))


def test_fake_server_returns_recorded_responses(examples):
    mismatches = []
    exchange_count = 0
    for name in examples.keys() - set(DEAD_COORDINATOR_EXAMPLES):
        server = FakeArangoDB(is_cluster=name.startswith("Cluster"), database=DATABASE_NAME)
        with server, ExitStack() as exit_stack:
            prepare_server(server, name, exit_stack)
            cursor_id = None
            for exchange in examples[name]:
                response = send_request(server, name, exchange["request"], cursor_id)
                if exchange["request"]["path"] == "/_api/cursor":
                    cursor_id = response.json().get("id")
                differences = compare_responses(name, response, exchange["response"])
                mismatches += [f"{name}: {difference}" for difference in differences]
                exchange_count += 1
    assert mismatches == []
    assert exchange_count == 103


def test_request_for_cursor_of_dead_coordinator_times_out(examples):
    name = DEAD_COORDINATOR_EXAMPLES[0]
    create_exchange, fetch_exchange, *timed_out_exchanges = (
        exchange
        for example_name in DEAD_COORDINATOR_EXAMPLES
        for exchange in examples[example_name]
    )
    with FakeArangoDB(is_cluster=True, database=DATABASE_NAME) as server:
        prepare_server(server, name, None)
        with FakeArangoDB(is_cluster=True) as peer:
            peer.database = server.database
            peer.users = server.users
            server.peers.append(peer)
            cursor_id = send_request(peer, name, create_exchange["request"]).json()["id"]
            response = send_request(server, name, fetch_exchange["request"], cursor_id)
            assert compare_responses(name, response, fetch_exchange["response"]) == []
        assert [exchange["response"] for exchange in timed_out_exchanges] == [None, None]
        for exchange in timed_out_exchanges:
            with pytest.raises(requests.ReadTimeout):
                send_request(server, name, exchange["request"], cursor_id, timeout_seconds=0.2)


@pytest.mark.parametrize("name", ["ClusterDeadServerScan", "ClusterDeadServerPatch"])
def test_recorded_db_server_failure_is_transient(examples, name):
    response = examples[name][0]["response"]
    assert make_arango_error("write", response["body"], response["status"]).is_transient
