"""Properties that hold for every graph, checked against NetworkX and plain Python."""

import json
from collections import Counter

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from athena_analytics.analysis.stable_ids import assign_stable_ids
from athena_analytics.analysis.topic_tree import TopicTree
from tests.support.job_harness import JobHarness, compute_expected_bridge_scores, make_member_ids

VERTICES = make_member_ids("v", 30)
PREVIOUS_IDS = [None, 0, 3, 9, "3", -1, 2**52 + 1, 2**53 - 1, 2**53]

endpoints = st.sampled_from(VERTICES)
weights = st.sampled_from([0.1, 0.5, 1, 3])
edge_lists = st.lists(st.tuples(endpoints, endpoints, weights), max_size=90)


def to_documents(edges):
    return [{"_from": u, "_to": v, "weight": weight} for u, v, weight in edges]


def to_networkx(edges):
    graph = nx.MultiGraph()
    graph.add_nodes_from(VERTICES)
    graph.add_weighted_edges_from((u, v, weight) for u, v, weight in edges if u != v)
    return graph


@settings(max_examples=15)
@given(edge_lists, edge_lists)
def test_result_is_connected_exact_and_idempotent(tmp_path_factory, first_edges, extra_edges):
    job = JobHarness(tmp_path_factory.mktemp("job"))
    for edges in (first_edges, first_edges[5:] + extra_edges[:10]):
        record = job.run(to_documents(edges), VERTICES, allow_shrink=True)
        graph = to_networkx(edges)
        communities = job.read_communities()
        assert all(nx.is_connected(graph.subgraph(community)) for community in communities)
        assert job.read_bridge_scores() == compute_expected_bridge_scores(
            [edge[:2] for edge in edges], job.read_community_ids()
        )
        assert record.largest_share == max(map(len, communities)) / len(VERTICES)
        if graph.size():
            expected = nx.community.modularity(graph, communities)
            assert record.modularity == pytest.approx(expected, abs=1e-6)
        assert job.run().written == 0


@settings(max_examples=10)
@given(edge_lists, st.randoms(use_true_random=True))
def test_result_is_independent_of_row_order_and_thread_count(tmp_path_factory, edges, rng):
    documents = to_documents(edges)
    job = JobHarness(tmp_path_factory.mktemp("job"))
    job.run(documents, VERTICES, threads=1)
    shuffled_documents = rng.sample(documents, len(documents))
    shuffled_vertices = rng.sample(VERTICES, len(VERTICES))
    other_job = JobHarness(tmp_path_factory.mktemp("job"))
    other_job.run(shuffled_documents, shuffled_vertices, threads=3)
    assert other_job.read_entities() == job.read_entities()


@settings(max_examples=15)
@given(edge_lists, st.lists(st.sampled_from([0, 1, "1", None, 2.5]), min_size=29, max_size=29))
def test_precomputed_backend_scores_source_ids_unchanged(tmp_path_factory, edges, id_values):
    job = JobHarness(tmp_path_factory.mktemp("job"))
    community_ids = dict(zip(VERTICES, [0, *id_values], strict=True))
    vertices = {v: {"community_id": id_} for v, id_ in community_ids.items()}
    record = job.run(to_documents(edges), vertices, backend="precomputed")
    assert job.read_community_ids() == community_ids
    assert job.read_bridge_scores() == compute_expected_bridge_scores(
        [edge[:2] for edge in edges], community_ids
    )
    graph = to_networkx(edges)
    if graph.size():
        # An unassigned vertex counts as a singleton community.
        labels = {v: v if id_ is None else id_ for v, id_ in community_ids.items()}
        expected = nx.community.modularity(graph, nx.utils.groups(labels).values())
        # The view stores its weights as float32.
        assert record.modularity == pytest.approx(expected, abs=1e-6)
    assert job.run(backend="precomputed").written == 0


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(PREVIOUS_IDS)), max_size=25))
def test_ids_are_inherited_by_descending_overlap(rows):
    membership = np.unique([label for label, _ in rows], return_inverse=True)[1].astype(np.int32)
    previous_ids = [id_ for _, id_ in rows]
    encoded_ids = [None if id_ is None else json.dumps(id_) for id_ in previous_ids]
    previous_tree = TopicTree.from_columns(pa.array(encoded_ids, pa.large_string()))
    tree, next_id = assign_stable_ids(membership[None], previous_tree, 5, np.ones_like(membership))

    topics = membership.tolist()
    overlap_counts = Counter(zip(topics, previous_ids, strict=True))
    candidates = [
        (topic, id_) for topic, id_ in overlap_counts if isinstance(id_, int) and 0 <= id_ < 2**53
    ]
    candidates.sort(key=lambda pair: (-overlap_counts[pair], pair[1], topics.index(pair[0])))
    expected_ids = {}
    for topic, id_ in candidates:
        if topic not in expected_ids and id_ not in expected_ids.values():
            expected_ids[topic] = id_

    actual_ids = [int(text) for text in tree.ids.to_pylist()]
    assert len(set(actual_ids)) == len(actual_ids)
    assert {topic: actual_ids[topic] for topic in expected_ids} == expected_ids
    new_ids = {id_ for topic, id_ in enumerate(actual_ids) if topic not in expected_ids}
    assert all(5 <= id_ < next_id <= 2**53 for id_ in new_ids)
    assert new_ids.isdisjoint(previous_ids)
