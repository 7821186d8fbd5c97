"""The changes to communities, entities and bridges that each run records."""

import random
from collections import Counter

import pytest

from athena_analytics.errors import ErrorCode, NotInResultError
from tests.analysis.history.precomputed_runs import run_with_communities
from tests.support.cli import run_cli
from tests.support.job_harness import JobHarness
from tests.support.sample_graphs import (
    BREAD_IDS,
    HOME_IDS,
    WORK_IDS,
    generate_user_edges,
    make_clique_pairs,
    make_weighted_edge,
)


def read_last_changes(job: JobHarness, **options):
    return job.open_result().changes(limit=1, **options).typed.items[0]


def read_bridge_ids(job: JobHarness):
    return {vertex for vertex, score in job.read_bridge_scores().items() if score}


def test_community_changes_are_classified_by_kind(job):
    first_record = run_with_communities(
        job, parent="abcdef", host="ghi", guest="jk", removed="lm", same="no"
    )
    second_record = run_with_communities(
        job, parent="abcd", child="efz", host="ghijk", created="xy", same="no"
    )
    assert first_record.changes is None
    community_counts = dict.fromkeys(("born", "split", "merged", "gone", "grown", "shrunk"), 1)
    assert second_record.changes == community_counts | {"arrived": 3, "left": 2, "moved": 4}
    events = read_last_changes(job).events
    actual = [
        (event.kind, event.community_id, event.before, event.after, event.other_id)
        for event in events[:6]
    ]
    assert actual == [
        ("born", "created", 0, 2, None),
        ("split", "child", 0, 3, "parent"),
        ("merged", "guest", 2, 0, "host"),
        ("gone", "removed", 2, 0, None),
        ("grown", "host", 3, 5, None),
        ("shrunk", "parent", 6, 4, None),
    ]
    merge_event = events[2]
    assert (merge_event.label, merge_event.other_label) == ("j, k", "g, h, i")


def test_move_of_minority_of_members_is_neither_split_nor_merge(job):
    run_with_communities(job, old="abc", big="defg")
    record = run_with_communities(job, big="adef", new="gxy")
    assert record.changes == {"born": 1, "gone": 1, "arrived": 2, "left": 2, "moved": 2}


def test_bridge_changes_are_listed_with_scores(job):
    run_with_communities(job, ["ac", "ae"], left="ab", middle="cd", right="ef")
    record = run_with_communities(job, ["bc"], left="ab", middle="cd", right="ef")
    assert record.changes == {"bridge_gained": 1, "bridge_lost": 2}
    events = read_last_changes(job).events
    assert [(event.kind, event.name, event.bridge_score) for event in events] == [
        ("bridge_gained", "b", 1),
        ("bridge_lost", "a", 2),
        ("bridge_lost", "e", 1),
    ]


def test_changes_over_limit_are_all_counted_and_listed_by_weight(job):
    run_with_communities(job, old="ab")
    new_communities = {f"c{i}": [f"{i}-{j}" for j in range(2)] for i in range(150)}
    record = run_with_communities(job, [new_communities["c77"]], old="ab", **new_communities)
    assert record.changes == {"born": 150, "arrived": 300}
    events = read_last_changes(job).events
    assert Counter(event.kind for event in events) == {"born": 100, "arrived": 100}
    assert events[0].community_id == "c77"
    assert events[100].name == "77-0"


@pytest.mark.parametrize("seed", range(3))
def test_change_counts_equal_difference_between_consecutive_results(job, seed):
    rng = random.Random(seed)
    edges = [make_weighted_edge(*values) for values in generate_user_edges(seed)]
    targets = sorted({document["_to"] for document in edges})
    job.run(edges)
    for _ in range(4):
        old_ids = job.read_community_ids()
        old_bridges = read_bridge_ids(job)
        excluded = set(rng.sample(targets, rng.randint(0, 60)))
        remaining_edges = [document for document in edges if excluded.isdisjoint(document.values())]
        changes = Counter(job.run(remaining_edges, allow_shrink=True).changes)
        new_ids = job.read_community_ids()
        new_bridges = read_bridge_ids(job)
        assert changes["arrived"] == len(new_ids.keys() - old_ids)
        assert changes["left"] == len(old_ids.keys() - new_ids)
        assert changes["moved"] == sum(old_ids[v] != new_ids[v] for v in old_ids.keys() & new_ids)
        assert changes["bridge_gained"] == len(new_bridges - old_bridges)
        assert changes["bridge_lost"] == len(old_bridges - new_bridges)
        net_increase = changes["born"] + changes["split"] - changes["merged"] - changes["gone"]
        assert net_increase == len(set(new_ids.values())) - len(set(old_ids.values()))


@pytest.mark.parametrize("users", [[None], ["ann", "bob", "cy"]])
def test_edge_change_counts_equal_set_differences(job, users):
    rng = random.Random(0)
    candidates = [
        (user, source, target, relation)
        for user in users
        for source, target in make_clique_pairs(WORK_IDS)
        for relation in ("USES", "LIKES")
    ]
    old_edges = None
    for _ in range(4):
        new_edges = set(rng.sample(candidates, len(candidates) * 3 // 4))
        record = job.run(
            [
                dict(zip(("user_id", "_from", "_to", "relation"), edge, strict=True))
                for edge in sorted(new_edges)
            ]
        )
        if old_edges:
            assert record.added_edges == len(new_edges - old_edges)
            assert record.removed_edges == len(old_edges - new_edges)
        old_edges = new_edges


def test_dry_run_counts_changes_without_storing_them(job):
    job.run([*make_clique_pairs(WORK_IDS), *make_clique_pairs(HOME_IDS)])
    record = job.run(
        [*make_clique_pairs(WORK_IDS), *make_clique_pairs(HOME_IDS), *make_clique_pairs(BREAD_IDS)],
        dry_run=True,
    )
    assert record.changes == {"born": 1, "arrived": 4}
    assert job.open_result().changes()["items"] == []


def test_isolated_entities_cause_no_born_or_merged_changes(job):
    job.run(make_clique_pairs(WORK_IDS), [*WORK_IDS, "Tools/x", "Tools/y", "Tools/z"])
    edges = [*make_clique_pairs(WORK_IDS), *((member, "Tools/x") for member in WORK_IDS)]
    changes = job.run(edges, [*WORK_IDS, "Tools/x", "Tools/y", "Tools/new"]).changes
    assert changes.keys() - {"relabelled"} == {"grown", "arrived", "left", "moved"}


def test_entity_with_new_owner_carries_no_history_to_new_scope(job):
    edges = make_clique_pairs([f"Tools/{key}" for key in "abcd"])
    for owners in ("1111", "2121"):
        vertices = {
            f"Tools/{key}": {"owner": f"u{owner}"}
            for key, owner in zip("abcd", owners, strict=True)
        }
        vertices |= {"Tools/y": {"owner": "u1"}, "Tools/z": {"owner": "u2"}}
        job.run(edges, vertices, tenant_attribute="owner", allow_shrink=True)

    def collect_names(changes):
        return {name for event in changes.events for name in event.names + event.other_names}

    old_owner_changes = read_last_changes(job, tenant="u1")
    new_owner_changes = read_last_changes(job, tenant="u2")
    assert old_owner_changes.counts["left"] == 2
    assert new_owner_changes.counts == {"born": 1, "arrived": 2}
    sizes = {(event.before, event.after) for event in new_owner_changes.events}
    assert sizes == {(0, 2), (None, None)}
    assert collect_names(new_owner_changes) == {"a", "c"}
    assert collect_names(old_owner_changes) <= {"b", "d"}
    community_id = job.read_community_ids()["Tools/a"]
    history = job.open_result().history(community_id, tenant="u2")["items"]
    assert [item["size"] for item in history] == [2]


def test_change_limit_applies_per_scope(job):
    vertices = {f"Tools/{tenant}{i}": {"owner": tenant} for tenant in "ab" for i in range(130)}
    job.run([], {v: vertices[v] for v in ("Tools/a0", "Tools/b0")}, tenant_attribute="owner")
    job.run([], vertices, tenant_attribute="owner")
    changes = read_last_changes(job, tenant="b")
    assert changes.counts == {"arrived": 129}
    assert [event.tenant for event in changes.events] == ["b"] * 100


def test_record_counts_contents_of_added_and_removed_scopes(job):
    pairs = [*make_clique_pairs(WORK_IDS), *make_clique_pairs(HOME_IDS), (WORK_IDS[0], HOME_IDS[0])]

    def make_edges(*users):
        return [{"_from": u, "_to": v, "user_id": user} for user in users for u, v in pairs]

    assert job.run(make_edges("ann")).changes is None
    record = job.run(make_edges("ann", "bob"))
    assert record.changes == {"arrived": 11, "born": 2, "bridge_gained": 2}
    record = job.run(make_edges("bob"))
    assert record.changes == {"left": 11, "gone": 2, "bridge_lost": 2}


def test_changes_query_selects_run_by_id_and_prints_latest(job):
    job.run(make_clique_pairs(WORK_IDS))
    second_record = job.run([*make_clique_pairs(WORK_IDS), *make_clique_pairs(BREAD_IDS)])
    job.run(make_clique_pairs(WORK_IDS), allow_shrink=True)
    assert read_last_changes(job, run=second_record.id).counts == {"born": 1, "arrived": 4}
    with pytest.raises(NotInResultError) as raised:
        read_last_changes(job, run="never")
    assert raised.value.code == ErrorCode.NOT_FOUND
    lines = run_cli("changes", "--state", job.state).stdout.splitlines()
    assert lines[0].endswith(": gone 1, left 4, edges removed 6")
    assert lines[1].split() == ["gone", "2,", "4", "members"]
