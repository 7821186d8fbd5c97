"""The attributes that partition a graph into scopes, and the guard against merging scopes."""

import pytest

from athena_analytics import open_result, run_job
from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from tests.pipeline.scopes.population import make_users
from tests.support.cli import run_cli


def list_owners(result):
    return [(item["tenant"], item["user"]) for item in result.scopes()["items"]]


def rename_attribute(users, old_name, new_name):
    """Rename an attribute in all documents of `users`, or delete it if `new_name` is None."""
    for user in users:
        for document in [*user.vertices.values(), *user.edges]:
            value = document.pop(old_name, None)
            if new_name and value:
                document[new_name] = value


def test_scopes_query_lists_every_owner_with_counts(harness):
    users = make_users(seed=0)
    record = harness.run(users)
    items = harness.open_result().scopes()["items"]
    actual = [
        (item["tenant"], item["user"], item["vertex_count"], item["edge_count"]) for item in items
    ]
    assert actual == [
        (user.scope.tenant or None, user.scope.user or None, len(user.vertices), len(user.edges))
        for user in sorted(users, key=lambda user: user.scope)
    ]
    assert record.vertex_count == sum(len(user.vertices) for user in users)
    assert len(harness.open_result().scopes(tenant="acme")["items"]) == 2
    assert harness.open_result().scopes(limit=2, offset=3)["items"] == items[3:5]


def test_group_id_is_tenant_when_tenant_id_is_missing(harness):
    users = make_users(seed=0, scopes=[("a", ""), ("b", "")])
    rename_attribute(users, "tenant_id", "group_id")
    harness.run(users)
    assert list_owners(harness.open_result()) == [("a", None), ("b", None)]
    assert harness.open_result().find("speaker", tenant="b")["items"][0]["name"] == "speaker zq1x"


def test_equal_ids_in_different_scopes_are_distinct_vertices(tmp_path):
    graph_path = tmp_path / "edges.csv"
    state_path = tmp_path / "state.db"
    graph_path.write_text("source,target,user_id\nme,migraine,ann\nme,piano,bob\npiano,jazz,bob\n")
    assert run_job(graph_path, state_path).vertex_count == 5
    result = open_result(state_path)
    assert [item["_id"] for item in result.neighbours("me", user="ann")["items"]] == ["migraine"]
    assert [item["_id"] for item in result.neighbours("me", user="bob")["items"]] == ["piano"]


def test_cross_scope_edge_is_excluded_and_counted(harness):
    users = make_users(seed=0, scopes=[("t", "a"), ("t", "b")])
    edge_count = sum(len(user.edges) for user in users)
    users[0].edges.append(users[0].edges[0] | {"_to": next(iter(users[1].vertices))})
    record = harness.run(users)
    assert (record.edge_count, record.cross_tenant_edges) == (edge_count, 1)


@pytest.mark.parametrize("setting", ["tenant_attribute", "user_attribute"])
def test_missing_owner_attribute_fails_run(harness, setting):
    record = harness.attempt_run(make_users(seed=0), **{setting: "organisation"})
    assert (record.state, record.error_code) == ("failed", ErrorCode.MISSING_ATTRIBUTE)
    assert "'organisation'" in record.error


def test_scope_merge_is_rejected_unless_attribute_is_disabled(harness):
    users = make_users(seed=0, scopes=[("t", "a"), ("t", "b")])
    rename_attribute(users, "user_id", "owner")
    harness.run(users, user_attribute="owner")
    digests = harness.read_digests()
    process = run_cli("run", *harness.flags)
    assert process.returncode == 1
    assert process.stderr.endswith("[partitioning_changed]\n")
    assert "--user-attribute owner" in process.stderr
    assert harness.read_digests() == digests

    community_ids = harness.open_result().table()["community_id"].sort()
    harness.run(user_attribute="-")
    assert list_owners(harness.open_result()) == [("t", None)]
    assert harness.open_result().table()["community_id"].sort() == community_ids


def test_export_without_stored_owner_attributes_is_rejected(file_harness):
    users = make_users(seed=0, scopes=[("t", "a"), ("u", "b")])
    file_harness.run(users)
    for name in ("tenant_id", "user_id"):
        rename_attribute(users, name, None)
    assert file_harness.attempt_run(users).error_code == ErrorCode.PARTITIONING_CHANGED
    assert len(list_owners(file_harness.open_result())) == 2


def test_tenant_argument_on_unscoped_graph_raises_not_scoped(file_harness):
    file_harness.run(make_users(seed=0, scopes=[("", "")]))
    with pytest.raises(UsageError) as raised:
        file_harness.open_result().find("speaker", tenant="acme")
    assert raised.value.code == ErrorCode.NOT_SCOPED
    with pytest.raises(AnalyticsError) as raised:
        run_job(**file_harness.store_fixture.flags, tenant="acme")
    assert raised.value.code == ErrorCode.NOT_SCOPED
    with pytest.raises(UsageError) as raised:
        file_harness.open_result().forget("acme")
    assert raised.value.code == ErrorCode.NOT_SCOPED
