"""Louvain and Leiden: quality against NetworkX, and invariants on random graphs."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import ErrorCode, InputError, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.parallel import use_threads
from tests.algorithms.clusterings import (
    CLUSTERED_GRAPHS,
    RESOLUTIONS,
    are_communities_connected,
    compute_networkx_modularity,
    make_clique_edges,
    make_clustered_graph,
    make_consecutive_sets,
    to_vertex_sets,
    to_weighted_simple_graph,
)
from tests.algorithms.stages import compute_list, draw_graph, make_path_graph, run_stage
from tests.support.common import make_graph

parametrize_stages = pytest.mark.parametrize("stage", ["louvain", "leiden"])
SQUARE_EDGES = [(0, 1), (1, 2), (2, 3), (3, 0)]


def get_labels_by_level(stage, result):
    """Return one tuple of labels per level of `result`, from the finest to the coarsest."""
    return list(zip(*result.columns[f"{stage}_levels"].to_pylist(), strict=True))


@parametrize_stages
def test_ring_of_cliques_has_one_community_per_clique(stage):
    graph = make_graph(make_clique_edges(8, 6, ring=True))
    result = run_stage(stage, graph)
    assert to_vertex_sets(graph, result.columns[stage].to_pylist()) == make_consecutive_sets(8, 6)
    assert result.converged


@parametrize_stages
@given(draw_graph() | CLUSTERED_GRAPHS, RESOLUTIONS, st.sampled_from([1, 2, 100]))
def test_levels_are_nested_and_match_summary(stage, graph, resolution, max_levels):
    result = run_stage(stage, graph, resolution=resolution, max_levels=max_levels)
    labels = result.columns[stage].to_pylist()
    labels_by_level = get_labels_by_level(stage, result)
    expected_modularity = compute_networkx_modularity(graph, labels)
    assert set(labels) == set(range(result.summary["count"]))
    assert result.summary["modularity"] == pytest.approx(expected_modularity, abs=1e-6)
    if labels:
        assert list(labels_by_level[-1]) == labels
        assert len(labels_by_level) == result.summary["levels"] <= max_levels
    for fine, coarse in pairwise(labels_by_level):
        assert len(set(zip(fine, coarse, strict=True))) == len(set(fine)) > len(set(coarse))


@given(CLUSTERED_GRAPHS, RESOLUTIONS, st.integers(0, 99))
def test_leiden_subgroups_are_connected_at_every_level(graph, resolution, seed):
    result = run_stage("leiden", graph, resolution=resolution, seed=seed)
    for labels in get_labels_by_level("leiden", result):
        assert are_communities_connected(graph, labels)


@parametrize_stages
@pytest.mark.parametrize("resolution", [0.5, 1.0, 3.0])
def test_modularity_is_within_one_percent_of_networkx(stage, resolution):
    graph = make_clustered_graph(5, 1500, 4, [0.5, 1.0, 4.0])
    nx_graph = to_weighted_simple_graph(graph)
    nx_communities = nx.community.louvain_communities(nx_graph, resolution=resolution, seed=0)
    expected = nx.community.modularity(nx_graph, nx_communities, resolution=resolution)
    labels = compute_list(stage, graph, resolution=resolution)
    assert compute_networkx_modularity(graph, labels, resolution) >= 0.99 * expected


@parametrize_stages
def test_result_depends_on_seed_but_not_thread_count(stage):
    graph = make_clustered_graph(6, 40_000, 6)
    with use_threads(1):
        expected = compute_list(stage, graph, seed=1)
    with use_threads(3):
        assert compute_list(stage, graph, seed=1) == expected
        assert to_vertex_sets(graph, compute_list(stage, graph, seed=2)) != to_vertex_sets(
            graph, expected
        )


@parametrize_stages
def test_weighted_and_weight_attribute_select_weights(stage):
    """The weights favour two opposite sides of a square, and the edge counts and `trust` do not."""
    edges = [(0, 1, 50), (2, 3, 50), *[(1, 2, 1), (3, 0, 1)] * 4]
    trust = pa.array([0.1, 0.1, *[None] * 8], pa.float64())
    graph = make_graph(edges, edge_attributes={"trust": trust})
    other_sides = {frozenset([1, 2]), frozenset([3, 0])}
    assert to_vertex_sets(graph, compute_list(stage, graph)) == make_consecutive_sets(2, 2)
    assert to_vertex_sets(graph, compute_list(stage, graph, weighted=False)) == other_sides
    assert (
        to_vertex_sets(graph, compute_list(stage, graph, weight_attribute="trust")) == other_sides
    )


@parametrize_stages
def test_negative_or_unknown_weight_attribute_is_rejected(stage):
    graph = make_graph(SQUARE_EDGES, edge_attributes={"trust": pa.array([1, 1, -2, 1])})
    with pytest.raises(InputError, match=r"'trust'.*-2") as error_info:
        run_stage(stage, graph, weight_attribute="trust")
    assert error_info.value.code == ErrorCode.INVALID_VALUE
    with pytest.raises(UsageError, match="'unknown'") as error_info:
        run_stage(stage, graph, weight_attribute="unknown")
    assert error_info.value.code == ErrorCode.MISSING_ATTRIBUTE


@parametrize_stages
def test_extreme_resolutions_yield_components_or_singletons(stage):
    graph = make_graph(make_clique_edges(2, 4, ring=True), range(9))
    assert run_stage(stage, graph, resolution=0).summary["count"] == 2
    assert run_stage(stage, graph, resolution=1e9).summary["count"] == 9


@pytest.mark.parametrize(
    ("stage", "params", "converged"),
    [
        ("louvain", {"max_levels": 1}, False),
        ("louvain", {"tolerance": 2}, True),
        ("leiden", {"passes": 1}, False),
        ("leiden", {"tolerance": 2}, True),
    ],
)
def test_round_limit_or_high_tolerance_stops_after_one_round(stage, params, converged):
    graph = make_clustered_graph(7, 1000, 3)
    result = run_stage(stage, graph, **params)
    assert (result.rounds, result.converged) == (1, converged)
    assert result.summary["modularity"] < run_stage(stage, graph).summary["modularity"]


def test_louvain_at_max_sweeps_is_not_converged():
    assert not run_stage("louvain", make_clustered_graph(7, 1000, 3), max_sweeps=1).converged


@parametrize_stages
def test_result_is_independent_of_edge_direction(stage):
    graph = make_clustered_graph(8, 200, 3)
    reversed_graph = NumberedGraph(graph.ids, graph.target, graph.source)
    assert compute_list(stage, reversed_graph) == compute_list(stage, graph)


@parametrize_stages
def test_million_vertex_path_has_near_optimal_modularity(stage):
    """The optimal clustering has 1,000 equal segments, and a modularity of 0.998."""
    result = run_stage(stage, make_path_graph(1_000_000))
    boundary_count = np.count_nonzero(np.diff(result.columns[stage].to_numpy()))
    assert boundary_count == result.summary["count"] - 1
    assert result.summary["modularity"] > 0.9975
