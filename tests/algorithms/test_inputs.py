"""Resolution of vertex ids, and conversion of attributes to labels and numbers."""

import math

import numpy as np
import pyarrow as pa
import pytest

from athena_analytics.algorithms.support import inputs
from athena_analytics.errors import ErrorCode, UsageError
from tests.support.common import make_graph


def make_graph_with_attribute(column):
    """Return a graph without edges, whose vertex attribute `x` is `column`."""
    return make_graph([], range(len(column)), attributes={"x": column})


def make_json_column(*json_strings):
    """Return a JSON column with one row for each of `json_strings`."""
    return pa.array(json_strings, pa.json_())


@pytest.mark.parametrize("ids", [[2, 10, 7], ["2", "10", "7"]])
@pytest.mark.parametrize("vertex_id", [10, "10"])
def test_find_vertex_accepts_string_or_integer_id(ids, vertex_id):
    graph = make_graph([], ids)
    assert str(graph.ids[inputs.find_vertex(graph, vertex_id)]) == "10"


def test_find_vertex_with_non_ascii_ids_matches_arrow_sort_order():
    ids = ["Z", "a", "é", "\uffee", "😀"]
    graph = make_graph([], ids)
    assert graph.ids.sort() == graph.ids
    assert [inputs.find_vertex(graph, vertex_id) for vertex_id in ids] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("ids", [[], [1, 5], ["a", "c"]])
@pytest.mark.parametrize("vertex_id", ["b", "3", "9" * 30])
def test_find_vertex_with_unknown_id_raises_not_found(ids, vertex_id):
    with pytest.raises(UsageError, match=f"'{vertex_id}'") as error_info:
        inputs.find_vertex(make_graph([], ids), vertex_id)
    assert error_info.value.code == ErrorCode.NOT_FOUND


def test_find_vertex_with_key_only_suggests_full_id():
    with pytest.raises(UsageError, match="'Tools/git'") as error_info:
        inputs.find_vertex(make_graph([], ["Concepts/vcs", "Tools/git"]), "git")
    assert error_info.value.code == ErrorCode.NOT_FOUND


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (make_json_column("10", "9.0", "null", None), [10, 9, None, None]),
        (make_json_column("10", "9.5"), [10, 9.5]),
        (make_json_column("10", '"b"', "true", "[1]"), ["10", "b", "true", "[1]"]),
        (make_json_column("9" * 30, "1"), ["9" * 30, "1"]),
        (pa.array([2.0, math.nan, 1.0]), [2, None, 1]),
        (pa.array(["b", None, "a"]).dictionary_encode(), ["b", None, "a"]),
    ],
)
def test_labels_preserve_type_and_sort_order(column, expected):
    labels = inputs.read_attribute_labels(make_graph_with_attribute(column), "x")
    assert labels.to_array().to_pylist() == expected
    assert labels.values.to_pylist() == sorted(set(expected) - {None})


def test_label_lists_wrap_scalar_values():
    graph = make_graph_with_attribute(make_json_column('["a", "b"]', '"c"', None))
    assert inputs.read_attribute_label_lists(graph, "x").to_pylist() == [["a", "b"], ["c"], None]


@pytest.mark.parametrize(
    "column",
    [
        make_json_column("2.5", "true", '"many"', "1e999", None),
        pa.array(["2.5", "1", "", "inf", None]),
        pa.array([2.5, 1, math.nan, math.inf, None]),
    ],
)
def test_non_numeric_and_non_finite_values_become_nan(column):
    expected = [2.5, 1, math.nan, math.nan, math.nan]
    vertex_values = inputs.read_attribute_numbers(make_graph_with_attribute(column), "x")
    np.testing.assert_array_equal(vertex_values, expected)
    graph = make_graph([(1, 2)] * 5, edge_attributes={"x": column})
    np.testing.assert_array_equal(inputs.read_edge_attribute_numbers(graph, "x"), expected)


def test_float32_value_converts_by_decimal_representation():
    graph = make_graph_with_attribute(pa.array([0.1], pa.float32()))
    assert inputs.read_attribute_numbers(graph, "x")[0] == 0.1


@pytest.mark.parametrize(
    ("name", "expected"), [("_id", ["A/z", "B/y"]), ("_key", ["z", "y"]), ("name", ["z", "y"])]
)
def test_built_in_attribute_without_values_is_derived_from_ids(name, expected):
    graph = make_graph([("A/z", "B/y")], attributes={name: make_json_column(None, None)})
    assert inputs.read_attribute_labels(graph, name).to_array().to_pylist() == expected


def test_vertex_attribute_with_only_nulls_raises_missing_attribute():
    graph = make_graph_with_attribute(make_json_column("null", None))
    with pytest.raises(UsageError, match=r"vertex.*'x'") as error_info:
        inputs.read_attribute_labels(graph, "x")
    assert error_info.value.code == ErrorCode.MISSING_ATTRIBUTE


def test_vertex_attribute_without_numbers_raises_invalid_value():
    graph = make_graph_with_attribute(make_json_column('"high"'))
    with pytest.raises(UsageError, match=r"vertex.*'x'") as error_info:
        inputs.read_attribute_numbers(graph, "x")
    assert error_info.value.code == ErrorCode.INVALID_VALUE


def test_unknown_edge_attribute_raises_missing_attribute():
    with pytest.raises(UsageError, match=r"edge.*'x'") as error_info:
        inputs.read_edge_attribute_numbers(make_graph([(1, 2)]), "x")
    assert error_info.value.code == ErrorCode.MISSING_ATTRIBUTE
