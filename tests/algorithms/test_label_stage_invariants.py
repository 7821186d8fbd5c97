"""Invariants of every label and structure stage, and their behaviour on large paths and stars."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics.algorithms.catalogue import labels, structure
from athena_analytics.errors import ErrorCode, RunCanceledError, UsageError
from athena_analytics.runtime.parallel import use_threads
from tests.algorithms.stages import compute_array, make_graph_from_arrays, run_stage
from tests.support.common import make_graph

MILLION = 1_000_000
parametrize_stages = pytest.mark.parametrize(
    "stage", [stage.name for stage in (*labels.STAGES, *structure.STAGES)]
)


def make_labelled_graph(vertex_count, source, target, **attributes):
    """Return a graph with edges from `source` to `target`, and the vertex `attributes`."""
    columns = {name: pa.array(values) for name, values in attributes.items()}
    return make_graph_from_arrays(vertex_count, source, target, attributes=columns)


@pytest.fixture(scope="module")
def path_graph():
    """A path in which only vertex 0 has the attribute `first`, and `half` marks the two halves."""
    vertices = np.arange(MILLION)
    first = pa.array(np.zeros(MILLION, np.int64), mask=vertices > 0)
    return make_labelled_graph(
        MILLION, vertices[:-1], vertices[1:], first=first, half=vertices // 500_000
    )


@pytest.fixture(scope="module")
def star_graph():
    """A star whose million leaves all point to vertex 0."""
    return make_labelled_graph(MILLION + 1, np.arange(1, MILLION + 1), np.zeros(MILLION))


@parametrize_stages
@pytest.mark.parametrize("edges", [[], [("a", "a")], [("a", "b"), ("b", "c"), ("c", "a")]])
def test_result_round_trips_through_parquet_and_json(stage, edges):
    graph = make_graph(edges)
    result = run_stage(stage, graph)
    table = pa.table({"_id": graph.ids, **result.columns})
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    document = [result.summary, result.rounds, result.converged, pq.read_table(buffer).to_pylist()]
    assert json.loads(json.dumps(document, allow_nan=False))[-1] == table.to_pylist()


@parametrize_stages
def test_result_is_independent_of_thread_count_and_edge_order(stage):
    vertex_count = 70_000
    rng = np.random.default_rng(1)
    source = rng.integers(vertex_count, size=3 * vertex_count)
    target = source // 20 * 20 + rng.integers(20, size=len(source))
    groups = np.arange(vertex_count) % 5
    graph = make_labelled_graph(vertex_count, source, target, community_id=groups)
    reordered_graph = make_labelled_graph(
        vertex_count, source[::-1], target[::-1], community_id=groups
    )
    with use_threads(1):
        expected = run_stage(stage, graph)
    with use_threads(3):
        actual = run_stage(stage, reordered_graph)
    assert actual == expected


@parametrize_stages
def test_exception_from_progress_cancels_stage(stage):
    def raise_canceled(*_):
        raise RunCanceledError

    with pytest.raises(RunCanceledError):
        run_stage(stage, make_labelled_graph(2, [0], [1], community_id=[0, 1]), raise_canceled)


@pytest.mark.parametrize("stage", ["label_propagation", "slpa"])
def test_seed_determines_result(stage):
    cycle = make_labelled_graph(100, range(100), np.roll(range(100), 1))
    first, same_seed, other_seed = (run_stage(stage, cycle, seed=seed) for seed in (1, 1, 2))
    assert first == same_seed != other_seed


class TestMillionVertexPath:
    def test_components_match_closed_form(self, path_graph):
        assert not compute_array("wcc", path_graph).any()
        assert (compute_array("scc", path_graph) == np.arange(MILLION)).all()
        assert not compute_array("scc", path_graph.to_undirected()).any()

    def test_neighbourhood_stages_match_closed_form(self, path_graph):
        assert (compute_array("kcore", path_graph) == 1).all()
        assert not compute_array("clustering_coefficient", path_graph).any()
        assert compute_array("kout_all", path_graph, k=3).sum() == MILLION - 3
        assert np.flatnonzero(compute_array("jaccard", path_graph, source=10)).tolist() == [
            8,
            10,
            12,
        ]
        assert compute_array("participation", path_graph, attribute="half").sum() == 1

    def test_attribute_propagation_reaches_last_vertex(self, path_graph):
        result = run_stage("attribute_propagation", path_graph, start_attribute="first")
        assert result.columns["attribute_propagation"][-1].as_py() == [0]
        assert (result.rounds, result.converged) == (MILLION - 1, True)

    def test_label_propagation_converges_unless_limited_by_max_rounds(self, path_graph):
        assert run_stage("label_propagation", path_graph).converged
        result = run_stage("label_propagation", path_graph, start_attribute="first", max_rounds=3)
        assert (result.rounds, result.converged) == (3, False)

    def test_quadratic_attribute_propagation_exceeds_max_labels(self, path_graph):
        with pytest.raises(UsageError, match="max_labels") as error_info:
            run_stage("attribute_propagation", path_graph, start_attribute="_id")
        assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED


class TestMillionLeafStar:
    def test_linear_time_stages_match_closed_form(self, star_graph):
        assert not compute_array("triangle_count", star_graph).any()
        assert (compute_array("kcore", star_graph) == 1).all()
        assert not compute_array("wcc", star_graph).any()
        summary = run_stage("label_propagation", star_graph).summary
        assert summary == {"count": 1, "largest": MILLION + 1}
        assert compute_array("jaccard", star_graph, source=1).sum() == MILLION

    def test_kout_all_at_distance_two_is_not_quadratic(self, star_graph):
        counts = compute_array("kout_all", star_graph, direction="both")
        assert counts[0] == 0
        assert (counts[1:] == MILLION - 1).all()

    @pytest.mark.parametrize(
        ("stage", "params"), [("jaccard", {}), ("kout_all", {"k": 3, "direction": "both"})]
    )
    def test_quadratic_stage_exceeds_time_limit(self, star_graph, stage, params):
        with pytest.raises(UsageError, match=f"hours.*{stage}.force=true") as error_info:
            run_stage(stage, star_graph, **params)
        assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED
