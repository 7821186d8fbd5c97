"""Guarded label propagation: graphs with a known answer, and invariants on random graphs."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from athena_analytics.algorithms.communities import Level, find_communities, search_level
from athena_analytics.errors import RunCanceledError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.parallel import use_threads
from athena_analytics.runtime.progress import ignore_progress
from tests.algorithms.clusterings import (
    CLUSTERED_GRAPHS,
    RESOLUTIONS,
    are_communities_connected,
    compute_bridge_scores,
    compute_networkx_modularity,
    make_clique_edges,
    make_clustered_graph,
    make_consecutive_sets,
    to_vertex_sets,
    to_weighted_simple_graph,
)
from tests.algorithms.stages import make_graph_from_arrays, make_path_graph
from tests.support.common import make_graph


def run_search(graph, initial_labels=None, resolution=1.0, max_rounds=50, progress=ignore_progress):
    """Return the result of `find_communities` on `graph`, starting from `initial_labels`."""
    return find_communities(
        graph.undirected,
        graph.hashes,
        None if initial_labels is None else np.array(initial_labels, np.int32),
        resolution=resolution,
        max_rounds=max_rounds,
        progress=progress,
    )


def find_community_sets(graph, initial_labels=None, **options):
    """Return the communities of `graph` as sets of ids, and assert that the search converged."""
    result = run_search(graph, initial_labels, **options)
    assert result.converged
    return to_vertex_sets(graph, result.membership)


def make_random_labels(graph, seed):
    """Return a random label, or -1, for each vertex of `graph`."""
    rng = np.random.default_rng(seed)
    label_count = rng.choice([1, 3, graph.vertex_count])
    return rng.integers(-1, label_count, size=graph.vertex_count)


@pytest.mark.parametrize("initial_labels", [None, [0, 0, 0], [-1, -1, -1]])
@pytest.mark.parametrize("edges", [[], [(0, 0)], [(0, 1, 0), (1, 2, 0)]])
def test_vertices_without_positive_weight_are_singletons(edges, initial_labels):
    actual = find_community_sets(make_graph(edges, range(3)), initial_labels)
    assert actual == make_consecutive_sets(3, 1)


@pytest.mark.parametrize("initial_labels", [None, []])
def test_empty_graph_has_no_communities(initial_labels):
    assert find_community_sets(make_graph([]), initial_labels) == set()


@pytest.mark.parametrize(
    "edges",
    [[(0, 1), (0, 1), (1, 0)], [(0, leaf) for leaf in range(1, 9)], [(0, 1), (1, 2), (2, 0)]],
    ids=["parallel edges", "star", "triangle"],
)
def test_small_connected_graph_is_one_community(edges):
    assert len(find_community_sets(make_graph(edges))) == 1


def test_three_connected_cliques_are_three_communities():
    graph = make_graph([*make_clique_edges(3, 8), (0, 8), (8, 16), (16, 0)])
    assert find_community_sets(graph) == make_consecutive_sets(3, 8)
    bridge_scores = compute_bridge_scores(graph.undirected, run_search(graph).membership)
    assert bridge_scores.tolist() == ([2] + [0] * 7) * 3


def test_universal_vertex_does_not_merge_cliques():
    graph = make_graph(make_clique_edges(4, 8) + [(32, v) for v in range(32)])
    actual = {community - {32} for community in find_community_sets(graph)}
    assert actual == make_consecutive_sets(4, 8)
    assert compute_bridge_scores(graph.undirected, run_search(graph).membership)[32] == 3


def test_leaf_with_new_edges_moves_to_their_community():
    edges = [*make_clique_edges(2, 8, ring=True), (16, 0)]
    previous_labels = run_search(make_graph(edges)).membership
    assert previous_labels[16] == previous_labels[0]
    new_edges = [(16, v) for v in range(8, 13)]
    actual = find_community_sets(make_graph(edges + new_edges), previous_labels)
    assert actual == {frozenset(range(8)), frozenset(range(8, 17))}


@pytest.mark.parametrize("ring", [True, False])
def test_cliques_with_one_initial_label_are_split(ring):
    graph = make_graph(make_clique_edges(200, 6, ring=ring))
    assert find_community_sets(graph, [0] * 1200) == make_consecutive_sets(200, 6)


def test_clique_halves_with_different_initial_labels_are_merged():
    graph = make_graph(make_clique_edges(20, 8, ring=True))
    assert find_community_sets(graph, np.arange(160) // 4) == make_consecutive_sets(20, 8)


def test_subgroup_moves_when_no_single_vertex_gains():
    """A triangle has one edge to its current clique, and one edge per vertex to the other."""
    triangle = [(40, 41), (41, 42), (42, 40)]
    graph = make_graph(
        [*make_clique_edges(2, 20), *triangle, (40, 0), (40, 20), (41, 21), (42, 22)]
    )
    actual = find_community_sets(graph, [0] * 20 + [1] * 20 + [0] * 3, resolution=0.2)
    assert actual == {frozenset(range(20)), frozenset(range(20, 43))}


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 5e-324, 1.7e308])
def test_uniform_weights_match_unweighted_result(weight):
    graph = make_clustered_graph(1, 300, 2)
    weights = np.full(graph.edge_count, weight)
    weighted_graph = NumberedGraph(graph.ids, graph.source, graph.target, weights)
    assert find_community_sets(weighted_graph) == find_community_sets(graph)


def test_scores_differing_only_by_rounding_tie():
    graph = make_clustered_graph(2, 400, 5, [1.0, 2.0, 3.0, 7.0])
    for factor in (0.1, 0.7):
        scaled_graph = NumberedGraph(graph.ids, graph.source, graph.target, graph.weight * factor)
        assert find_community_sets(scaled_graph) == find_community_sets(graph)


def test_higher_resolution_increases_community_count():
    graph = make_clustered_graph(3, 400, 5)
    counts = [
        len(find_community_sets(graph, resolution=resolution))
        for resolution in (1e-300, 1.0, 10.0, 1e300)
    ]
    assert counts[0] < counts[1] < counts[2] < counts[3] == 400


@settings(max_examples=150)
@given(CLUSTERED_GRAPHS, st.none() | st.integers(0, 2**32), RESOLUTIONS)
def test_result_is_connected_fixed_point(graph, seed, resolution):
    initial_labels = None if seed is None else make_random_labels(graph, seed)
    result = run_search(graph, initial_labels, resolution)
    assert result.converged
    assert result.membership.dtype == np.int32
    assert set(result.membership.tolist()) == set(range(result.membership.max() + 1))
    assert are_communities_connected(graph, result.membership)
    second_result = run_search(graph, result.membership, resolution)
    assert to_vertex_sets(graph, second_result.membership) == to_vertex_sets(
        graph, result.membership
    )
    assert second_result.rounds == 1


@given(CLUSTERED_GRAPHS, RESOLUTIONS)
def test_result_has_no_vertex_move_with_gain_above_stay_bias(graph, resolution):
    labels = run_search(graph, resolution=resolution).membership
    nx_graph = to_weighted_simple_graph(graph)
    strength = np.array([nx_graph.degree(v, weight="weight") for v in range(len(labels))], float)
    volume = np.bincount(labels, strength)
    for v in np.flatnonzero(strength):
        edge_weights = [attributes["weight"] for attributes in nx_graph[v].values()]
        weight_by_community = np.bincount(labels[list(nx_graph[v])], edge_weights, len(volume))
        volume_without_v = volume - strength[v] * (np.arange(len(volume)) == labels[v])
        component = list(nx.node_connected_component(nx_graph, v))
        penalty_factor = 0.9 if len(component) <= 4 else 1
        total_strength = strength[component].sum() / penalty_factor
        scores = weight_by_community - resolution * strength[v] * volume_without_v / total_strength
        best_score = scores[weight_by_community > 0].max()
        assert best_score <= max(scores[labels[v]], 0) + 0.0011 * strength[v]


@given(CLUSTERED_GRAPHS, st.integers(0, 2**32), RESOLUTIONS, st.sampled_from([1, 50]))
def test_warm_start_never_decreases_modularity(graph, seed, resolution, max_rounds):
    initial_labels = make_random_labels(graph, seed) + 1
    labels = run_search(graph, initial_labels, resolution, max_rounds).membership
    assert are_communities_connected(graph, labels)
    # A component of 3 or 4 vertices has a reduced penalty, and so another objective.
    components = nx.connected_components(to_weighted_simple_graph(graph))
    if not any(2 < len(component) <= 4 for component in components):
        initial_modularity = compute_networkx_modularity(graph, initial_labels, resolution) or 0
        final_modularity = compute_networkx_modularity(graph, labels, resolution) or 0
        assert final_modularity >= initial_modularity - 1e-9


@given(CLUSTERED_GRAPHS, st.integers(0, 2**32))
def test_result_is_independent_of_initial_label_values(graph, seed):
    initial_labels = make_random_labels(graph, seed)
    permutation = np.random.default_rng(seed).permutation(initial_labels.max() + 3)
    permuted_labels = np.append(permutation, -1)[initial_labels]
    expected = run_search(graph, initial_labels).membership
    assert np.array_equal(run_search(graph, permuted_labels).membership, expected)


@given(CLUSTERED_GRAPHS)
def test_new_isolated_vertex_changes_no_community(graph):
    extended_graph = make_graph_from_arrays(
        graph.vertex_count + 1, graph.source, graph.target, graph.weight
    )
    previous_labels = run_search(graph).membership
    expected = to_vertex_sets(graph, previous_labels) | {frozenset([graph.vertex_count])}
    assert find_community_sets(extended_graph, [*previous_labels, -1]) == expected


def test_result_on_large_graph_is_independent_of_thread_count_and_edge_order():
    graph = make_clustered_graph(4, 40_000, 6, [0.1, 0.5, 1.0])
    order = np.random.default_rng(0).permutation(graph.edge_count)
    shuffled_graph = NumberedGraph(
        graph.ids, graph.target[order], graph.source[order], graph.weight[order]
    )
    for initial_labels in (None, np.arange(graph.vertex_count) // 1000):
        with use_threads(1):
            expected = run_search(graph, initial_labels).membership
        with use_threads(3):
            assert np.array_equal(run_search(shuffled_graph, initial_labels).membership, expected)
            assert np.array_equal(run_search(shuffled_graph, expected).membership, expected)


def test_search_at_max_rounds_is_not_converged():
    result = run_search(make_graph(make_clique_edges(9, 6, ring=True)), [0] * 54, max_rounds=1)
    assert (result.converged, result.rounds) == (False, 1)


def test_exception_from_progress_cancels_search():
    def raise_canceled(*_):
        raise RunCanceledError

    with pytest.raises(RunCanceledError):
        run_search(make_path_graph(10), progress=raise_canceled)


def test_large_star_is_one_community():
    leaves = np.arange(1, 200_001)
    star = make_graph_from_arrays(200_001, leaves, np.zeros_like(leaves))
    assert not run_search(star).membership.any()


def test_disjoint_pairs_do_not_oscillate():
    vertices = np.arange(220_000)
    graph = make_graph_from_arrays(len(vertices), vertices[::2], vertices[1::2])
    labels = run_search(graph).membership
    assert np.array_equal(labels[::2], labels[1::2])


@pytest.mark.parametrize("has_increasing_weights", [False, True])
def test_long_path_converges_to_contiguous_segments(has_increasing_weights):
    vertices = np.arange(60_000)
    weights = vertices[1:].astype(np.float64) if has_increasing_weights else None
    result = run_search(make_graph_from_arrays(len(vertices), vertices[:-1], vertices[1:], weights))
    assert result.converged
    assert np.count_nonzero(np.diff(result.membership)) == result.membership.max()


@pytest.mark.parametrize(("inner_weight", "expected_count"), [(5.0, 1), (15.0, 2)])
def test_contracted_vertices_merge_only_above_cohesion_threshold(inner_weight, expected_count):
    graph = make_graph([(0, 1)])
    level = Level(
        *graph.undirected,
        strength=np.full(2, 1 + 2 * inner_weight),
        inner_weight=np.full(2, inner_weight),
        penalty=np.full(2, 1e-6),
    )
    result = search_level(
        level, graph.hashes, None, eager=True, max_rounds=9, progress=ignore_progress
    )
    assert len(set(result.membership.tolist())) == expected_count
