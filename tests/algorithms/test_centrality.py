"""Betweenness, closeness and effective closeness, against NetworkX or their definitions."""

from fractions import Fraction
from itertools import permutations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics import Graph, algorithm_report, run_algorithm
from athena_analytics.algorithms.support.sampling import sample_edges, sample_vertices
from athena_analytics.errors import ErrorCode, InputError
from tests.algorithms.stages import (
    DIRECTIONS,
    compute_dict,
    draw_graph,
    index_by_id,
    make_graph_from_arrays,
    make_path_graph,
    make_random_graph,
    run_stage,
    to_networkx,
    to_oriented_networkx,
)
from tests.support.common import get_dataset_path, make_graph

POSITIVE_WEIGHTS = (0.5, 1, 1, 1.5, 2)


def compute_hop_counts(nx_graph):
    """Return the unweighted distance of each connected ordered pair of distinct vertices."""
    rows = nx.all_pairs_shortest_path_length(nx_graph)
    return {(u, v): length for u, row in rows for v, length in row.items() if u != v}


def compute_brute_force_betweenness(nx_graph, pairs):
    """Return the unscaled betweenness over `pairs`, by enumerating their shortest paths."""
    scores = dict.fromkeys(nx_graph, 0)
    for pair in pairs:
        paths = list(nx.all_shortest_paths(nx_graph, *pair))
        for path in paths:
            for v in path[1:-1]:
                scores[v] += 1 / len(paths)
    return scores


def compute_mean_distances(nx_graph):
    """Return each vertex's mean unweighted distance to its descendants, or 0 if it has none."""
    rows = nx.all_pairs_shortest_path_length(nx_graph)
    return {v: sum(row.values()) / max(len(row) - 1, 1) for v, row in rows}


class TestBetweenness:
    @pytest.mark.parametrize("weighted", [False, True])
    @given(draw_graph(POSITIVE_WEIGHTS), DIRECTIONS, st.booleans(), st.booleans())
    def test_scores_match_networkx(self, weighted, graph, direction, normalized, endpoints):
        options = {"normalized": normalized, "endpoints": endpoints}
        weight = "weight" if weighted else None
        nx_graph = to_oriented_networkx(graph, direction)
        expected = nx.betweenness_centrality(nx_graph, weight=weight, **options)
        actual = compute_dict(
            "betweenness", graph, direction=direction, weighted=weighted, **options
        )
        assert actual == pytest.approx(expected, rel=1e-12, abs=0)

    def test_scores_over_several_search_phases_match_networkx(self):
        graph = make_random_graph(200, 600)
        expected = nx.betweenness_centrality(to_networkx(graph))
        assert compute_dict("betweenness", graph) == pytest.approx(expected)

    @given(draw_graph(), st.integers(1, 3))
    def test_max_rounds_excludes_longer_paths_and_sets_converged(self, graph, max_rounds):
        nx_graph = to_networkx(graph)
        hop_counts = compute_hop_counts(nx_graph)
        included_pairs = [pair for pair, length in hop_counts.items() if length <= max_rounds]
        scores = compute_brute_force_betweenness(nx_graph, included_pairs)
        expected = {v: score / (1 if graph.directed else 2) for v, score in scores.items()}
        result = run_stage("betweenness", graph, max_rounds=max_rounds, normalized=False)
        assert index_by_id(graph, result.columns["betweenness"]) == pytest.approx(expected)
        assert result.converged == (len(included_pairs) == len(hop_counts))

    @given(draw_graph(min_vertex_count=2))
    def test_endpoints_without_last_endpoint_counts_only_source(self, graph):
        nx_graph = to_networkx(graph)
        scores = compute_brute_force_betweenness(nx_graph, compute_hop_counts(nx_graph))
        pair_count = len(nx_graph) * (len(nx_graph) - 1)
        expected = {
            v: (scores[v] + len(nx.descendants(nx_graph, v))) / pair_count for v in nx_graph
        }
        actual = compute_dict("betweenness", graph, endpoints=True, last_endpoint=False)
        assert actual == pytest.approx(expected)

    def test_normalize_by_reach_ignores_isolated_vertices(self):
        graph = make_graph(["ab", "bc", "cd"], "wxyz")
        scores = compute_dict("betweenness", graph, normalize_by="reach")
        assert scores["b"] == pytest.approx(2 / (3 * 2))

    @given(draw_graph(min_vertex_count=3), st.integers(2, 14), st.integers(0, 9))
    def test_sampled_score_is_mean_over_sampled_sources(self, graph, k, seed):
        nx_graph = to_networkx(graph)
        sources = set(sample_vertices(graph, k, seed).tolist())
        pairs = [pair for pair in compute_hop_counts(nx_graph) if pair[0] in sources]
        scores = compute_brute_force_betweenness(nx_graph, pairs)
        expected = {v: scores[v] / len(sources - {v}) / (len(nx_graph) - 2) for v in nx_graph}
        assert len(sources) == min(k, len(nx_graph))
        assert compute_dict("betweenness", graph, k=k, seed=seed) == pytest.approx(expected)

    @pytest.mark.parametrize("endpoints", [False, True])
    def test_sampled_score_is_unbiased(self, endpoints):
        graph = make_random_graph(30, 120)
        expected = list(nx.betweenness_centrality(to_networkx(graph), endpoints=endpoints).values())
        estimates = [
            run_stage("betweenness", graph, k=10, seed=seed, endpoints=endpoints).columns[
                "betweenness"
            ]
            for seed in range(400)
        ]
        assert np.mean(estimates, axis=0) == pytest.approx(expected, rel=0.1, abs=0.002)

    def test_paths_differing_only_by_rounding_tie(self):
        edges = [("s", "a", 0.1), ("a", "t", 0.2), ("s", "b", 0.15), ("b", "t", 0.15)]
        scores = compute_dict("betweenness", make_graph(edges), weighted=True, normalized=False)
        assert scores == {"s": 0, "a": 0.5, "b": 0.5, "t": 0}

    @pytest.mark.parametrize("scale", [Fraction(1, 10**20), 1, 10**20])
    @pytest.mark.parametrize("directed", [True, False])
    def test_decimal_weights_match_rational_arithmetic(self, scale, directed):
        nx_graph = nx.gnm_random_graph(40, 200, seed=1, directed=directed)
        numerators = np.random.default_rng(1).integers(1, 8, 200).tolist()
        for (u, v), numerator in zip(nx_graph.edges, numerators, strict=True):
            nx_graph[u][v]["weight"] = Fraction(numerator, 20) * scale
        edges = [(u, v, float(weight)) for u, v, weight in nx_graph.edges(data="weight")]
        graph = make_graph(edges, nx_graph, directed=directed)
        expected = nx.betweenness_centrality(nx_graph, weight="weight")
        assert compute_dict("betweenness", graph, weighted=True) == pytest.approx(expected)

    def test_path_longer_than_tie_tolerance_is_excluded(self):
        edges = [("s", "a", 1e10), ("a", "t", 1e10), ("s", "b", 1e10), ("b", "t", 1e10 + 1)]
        scores = compute_dict("betweenness", make_graph(edges), weighted=True, normalized=False)
        assert (scores["a"], scores["b"]) == (1, 0)

    def test_zero_weight_is_rejected(self):
        with pytest.raises(InputError, match=r"\b0\b") as error_info:
            run_stage("betweenness", make_graph([(0, 1, 0), (1, 2, 1)]), weighted=True)
        assert error_info.value.code == ErrorCode.INVALID_VALUE

    def test_edge_with_weight_lost_in_rounding_is_traversed(self):
        graph = make_graph([(0, 1, 1), (1, 2, 1e-30), (2, 1, 1e-30), (2, 3, 1)])
        scores = compute_dict("betweenness", graph, weighted=True, normalized=False)
        assert scores == {0: 0, 1: 2, 2: 2, 3: 0}

    def test_path_count_overflow_is_rejected(self):
        # Each of 1,100 layers of two vertices doubles the number of shortest paths.
        edges = [(v, v // 2 * 2 + offset) for v in range(2200) for offset in (2, 3)]
        with pytest.raises(InputError, match="max_rounds") as error_info:
            run_stage("betweenness", make_graph(edges))
        assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED


class TestCloseness:
    @pytest.mark.parametrize("weighted", [False, True])
    @given(draw_graph(), DIRECTIONS, st.booleans())
    def test_scores_match_networkx(self, weighted, graph, direction, wf_improved):
        nx_graph = to_oriented_networkx(graph, direction)
        expected = nx.closeness_centrality(
            nx_graph.reverse() if nx_graph.is_directed() else nx_graph,
            distance="weight" if weighted else None,
            wf_improved=wf_improved,
        )
        params = {"direction": direction, "weighted": weighted, "wf_improved": wf_improved}
        assert compute_dict("closeness", graph, **params) == pytest.approx(expected, rel=1e-12)

    @pytest.mark.parametrize("weighted", [False, True])
    def test_scores_over_several_source_batches_match_networkx(self, weighted):
        graph = make_random_graph(300, 700)
        expected = nx.closeness_centrality(
            to_networkx(graph), distance="weight" if weighted else None
        )
        actual = compute_dict("closeness", graph, weighted=weighted)
        assert actual == pytest.approx(expected, rel=1e-12)

    @given(draw_graph(), st.integers(0, 6), st.integers(1, 4))
    def test_k_with_max_rounds_restricts_sources_and_path_length(self, graph, k, max_rounds):
        sources = set(sample_vertices(graph, k, 3).tolist())
        all_hop_counts = compute_hop_counts(to_networkx(graph))
        hop_counts = {pair: length for pair, length in all_hop_counts.items() if pair[0] in sources}
        result = run_stage("closeness", graph, k=k, seed=3, max_rounds=max_rounds)
        for v, actual in index_by_id(graph, result.columns["closeness"]).items():
            distances = [
                length
                for (_, target), length in hop_counts.items()
                if target == v and length <= max_rounds
            ]
            expected = len(distances) ** 2 / sum(distances) / len(sources - {v}) if distances else 0
            assert actual == pytest.approx(expected)
        assert result.converged == all(length <= max_rounds for length in hop_counts.values())


class TestSampling:
    @given(draw_graph(min_vertex_count=2), st.integers(1, 9), st.integers(0, 9), st.booleans())
    def test_adaptive_sample_doubles_until_half_of_k_sources_reach_vertex(
        self, graph, k, seed, weighted
    ):
        order = sample_vertices(graph, 0, seed).tolist()
        nx_graph = to_oriented_networkx(graph, "in")
        params = {"k": k, "seed": seed, "weighted": weighted, "direction": "in"}
        closeness = compute_dict("closeness", graph, **params)
        mean_distances = compute_dict("apsp", graph, **params)
        for v in nx_graph:
            lengths = nx.shortest_path_length(nx_graph, v, weight="weight" if weighted else None)
            sample_size = k
            while sample_size < len(order) and len(lengths.keys() & order[:sample_size]) < k / 2:
                sample_size *= 2
            sources = set(order[:sample_size]) - {v}
            distances = [lengths[u] for u in sources if u in lengths]
            assert mean_distances[v] == (pytest.approx(np.mean(distances)) if distances else None)
            total_distance = sum(distances)
            expected = len(distances) ** 2 / total_distance / len(sources) if total_distance else 0
            assert closeness[v] == pytest.approx(expected)

    @pytest.mark.parametrize("stage", ["closeness", "apsp"])
    def test_vertex_with_few_ancestors_has_exact_score(self, stage):
        children = np.arange(1, 2000)
        tree = make_graph_from_arrays(2000, children // 3, children)
        result = run_stage(stage, tree, k=50, direction="in")
        assert result.columns == run_stage(stage, tree, direction="in").columns
        assert result.summary["exact"] == 2000

    def test_sampling_error_on_debian_graph_is_below_three_percent(self):
        graph = Graph.from_files(get_dataset_path("data/debian"))
        for stage in ("closeness", "apsp"):
            exact_table = run_algorithm(graph, stage, k=0, weighted=False)
            sampled_table = run_algorithm(graph, stage, k=1000, weighted=False)
            expected = exact_table[stage].fill_null(0).to_numpy()
            actual = sampled_table[stage].fill_null(0).to_numpy()
            relative_error = np.abs(actual - expected).sum() / expected.sum()
            print(f"{stage}: {relative_error:.2%}")  # docs/algorithms.md quotes this.
            assert relative_error < 0.03
            expected_mean = algorithm_report(exact_table).summary["mean"]
            actual_mean = algorithm_report(sampled_table).summary["mean"]
            assert actual_mean == pytest.approx(expected_mean, rel=0.03)

    @pytest.mark.parametrize(
        ("stage", "edge_count", "params", "expects_warning"),
        [
            ("closeness", 4000, {"sample_rate": 0.9}, False),
            ("closeness", 4000, {"sample_rate": 0.2}, True),
            ("betweenness", 100, {"sample_rate": 0.6}, True),
            ("betweenness", 100, {"sample_rate": 0}, True),
            ("closeness", 4000, {"k": 20, "max_rounds": 1}, True),
            ("closeness", 4000, {"k": 20, "max_rounds": 3}, False),
        ],
    )
    def test_undersized_sample_adds_warning(self, stage, edge_count, params, expects_warning):
        result = run_stage(stage, make_random_graph(200, edge_count), **params)
        assert ("warnings" in result.summary) == expects_warning

    def test_new_vertex_replaces_at_most_one_sampled_vertex(self):
        previous_sample = set(sample_vertices(make_path_graph(1000), 50, 0))
        current_sample = set(sample_vertices(make_path_graph(1001), 50, 0))
        assert len(previous_sample - current_sample) <= 1

    def test_edge_sample_matches_rate_and_is_symmetric(self):
        graph = make_graph_from_arrays(200, *zip(*permutations(range(200), 2), strict=True))
        sampled_graph = sample_edges(graph, 0.3, 1)
        edges = set(zip(sampled_graph.source.tolist(), sampled_graph.target.tolist(), strict=True))
        assert sampled_graph.edge_count == pytest.approx(0.3 * graph.edge_count, rel=0.04)
        assert edges == {(v, u) for u, v in edges}

    @pytest.mark.parametrize(
        ("stage", "oracle"),
        [("betweenness", nx.betweenness_centrality), ("closeness", nx.closeness_centrality)],
    )
    def test_sample_rate_scores_match_networkx_on_sampled_graph(self, stage, oracle):
        graph = make_random_graph(60, 300)
        expected = oracle(to_networkx(sample_edges(graph, 0.5, 7)))
        assert compute_dict(stage, graph, sample_rate=0.5, seed=7) == pytest.approx(expected)

    @pytest.mark.parametrize(
        ("stage", "params"),
        [
            ("betweenness", {"k": 9}),
            ("closeness", {"k": 9}),
            ("closeness", {"sample_rate": 0.5}),
            ("apsp", {"k": 9}),
            ("effective_closeness", {}),
        ],
    )
    def test_seed_determines_result(self, stage, params):
        first, same_seed, other_seed = (
            compute_dict(stage, make_random_graph(100, 400), seed=seed, **params)
            for seed in (1, 1, 2)
        )
        assert first == same_seed != other_seed


class TestEffectiveCloseness:
    @given(draw_graph(), DIRECTIONS)
    def test_max_precision_on_small_graph_is_within_one_percent(self, graph, direction):
        nx_graph = to_oriented_networkx(graph, direction)
        result = run_stage("effective_closeness", graph, direction=direction, precision=12)
        means, reach_counts = (index_by_id(graph, column) for column in result.columns.values())
        expected_counts = {v: len(nx.descendants(nx_graph, v)) for v in nx_graph}
        assert means == pytest.approx(compute_mean_distances(nx_graph), rel=0.01)
        assert reach_counts == pytest.approx(expected_counts, rel=0.01)
        assert result.rounds == max(compute_hop_counts(nx_graph).values(), default=0)
        assert result.converged

    @pytest.mark.parametrize(("precision", "max_error"), [(6, 0.05), (10, 0.015)])
    def test_mean_relative_error_is_bounded(self, precision, max_error):
        graph = make_random_graph(800, 3200)
        expected = compute_mean_distances(to_oriented_networkx(graph, "in"))
        actual = compute_dict("effective_closeness", graph, precision=precision)
        relative_errors = [abs(actual[v] / expected[v] - 1) for v in expected if expected[v]]
        assert np.mean(relative_errors) < max_error

    @pytest.mark.parametrize(("max_rounds", "converged"), [(1, False), (3, False), (4, True)])
    def test_max_rounds_truncates_paths_and_sets_converged(self, max_rounds, converged):
        result = run_stage(
            "effective_closeness", make_path_graph(5), max_rounds=max_rounds, precision=12
        )
        actual = result.columns["effective_closeness"][4].as_py()
        assert actual == pytest.approx((max_rounds + 1) / 2, rel=0.01)
        assert (result.rounds, result.converged) == (max_rounds, converged)
