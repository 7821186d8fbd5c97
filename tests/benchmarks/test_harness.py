"""The benchmark runs from end to end, and its checks and verdicts can fail."""

import importlib.util
import json
import subprocess
import sys

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import checks
from benchmarks.generate import generate_planted_graph
from benchmarks.processes import BenchmarkError, measure_command
from benchmarks.report import Results, render_report
from tests.conftest import ROOT


def test_result_check_rejects_wrong_scores_and_missing_vertices(tmp_path):
    graph = generate_planted_graph(200, 1000)
    file = tmp_path / "result.parquet"
    oracle = nx.MultiGraph()
    oracle.add_weighted_edges_from(zip(graph.source, graph.target, graph.weight, strict=True))
    oracle.remove_edges_from(list(nx.selfloop_edges(oracle)))
    topics = graph.topics
    scores = [len({topics[u] for u in oracle[v]} - {topics[v]}) for v in range(200)]
    groups = [np.flatnonzero(topics == topic) for topic in set(topics)]

    def check_result(rows=slice(None), **overrides):
        result = {"_id": graph.ids, "community_id": topics, "bridge_score": scores} | overrides
        pq.write_table(pa.table(result)[rows], file)
        return checks.check_result(graph, file)

    assert check_result() == pytest.approx(nx.community.modularity(oracle, groups))
    with pytest.raises(BenchmarkError, match="bridge scores"):
        check_result(bridge_score=[scores[0] + 1, *scores[1:]])
    with pytest.raises(BenchmarkError, match="vertices"):
        check_result(slice(1, None))


def test_comparisons_ignore_label_values_and_kind_of_infinity():
    assert checks.is_same_clustering(np.array([5, 5, 2]), np.array([0, 0, 1]))
    assert not checks.is_same_clustering(np.array([5, 5, 2]), np.array([0, 1, 2]))
    assert checks.are_values_close(np.array([1, np.nan]), np.array([1, np.inf]))
    assert not checks.are_values_close(np.array([1, np.nan]), np.array([1, 0]))


def test_peak_memory_excludes_parent_process():
    allocation = b"x" * 200_000_000
    peak = measure_command([sys.executable, "-c", "b'x' * 50_000_000"], 300).peak
    assert 50_000_000 < peak < len(allocation) / 2


@pytest.mark.parametrize(
    ("peer", "expected_verdict"),
    [
        ({"seconds": 3, "modularity": 0.5}, "3.00 times SciPy | held"),
        ({"seconds": 2.9, "modularity": 0.5}, "2.90 times SciPy | **missed**"),
        ({"seconds": 9, "modularity": 0.6}, "at lower quality | **missed**"),
        ({"over": 60}, "over 60.00 times SciPy | held"),
        ({"error": "its answer differs from ours"}, "**missed**"),
    ],
)
def test_speed_target_requires_equal_quality(peer, expected_verdict):
    ours = {"part": "final", "case": "louvain", "contender": "ours"}
    rows = [ours | {"seconds": 1, "modularity": 0.5}, ours | {"contender": "SciPy"} | peer]
    assert expected_verdict in render_report(
        Results({"setup": {"edges": [10], "screening_edges": 10}, "rows": rows})
    )


@pytest.mark.slow
def test_small_benchmark_writes_tables_and_plot(tmp_path):
    for peer in ("networkit", "igraph", "matplotlib"):
        if not importlib.util.find_spec(peer):
            pytest.skip(f"{peer} is not installed")
    flags = "--edges 2000 --repeats 1 --parts job kernels --kernels wcc bridges"
    command = [sys.executable, "-m", "benchmarks", *flags.split(), "--out", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stderr
    assert "| Peak memory |" in process.stdout
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert {"1% changed", "expert", "usual", "NetworKit", "igraph", "SciPy"} <= {
        row["contender"] for row in rows if row["seconds"] > 0
    }
    assert (tmp_path / "performance.png").stat().st_size > 0
