"""`history` reproduces what each run stored, from the minimum of retained rows."""

import random

import pytest

from athena_analytics.errors import ErrorCode, NotInResultError
from benchmarks.simulation.memory import SimulatedMemory
from tests.analysis.history.precomputed_runs import run_with_communities
from tests.support.cli import run_cli
from tests.support.job_harness import make_named_cliques
from tests.support.sample_graphs import generate_community_ring


def test_history_matches_result_of_each_run(store):
    topics_by_run = {}
    paths_by_run = []
    for day in (4, 9, 9, 16, 30):
        memory = SimulatedMemory(day)
        record = store.run(list(memory.edges.values()), memory.vertices)
        topics = store.open_result().communities(limit=200)["items"]
        topics_by_run[record.id] = {topic["community_id"]: topic for topic in topics}
        rows = store.open_snapshot().entities.to_pylist()
        paths_by_run.append(
            {row["_id"]: [int(row["community_id"]), *row["subtopics"]] for row in rows}
        )

    result = store.open_result()
    compared_fields = ("size", "label", "activity")
    for topic_id in set().union(*topics_by_run.values()):
        expected = [
            (run_id, *map(topics[topic_id].get, compared_fields))
            for run_id, topics in topics_by_run.items()
            if topic_id in topics
        ]
        items = [item for item in result.history(topic_id)["items"][::-1] if item["size"]]
        assert [(item["run_id"], *map(item.get, compared_fields)) for item in items] == expected

    for (run_id, topics), paths in zip(topics_by_run.items(), paths_by_run, strict=True):
        largest_id = next(iter(topics))
        members = result.history(largest_id, run=run_id, limit=200)["members"]
        expected = {entity_id for entity_id, path in paths.items() if path[0] == largest_id}
        assert {member["_id"] for member in members} == expected

    final_paths = paths_by_run[-1]
    moved_ids = [v for v, path in paths_by_run[1].items() if path != final_paths[v]]
    assert moved_ids
    later_run_ids = list(topics_by_run)[1:]
    for entity_id in moved_ids[:10] + random.Random(0).sample(sorted(final_paths), 10):
        paths = [run_paths.get(entity_id) for run_paths in paths_by_run]
        expected = [
            (run_id, "moved" if old else "arrived", new[0], new[-1], old and old[-1])
            for run_id, old, new in zip(later_run_ids, paths, paths[1:], strict=False)
            if old != new
        ]
        actual = [
            (
                move.run_id,
                move.kind,
                move.community_id,
                move.topic.community_id,
                move.before and move.before.community_id,
            )
            for move in result.history(entity_id).typed.items[::-1]
        ]
        assert actual == expected


def test_history_of_subtopic_lists_its_sizes(job):
    edges = generate_community_ring(12, 6)
    job.run(edges)
    topic_id = job.read_topic_paths()["Concepts/f0t0m0"][-1]
    assert job.read_topics()[topic_id]["level"] == 2
    job.run([*edges, *((f"Concepts/f0t0m{i}", "Concepts/new") for i in range(12))])
    result = job.open_result()
    assert [item["size"] for item in result.history(topic_id)["items"]] == [13, 12]
    assert result.history("new")["items"][0]["topic"]["community_id"] == topic_id


def test_split_and_merge_appear_in_history_of_both_topics(job):
    run_with_communities(job, parent="abcdef", host="ghi", guest="jk")
    run_with_communities(job, parent="abcd", child="ef", host="ghijk")
    run_with_communities(job, parent="abcd", child="ef", host="ghijk", created="xy")

    def read_history(topic_id):
        return [
            (item.size, *((event.kind, event.community_id, event.label) for event in item.events))
            for item in job.open_result().history(topic_id).typed.items[::-1]
        ]

    assert read_history("parent") == [(6,), (4, ("split_off", "child", "e, f")), (4,)]
    assert read_history("child") == [(2, ("split", "parent", "a, b, c")), (2,)]
    assert read_history("host") == [(3,), (5, ("absorbed", "guest", "j, k")), (5,)]
    assert read_history("guest") == [(2,), (0, ("merged", "host", "g, h, i"))]
    assert read_history("created") == [(2, ("born", None, None))]
    assert "merged into" in run_cli("history", "guest", "--state", job.state).stdout


def test_history_of_ambiguous_id_selects_topic_unless_kind_is_given(job):
    run_with_communities(job, a="ab")
    result = job.open_result()
    assert result.history("a")["topic"]["community_id"] == "a"
    assert result.history("a", kind="entity")["entity"]["_id"] == "Tools/a"
    with pytest.raises(NotInResultError) as raised:
        result.history("b", kind="topic")
    assert raised.value.code == ErrorCode.NOT_FOUND


def test_history_of_other_tenants_topic_is_not_found(job):
    vertices = {f"Tools/{tenant}{i}": {"owner": tenant} for tenant in "ab" for i in "01"}
    edges = [("Tools/a0", "Tools/a1"), ("Tools/b0", "Tools/b1")]
    job.run(edges, vertices, tenant_attribute="owner")
    removed_topic_id = job.read_community_ids()["Tools/a0"]
    vertices = {v.replace("/a", "/new"): attributes for v, attributes in vertices.items()}
    job.run(edges[1:], vertices, tenant_attribute="owner", allow_shrink=True)
    result = job.open_result()
    items = result.history(removed_topic_id, tenant="a")["items"]
    assert [item["size"] for item in items] == [0, 2]
    for id_ in (removed_topic_id, "Tools/new0"):
        with pytest.raises(NotInResultError) as raised:
            result.history(id_, tenant="b")
        assert raised.value.code == ErrorCode.NOT_FOUND


def test_history_is_pruned_to_keep_runs_and_unchanged_run_adds_no_rows(store):
    run_ids = [store.run(make_named_cliques("a", size), keep_runs=3).id for size in range(3, 9)]

    def list_stored_run_ids():
        tables = map(store.open_snapshot().get_table, ("changes", "history", "moves"))
        return [set(table["run_id"].to_pylist()) for table in tables]

    assert list_stored_run_ids() == [set(run_ids[-3:])] * 3
    store.run(keep_runs=3)
    assert list_stored_run_ids() == [set(run_ids[-2:])] * 3
    assert [item["size"] for item in store.open_result().history(1)["items"]] == [8, 8, 7]
