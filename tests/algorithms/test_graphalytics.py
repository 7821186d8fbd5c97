"""The 24 validation cases of LDBC Graphalytics."""

import json

import pytest

from tests.algorithms.stages import compute_dict
from tests.support.common import get_dataset_path, make_graph

UNREACHABLE_VALUES = ("9223372036854775807", "Infinity")
REQUESTS_BY_ALGORITHM = {
    "bfs": ("bfs", {}),
    "sssp": ("sssp", {}),
    "pr": ("pagerank", {"weighted": False, "tolerance": 0}),
    "cdlp": ("label_propagation", {"synchronous": True, "ties": "smallest", "repeats": True}),
    "lcc": ("clustering_coefficient", {"directed": True}),
    "wcc": ("wcc", {}),
}


def read_rows(path):
    """Return the whitespace-separated fields of each non-empty line of `path`."""
    return [line.split() for line in path.read_text().splitlines() if line.strip()]


def read_case_graph(directory, case):
    """Return the graph of `case`, from its edge list or its adjacency list in `directory`."""
    if "edges" in case:
        edge_rows = read_rows(directory / case["edges"])
        edges = [(int(u), int(v), float(weight)) for u, v, weight in edge_rows]
        vertices = [int(v) for (v,) in read_rows(directory / case["vertices"])]
    else:
        rows = [list(map(int, row)) for row in read_rows(directory / case["adjacency"])]
        edges = [(u, v) for u, *neighbours in rows for v in neighbours if case["directed"] or u < v]
        vertices = [row[0] for row in rows]
    graph = make_graph(edges, vertices, directed=case["directed"])
    assert (graph.vertex_count, graph.edge_count) == (case["vertex_count"], case["edge_count"])
    return graph


@pytest.mark.parametrize("algorithm", REQUESTS_BY_ALGORITHM)
@pytest.mark.parametrize("case_index", range(4))
def test_stage_matches_graphalytics_reference_output(algorithm, case_index):
    directory = get_dataset_path("data/graphalytics")
    cases = json.loads((directory / "cases.json").read_text())
    case = [case for case in cases if case["algorithm"] == algorithm][case_index]
    stage, params = REQUESTS_BY_ALGORITHM[algorithm]
    case_params = {
        key.replace("iterations", "max_rounds"): value for key, value in case["parameters"].items()
    }
    tolerance = 1e-4 if algorithm in ("pr", "sssp", "lcc") else 0
    expected = {
        int(v): None
        if value in UNREACHABLE_VALUES
        else pytest.approx(float(value), rel=tolerance, abs=0)
        for v, value in read_rows(directory / case["expected"])
    }
    actual = compute_dict(stage, read_case_graph(directory, case), **params, **case_params)
    assert actual == expected
