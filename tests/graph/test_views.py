"""The CSR views agree with plain-Python implementations, for any order of the edges."""

import math
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.parallel import use_threads
from tests.support.common import make_graph

VERTEX = st.integers(0, 6)
WEIGHT = st.sampled_from([0, 0.1, 0.5, 1, 3, 1e6])
UNWEIGHTED_EDGES = st.lists(st.tuples(VERTEX, VERTEX), max_size=60)
WEIGHTED_EDGES = st.lists(st.tuples(VERTEX, VERTEX, WEIGHT), max_size=60)
EDGES = UNWEIGHTED_EDGES | WEIGHTED_EDGES


def list_entries(view):
    """Return the `(row, column, weight)` of each entry of `view`, in storage order."""
    rows = np.repeat(np.arange(len(view.indptr) - 1), np.diff(view.indptr))
    weights = view.weights if len(view.weights) else np.ones(len(rows))
    return list(zip(rows.tolist(), view.indices.tolist(), weights.tolist(), strict=True))


def add_default_weights(edges):
    return [(*edge, 1)[:3] for edge in edges]


@given(EDGES, st.booleans(), st.integers(1, 3))
def test_adjacency_views_contain_sorted_edges(edges, directed, threads):
    graph = make_graph(edges, range(8), directed=directed)
    outgoing_edges = add_default_weights(edges)
    if not directed:
        outgoing_edges += [(v, u, w) for u, v, w in outgoing_edges if u != v]
    incoming_edges = [(v, u, w) for u, v, w in outgoing_edges]
    with use_threads(threads):
        for expected, simple_view, full_view in (
            (outgoing_edges, graph.simple_outgoing, graph.outgoing),
            (incoming_edges, graph.simple_incoming, graph.incoming),
        ):
            assert list_entries(full_view) == sorted(expected)
            min_weights = {(u, v): w for u, v, w in sorted(expected, reverse=True) if u != v}
            expected_simple = sorted((*pair, w) for pair, w in min_weights.items())
            assert list_entries(simple_view) == expected_simple
            assert (len(full_view.weights) == 0) == (graph.weight is None)


@given(EDGES)
def test_undirected_view_sums_weights_of_both_directions(edges):
    weighted_edges = add_default_weights(edges)
    max_weight = max((w for _, _, w in weighted_edges), default=0)
    unit = 2 ** math.floor(math.log2(max_weight or 1))
    pair_weights = defaultdict(float)
    for u, v, w in weighted_edges:
        if u != v:
            pair_weights[u, v] += w / unit
            pair_weights[v, u] += w / unit
    view = make_graph(edges, range(8)).undirected
    assert [entry[:2] for entry in list_entries(view)] == sorted(pair_weights)
    expected_weights = [pair_weights[pair] for pair in sorted(pair_weights)]
    assert view.weights.tolist() == pytest.approx(expected_weights, rel=2e-7)


@pytest.mark.parametrize("vertex_count", [3, 2048, 300_000])
def test_views_of_large_multigraph_with_hub_match_scipy(vertex_count):
    rng = np.random.default_rng(vertex_count)
    source, target = rng.integers(vertex_count, size=(2, 80_000), dtype=np.int32)
    target[:20_000] = vertex_count - 1
    weight = 10 ** rng.uniform(-12, 0, len(source))
    ids = pa.array(np.arange(vertex_count))
    permutation = rng.permutation(len(source))
    with use_threads(1):
        view = NumberedGraph(ids, source, target, weight).undirected
    with use_threads(3):
        shuffled = NumberedGraph(ids, source[permutation], target[permutation], weight[permutation])
        assert all(map(np.array_equal, view, shuffled.undirected, strict=True))
        order = np.lexsort((weight, target, source))
        assert np.array_equal(shuffled.outgoing.indices, target[order])
        assert np.array_equal(shuffled.outgoing.weights, weight[order])
    shape = (vertex_count, vertex_count)
    matrix = sparse.csr_array((weight * (source != target), (source, target)), shape)
    expected = (matrix + matrix.T) / 2 ** math.floor(math.log2(weight.max()))
    assert np.array_equal(view.indptr, expected.indptr)
    assert np.array_equal(view.indices, expected.indices)
    np.testing.assert_allclose(view.weights, expected.data, rtol=2e-7)


@pytest.mark.parametrize("weight", [5e-324, 1e-300, 1.7e308])
def test_undirected_view_of_extreme_weights_preserves_ratios(weight):
    view = make_graph([(0, 1, weight), (1, 0, weight), (1, 2, weight)]).undirected
    assert (view.weights / view.weights[-1]).tolist() == [2, 2, 1, 1]
    assert 1 <= view.weights[-1] < 2


def test_undirected_view_of_tiny_positive_weight_does_not_underflow():
    view = make_graph([(0, 1, 1e300), (2, 3, 1e-300), (4, 5, 0)]).undirected
    assert (view.weights > 0).tolist() == [True] * 4 + [False] * 2


def test_views_of_empty_graph_are_empty():
    graph = make_graph([])
    for view in (graph.undirected, graph.outgoing, graph.simple_incoming):
        assert [array.tolist() for array in view] == [[0], [], []]


def test_graph_copies_share_only_equivalent_cached_views():
    graph = make_graph([(0, 1)])
    undirected_copy = graph.to_undirected()
    assert undirected_copy.undirected is graph.undirected
    assert len(graph.outgoing.indices) == 1
    assert len(undirected_copy.outgoing.indices) == 2
    assert graph.copy_with_attribute("age", pa.array([1, 2])).outgoing is graph.outgoing
    assert graph.attributes == {}
