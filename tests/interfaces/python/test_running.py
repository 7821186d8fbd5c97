"""`run_algorithm`, `run_job`, the package's exports, and the examples in docs/python.md."""

import doctest
import inspect
import subprocess
import sys
import warnings

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import athena_analytics as aa
from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.python.answer import Answer
from athena_analytics.interfaces.python.result import Result
from athena_analytics.runtime import resource_limits
from tests.conftest import ROOT
from tests.support.assertions import expect_error
from tests.support.common import write_export

SINGLE_EDGE_GRAPH = aa.Graph.from_arrays([1], [2])


@pytest.fixture
def graph_path(tmp_path):
    """An export directory with one edge."""
    return write_export(tmp_path / "graph", [("Tools/a", "Tools/b")])


def run_python(script, *arguments):
    """Run `script` with `arguments` in a new interpreter, and return its stdout."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout


def test_documentation_examples_pass_doctest(tmp_path, monkeypatch):
    page = ROOT / "docs/python.md"
    monkeypatch.chdir(tmp_path)
    results = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert results.failed == 0
    assert results.attempted == page.read_text().count(">>> ")


def test_package_import_loads_no_large_library():
    modules = run_python("import athena_analytics, sys; print(*sys.modules)").split()
    assert not {"numba", "numpy", "pyarrow", "pydantic", "structlog"} & set(modules)


def test_package_exports_only_documented_public_names():
    expected = [
        "AnalyticsError",
        "Graph",
        "algorithm_report",
        "find_communities",
        "list_topics",
        "open_result",
        "run_algorithm",
        "run_job",
    ]
    assert dir(aa) == aa.__all__ == expected
    assert all(getattr(aa, name).__doc__ for name in expected)
    assert not hasattr(aa, "JobSettings")


def test_public_docstrings_describe_every_parameter_and_return_value():
    members = [getattr(aa, name) for name in aa.__all__]
    for class_ in (aa.Graph, Result, Answer):
        members += [getattr(class_, name) for name in vars(class_) if not name.startswith("_")]
    for function in filter(inspect.isroutine, members):
        assert "Returns:" in function.__doc__, function
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"{name}: " in function.__doc__, function


def test_algorithm_report_is_preserved_by_sorting_and_parquet(tmp_path):
    graph = aa.Graph.from_networkx(nx.complete_graph(4))
    table = aa.run_algorithm(graph, "label_propagation", seed=3, threads=1)
    pq.write_table(table.sort_by("label_propagation"), tmp_path / "labels.parquet")
    report = aa.algorithm_report(pq.read_table(tmp_path / "labels.parquet"))
    assert report == aa.algorithm_report(table)
    assert report.converged is True
    assert report.params["seed"] == 3
    assert report.summary == {"count": 1, "largest": 4}


def test_algorithm_report_metadata_key_is_stable():
    """Parquet files that users have already written contain this key."""
    table = aa.run_algorithm(SINGLE_EDGE_GRAPH, "wcc")
    assert list(table.schema.metadata) == [b"athena_analytics.report.v1"]


def test_unconverged_stage_warns_unless_max_rounds_is_passed():
    with pytest.warns(RuntimeWarning, match="converge"):
        aa.run_algorithm(SINGLE_EDGE_GRAPH, "label_propagation", synchronous=True)
    with warnings.catch_warnings(action="error"):
        table = aa.run_algorithm(
            SINGLE_EDGE_GRAPH, "label_propagation", synchronous=True, max_rounds=1
        )
    assert not aa.algorithm_report(table).converged


@pytest.mark.parametrize(
    ("stage_name", "keywords", "code", "value"),
    [
        ("page_rank", {}, ErrorCode.UNKNOWN_STAGE, "pagerank"),
        ("kcore", {"k": -1}, ErrorCode.INVALID_STAGE_PARAMETER, "kcore.k"),
        ("bfs", {}, ErrorCode.INVALID_STAGE_PARAMETER, "source="),
        ("bfs", {"source": 3}, ErrorCode.NOT_FOUND, "'3'"),
        ("wcc", {"threads": 0}, ErrorCode.INVALID_ARGUMENT, "threads"),
        ("pagerank", {"weight_attribute": "x"}, ErrorCode.UNSUPPORTED, "'x'"),
    ],
)
def test_run_algorithm_with_invalid_request_raises(stage_name, keywords, code, value):
    with expect_error(code, value):
        aa.run_algorithm(SINGLE_EDGE_GRAPH, stage_name, **keywords)


def test_run_algorithm_on_networkx_graph_raises_invalid_argument():
    with expect_error(ErrorCode.INVALID_ARGUMENT, "networkx", "Graph.from_"):
        aa.run_algorithm(nx.Graph(), "wcc")


def test_algorithm_report_of_other_table_raises_invalid_argument():
    with expect_error(ErrorCode.INVALID_ARGUMENT, "run_algorithm"):
        aa.algorithm_report(pa.table({"a": [1]}))


def test_run_job_with_unknown_keyword_raises_invalid_setting():
    with expect_error(ErrorCode.INVALID_SETTING, "stage"):
        aa.run_job("edges.csv", stage=["wcc"])


def test_run_algorithm_over_memory_limit_raises_out_of_memory(monkeypatch):
    monkeypatch.setattr(resource_limits, "get_memory_limit", lambda: 10)
    with expect_error(ErrorCode.OUT_OF_MEMORY, "wcc"):
        aa.run_algorithm(SINGLE_EDGE_GRAPH, "wcc")


def test_memory_estimate_counts_undirected_edge_twice(monkeypatch):
    sources = np.zeros(1000, int)
    targets = np.ones(1000, int)
    directed_bytes = parse_stage_request("kcore", {}).params.estimate_memory_bytes(2, 1000)
    monkeypatch.setattr(resource_limits, "get_memory_limit", lambda: directed_bytes)
    aa.run_algorithm(aa.Graph.from_arrays(sources, targets), "kcore")
    with expect_error(ErrorCode.OUT_OF_MEMORY):
        aa.run_algorithm(aa.Graph.from_arrays(sources, targets, directed=False), "kcore")


@pytest.mark.parametrize("ids", [np.array([1]), pa.array([1])])
def test_stage_parameter_accepts_numpy_and_arrow_ids(ids):
    assert aa.run_algorithm(SINGLE_EDGE_GRAPH, "bfs", source=ids[0])["bfs"].to_pylist() == [0, 1]
    for landmarks in (ids, list(ids)):
        table = aa.run_algorithm(SINGLE_EDGE_GRAPH, "apsp", landmarks=landmarks, direction="both")
        assert table["apsp_distances"].to_pylist() == [[0], [1]]


def test_run_job_persists_state_and_writes_nothing_to_stdout(graph_path, tmp_path):
    state_path = tmp_path / "state.db"
    assert aa.run_job(graph_path, state_path).written == 2
    script = "import athena_analytics as aa, sys; print(aa.run_job(*sys.argv[1:]).written)"
    assert run_python(script, graph_path, state_path) == "0\n"


def test_failed_run_job_raises_unless_check_is_false(graph_path, tmp_path):
    settings = {"stages": ["bfs"], "params": {"bfs": {"source": "Tools/nobody"}}}
    with expect_error(ErrorCode.STAGE_FAILED, "Tools/nobody"):
        aa.run_job(graph_path, tmp_path / "state.db", **settings)
    record = aa.run_job(graph_path, tmp_path / "state.db", check=False, **settings)
    assert record.state == "failed"
    assert record.error_code == ErrorCode.STAGE_FAILED
    assert record.community_count == 1


def test_run_job_accepts_params_of_unselected_stage_only_from_environment(
    graph_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("ATHENA_ANALYTICS_PARAMS", '{"kcore": {"k": 1}, "bfs": {"source": "a"}}')
    record = aa.run_job(graph_path, tmp_path / "state.db", stages=["kcore"])
    assert record.stages["kcore"].params["k"] == 1
    with expect_error(ErrorCode.INVALID_STAGE_PARAMETER, "kcore", "stages="):
        aa.run_job(graph_path, tmp_path / "state.db", params={"kcore": {"k": 2}})
