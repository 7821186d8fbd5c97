"""Degree, PageRank, personalized PageRank, HITS and LineRank, against NetworkX or definitions."""

from collections import Counter
from itertools import islice

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import ErrorCode, InputError, UsageError
from tests.algorithms.stages import (
    DIRECTIONS,
    compute_dict,
    draw_graph,
    index_by_id,
    make_random_graph,
    run_stage,
    to_networkx,
    to_oriented_networkx,
)
from tests.support.common import make_graph

NX_CONVERGENCE_OPTIONS = {"tol": 1e-13, "max_iter": 10_000}


def list_directed_edges(graph):
    """Return each edge of `graph` as (u, v), and an undirected non-loop edge in both directions."""
    return list(to_networkx(graph).to_directed().edges())


def iterate_reference_pagerank(graph, ranks, restart_weights, dangling_weights):
    """Yield the ranks after each round of unweighted PageRank, starting from `ranks`."""
    edges = list_directed_edges(graph)
    out_degrees = Counter(u for u, _ in edges)
    while True:
        dangling_rank = sum(rank for v, rank in ranks.items() if not out_degrees[v])
        next_ranks = {
            v: 0.15 * restart_weights[v] + 0.85 * dangling_rank * dangling_weights[v] for v in ranks
        }
        for u, v in edges:
            next_ranks[v] += 0.85 * ranks[u] / out_degrees[u]
        ranks = next_ranks
        yield ranks


def get_ranks_after(round_count, rank_iterator):
    """Return the ranks that `rank_iterator` yields after `round_count` rounds."""
    return next(islice(rank_iterator, round_count - 1, None))


def normalise_vector(vector):
    """Return `vector` scaled to Euclidean norm 1. A zero vector stays zero."""
    return vector / (np.linalg.norm(vector) or 1)


def sum_at_endpoints(graph, edges, edge_ranks):
    """Return, for each vertex of `graph`, the total `edge_ranks` of its incident `edges`."""
    scores = dict.fromkeys(graph.ids.to_pylist(), 0)
    for i, edge in enumerate(edges):
        for endpoint in edge:
            scores[endpoint] += edge_ranks[i]
    return scores


class TestDegree:
    @given(draw_graph(), st.booleans())
    def test_result_is_independent_of_cached_views(self, graph, is_undirected):
        input_graph = graph.to_undirected() if is_undirected else graph
        expected = run_stage("degree", input_graph).columns
        run_stage("hits", graph)
        run_stage("hits", input_graph)
        assert run_stage("degree", input_graph).columns == expected

    @given(draw_graph(), st.booleans())
    def test_columns_match_networkx(self, graph, weighted):
        nx_graph = to_networkx(graph)
        weight = "weight" if weighted else None
        degree_views = [nx_graph.degree] * 3
        if graph.directed:
            degree_views[1:] = [nx_graph.in_degree, nx_graph.out_degree]
        columns = run_stage("degree", graph, weighted=weighted).columns.values()
        for direction, column, degree_view in zip(
            ("both", "in", "out"), columns, degree_views, strict=True
        ):
            expected = dict(degree_view(weight=weight))
            assert index_by_id(graph, column) == expected
            assert compute_dict("degree", graph, weighted=weighted, direction=direction) == expected

    @given(draw_graph())
    def test_normalized_degree_matches_degree_centrality(self, graph):
        expected = nx.degree_centrality(to_networkx(graph))
        assert compute_dict("degree", graph, normalized=True) == pytest.approx(expected)

    def test_summary_contains_vertex_with_max_degree(self):
        summary = run_stage("degree", make_graph([("a", "b"), ("b", "c"), ("b", "d")])).summary
        assert summary == {"mean": 1.5, "max": 3, "top": "b"}


class TestPagerank:
    @given(draw_graph(), st.booleans(), st.sampled_from([0, 0.5, 0.85]))
    def test_ranks_match_networkx(self, graph, weighted, damping):
        weight = "weight" if weighted else None
        expected = nx.pagerank(to_networkx(graph), damping, weight=weight, **NX_CONVERGENCE_OPTIONS)
        result = run_stage("pagerank", graph, weighted=weighted, damping=damping)
        assert index_by_id(graph, result.columns["pagerank"]) == pytest.approx(expected, abs=1e-8)
        assert result.converged

    @pytest.mark.parametrize("vertex_count", [8192, 20_001])
    def test_ranks_across_matrix_blocks_match_networkx(self, vertex_count):
        graph = make_random_graph(vertex_count, 2 * vertex_count)
        expected = nx.pagerank(to_networkx(graph), tol=1e-15, max_iter=1000)
        assert compute_dict("pagerank", graph) == pytest.approx(expected, rel=1e-4)

    @given(draw_graph(min_vertex_count=1), st.integers(1, 5))
    def test_start_attribute_sets_initial_ranks(self, graph, max_rounds):
        vertex_count = graph.vertex_count
        seeds = pa.array(["2.5", *['"none"'] * (vertex_count - 1)], pa.json_())
        uniform = dict.fromkeys(range(vertex_count), 1 / vertex_count)
        result = run_stage(
            "pagerank",
            graph.copy_with_attribute("seed", seeds),
            start_attribute="seed",
            weighted=False,
            tolerance=0,
            max_rounds=max_rounds,
        )
        rank_iterator = iterate_reference_pagerank(graph, uniform | {0: 2.5}, uniform, uniform)
        expected = get_ranks_after(max_rounds, rank_iterator)
        assert index_by_id(graph, result.columns["pagerank"]) == pytest.approx(expected)
        assert (result.rounds, result.converged) == (max_rounds, False)

    @pytest.mark.parametrize(("norm", "aggregate"), [("sum", sum), ("max", max)])
    def test_iteration_stops_at_first_round_within_tolerance(self, norm, aggregate):
        graph = make_random_graph(50, 120)
        uniform = dict.fromkeys(range(50), 1 / 50)
        previous_ranks = uniform
        expected_rounds = 1
        for ranks in iterate_reference_pagerank(graph, uniform, uniform, uniform):
            if aggregate(abs(ranks[v] - previous_ranks[v]) for v in ranks) < 1e-5:
                break
            previous_ranks = ranks
            expected_rounds += 1
        result = run_stage("pagerank", graph, weighted=False, tolerance=1e-5, norm=norm)
        assert result.rounds == expected_rounds

    def test_restart_collection_weights_collections_equally(self):
        graph = make_graph([("a/1", "b/1"), ("b/1", "b/2/x"), ("b/3", "a/1")], ["p", "q"])
        collection_sizes = {"a/1": 1, "b/1": 3, "b/2/x": 3, "b/3": 3, "p": 2, "q": 2}
        restart_weights = {v: 1 / size for v, size in collection_sizes.items()}
        uniform = dict.fromkeys(collection_sizes, 1 / 6)
        rank_iterator = iterate_reference_pagerank(graph, restart_weights, restart_weights, uniform)
        actual = compute_dict("pagerank", graph, restart="collection", max_rounds=4)
        assert actual == pytest.approx(get_ranks_after(4, rank_iterator))
        assert sum(actual.values()) == pytest.approx(3)

    def test_weight_attribute_replaces_edge_weights(self):
        edge_attributes = {"trust": pa.array([3, None, 2])}
        graph = make_graph([(0, 1, 9), (0, 2, 9), (2, 0, 9)], edge_attributes=edge_attributes)
        expected = compute_dict("pagerank", make_graph([(0, 1, 3), (0, 2, 1), (2, 0, 2)]))
        assert compute_dict("pagerank", graph, weight_attribute="trust") == expected

    def test_negative_initial_rank_is_rejected(self):
        graph = make_graph([(0, 1)], attributes={"seed": pa.array([1, -2])})
        with pytest.raises(InputError, match=r"'seed'.* 0 .* -2") as error_info:
            run_stage("pagerank", graph, start_attribute="seed")
        assert error_info.value.code == ErrorCode.INVALID_VALUE

    @pytest.mark.parametrize("stage", ["pagerank", "hits"])
    @pytest.mark.parametrize("scale", [2.0**-1060, 2.0**900])
    def test_scores_are_invariant_under_weight_scaling(self, stage, scale):
        edges = [(0, 1, 1), (0, 2, 3), (2, 1, 2)]
        scaled_graph = make_graph([(u, v, weight * scale) for u, v, weight in edges])
        assert compute_dict(stage, scaled_graph) == compute_dict(stage, make_graph(edges))


class TestPersonalizedPagerank:
    @given(draw_graph(min_vertex_count=1), st.sampled_from(["source", "uniform"]))
    def test_ranks_match_networkx(self, graph, start):
        expected = nx.pagerank(to_networkx(graph), personalization={0: 1}, **NX_CONVERGENCE_OPTIONS)
        actual = compute_dict("personalized_pagerank", graph, source=0, start=start)
        assert actual == pytest.approx(expected, abs=1e-8)

    @given(draw_graph(min_vertex_count=1), st.sampled_from(["source", "uniform"]))
    def test_start_parameter_sets_initial_ranks(self, graph, start):
        restart_weights = {v: float(v == 0) for v in range(graph.vertex_count)}
        uniform = dict.fromkeys(restart_weights, 1 / graph.vertex_count)
        initial_ranks = uniform if start == "uniform" else restart_weights
        rank_iterator = iterate_reference_pagerank(
            graph, initial_ranks, restart_weights, restart_weights
        )
        actual = compute_dict(
            "personalized_pagerank", graph, source=0, start=start, max_rounds=2, weighted=False
        )
        assert actual == pytest.approx(get_ranks_after(2, rank_iterator))

    @given(draw_graph(min_vertex_count=3), DIRECTIONS, st.sampled_from([[0, 2], "2, 0,2"]))
    def test_multiple_sources_in_any_direction_match_networkx(self, graph, direction, sources):
        nx_graph = to_oriented_networkx(graph, direction)
        expected = nx.pagerank(nx_graph, personalization={0: 1, 2: 1}, **NX_CONVERGENCE_OPTIONS)
        actual = compute_dict("personalized_pagerank", graph, sources=sources, direction=direction)
        assert actual == pytest.approx(expected, abs=1e-8)

    def test_source_id_containing_comma_is_not_split(self):
        ranks = compute_dict(
            "personalized_pagerank", make_graph([], ["a", "a,b", "b"]), source="a,b"
        )
        assert ranks == {"a": 0, "a,b": 1, "b": 0}

    @pytest.mark.parametrize("direction", ["out", "in", "both"])
    def test_source_without_edges_in_direction_adds_warning(self, direction):
        result = run_stage(
            "personalized_pagerank", make_graph(["ab"]), source="b", direction=direction
        )
        is_unreachable = result.columns["personalized_pagerank"][0].as_py() == 0
        assert is_unreachable == ("warnings" in result.summary) == (direction == "out")

    def test_unknown_source_raises_not_found(self):
        with pytest.raises(UsageError, match="unknown_id") as error_info:
            run_stage("personalized_pagerank", make_graph([("a", "b")]), source="unknown_id")
        assert error_info.value.code == ErrorCode.NOT_FOUND


class TestHits:
    @pytest.mark.parametrize("variant", ["lanczos", "kleinberg", "pregel"])
    @pytest.mark.parametrize("directed", [True, False])
    def test_scores_match_networkx(self, variant, directed):
        graph = make_random_graph(300, 1500, directed=directed)
        hubs, authorities = nx.hits(to_networkx(graph), tol=0, method="svd")
        result = run_stage("hits", graph, variant=variant)
        assert index_by_id(graph, result.columns["hits"]) == pytest.approx(authorities, abs=1e-8)
        assert index_by_id(graph, result.columns["hits_hub"]) == pytest.approx(hubs, abs=1e-8)
        assert result.converged

    @given(draw_graph(min_vertex_count=1), st.booleans())
    def test_repeated_eigenvalue_yields_limit_from_uniform_hub_scores(self, graph, weighted):
        matrix = nx.to_numpy_array(to_networkx(graph), weight="weight" if weighted else None)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
        leading_space = eigenvectors[:, eigenvalues > eigenvalues[-1] - 1e-9]
        expected_authorities = normalise_vector(
            leading_space @ leading_space.T @ matrix.sum(axis=0)
        )
        expected_hubs = normalise_vector(matrix @ expected_authorities)
        result = run_stage("hits", graph, weighted=weighted, normalized=False)
        assert result.columns["hits"].to_numpy() == pytest.approx(expected_authorities, abs=1e-6)
        assert result.columns["hits_hub"].to_numpy() == pytest.approx(expected_hubs, abs=1e-6)

    @given(draw_graph(min_vertex_count=1), st.sampled_from(["kleinberg", "pregel"]))
    def test_power_iteration_variants_match_definition(self, graph, variant):
        matrix = nx.to_numpy_array(to_networkx(graph))
        hubs = authorities = np.ones(len(matrix))
        for _ in range(3):
            previous_authorities = authorities
            authorities = normalise_vector(matrix.T @ hubs)
            hubs = normalise_vector(
                matrix @ (previous_authorities if variant == "pregel" else authorities)
            )
        result = run_stage(
            "hits", graph, variant=variant, normalized=False, max_rounds=3, tolerance=0
        )
        assert result.columns["hits"].to_numpy() == pytest.approx(authorities)
        assert result.columns["hits_hub"].to_numpy() == pytest.approx(hubs)

    def test_lanczos_converges_with_small_spectral_gap(self):
        graph = make_graph([(0, 1, 1.0001), (2, 3, 1)])
        assert not run_stage("hits", graph, variant="kleinberg").converged
        assert compute_dict("hits", graph) == pytest.approx({0: 0, 1: 1, 2: 0, 3: 0}, abs=1e-8)


class TestLinerank:
    @given(draw_graph())
    def test_scores_match_pagerank_on_line_graph(self, graph):
        edges = list_directed_edges(graph)
        line_graph = nx.empty_graph(len(edges), nx.DiGraph)
        line_graph.add_edges_from(
            (i, j) for i in line_graph for j in line_graph if edges[i][1] == edges[j][0]
        )
        expected = sum_at_endpoints(graph, edges, nx.pagerank(line_graph, **NX_CONVERGENCE_OPTIONS))
        assert compute_dict("linerank", graph) == pytest.approx(expected, abs=1e-7)

    @given(draw_graph(), st.sampled_from(["gae", "pregel"]))
    def test_variants_match_definition(self, graph, variant):
        edges = list_directed_edges(graph)
        out_degrees = Counter(u for u, _ in edges)
        ranks = [1 / len(edges) for _ in edges]

        def compute_propagated_rank(u, v):
            ranked_edges = zip(edges, ranks, strict=True)
            if variant == "gae":
                return sum(rank / out_degrees[v] for edge, rank in ranked_edges if edge[0] == v)
            return sum(rank / out_degrees[u] for edge, rank in ranked_edges if edge[1] == u)

        for _ in range(3):
            ranks = [0.15 / len(edges) + 0.85 * compute_propagated_rank(*edge) for edge in edges]
        actual = compute_dict("linerank", graph, variant=variant, max_rounds=3, tolerance=0)
        assert actual == pytest.approx(sum_at_endpoints(graph, edges, ranks))

    def test_gae_variant_on_triangle_with_leaf_matches_known_values(self):
        expected = {"a": 0.29505, "b": 0.25888, "c": 0.313, "d": 0.0375}
        actual = compute_dict("linerank", make_graph(["ab", "bc", "ca", "cd"]), variant="gae")
        assert actual == pytest.approx(expected, abs=1e-5)
