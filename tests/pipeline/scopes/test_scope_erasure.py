"""No stored data remains of a scope that was deleted from the graph or removed by `forget`."""

import json

import pytest
import structlog

from athena_analytics.errors import ErrorCode, NotInResultError
from athena_analytics.pipeline import guards
from tests.pipeline.scopes.population import find_markers, make_users
from tests.support.cli import run_cli
from tests.support.multi_user_harness import on_every_store


@pytest.fixture
def users(harness):
    """Users after three runs. The error of the second run names one of them."""
    users = make_users(seed=0)
    harness.run(users, stages=("pagerank",))
    users[1].edges[0]["weight"] = -1
    assert users[1].marker in harness.attempt_run(users, stages=("pagerank",)).error
    users[1].edges[0]["weight"] = 1
    for user in users:
        user.add_conversation()
    harness.run(users, stages=("pagerank",))
    assert len(find_markers(harness.read_stored_text(), users)) == len(users)
    return users


def assert_shrink_guard_applies_only_to_files(harness, record):
    expected = ("done", None) if harness.is_live else ("failed", ErrorCode.GRAPH_SHRANK)
    assert (record.state, record.error_code) == expected, record.error


@on_every_store
def test_deleted_scope_is_erased_by_next_run(harness, users):
    record = harness.run([users[0], *users[2:]], stages=("pagerank",))
    assert (record.removed_scope_count, record.removed) == (1, len(users[1].vertices))
    assert find_markers(harness.read_stored_text(), users[:2]) == {users[0].marker}


@pytest.mark.parametrize("remaining_count", [0, 1])
@on_every_store
def test_deleted_scopes_trigger_shrink_guard_only_for_files(
    harness, users, monkeypatch, remaining_count
):
    monkeypatch.setattr(guards, "MIN_GUARDED_COUNT", 10)
    record = harness.attempt_run(users[:remaining_count])
    assert_shrink_guard_applies_only_to_files(harness, record)
    expected_users = users[:remaining_count] if harness.is_live else users
    expected_markers = {user.marker for user in expected_users}
    assert find_markers(harness.read_stored_text(), users) == expected_markers


def test_refresh_of_scope_without_edges_is_accepted_only_from_database(harness, users):
    users[0].edges = []
    record = harness.attempt_run(users, **users[0].owner)
    assert_shrink_guard_applies_only_to_files(harness, record)
    edge_count = len(harness.open_result().table("edges", **users[0].owner))
    assert (edge_count == 0) == harness.is_live


@pytest.mark.parametrize(("user_flags", "removed_count"), [([], 2), (["--user", "zq1x-bob"], 1)])
@on_every_store
def test_forget_removes_and_lists_matching_scopes(harness, users, user_flags, removed_count):
    removed_users = users[2 - removed_count : 2]
    expected_digests = harness.read_digests()
    process = run_cli("forget", "--tenant", "acme", *user_flags, "--json", *harness.state_flags)
    items = json.loads(process.stdout)["items"]
    assert [(item["user"], item["vertex_count"]) for item in items] == [
        (user.scope.user, len(user.vertices)) for user in removed_users
    ]
    assert find_markers(harness.read_stored_text(), removed_users) == set()
    for user in removed_users:
        del expected_digests[user.scope]
        with pytest.raises(NotInResultError) as raised:
            harness.open_result().find("speaker", **user.owner)
        assert raised.value.code == ErrorCode.NOT_FOUND
    assert harness.read_digests() == expected_digests


def test_forgotten_scope_still_in_graph_is_restored_with_new_ids(harness, users):
    old_ids = set(harness.open_result().table("topics")["community_id"].to_pylist())
    harness.open_result().forget(**users[0].owner)
    assert harness.run(stages=("pagerank",)).changed_scope_count == 1
    topics = harness.open_result().table("topics", **users[0].owner)
    assert old_ids.isdisjoint(topics["community_id"].to_pylist())


def test_forget_in_python_api_writes_nothing_to_stdout(file_harness, capsys):
    file_harness.run(make_users(seed=0))
    structlog.reset_defaults()
    assert len(file_harness.open_result().forget("acme")["items"]) == 2
    assert capsys.readouterr().out == ""


def test_forget_without_tenant_is_rejected(harness, users):
    for flags, code in (([], "invalid_argument"), (["--user", "alice"], "ambiguous_scope")):
        process = run_cli("forget", *flags, *harness.state_flags)
        assert process.returncode == 2
        assert process.stderr.endswith(f"[{code}]\n")
    assert len(harness.read_digests()) == len(users)
