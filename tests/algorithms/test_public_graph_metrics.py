"""Metrics of well-known public graphs, against the values that NetworkX 3.6.1 computes."""

import csv

import networkx as nx
import pytest

from tests.algorithms.stages import run_stage
from tests.support.common import get_dataset_path, make_graph


def read_graph(file_name):
    """Return the graph in `file_name`, which is GML, CSV or a whitespace-separated edge list."""
    path = get_dataset_path(f"data/edgelists/{file_name}")
    if path.suffix == ".gml":
        return make_graph(list(nx.read_gml(path, label="id").edges()))
    lines = path.read_text().splitlines()
    if path.suffix == ".csv":
        return make_graph([row[:2] for row in csv.reader(lines[1:])])
    return make_graph([line.split() for line in lines if not line.startswith("#")])


@pytest.mark.parametrize(
    (
        "file_name",
        "self_loop_count",
        "component_count",
        "max_component_size",
        "edge_count",
        "triangle_count",
        "mean_clustering",
    ),
    [
        ("email-Eu-core.txt", 642, 20, 986, 16_064, 105_461, 0.3994),
        ("football.gml", 0, 1, 115, 613, 810, 0.4032),
        ("ca-GrQc.txt", 12, 355, 4_158, 14_484, 48_260, 0.5296),
        ("asoiaf-all-edges.csv", 0, 1, 796, 2_823, 5_655, 0.4859),
    ],
)
def test_structure_metrics_match_networkx(
    file_name,
    self_loop_count,
    component_count,
    max_component_size,
    edge_count,
    triangle_count,
    mean_clustering,
):
    graph = read_graph(file_name)
    assert (graph.source == graph.target).sum() == self_loop_count
    assert run_stage("wcc", graph).summary == {
        "count": component_count,
        "largest": max_component_size,
    }
    assert run_stage("kout_all", graph, k=1, direction="both").summary["pairs"] == 2 * edge_count
    assert run_stage("triangle_count", graph).summary["triangles"] == triangle_count
    assert round(run_stage("clustering_coefficient", graph).summary["mean"], 4) == mean_clustering


def test_largest_scc_of_email_graph_matches_networkx():
    assert run_stage("scc", read_graph("email-Eu-core.txt")).summary["largest"] == 803
