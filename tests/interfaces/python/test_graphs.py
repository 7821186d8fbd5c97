"""All Graph constructors build equivalent graphs, and reject invalid data with a specific error."""

import math

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from athena_analytics import Graph, run_algorithm
from athena_analytics.errors import ErrorCode
from tests.support.assertions import expect_error
from tests.support.common import write_export

SOURCES = [10, 2, 10]
TARGETS = [2, 7, 7]
WEIGHTS = [0.5, 1, 4]
EDGE_COLUMNS = {"source": SOURCES, "target": TARGETS, "weight": WEIGHTS}
ADJACENCY_MATRIX = [[0, 0.5, 4], [0, 0, 1], [0, 0, 0]]  # The same graph, with ids 10, 2 and 7.
EXPECTED_DISTANCES = {"_id": [2, 7, 10], "sssp": [0.5, 1.5, 0]}


def compute_distances(graph, source=10):
    return run_algorithm(graph, "sssp", source=source).to_pydict()


def propagate_attribute(graph, attribute):
    """Return, by vertex id, the values of `attribute` that propagate to the vertex in `graph`."""
    table = run_algorithm(graph, "attribute_propagation", start_attribute=attribute)
    return dict(zip(*table.to_pydict().values(), strict=True))


@pytest.mark.parametrize(
    "to_array",
    [
        list,
        tuple,
        np.array,
        lambda values: np.array(values, np.float32),
        lambda values: np.array(values, object),
        lambda values: np.repeat(values, 2)[::2],
        lambda values: pd.Series(values, index=[5, 3, 1]),
        lambda values: pd.Series(values).convert_dtypes(),
        lambda values: pd.Series(values, dtype="category"),
        pd.Index,
        pa.array,
        lambda values: pa.chunked_array([values[:1], [], values[1:]], pa.array(values).type),
    ],
)
def test_from_arrays_accepts_any_array_type_and_keeps_integer_ids(to_array):
    graph = Graph.from_arrays(*map(to_array, EDGE_COLUMNS.values()))
    table = run_algorithm(graph, "sssp", source=10)
    assert table.to_pydict() == EXPECTED_DISTANCES
    assert table["_id"].type == pa.int64()


@pytest.mark.parametrize(
    "to_array",
    [list, np.array, pd.Series, pd.Categorical, lambda values: pa.array(values, pa.string_view())],
)
def test_from_arrays_preserves_string_ids(to_array):
    graph = Graph.from_arrays(to_array(["007", "é"]), to_array(["7", "007"]))
    assert compute_distances(graph, "é") == {"_id": ["007", "7", "é"], "sssp": [1, 2, 0]}


@pytest.mark.parametrize("to_frame", [dict, pd.DataFrame, pa.table, pa.record_batch])
def test_from_dataframe_accepts_any_frame_type_and_column_names(to_frame):
    assert compute_distances(Graph.from_dataframe(to_frame(EDGE_COLUMNS))) == EXPECTED_DISTANCES
    unweighted_graph = Graph.from_dataframe(to_frame(EDGE_COLUMNS), weight=None)
    assert compute_distances(unweighted_graph)["sssp"] == [1, 1, 0]
    renamed_frame = to_frame({"a": SOURCES, "b": TARGETS, "km": WEIGHTS})
    graph = Graph.from_dataframe(renamed_frame, source="a", target="b", weight="km")
    assert compute_distances(graph) == EXPECTED_DISTANCES


@pytest.mark.parametrize(
    "to_matrix", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array, np.array]
)
def test_from_scipy_accepts_sparse_and_dense_matrices(to_matrix):
    graph = Graph.from_scipy(to_matrix(ADJACENCY_MATRIX), ids=[10, 2, 7])
    assert compute_distances(graph) == EXPECTED_DISTANCES
    graph = Graph.from_scipy(to_matrix(ADJACENCY_MATRIX))
    assert compute_distances(graph, 0) == {"_id": [0, 1, 2], "sssp": [0, 0.5, 1.5]}


def test_from_scipy_undirected_treats_symmetric_matrix_and_triangles_as_equal():
    upper_triangle = np.array(ADJACENCY_MATRIX)
    for matrix in (upper_triangle, upper_triangle.T, upper_triangle + upper_triangle.T):
        graph = Graph.from_scipy(matrix, directed=False)
        assert graph.edge_count == 3
        assert compute_distances(graph, 2)["sssp"] == [1.5, 1, 0]


@given(
    st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4), st.integers(0, 5)), max_size=20),
)
def test_from_networkx_preserves_distances(graph_class, edges):
    networkx_graph = nx.empty_graph([0, 99], graph_class)
    networkx_graph.add_weighted_edges_from(edges)
    graph = Graph.from_networkx(networkx_graph)
    assert graph.edge_count == networkx_graph.size()
    assert graph.directed == networkx_graph.is_directed()
    distances = nx.single_source_dijkstra_path_length(networkx_graph, 0)
    ids = sorted(networkx_graph)
    assert compute_distances(graph, 0) == {"_id": ids, "sssp": [distances.get(id_) for id_ in ids]}


def test_constructors_accept_empty_input():
    for graph in (
        Graph.from_arrays([], []),
        Graph.from_dataframe(pd.DataFrame(columns=["source", "target", "weight"])),
        Graph.from_scipy(sparse.csr_array((0, 0)), directed=False),
        Graph.from_networkx(nx.Graph()),
    ):
        assert run_algorithm(graph, "wcc").to_pydict() == {"_id": [], "wcc": []}


@pytest.mark.parametrize("missing_weight", [None, math.nan])
def test_missing_weight_defaults_to_one(missing_weight):
    graph = Graph.from_arrays(SOURCES, TARGETS, [0.5, missing_weight, 4])
    assert compute_distances(graph) == EXPECTED_DISTANCES


def test_graph_is_unaffected_by_mutation_of_input_arrays():
    arrays = [np.array(values) for values in EDGE_COLUMNS.values()]
    graph = Graph.from_arrays(*arrays)
    for array in arrays:
        array[:] = 99
    assert compute_distances(graph) == EXPECTED_DISTANCES


def test_vertex_attributes_of_any_type_stay_aligned_with_vertices():
    vertices = pd.DataFrame({"_id": ["z", "a"], "id": [1, 2], "mixed": [np.int64(3), "x"]})
    graph = Graph.from_dataframe({"source": ["a"], "target": ["b"]}, vertices=vertices)
    assert propagate_attribute(graph, "id") == {"a": [2], "b": [2], "z": [1]}
    assert propagate_attribute(graph, "mixed") == {"a": ["x"], "b": ["x"], "z": ["3"]}

    attributes = {"x": pa.array([["p"]], pa.large_list(pa.string_view()))}
    graph = Graph.from_arrays([], [], vertices=[1], attributes=attributes)
    assert propagate_attribute(graph, "x") == {1: ["p"]}

    networkx_graph = nx.DiGraph([(2, 1)])
    networkx_graph.add_node(2, tags=["b", "a"], unserializable=object())
    networkx_graph.add_node(1, tags="scalar")
    graph = Graph.from_networkx(networkx_graph)
    assert propagate_attribute(graph, "tags") == {1: ["a", "b", "scalar"], 2: ["a", "b"]}


def test_from_files_applies_selection_settings_and_loads_requested_attributes(tmp_path):
    edges = [
        {"_from": "Tools/a", "_to": "Tools/b", "relation": "USES", "cost": 2},
        {"_from": "Tools/b", "_to": "Tools/c", "relation": "OTHER"},
        {"_from": "Tools/a", "_to": "Tools/missing", "relation": "USES"},
    ]
    vertices = {"Tools/a": {"team": "x"}, "Tools/b": {"name": "Bee"}, "Tools/c": {}}
    graph_path = write_export(tmp_path, edges, vertices)
    options = {"relations": ["USES"], "weight_attribute": "cost", "attributes": ["team"]}
    with pytest.warns(UserWarning, match=r"endpoint.*\b1\b"):
        graph = Graph.from_files(str(graph_path), directed=False, **options)
    assert compute_distances(graph, "Tools/b")["sssp"] == [2, 0, None]
    assert propagate_attribute(graph, "team") == {"Tools/a": ["x"], "Tools/b": ["x"], "Tools/c": []}
    assert propagate_attribute(graph, "name")["Tools/a"] == ["Bee", "a"]
    with expect_error(ErrorCode.MISSING_ATTRIBUTE, "attributes=['level']"):
        propagate_attribute(graph, "level")


def test_from_files_with_unmatched_relation_warns(tmp_path):
    with pytest.warns(UserWarning, match="'USES'"):
        Graph.from_files(write_export(tmp_path, [("Tools/a", "Tools/b")]), relations=["USES"])


def test_from_files_keeps_undirected_graphml_undirected(tmp_path):
    nx.write_graphml(nx.Graph([("a", "b", {"relation": "USES"})]), tmp_path / "pair.graphml")
    actual = Graph.from_files(tmp_path / "pair.graphml").to_networkx()
    assert not actual.is_directed()
    assert actual["b"]["a"] == {"relation": "USES", "weight": 1}


@pytest.mark.parametrize(
    ("create_graph", "values"),
    [
        (lambda: Graph([1], [2]), ["from_arrays"]),
        (lambda: Graph.from_arrays([1, 2], [2]), ["target", "1", "source", "2"]),
        (lambda: Graph.from_arrays([1], [2], [1, 1]), ["weight", "2"]),
        (lambda: Graph.from_arrays([1], [2], attributes={"x": [1, 2]}), ["vertices", "0"]),
        (lambda: Graph.from_arrays([1], [2], attributes={"x": {1: 2}}), ["'x'", "vertices"]),
        (lambda: Graph.from_dataframe([(1, 2)]), ["list"]),
        (lambda: Graph.from_scipy(np.ones((2, 3))), ["square", "(2, 3)"]),
        (lambda: Graph.from_scipy("matrix"), ["matrix"]),
        (lambda: Graph.from_scipy(ADJACENCY_MATRIX, ids=[1, 2]), ["ids", "2"]),
        (lambda: Graph.from_networkx(ADJACENCY_MATRIX), ["NetworkX", "list"]),
    ],
)
def test_constructor_with_wrong_type_or_shape_raises_invalid_argument(create_graph, values):
    with expect_error(ErrorCode.INVALID_ARGUMENT, *values):
        create_graph()


@pytest.mark.parametrize(
    ("create_graph", "values"),
    [
        (lambda: Graph.from_arrays([1, None], [2, 3]), ["source", "1"]),
        (lambda: Graph.from_arrays([1], [math.nan]), ["target", "0"]),
        (lambda: Graph.from_arrays([1], ["1"]), ["integers"]),
        (lambda: Graph.from_arrays([1, "a"], [2, 3]), ["source"]),
        (lambda: Graph.from_arrays(["a", 1], [2, 3]), ["source"]),
        (lambda: Graph.from_arrays([1.5], [2]), ["source"]),
        (lambda: Graph.from_arrays([2**70], [2]), ["64-bit"]),
        (lambda: Graph.from_arrays([2.0**60], [2]), ["64-bit"]),
        (lambda: Graph.from_arrays("ab", "cd"), ["source", "str"]),
        (lambda: Graph.from_arrays(np.ones((2, 2)), [1, 2]), ["source"]),
        (lambda: Graph.from_arrays([417], [892], [-1]), ["417", "892", "-1"]),
        (lambda: Graph.from_arrays([1], [2], [math.inf]), ["inf"]),
        (lambda: Graph.from_arrays([1], [2], ["heavy"]), ["weight"]),
        (lambda: Graph.from_scipy([[1j]]), ["weight"]),
        (lambda: Graph.from_networkx(nx.grid_2d_graph(2, 2)), ["relabel_nodes"]),
    ],
)
def test_constructor_with_invalid_id_or_weight_raises_invalid_value(create_graph, values):
    with expect_error(ErrorCode.INVALID_VALUE, *values):
        create_graph()


@pytest.mark.parametrize(
    ("create_graph", "values"),
    [
        (lambda: Graph.from_dataframe({"from": [1], "to": [2]}), ["'source'", "'from'"]),
        (lambda: Graph.from_dataframe(EDGE_COLUMNS, weight="km"), ["'km'"]),
        (lambda: Graph.from_dataframe(EDGE_COLUMNS, vertices={"x": [1]}), ["'_id'"]),
        (lambda: Graph.from_networkx(nx.path_graph(2), weight="km"), ["'km'"]),
    ],
)
def test_constructor_with_missing_column_raises_missing_attribute(create_graph, values):
    with expect_error(ErrorCode.MISSING_ATTRIBUTE, *values):
        create_graph()


def test_from_arrays_with_repeated_id_raises_duplicate_vertex():
    with expect_error(ErrorCode.DUPLICATE_VERTEX, "vertices", "3"):
        Graph.from_arrays([1], [2], vertices=[3, 3])


def test_from_files_with_missing_path_raises_file_not_found():
    with expect_error(ErrorCode.FILE_NOT_FOUND, "no/such/directory"):
        Graph.from_files("no/such/directory")


def test_from_files_with_unknown_keyword_raises_invalid_setting():
    with expect_error(ErrorCode.INVALID_SETTING, "'relation'"):
        Graph.from_files(".", relation=["USES"])
