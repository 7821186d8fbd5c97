"""Modularity against NetworkX, and bridge scores against a reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.algorithms.communities.modularity import compute_modularity
from athena_analytics.runtime.parallel import use_threads
from tests.algorithms.clusterings import (
    CLUSTERED_GRAPHS,
    compute_bridge_scores,
    compute_networkx_modularity,
    make_clustered_graph,
)
from tests.algorithms.stages import draw_graph

LABEL_COUNT = 4


def make_random_labels(graph, seed, label_count=LABEL_COUNT):
    """Return a random label below `label_count`, or -1, for each vertex of `graph`."""
    rng = np.random.default_rng(seed)
    return rng.integers(-1, label_count, size=graph.vertex_count, dtype=np.int32)


def compute_expected_bridge_scores(graph, membership):
    """Count the other communities among each vertex's neighbours. An unlabelled vertex has 0."""
    labels = membership.tolist()
    neighbour_labels = [set() for _ in labels]
    for u, v in zip(graph.source.tolist(), graph.target.tolist(), strict=True):
        neighbour_labels[u].add(labels[v])
        neighbour_labels[v].add(labels[u])
    return [
        len(neighbour_labels[v] - {label, -1}) if label >= 0 else 0
        for v, label in enumerate(labels)
    ]


@given(draw_graph() | CLUSTERED_GRAPHS, st.integers(0, 999))
def test_modularity_with_unlabelled_vertices_as_singletons_matches_networkx(graph, seed):
    labels = make_random_labels(graph, seed)
    labels_with_singletons = np.where(labels < 0, LABEL_COUNT + np.arange(len(labels)), labels)
    expected = compute_networkx_modularity(graph, labels_with_singletons)
    assert compute_modularity(graph.undirected, labels) == pytest.approx(expected, abs=1e-6)


@given(draw_graph() | CLUSTERED_GRAPHS, st.integers(0, 999))
def test_bridge_scores_match_reference_implementation(graph, seed):
    labels = make_random_labels(graph, seed)
    expected = compute_expected_bridge_scores(graph, labels)
    assert compute_bridge_scores(graph.undirected, labels).tolist() == expected


def test_modularity_and_bridge_scores_are_independent_of_thread_count():
    graph = make_clustered_graph(0, 50_000, 2, [0.1, 0.7])
    labels = make_random_labels(graph, 0, 500)
    expected_scores = compute_expected_bridge_scores(graph, labels)
    with use_threads(1):
        expected_modularity = compute_modularity(graph.undirected, labels)
    with use_threads(3):
        assert compute_modularity(graph.undirected, labels) == expected_modularity
        assert compute_bridge_scores(graph.undirected, labels).tolist() == expected_scores
