"""Each of Vermeer's algorithms over HTTP, checked against NetworkX and Vermeer's conventions."""

import math
import re
import shutil
from collections import Counter

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from athena_analytics.interfaces.engine.vermeer.values import format_values
from tests.interfaces.engine.harness import format_lines, group_by_label, to_frozensets
from tests.support.common import get_dataset_path

DIRECTED = nx.relabel_nodes(nx.gnm_random_graph(40, 75, seed=4, directed=True), "v{}".format)
DIRECTED.add_nodes_from(["isolated1", "isolated2"])
UNDIRECTED = nx.Graph(DIRECTED)
LEVEL_BY_VERTEX = {vertex: i % 3 for i, vertex in enumerate(DIRECTED)}
WEIGHT_BY_EDGE = {edge: 1 + i % 5 for i, edge in enumerate(DIRECTED.edges)}


@pytest.fixture(scope="module")
def graph_name(engine):
    """The name of `DIRECTED`, loaded with the properties `level`, `kind` and `strength`."""
    params = {
        "load.use_property": "1",
        "load.vertex_property": '{"level": "1,0", "kind": "2,1"}',
        "load.edge_property": '{"strength": "0,0"}',
    }
    edges = format_lines((*edge, weight) for edge, weight in WEIGHT_BY_EDGE.items())
    vertices = format_lines(
        (vertex, f"{level},k{level}") for vertex, level in LEVEL_BY_VERTEX.items()
    )
    return engine.vermeer.load_graph(edges, vertices, params)


@pytest.fixture
def compute_values(engine, vermeer, graph_name, request):
    """A function that runs an algorithm as Vermeer's examples do: asynchronously, into a file."""

    def compute_to_file(algorithm, params=None, value_type=float):
        file_prefix = f"result/{request.node.name}"
        default_params = {
            "compute.algorithm": algorithm,
            "compute.parallel": "10",
            "output.type": "local",
            "output.parallel": "1",
            "output.file_path": file_prefix,
        }
        task = vermeer.run_task("compute", graph_name, default_params | (params or {}), wait=False)
        assert vermeer.wait_for_status(task, "complete", "error")["status"] == "complete"
        content = (engine.data_directory / f"{file_prefix}_0").read_text()
        rows = (line.split(",") for line in content.splitlines())
        return {vertex: value_type(value) for vertex, value in rows}

    return compute_to_file


def assert_close(actual, expected):
    """Assert that `actual` equals `expected` within float32 precision."""
    assert actual == approx(expected, rel=1e-5, abs=1e-9)


def test_pagerank_runs_ten_steps_by_default(compute_values):
    initial_ranks = np.full(len(DIRECTED), 1 / len(DIRECTED))
    ranks = initial_ranks @ np.linalg.matrix_power(nx.google_matrix(DIRECTED), 10)
    assert_close(compute_values("pagerank"), dict(zip(DIRECTED, ranks, strict=True)))


def test_converged_pagerank_matches_networkx(compute_values):
    params = {
        "compute.max_step": "500",
        "pagerank.damping": "0.7",
        "pagerank.diff_threshold": "1e-10",
    }
    assert_close(compute_values("pagerank", params), nx.pagerank(DIRECTED, 0.7, tol=1e-12))
    weighted_graph = nx.DiGraph(DIRECTED)
    nx.set_edge_attributes(weighted_graph, WEIGHT_BY_EDGE, "weight")
    params["pagerank.edge_weight_property"] = "strength"
    assert_close(compute_values("pagerank", params), nx.pagerank(weighted_graph, 0.7, tol=1e-12))


def test_converged_personalized_pagerank_matches_networkx(compute_values):
    params = {
        "compute.max_step": "500",
        "ppr.source": "v3",
        "ppr.damping": "0.6",
        "ppr.diff_threshold": "1e-11",
    }
    assert_close(compute_values("ppr", params), nx.pagerank(DIRECTED, 0.6, {"v3": 1}, tol=1e-13))


@pytest.mark.parametrize(
    ("algorithm", "find_components"),
    [("wcc", nx.weakly_connected_components), ("scc", nx.strongly_connected_components)],
)
def test_components_match_networkx_despite_step_limit(compute_values, algorithm, find_components):
    labels = compute_values(algorithm, {"compute.max_step": "2"}, int)
    assert group_by_label(labels) == to_frozensets(find_components(DIRECTED))


def test_degree_matches_networkx_in_each_direction(compute_values):
    assert compute_values("degree", value_type=int) == dict(DIRECTED.out_degree)
    assert compute_values("degree", {"degree.direction": "in"}, int) == dict(DIRECTED.in_degree)
    assert compute_values("degree", {"degree.direction": "both"}, int) == dict(DIRECTED.degree)


def test_closeness_matches_networkx_and_scales_with_sample_rate(compute_values):
    algorithm = "closeness_centrality"
    assert_close(compute_values(algorithm), nx.closeness_centrality(DIRECTED))
    params = {f"{algorithm}.wf_improved": "0"}
    expected = nx.closeness_centrality(DIRECTED, wf_improved=False)
    assert_close(compute_values(algorithm, params), expected)
    sampled_values = compute_values(algorithm, params | {f"{algorithm}.sample_rate": "0.2"})
    # Some vertex is reachable only from its neighbours, so its unscaled closeness is 1.
    assert max(sampled_values.values()) == approx(0.2)


def test_betweenness_matches_networkx_with_vermeer_normalization(compute_values):
    algorithm = "betweenness_centrality"
    vertex_count = len(DIRECTED)
    assert_close(compute_values(algorithm), nx.betweenness_centrality(DIRECTED))
    raw_scores = nx.betweenness_centrality(DIRECTED, normalized=False)
    scores_with_sources = {
        vertex: (score + len(nx.descendants(DIRECTED, vertex))) / vertex_count / (vertex_count - 1)
        for vertex, score in raw_scores.items()
    }
    assert_close(compute_values(algorithm, {f"{algorithm}.use_endpoint": "1"}), scores_with_sources)
    sampled_values = compute_values(algorithm, {f"{algorithm}.sample_rate": "0.01"})
    assert sampled_values.keys() == raw_scores.keys()
    assert all(map(math.isfinite, sampled_values.values()))


@pytest.mark.parametrize("algorithm", ["closeness_centrality", "betweenness_centrality"])
def test_low_sample_rate_produces_warning(vermeer, graph_name, algorithm):
    task_by_rate = {
        rate: vermeer.run_algorithm(graph_name, algorithm, {f"{algorithm}.sample_rate": rate})
        for rate in ("0", "0.01", "1")
    }
    warned_rates = {
        rate for rate, task in task_by_rate.items() if "sample" in str(task.get("warnings"))
    }
    assert warned_rates == {"0", "0.01"}
    assert set(vermeer.fetch_values(task_by_rate["0"], float).values()) == {0}


def test_triangle_count_and_clustering_coefficient_match_networkx(compute_values):
    assert compute_values("triangle_count", value_type=int) == nx.triangles(UNDIRECTED)
    assert_close(compute_values("clustering_coefficient"), nx.clustering(UNDIRECTED))


def test_kcore_returns_degree_inside_core(compute_values):
    expected = dict.fromkeys(UNDIRECTED, 0) | dict(nx.k_core(UNDIRECTED, 2).degree)
    assert compute_values("kcore", {"kcore.degree_k": "2"}, int) == expected


def test_sssp_returns_hops_or_minus_one(compute_values):
    distances = nx.single_source_shortest_path_length(DIRECTED, "v3")
    expected = dict.fromkeys(DIRECTED, -1) | distances
    assert compute_values("sssp", {"sssp.source": "v3"}, int) == expected


@pytest.mark.parametrize(
    ("direction", "graph"), [("both", UNDIRECTED), ("out", DIRECTED), ("in", DIRECTED.reverse())]
)
def test_kout_returns_hops_plus_one_within_step_limit(compute_values, direction, graph):
    distances = nx.single_source_shortest_path_length(graph, "v3", cutoff=2)
    params = {"kout.source": "v3", "compute.max_step": "2", "kout.direction": direction}
    assert compute_values("kout", params, int) == {v: distances.get(v, -1) + 1 for v in DIRECTED}


def test_short_is_alias_of_kout(compute_values):
    expected = compute_values("kout", {"kout.source": "v3"})
    assert compute_values("short", {"short.source": "v3"}) == expected


@pytest.mark.parametrize("expression", ["level==1", 'kind=="k1"'], ids=["number", "string"])
def test_kout_all_counts_filtered_vertices_at_exact_distance(compute_values, expression):
    params = {"compute.max_step": "2", "compute.filter": expression}
    expected = {
        v: sum(LEVEL_BY_VERTEX[u] == 1 for u in nx.descendants_at_distance(DIRECTED, v, 2))
        for v in DIRECTED
    }
    assert compute_values("kout_all", params, int) == expected


def test_jaccard_matches_definition_and_is_nan_between_isolated_vertices(compute_values):
    neighbours = {v: set(UNDIRECTED[v]) for v in UNDIRECTED}
    expected = {
        v: len(neighbours["v3"] & neighbours[v]) / len(neighbours["v3"] | neighbours[v])
        for v in UNDIRECTED
    }
    params = {"jaccard.source": "v3", "compute.max_step": "2"}
    assert_close(compute_values("jaccard", params), expected)
    strings = compute_values("jaccard", {"jaccard.source": "isolated1"}, str)
    assert strings == {v: "0E+00" if neighbours[v] else "NaN" for v in UNDIRECTED}


def test_jaccard_ignores_self_loops(vermeer):
    task = vermeer.run_algorithm(
        vermeer.load_graph("a a\na c\nb c\n"), "jaccard", {"jaccard.source": "a"}
    )
    assert vermeer.fetch_values(task, float) == {"a": 1, "b": 1, "c": 0}


def test_lpa_selects_smallest_most_frequent_label(compute_values):
    def select_label(votes):
        return min(votes, key=lambda label: (-votes[label], label))

    def propagate_labels(round_count, get_vote_weight):
        labels = {v: v for v in DIRECTED}
        for _ in range(round_count):
            votes = {v: Counter() for v in DIRECTED}
            for u, v in [*DIRECTED.edges, *DIRECTED.reverse().edges]:
                votes[v][labels[u]] += get_vote_weight(u)
            labels = {
                v: select_label(votes[v]) if votes[v].total() else labels[v] for v in DIRECTED
            }
        return group_by_label(labels)

    actual = group_by_label(compute_values("lpa", value_type=int))
    assert actual == propagate_labels(10, lambda v: 1)
    params = {"lpa.vertex_weight_property": "level", "compute.max_step": "3"}
    actual = group_by_label(compute_values("lpa", params, int))
    assert actual == propagate_labels(3, LEVEL_BY_VERTEX.get)


def test_louvain_finds_cliques_and_reports_statistics(vermeer):
    ring_of_cliques = nx.relabel_nodes(nx.ring_of_cliques(4, 6), str)
    edges = [*ring_of_cliques.edges, ("0", "0"), ("1", "2")]
    graph_name = vermeer.load_graph(format_lines(edges))
    params = {
        "compute.max_step": "1000",
        "louvain.threshold": "0.0000001",
        "louvain.step": "10",
        "louvain.resolution": "1.0",
        "output.need_statistics": "1",
    }
    task = vermeer.run_algorithm(
        graph_name, "louvain", params | {"output.statistics_mode": "modularity"}
    )
    communities = group_by_label(vermeer.fetch_values(task, int))
    assert communities == to_frozensets(map(str, range(i, i + 6)) for i in range(0, 24, 6))
    expected_modularity = nx.community.modularity(nx.MultiGraph(edges), communities)
    assert task["statistics_result"] == {"modularity": approx(expected_modularity)}
    task = vermeer.run_algorithm(
        graph_name, "louvain", params | {"output.statistics_mode": "count"}
    )
    assert task["statistics_result"] == {"count": 4}


def test_weighted_louvain_groups_by_edge_weight(vermeer):
    params = {"load.use_property": "1", "load.edge_property": '{"w": "1,0"}'}
    graph_name = vermeer.load_graph("a b 1\nb c 9\nc d 1\nd a 9\n", params=params)
    task = vermeer.run_algorithm(
        graph_name, "louvain_weighted", {"louvain.edge_weight_property": "w"}
    )
    assert group_by_label(vermeer.fetch_values(task)) == to_frozensets(["bc", "ad"])


def test_sssp_is_truncated_only_by_explicit_step_limit_and_warns(vermeer):
    graph_name = vermeer.load_graph(format_lines((f"p{i}", f"p{i + 1}") for i in range(30)))
    full_task = vermeer.run_algorithm(graph_name, "sssp", {"sssp.source": "p0"})
    assert vermeer.fetch_values(full_task)["p30"] == "30"
    assert "warnings" not in full_task
    params = {"sssp.source": "p0", "compute.max_step": "5"}
    truncated_task = vermeer.run_algorithm(graph_name, "sssp", params)
    distances = vermeer.fetch_values(truncated_task)
    assert (distances["p5"], distances["p6"]) == ("5", "-1")
    assert "step limit" in truncated_task["warnings"][0]


@pytest.mark.parametrize("algorithm", ["pagerank", "wcc", "lpa", "louvain", "degree", "kcore"])
def test_algorithm_on_empty_graph_returns_no_values(vermeer, algorithm):
    assert vermeer.fetch_values(vermeer.run_algorithm(vermeer.load_graph("", ""), algorithm)) == {}


@pytest.mark.parametrize(
    ("algorithm", "params", "expected_text"),
    [
        ("cycle_detection", {}, "cycle_detection"),
        ("", {}, "compute.algorithm"),
        ("pagerank", {"pagerank.damping": "1.5"}, "pagerank.damping"),
        ("pagerank", {"pagerank.damping": "nan"}, "pagerank.damping"),
        ("pagerank", {"pagerank.dampng": "0.5"}, "pagerank.dampng"),
        ("wcc", {"compute.max_step": "ten"}, "compute.max_step"),
        ("wcc", {"output.need_query": "yes"}, "output.need_query"),
        ("wcc", {"output.type": "local"}, "output.file_path"),
        ("wcc", {"output.parallel": "99999999"}, "output.parallel"),
        ("degree", {"output.need_statistics": "1", "output.statistics_mode": "count"}, "lpa"),
        ("sssp", {}, "sssp.source"),
        ("sssp", {"sssp.source": "nobody"}, "nobody"),
        ("lpa", {"lpa.vertex_weight_property": "kind"}, "numeric"),
        ("kout_all", {"compute.filter": "name=='x'"}, "load.vertex_property"),
        ("kout_all", {"compute.filter": "level=="}, "compute.filter"),
        ("kout_all", {"compute.filter": "!" * 1900 + "level==1"}, "nest"),
        ("kout_all", {"compute.filter": "level==1||" * 1000 + "level==1"}, "compute.filter"),
        ("closeness_centrality", {"closeness_centrality.sample_rate": "-1"}, "sample_rate"),
        ("wcc", {"cron_expr": "* * * * *"}, "cron_expr"),
    ],
)
def test_invalid_compute_parameter_is_rejected_by_name(
    vermeer, graph_name, algorithm, params, expected_text
):
    message = vermeer.run_failing_task(
        "compute", graph_name, {"compute.algorithm": algorithm, **params}
    )
    assert expected_text in message


def test_format_values_matches_go_float32_format():
    random_bits = np.random.default_rng(0).integers(2**32, size=5000, dtype=np.uint32)
    random_floats = random_bits.view(np.float32)
    typical_floats = np.float32([0, 1, 10, 100.5, 0.001, 6.712826e-07, 1e10, 123456789, -0.25])
    floats = np.concatenate([typical_floats, random_floats[np.isfinite(random_floats)]])
    expected = [np.format_float_scientific(x, trim="-", exp_digits=2).upper() for x in floats]
    assert format_values(pa.array(floats.astype(np.float64))).to_pylist() == expected
    assert all(re.fullmatch(r"-?\d(\.\d*[1-9])?E[-+]\d\d", string) for string in expected)


def test_email_graph_results_match_published_statistics(engine, vermeer):
    shutil.copy(
        get_dataset_path("data/edgelists/email-Eu-core.txt"), engine.data_directory / "email.txt"
    )
    vermeer.run_task("load", "email", {"load.edge_files": '{"127.0.0.1": "email.txt"}'})

    def list_values(algorithm):
        return list(vermeer.fetch_values(vermeer.run_algorithm("email", algorithm), int).values())

    assert max(Counter(list_values("wcc")).values()) == 986
    assert max(Counter(list_values("scc")).values()) == 803
    assert sum(list_values("triangle_count")) == 3 * 105_461
