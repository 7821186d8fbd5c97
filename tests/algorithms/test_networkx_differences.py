"""The differences between a stage's defaults and NetworkX that docs/algorithms.md lists."""

import networkx as nx
import pytest

from tests.algorithms.stages import compute_dict, run_stage
from tests.support.common import make_graph

TRIANGLE_EDGES = ["ab", "bc", "ca"]


def test_clustering_coefficient_of_directed_graph_ignores_direction():
    edges = [*TRIANGLE_EDGES, "ba", "ad"]
    nx_digraph = nx.DiGraph(list(map(tuple, edges)))
    fagiolo_coefficients = pytest.approx(nx.clustering(nx_digraph))
    actual = compute_dict("clustering_coefficient", make_graph(edges))
    assert actual == pytest.approx(nx.clustering(nx.Graph(nx_digraph)))
    assert actual != fagiolo_coefficients
    actual_directed = compute_dict("clustering_coefficient", make_graph(edges), directed=True)
    assert actual_directed != fagiolo_coefficients


def test_kcore_ignores_self_loops():
    assert compute_dict("kcore", make_graph(["ab", "aa"])) == {"a": 1, "b": 1}
    with pytest.raises(nx.NetworkXNotImplemented):
        nx.core_number(nx.Graph([("a", "b"), ("a", "a")]))


def test_kcore_counts_reciprocal_neighbour_once():
    assert compute_dict("kcore", make_graph(["ab", "ba"])) == {"a": 1, "b": 1}
    assert nx.core_number(nx.DiGraph([("a", "b"), ("b", "a")])) == {"a": 2, "b": 2}


@pytest.mark.parametrize("stage", ["louvain", "leiden"])
def test_modularity_stages_ignore_self_loops(stage):
    edges = [("a", "b", 1), ("a", "a", 9), ("b", "b", 9)]
    assert run_stage(stage, make_graph(edges)).summary["count"] == 1
    nx_graph = nx.Graph((u, v, {"weight": weight}) for u, v, weight in edges)
    assert len(nx.community.louvain_communities(nx_graph, seed=0)) == 2
