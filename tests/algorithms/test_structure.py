"""Components, cores, triangles and similarity, against NetworkX or their definitions."""

import itertools

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import ErrorCode, UsageError
from tests.algorithms.cases import GraphCase, draw_case
from tests.algorithms.stages import compute_list, run_stage
from tests.support.common import make_graph

parametrize_component_stages = pytest.mark.parametrize(
    ("stage", "oracle"),
    [("wcc", nx.weakly_connected_components), ("scc", nx.strongly_connected_components)],
)


def to_vertex_order(values_by_vertex):
    """Return the values of the dict `values_by_vertex`, sorted by vertex."""
    return [values_by_vertex[v] for v in sorted(values_by_vertex)]


def label_by_min_member(components):
    """Return the smallest vertex of each vertex's set in `components`, in vertex order."""
    return to_vertex_order({v: min(component) for component in components for v in component})


@parametrize_component_stages
@given(case=draw_case())
def test_component_label_is_smallest_member(stage, oracle, case):
    components = list(oracle(case.to_digraph()))
    result = run_stage(stage, case.to_graph())
    assert result.columns[stage].to_pylist() == label_by_min_member(components)
    max_size = max(map(len, components), default=0)
    assert result.summary == {"count": len(components), "largest": max_size}


@parametrize_component_stages
@pytest.mark.parametrize("seed", range(5))
def test_components_near_percolation_threshold_match_networkx(stage, oracle, seed):
    """Component sizes vary most near this threshold."""
    nx_graph = nx.fast_gnp_random_graph(600, 1.3 / 600, seed, directed=True)
    actual = compute_list(stage, GraphCase.from_networkx(nx_graph).to_graph())
    assert actual == label_by_min_member(oracle(nx_graph))


@pytest.mark.parametrize("stage", ["wcc", "scc"])
def test_new_isolated_vertex_changes_no_component_label(stage):
    edges = [("T/x", "T/y"), ("T/y", "T/x")]
    assert compute_list(stage, make_graph(edges)) == ["T/x", "T/x"]
    assert compute_list(stage, make_graph(edges, ["A/new"])) == ["A/new", "T/x", "T/x"]


@given(draw_case())
def test_core_numbers_match_networkx(case):
    expected = to_vertex_order(nx.core_number(case.to_simple_graph()))
    assert compute_list("kcore", case.to_graph()) == expected


@given(draw_case(), st.integers(0, 6), st.booleans())
def test_kcore_degree_matches_definition(case, k, self_loops):
    core = case.to_simple_graph()
    core.add_edges_from((u, v) for u, v, _ in case.edges if u == v and self_loops)
    while low_degree_vertices := [v for v in core if len(core[v]) < k]:
        core.remove_nodes_from(low_degree_vertices)
    expected = [len(core[v]) if v in core else 0 for v in range(case.vertex_count)]
    result = run_stage("kcore", case.to_graph(), k=k, self_loops=self_loops)
    assert result.columns["kcore_degree"].to_pylist() == expected
    assert result.summary["core_size"] == len(core)


@given(draw_case())
def test_triangle_counts_match_networkx(case):
    expected = to_vertex_order(nx.triangles(case.to_simple_graph()))
    result = run_stage("triangle_count", case.to_graph())
    assert result.columns["triangle_count"].to_pylist() == expected
    assert result.summary["triangles"] * 3 == sum(expected)


@given(draw_case(min_vertex_count=1))
def test_clustering_coefficient_matches_networkx(case):
    nx_graph = case.to_simple_graph()
    result = run_stage("clustering_coefficient", case.to_graph())
    actual = result.columns["clustering_coefficient"].to_pylist()
    assert actual == pytest.approx(to_vertex_order(nx.clustering(nx_graph)))
    assert result.summary["mean"] == pytest.approx(nx.average_clustering(nx_graph))
    assert result.summary["transitivity"] == pytest.approx(nx.transitivity(nx_graph))


@given(draw_case())
def test_directed_clustering_coefficient_counts_ordered_neighbour_pairs(case):
    digraph = case.to_digraph()
    simple_graph = case.to_simple_graph()
    expected = []
    for v in simple_graph:
        pairs = list(itertools.permutations(simple_graph[v], 2))
        expected.append(sum(digraph.has_edge(*pair) for pair in pairs) / max(len(pairs), 1))
    actual = compute_list("clustering_coefficient", case.to_graph(), directed=True)
    assert actual == pytest.approx(expected)


@given(draw_case(min_vertex_count=1), st.data())
def test_jaccard_with_source_matches_networkx(case, data):
    source = data.draw(st.integers(0, case.vertex_count - 1))
    pairs = [(source, v) for v in range(case.vertex_count)]
    expected = [score for _, _, score in nx.jaccard_coefficient(case.to_simple_graph(), pairs)]
    assert compute_list("jaccard", case.to_graph(), source=source) == expected


@given(draw_case(), st.integers(1, 20), st.sampled_from([0, 0.25, 0.5, 1]))
def test_jaccard_without_source_lists_top_k_matches(case, k, threshold):
    nx_graph = case.to_simple_graph()
    expected_matches = []
    for v in nx_graph:
        scored_pairs = nx.jaccard_coefficient(nx_graph, [(v, u) for u in nx_graph if u != v])
        matches = [
            {"vertex": u, "similarity": score}
            for _, u, score in scored_pairs
            if score > 0 and score >= threshold
        ]
        matches.sort(key=lambda match: (-match["similarity"], match["vertex"]))
        expected_matches.append(matches[:k])
    expected_scores = [matches[0]["similarity"] if matches else 0 for matches in expected_matches]
    columns = run_stage("jaccard", case.to_graph(), k=k, threshold=threshold).columns
    assert columns["jaccard_similar"].to_pylist() == expected_matches
    assert columns["jaccard"].to_pylist() == expected_scores


def test_jaccard_with_unknown_source_raises_not_found():
    with pytest.raises(UsageError, match="'unknown_id'") as error_info:
        run_stage("jaccard", make_graph([("a", "b")]), source="unknown_id")
    assert error_info.value.code == ErrorCode.NOT_FOUND
