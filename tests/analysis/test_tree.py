"""Connected components are independent, and topics subdivide by structure and keep their ids."""

import itertools
import random
from collections import Counter

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.algorithms.communities import find_communities, moves
from athena_analytics.analysis.stable_ids import assign_stable_ids
from athena_analytics.analysis.topic_tree import TopicTree
from athena_analytics.runtime.progress import ignore_progress
from benchmarks.quality import (
    compute_adjusted_rand_index,
    load_numbered_graph,
    simulate_graph_growth,
)
from tests.algorithms.clusterings import to_vertex_sets
from tests.support.cli import run_cli
from tests.support.common import get_dataset_path, make_graph
from tests.support.sample_graphs import (
    generate_community_ring,
    generate_user_edges,
    make_weighted_edge,
)


def detect_communities(edges, initial_groups=None):
    """Return the communities of `edges` as sets. `initial_groups` maps vertex ids to indexes."""
    graph = make_graph(edges)
    initial_membership = None
    if initial_groups is not None:
        groups = [initial_groups.get(v, -1) for v in graph.ids.to_pylist()]
        initial_membership = np.array(groups, np.int32)
    search_result = find_communities(
        graph.undirected,
        graph.hashes,
        initial_membership,
        resolution=1.0,
        max_rounds=50,
        progress=ignore_progress,
    )
    return to_vertex_sets(graph, search_result[0])


def test_communities_of_disjoint_union_equal_those_of_each_graph():
    graphs = [generate_user_edges(owner, scale=0.37 * (owner + 1)) for owner in range(60)]
    separate_results = [detect_communities(edges) for edges in graphs]
    assert min(map(len, separate_results)) >= 10
    assert detect_communities(list(itertools.chain(*graphs))) == set().union(*separate_results)


@given(st.integers(0, 10**6))
def test_components_are_independent_for_any_initial_clustering(seed):
    rng = random.Random(seed)
    components = []
    initial_groups = {}
    for component in range(4):
        size = rng.randint(2, 60)
        scale = rng.choice([1, 0.1, 7e9])
        ids = [f"{i}-{component}" for i in range(size)]
        edges = [(*rng.sample(ids, 2), scale * rng.randint(1, 5)) for _ in range(2 * size)]
        components.append(edges)
        groups = rng.choice([[-1], [0], [-1, 0, 1, 2], range(size)])
        initial_groups |= {v: rng.choice(groups) for v in ids}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            moves, "_MIN_ENTRIES_FOR_UNCHECKED_SWEEPS", 100
        )  # Some components then count as large.
        separate_results = [detect_communities(edges, initial_groups) for edges in components]
        actual = detect_communities(list(itertools.chain(*components)), initial_groups)
    assert actual == set().union(*separate_results)


def test_graphs_with_shared_vertex_subdivide_into_planted_topics(job):
    edges = [
        make_weighted_edge(*values) for owner in range(60) for values in generate_user_edges(owner)
    ]
    edges += [make_weighted_edge(f"Identities/o{owner}", "Tools/shared", 1) for owner in range(60)]
    job.run(edges)
    actual = {v: path[-1] for v, path in job.read_topic_paths().items() if v.startswith("Concepts")}
    expected = {v: v.rpartition("m")[0] for v in actual}
    assert compute_adjusted_rand_index(actual, expected) >= 0.9


@pytest.mark.parametrize("degree", [4, 8, 20])
def test_uniformly_random_community_is_not_subdivided(job, degree):
    rng = random.Random(degree)
    edges = []
    for group in range(12):
        ids = [f"Concepts/g{group}m{i}" for i in range(120)]
        edges += [rng.sample(ids, 2) for _ in range(60 * degree)]
        edges.append((ids[0], f"Concepts/g{(group + 1) % 12}m1"))
    assert len(job.run(edges).topic_counts) == 1


def test_topics_are_connected_nested_summarised_and_stable(job):
    edges = generate_community_ring(6, 6)
    record = job.run(edges, threads=1)
    paths = job.read_topic_paths()
    topics = job.read_topics()
    graph = nx.Graph(edges)
    assert record.topic_counts == [6, 36]
    assert topics.keys() == {topic_id for path in paths.values() for topic_id in path}
    for topic_id, topic in topics.items():
        member_ids = [v for v, path in paths.items() if topic_id in path]
        [ancestors] = {tuple(paths[v][: paths[v].index(topic_id)]) for v in member_ids}
        assert nx.is_connected(graph.subgraph(member_ids))
        assert (topic["size"], topic["level"]) == (len(member_ids), len(ancestors) + 1)
        assert topic["parent"] == (ancestors[-1] if ancestors else None)
        assert topic["child_count"] == sum(child["parent"] == topic_id for child in topics.values())
        assert set(topic["name_ids"]) <= set(member_ids)
        assert topic["label"] == ", ".join(topic["names"])
        pair_counts = Counter(paths[u][len(ancestors)] for v in member_ids for u in graph[v])
        expected_links = {
            other_id: count
            for other_id, count in pair_counts.items()
            if topics[other_id]["parent"] == topic["parent"]
        }
        del expected_links[topic_id]
        actual_links = {int(link["community_id"]): link["edges"] for link in topic["links"]}
        assert actual_links == expected_links
    assert run_cli("verify", "--strict", *job.flags).returncode == 0

    second_record = job.run(edges[::-1], threads=3)
    assert (second_record.written, second_record.changes) == (0, {})
    assert job.read_topics() == topics
    assert job.run(fresh=True).written == 0


def test_topics_are_independent_of_row_order_and_thread_count(job, other_job):
    edges = generate_community_ring(5, 6)
    job.run(edges, threads=1)
    other_job.run(random.Random(0).sample(edges, len(edges)), threads=3)
    assert job.read_topic_paths() == other_job.read_topic_paths()
    assert job.read_topics() == other_job.read_topics()


def test_levels_setting_limits_depth_and_keeps_community_ids(job):
    job.run(generate_community_ring(6, 6))
    community_ids = job.read_community_ids()
    assert job.run(levels=1).topic_counts == [6]
    assert job.read_topic_paths() == {vertex: [id_] for vertex, id_ in community_ids.items()}


def test_subtopic_keeps_id_when_promoted_to_community_and_demoted(job):
    edges = generate_community_ring(6, 6)
    job.run(edges)
    community_id, topic_id = job.read_topic_paths()["Concepts/f0t0m0"]
    disconnected_edges = [(u, v) for u, v in edges if ("f0t0m" in u) == ("f0t0m" in v)]
    assert job.run(disconnected_edges).changes["split"] == 1
    assert job.read_topic_paths()["Concepts/f0t0m0"] == [topic_id]
    assert job.run(edges).changes["merged"] == 1
    assert job.read_topic_paths()["Concepts/f0t0m0"] == [community_id, topic_id]


def test_subtopic_merge_and_split_are_recorded(job):
    edges = generate_community_ring(6, 7)
    job.run(edges)
    subtopics = [[f"Concepts/f0t{topic}m{i}" for i in range(12)] for topic in (0, 1)]
    assert job.run([*edges, *itertools.product(*subtopics)]).changes["topic_merged"] == 1
    assert job.run(edges).changes["topic_split"] == 1


def test_id_is_not_inherited_across_levels_by_dissimilar_topic():
    community_ids = pa.array(["1"] * 20, pa.large_string())
    previous_tree = TopicTree.from_columns(community_ids, pa.array([[2]] * 8 + [[3]] * 12))
    tree, _ = assign_stable_ids(
        np.array([[0] * 19 + [1]], np.int32), previous_tree, 4, np.ones(20, np.int32)
    )
    assert tree.ids.to_pylist() == ["1", "4"]


@pytest.mark.parametrize(
    ("previous_ids", "current_groups", "expected_ids"),
    [
        # One member of a removed community joins 39 new entities.
        ([1] * 140 + [None] * 39, [None] * 139 + [0] * 40, ["3"]),
        # All but two members of a community merge into a larger one.
        ([1] * 50 + [2] * 40, [0] * 88 + [1] * 2, ["1", "3"]),
        # A community of two merges into the smaller part of a split.
        ([1] * 100 + [2] * 2, [0] * 60 + [1] * 42, ["1", "3"]),
        # A community splits into seven.
        ([1] * 140, [i % 7 for i in range(140)], ["1", *"345678"]),
        # A community grows tenfold.
        ([2] * 3 + [None] * 27, [0] * 30, ["2"]),
    ],
)
def test_id_is_inherited_only_with_sufficient_overlap(previous_ids, current_groups, expected_ids):
    previous_tree = TopicTree.from_columns(pa.array(previous_ids).cast(pa.large_string()))
    paths = np.array([[-1 if group is None else group for group in current_groups]], np.int32)
    tree, _ = assign_stable_ids(paths, previous_tree, 3, np.ones_like(paths[0]))
    assert tree.ids.to_pylist() == expected_ids


def test_verify_reports_disconnected_subtopic(job):
    edges = generate_community_ring(6, 6)
    job.run(edges)
    vertex = "Concepts/f0t0m0"
    # Remove the edges between `vertex` and the rest of its subtopic.
    remaining_edges = [
        pair for pair in edges if vertex not in pair or not all("f0t0m" in v for v in pair)
    ]
    job.write_graph(remaining_edges, job.read_community_ids().keys())
    topic_id = job.read_topic_paths()[vertex][1]
    assert f"topic {topic_id} is not connected" in run_cli("verify", *job.flags).stdout


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["codex", "debian"])
def test_month_of_growth_keeps_churn_per_run_low(dataset_name):
    metrics = simulate_graph_growth(
        load_numbered_graph(get_dataset_path(f"data/{dataset_name}")), noise=False
    )
    assert np.mean(metrics.moved) <= 0.01
    assert np.mean(metrics.moved_topic) <= 0.025
    assert np.mean(metrics.relabelled) <= 0.05
    assert metrics.modularity >= 0.975 * metrics.fresh_modularity
