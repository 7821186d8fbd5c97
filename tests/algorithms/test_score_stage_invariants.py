"""Invariants of the rank, centrality and path stages, on degenerate and on large graphs."""

import json

import numpy as np
import pytest

from athena_analytics.algorithms.support import all_pairs, work_limit
from athena_analytics.errors import ErrorCode, RunCanceledError, UsageError
from athena_analytics.runtime.parallel import use_threads
from tests.algorithms.stages import (
    compute_array,
    make_graph_from_arrays,
    make_path_graph,
    make_random_graph,
    run_stage,
)
from tests.support.common import make_graph

MILLION = 1_000_000
REQUESTS = [
    ("degree", {"weighted": True}),
    ("pagerank", {}),
    ("personalized_pagerank", {"source": 0}),
    ("hits", {"max_rounds": 20}),
    ("linerank", {}),
    ("betweenness", {"k": 40}),
    ("betweenness", {"k": 20, "weighted": True}),
    ("closeness", {"k": 200, "sample_rate": 0.9}),
    ("effective_closeness", {}),
    ("bfs", {"source": 0}),
    ("sssp", {"source": 0}),
    ("apsp", {"k": 20}),
]
REQUESTS_WITHOUT_SOURCE = [(stage, params) for stage, params in REQUESTS if "source" not in params]
ALL_PAIRS_STAGES = ["betweenness", "closeness", "apsp"]


@pytest.mark.parametrize(("stage", "params"), REQUESTS)
def test_result_is_independent_of_thread_count_and_edge_order(stage, params):
    graph = make_random_graph(20_000, 60_000)
    order = np.random.default_rng(1).permutation(graph.edge_count)
    shuffled_graph = make_graph_from_arrays(
        20_000, graph.source[order], graph.target[order], graph.weight[order]
    )
    with use_threads(1):
        expected = run_stage(stage, graph, **params)
    with use_threads(3):
        assert run_stage(stage, shuffled_graph, **params) == expected


@pytest.mark.parametrize(("stage", "params"), REQUESTS_WITHOUT_SOURCE)
@pytest.mark.parametrize(
    ("edges", "vertices"), [([], []), ([], [0]), ([], [0, 1]), ([(0, 0)], []), ([(0, 1)], [])]
)
@pytest.mark.filterwarnings("error")
def test_result_on_degenerate_graph_is_json_serialisable_without_nan(
    stage, params, edges, vertices
):
    result = run_stage(stage, make_graph(edges, vertices), **params)
    columns = [column.to_pylist() for column in result.columns.values()]
    json.dumps([result.summary, result.rounds, columns], allow_nan=False)
    assert result.converged is True


@pytest.mark.parametrize(("stage", "params"), REQUESTS)
def test_exception_from_last_progress_call_cancels_stage(stage, params):
    graph = make_random_graph(50, 200)
    progress_calls = []
    run_stage(stage, graph, lambda *arguments: progress_calls.append(arguments), **params)

    def raise_at_last_call(*_):
        progress_calls.pop()
        if not progress_calls:
            raise RunCanceledError

    with pytest.raises(RunCanceledError):
        run_stage(stage, graph, raise_at_last_call, **params)


class TestMillionVertices:
    @pytest.fixture(scope="class")
    @staticmethod
    def path_graph():
        return make_path_graph(MILLION, weight=0.5)

    def test_distances_on_path_match_closed_form(self, path_graph):
        depths = np.arange(MILLION)
        assert np.array_equal(compute_array("bfs", path_graph, source=0), depths)
        assert np.array_equal(compute_array("sssp", path_graph, source=0), depths / 2)
        distances_to_last = compute_array(
            "apsp", path_graph, landmarks=[MILLION - 1], weighted=False
        )
        assert np.array_equal(distances_to_last[:-1], depths[:0:-1])

    def test_ranks_on_path_match_closed_form(self, path_graph):
        damping_powers = 0.85 ** np.arange(200)
        ranks = compute_array("pagerank", path_graph)
        assert ranks[:200] / ranks[-1] == pytest.approx(1 - 0.85 * damping_powers, rel=1e-3)
        assert ranks.sum() == pytest.approx(1)
        personalized_ranks = compute_array("personalized_pagerank", path_graph, source=0)
        assert personalized_ranks[:200] == pytest.approx(0.15 * damping_powers, abs=1e-8)
        assert np.allclose(compute_array("hits", path_graph)[1:] * (MILLION - 1), 1)
        line_ranks = compute_array("linerank", path_graph)
        assert line_ranks[[1000, -1]] * MILLION == pytest.approx([2, 1], rel=1e-3)
        assert np.bincount(compute_array("degree", path_graph)).tolist() == [0, 2, MILLION - 2]

    def test_single_sampled_source_reaches_both_path_endpoints(self, path_graph):
        closeness = compute_array("closeness", path_graph, k=1, direction="both")
        betweenness = compute_array("betweenness", path_graph, k=1, direction="both")
        assert np.count_nonzero(closeness) == MILLION - 1
        assert np.count_nonzero(betweenness) == MILLION - 3

    def test_exact_scores_with_short_searches_are_within_time_limit(self):
        star = make_graph_from_arrays(MILLION, np.arange(1, MILLION), np.zeros(MILLION - 1))
        assert compute_array("closeness", star)[:2].tolist() == [1, 0]
        assert (
            compute_array("betweenness", star, endpoints=True, normalized=False)[0] == MILLION - 1
        )
        assert compute_array("effective_closeness", star)[:2].tolist() == [1, 0]

    @pytest.mark.parametrize("stage", ALL_PAIRS_STAGES)
    def test_exact_scores_over_time_limit_are_rejected_early(self, path_graph, stage):
        completed_counts = []

        def record_progress(_task, completed_count=0, _total=None):
            completed_counts.append(completed_count)

        with pytest.raises(
            UsageError, match=rf"hours.*{stage}\.k=\d+.*{stage}\.force=true"
        ) as error_info:
            run_stage(stage, path_graph, record_progress)
        assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED
        assert max(completed_counts) <= 128


@pytest.mark.parametrize("stage", ALL_PAIRS_STAGES)
def test_force_overrides_time_limit(stage, monkeypatch):
    graph = make_random_graph(200, 800)
    expected = run_stage(stage, graph)
    for module in (work_limit, all_pairs):
        monkeypatch.setattr(module, "MAX_ESTIMATED_SECONDS", 1e-6)
    with pytest.raises(UsageError, match="force") as error_info:
        run_stage(stage, graph)
    assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED
    assert run_stage(stage, graph, force=True) == expected
