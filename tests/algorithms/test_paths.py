"""The shortest-path stages, against NetworkX or their definitions."""

import math

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import ErrorCode, InputError, UsageError
from tests.algorithms.stages import (
    DIRECTIONS,
    compute_dict,
    draw_graph,
    index_by_id,
    run_stage,
    to_oriented_networkx,
)
from tests.support.common import make_graph


def compute_expected_distances(nx_graph, source, weighted):
    """Return NetworkX's distance from `source` to each vertex, or None if it is unreachable."""
    weight = "weight" if weighted else None
    return dict.fromkeys(nx_graph) | nx.shortest_path_length(nx_graph, source, weight=weight)


@given(draw_graph(min_vertex_count=1), DIRECTIONS, st.none() | st.integers(1, 3))
def test_bfs_matches_networkx(graph, direction, max_rounds):
    nx_graph = to_oriented_networkx(graph, direction)
    depths = nx.single_source_shortest_path_length(nx_graph, 0, cutoff=max_rounds)
    result = run_stage("bfs", graph, source=0, direction=direction, max_rounds=max_rounds)
    assert index_by_id(graph, result.columns["bfs"]) == dict.fromkeys(nx_graph) | depths
    assert result.converged == (len(depths) == len(nx.descendants(nx_graph, 0)) + 1)
    assert result.summary == {"reached": len(depths), "max": max(depths.values())}


@given(draw_graph(min_vertex_count=1), DIRECTIONS, st.booleans())
def test_sssp_matches_networkx(graph, direction, weighted):
    expected = compute_expected_distances(to_oriented_networkx(graph, direction), 0, weighted)
    assert compute_dict("sssp", graph, source=0, direction=direction, weighted=weighted) == expected


@given(draw_graph(min_vertex_count=1), st.integers(1, 4))
def test_sssp_with_max_rounds_matches_bellman_ford(graph, max_rounds):
    nx_graph = to_oriented_networkx(graph, "out").to_directed()
    distances = {0: 0}
    for _ in range(max_rounds):
        previous_distances = dict(distances)
        for u, v, weight in nx_graph.edges(previous_distances, data="weight"):
            distances[v] = min(distances.get(v, math.inf), previous_distances[u] + weight)
    expected = dict.fromkeys(nx_graph) | distances
    result = run_stage("sssp", graph, source=0, max_rounds=max_rounds)
    assert index_by_id(graph, result.columns["sssp"]) == expected
    assert result.converged == (expected == compute_expected_distances(nx_graph, 0, weighted=True))


@given(draw_graph(), DIRECTIONS, st.booleans())
def test_apsp_aggregates_match_networkx(graph, direction, weighted):
    nx_graph = to_oriented_networkx(graph, direction)
    result = run_stage("apsp", graph, direction=direction, weighted=weighted)
    means, reach_counts, eccentricities = (
        index_by_id(graph, column) for column in result.columns.values()
    )
    all_distances = []
    for v in nx_graph:
        row = compute_expected_distances(nx_graph, v, weighted)
        distances = [distance for w, distance in row.items() if w != v and distance is not None]
        assert means[v] == (pytest.approx(sum(distances) / len(distances)) if distances else None)
        assert reach_counts[v] == len(distances)
        assert eccentricities[v] == max(distances, default=0)
        all_distances += distances
    assert result.summary == {
        "targets": len(nx_graph),
        "pairs": len(all_distances),
        "mean": pytest.approx(sum(all_distances) / len(all_distances)) if all_distances else None,
        "diameter": max(all_distances, default=None),
    }


@given(draw_graph(min_vertex_count=3))
def test_apsp_lists_landmark_distances_in_input_order(graph):
    nx_graph = to_oriented_networkx(graph, "out")
    columns = run_stage("apsp", graph, landmarks="2, 0, 2").columns
    for v, actual in index_by_id(graph, columns["apsp_distances"]).items():
        row = compute_expected_distances(nx_graph, v, weighted=True)
        assert actual == [row[2], row[0], row[2]]
        assert columns["apsp_reached"][v].as_py() == sum(row[w] is not None for w in {0, 2} - {v})


def test_apsp_with_large_weight_range_preserves_small_distances():
    means = compute_dict("apsp", make_graph([("a", "b", 0.1), ("c", "d", 1e15)]))
    assert means == {"a": pytest.approx(0.1, rel=1e-9), "b": None, "c": 1e15, "d": None}


@pytest.mark.parametrize(
    ("stage", "parameter"), [("bfs", "source"), ("sssp", "source"), ("apsp", "landmarks")]
)
def test_unknown_vertex_raises_not_found(stage, parameter):
    with pytest.raises(UsageError, match="unknown_id") as error_info:
        run_stage(stage, make_graph([("a", "b")]), **{parameter: "unknown_id"})
    assert error_info.value.code == ErrorCode.NOT_FOUND


def test_sssp_with_overflowing_distance_is_rejected():
    """An infinite sum would otherwise be reported as an unreachable vertex."""
    with pytest.raises(InputError, match=r"1e\+308") as error_info:
        run_stage("sssp", make_graph([(0, 1, 1e308), (1, 2, 1e308)]), source=0)
    assert error_info.value.code == ErrorCode.INVALID_VALUE


def test_sssp_converges_when_excluded_path_is_shorter_only_by_rounding():
    edges = [("s", "a", 0.1), ("a", "t", 0.2)]
    edges += [("s", "b", 0.125), ("b", "c", 0.125), ("c", "t", 0.05)]
    assert 0.125 + 0.125 + 0.05 < 0.1 + 0.2
    assert run_stage("sssp", make_graph(edges), source="s", max_rounds=2).converged
