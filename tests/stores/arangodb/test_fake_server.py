"""Tests that the fake server rejects what a real server rejects, and has the same pitfalls."""

import subprocess
import sys
from pathlib import Path

import pytest
import requests
from arango import ArangoClient
from arango.exceptions import ArangoServerError
from arango.request import Request

from tests.support.common import write_export
from tests.support.fake_arangodb import faults
from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.transactions import Transaction

NEIGHBOURS_QUERY = "FOR v IN ANY 'Tools/t0v2' MemoryEdges RETURN v._key"


@pytest.fixture
def db(server):
    """The fake server's database, through python-arango."""
    server.users["root"].password = ""
    return ArangoClient(server.url).db(server.database.name)


@pytest.mark.parametrize(
    ("query", "bind_vars", "expected_error_number"),
    [
        ("FOR t IN Tools UPDATE t WITH {a: 1}", {}, 1501),
        ("FOR graph IN Tools RETURN graph", {}, 1501),
        ("FOR t IN Tools RETURN t.filter", {}, 1501),
        ("FOR t IN Tools LET t = 1 RETURN t", {}, 1511),
        ("FOR t IN Tools COLLECT n = t.name RETURN t", {}, 1203),
        ("RETURN @missing", {}, 1551),
        ("RETURN 1", {"unused": 1}, 1552),
        ("FOR t IN @@c RETURN t", {"@c": "Gadgets"}, 1203),
        ("RETURN PREGEL_RESULT(1)", {}, 1540),
        ("FOR t IN Tools UPDATE t WITH {a: 1} IN Tools FOR u IN Tools RETURN u", {}, 1579),
        (NEIGHBOURS_QUERY, {}, 1521),
        (f"WITH Tools, Concepts {NEIGHBOURS_QUERY}", {}, 1521),
    ],
)
def test_invalid_query_is_rejected_with_error_number(db, query, bind_vars, expected_error_number):
    with pytest.raises(ArangoServerError) as raised:
        db.aql.execute(query, bind_vars=bind_vars)
    assert raised.value.error_code == expected_error_number


def test_single_server_traversal_needs_no_with_and_warns_of_dangling_edge(server, db):
    server.is_cluster = False
    server.database["Projects"].remove("t0v3")
    cursor = db.aql.execute(NEIGHBOURS_QUERY)
    assert list(cursor).count(None) == 1
    assert [warning["code"] for warning in cursor.warnings()] == [1202]


def test_comparisons_follow_aql_type_order(db):
    comparisons = [
        *("1 != '1'", "true != 1", "null < 0", "null != 0", "null != false"),
        *("9 < '1'", "'100' < '99'", "'a' < 'C'", "1 == 1.0", "!![]"),
    ]
    assert db.aql.execute(f"RETURN [{', '.join(comparisons)}]").next() == [True] * len(comparisons)
    assert list(db.aql.execute("FOR x IN [1, '1', true, 1] RETURN DISTINCT x")) == [1, "1", True]


@pytest.mark.parametrize(
    ("server", "allow_retry", "expected_rows"),
    [("3.11", False, [1, 2, 5, 6]), ("3.10", True, [1, 2, 5, 6]), ("3.11", True, [*range(1, 7)])],
    indirect=["server"],
)
def test_python_arango_loses_dropped_batch_unless_retry_is_supported(
    server, db, allow_retry, expected_rows
):
    server.inject_fault(faults.drop_response, faults.is_cursor_fetch)
    cursor = db.aql.execute("FOR i IN 1..6 RETURN i", batch_size=2, allow_retry=allow_retry)
    assert list(cursor) == expected_rows


@pytest.mark.parametrize(
    ("clause", "expected_rows"),
    [
        ("AGGREGATE x = SUM(i)", [[0, 6], [1, 9]]),
        ("INTO x = i", [[0, [2, 4]], [1, [1, 3, 5]]]),
        ("WITH COUNT INTO x", [[0, 2], [1, 3]]),
    ],
)
def test_collect_groups_and_aggregates_rows(db, clause, expected_rows):
    query = f"FOR i IN 1..5 COLLECT odd = i % 2 {clause} RETURN [odd, x]"
    assert list(db.aql.execute(query)) == expected_rows


def test_idle_cursor_expires_after_ttl(server, db):
    cursor = db.aql.execute("FOR i IN 1..6 RETURN i", batch_size=2, stream=True)
    server.clock_offset += 601
    with pytest.raises(ArangoServerError, match="1600"):
        list(cursor)


def test_bulk_write_returns_errors_as_items(db):
    failed_item, updated_item = db["Tools"].update_many([{"_key": "missing"}, {"_key": "t0v2"}])
    assert failed_item.error_code == 1202
    assert updated_item["_id"] == "Tools/t0v2"


def test_module_serves_directory_as_subprocess(tmp_path):
    directory = write_export(tmp_path, [("Tools/a", "Tools/a")])
    arguments = [sys.executable, "-m", "tests.support.fake_arangodb", directory]
    repository_root = Path(__file__).parents[3]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, cwd=repository_root
    ) as process:
        try:
            url = process.stdout.readline().split()[1].removeprefix("ARANGODB_URL=")
            assert requests.get(f"{url}/_api/version").status_code == 401
        finally:
            process.terminate()


def test_write_conflicts_with_uncommitted_write_and_with_commit_after_snapshot(server):
    tools = server.database["Tools"]

    def update_vertex(transaction):
        transaction.write_document("t0v2", lambda: tools.update({"_key": "t0v2"}))

    with Transaction(server, tools) as first_transaction:
        with Transaction(server, tools) as second_transaction:
            update_vertex(second_transaction)
            with pytest.raises(ServerError, match="conflict"):
                update_vertex(first_transaction)
        with pytest.raises(ServerError, match="conflict"):
            update_vertex(first_transaction)


@pytest.mark.parametrize(
    ("exclusive", "bind_vars", "expected_error_number"),
    [("true", {}, 18), ("@exclusive", {"exclusive": True}, None)],
)
def test_streaming_query_holds_exclusive_lock_only_with_literal_option(
    db, exclusive, bind_vars, expected_error_number
):
    query = (
        f"FOR t IN Tools UPDATE t WITH {{}} IN Tools OPTIONS {{exclusive: {exclusive}}} RETURN 1"
    )
    stream = db.aql.execute(query, bind_vars=bind_vars, stream=True, batch_size=1)
    body = {"query": "INSERT {} IN Tools", "options": {"lockTimeout": 0.01}}
    response = db.conn.send_request(Request("post", "/_api/cursor", data=body))
    assert response.error_code == expected_error_number
    assert len(list(stream)) == 8
    assert db.conn.send_request(Request("post", "/_api/cursor", data=body)).is_success


def test_failed_query_is_rolled_back(server, db):
    with pytest.raises(ArangoServerError, match="1202"):
        db.aql.execute("FOR key IN ['t0v2', 'missing'] UPDATE key WITH {a: 1} IN Tools")
    assert "a" not in server.database["Tools"].get("t0v2")
