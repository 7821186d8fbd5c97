"""An error in one scope fails only that scope."""

import re

import pandas as pd
import pytest

from athena_analytics import run_job
from athena_analytics.errors import ErrorCode, NotInResultError
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.sources.source import GraphSize
from tests.pipeline.scopes.population import make_users
from tests.support.cli import run_cli
from tests.support.common import write_export


def read_scope_states(harness):
    return {item["user"]: item["state"] for item in harness.open_result().scopes()["items"]}


def read_community_ids(harness, user):
    rows = harness.open_result().table(**user.owner).to_pylist()
    return {row["_id"]: row["community_id"] for row in rows}


@pytest.fixture
def users():
    return make_users(seed=0, scopes=[("t", "ann"), ("t", "bob"), ("t", "cy")])


@pytest.mark.parametrize("invalid_weight", [-1, "heavy"])
def test_invalid_edge_fails_its_scope_and_others_are_stored(harness, users, invalid_weight):
    ann, bob, _ = users
    harness.run(users)
    previous_entities = harness.open_result().table(**bob.owner)
    for user in users:
        user.add_conversation()
    bob.edges[-1]["weight"] = invalid_weight
    harness.write_graph(users)

    process = run_cli("run", *harness.flags)
    assert process.returncode == 1
    assert process.stderr.endswith("[scope_failed]\n")
    assert "tenant 't', user 'bob'" in process.stderr
    assert read_scope_states(harness) == {"ann": "done", "bob": "failed", "cy": "done"}
    assert harness.open_result().table(**bob.owner).equals(previous_entities)
    assert len(harness.open_result().table("edges", **ann.owner)) == len(ann.edges)
    retry = harness.attempt_run()
    assert (retry.state, retry.error_code) == ("failed", ErrorCode.SCOPE_FAILED)
    assert (retry.changed_scope_count, retry.failed_scope_count) == (0, 1)

    bob.edges[-1]["weight"] = 1
    assert harness.run(users).changed_scope_count == 1
    assert set(read_scope_states(harness).values()) == {"done"}


@pytest.mark.parametrize("graph_name", ["edges.csv", "export"])
def test_scope_error_from_file_names_line_but_not_value(tmp_path, graph_name):
    edges = [
        {"_from": "Tools/a", "_to": "Tools/b", "weight": weight, "user_id": user}
        for user, weight in (("ann", 1), ("bob", "secret"))
    ]
    write_export(tmp_path / "export", [edges[0], *edges])
    pd.DataFrame(edges).to_csv(tmp_path / "edges.csv", index=False)
    record = run_job(tmp_path / graph_name, tmp_path / "state.db", check=False)
    assert record.error_code == ErrorCode.SCOPE_FAILED
    assert re.search(r"user 'bob': \S+, line 3\b.*weight", record.error)
    assert "secret" not in record.error


def test_failed_scope_erases_deleted_vertices_and_edges(harness, users):
    bob = users[1]
    deleted_id = list(bob.vertices)[1]
    bob.vertices[deleted_id]["name"] = "secret diagnosis"
    bob.edges[-1]["context_nuance"] = "secret remark"
    harness.run(users)
    expected_ids = read_community_ids(harness, bob)
    del expected_ids[deleted_id]
    assert "secret" in harness.read_stored_text()

    bob.edges.pop()
    bob.delete_vertex(deleted_id)
    bob.edges.append(bob.edges[0] | {"weight": -1})
    assert harness.attempt_run(users).failed_scope_count == 1
    assert "secret" not in harness.read_stored_text()
    assert read_community_ids(harness, bob) == expected_ids
    assert len(harness.open_result().table("edges", **bob.owner)) == len(bob.edges) - 1


def test_scope_that_never_succeeded_has_no_stored_result(harness, users):
    bob = users[1]
    bob.edges[0]["weight"] = -1
    assert harness.attempt_run(users).failed_scope_count == 1
    with pytest.raises(NotInResultError) as raised:
        harness.open_snapshot(**bob.owner)
    assert raised.value.code == ErrorCode.SCOPE_FAILED
    assert set(harness.open_result().table()["user"].to_pylist()) == {"ann", "cy"}


def test_scope_over_memory_limit_fails_without_affecting_others(file_harness, users):
    bob = users[1]
    bob.edges *= 40_000 // len(bob.edges)
    memory_limit = memory_estimate.estimate_peak_bytes(GraphSize(200, 20_000, 10_000))
    record = file_harness.attempt_run(users, backend=("local",), memory_limit=memory_limit)
    assert record.error_code == ErrorCode.SCOPE_FAILED
    assert "user 'bob'" in record.error
    assert "memory" in record.error
    assert read_scope_states(file_harness) == {"ann": "done", "bob": "failed", "cy": "done"}


@pytest.mark.parametrize("has_failed", [False, True])
def test_deleted_statement_is_erased(harness, users, has_failed):
    bob = users[1]
    vertex = list(bob.vertices.values())[1]
    vertex["observations"] = ["secret diagnosis", "likes tea"]
    harness.run(users)
    assert "secret" in harness.read_stored_text()

    vertex["observations"] = ["likes tea"]
    if has_failed:
        bob.edges.append(bob.edges[0] | {"weight": -1})
    assert harness.attempt_run(users).failed_scope_count == has_failed
    assert "secret" not in harness.read_stored_text()
    assert "likes tea" in harness.read_stored_text()
