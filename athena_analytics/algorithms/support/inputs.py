"""Resolve the vertex ids and read the attributes that a stage's parameters name."""

import bisect
import json
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership, Scores

_INT64_BOUND = 2**63
_EXACT_FLOAT_BOUND = 2**53  # Every integer of smaller magnitude is exact as a float64.


class EncodedLabels(NamedTuple):
    """Dictionary-encoded labels.

    Attributes:
        codes: The index in `values` of each label, or -1 for a missing label.
        values: The distinct labels, sorted.
    """

    codes: Membership
    values: pa.Array

    def to_array(self) -> pa.Array:
        """Return the decoded labels, with null for the code -1."""
        return self.values.take(pa.array(self.codes, mask=self.codes < 0))


def find_vertex(graph: NumberedGraph, vertex_id: str | int) -> int:
    """Return the index of `vertex_id` in `graph.ids`. The ids 7 and "7" are equivalent.

    Raises:
        UsageError: `graph` has no such vertex. The message suggests an id with the same key.
    """
    try:
        typed_id = int(vertex_id) if pa.types.is_integer(graph.ids.type) else str(vertex_id)
    except ValueError:
        pass
    else:
        index = bisect.bisect_left(graph.ids, typed_id, key=lambda scalar: scalar.as_py())
        if index < graph.vertex_count and graph.ids[index].as_py() == typed_id:
            return index
    keys = _extract_keys(graph.ids).cast(pa.large_string())
    requested_key = str(vertex_id).rpartition("/")[2]
    matches = graph.ids.filter(pc.equal(keys, requested_key))
    suffix = f"; did you mean {matches[0].as_py()!r}?" if len(matches) else "."
    raise UsageError(f"The graph has no vertex {vertex_id!r}{suffix}", code=ErrorCode.NOT_FOUND)


def read_attribute_numbers(graph: NumberedGraph, name: str) -> Scores:
    """Return the vertex attribute `name` as float64, with NaN where it is not a finite number.

    True and false are 1 and 0. A numeric string is parsed, as in a CSV file.

    Raises:
        UsageError: No vertex of `graph` has the attribute, or a numeric value in it.
    """
    column = _get_vertex_column(graph, name)
    return _to_numbers(column, f"No vertex has a numeric value in the attribute {name!r}.")


def read_edge_attribute_numbers(graph: NumberedGraph, name: str) -> Scores:
    """Return the edge attribute `name` as float64, by the rules of `read_attribute_numbers`."""
    column = graph.edge_attributes.get(name, pa.nulls(graph.edge_count, pa.float64()))
    return _to_numbers(column, f"No edge has a numeric value in the attribute {name!r}.")


def read_attribute_strings(graph: NumberedGraph, name: str) -> pa.Array:
    """Return the vertex attribute `name` as strings, with null where it is missing."""
    labels = read_attribute_labels(graph, name)
    return EncodedLabels(labels.codes, labels.values.cast(pa.large_string())).to_array()


def read_attribute_labels(graph: NumberedGraph, name: str) -> EncodedLabels:
    """Return the vertex attribute `name` as labels: numbers if all are numeric, or else strings."""
    column = _get_vertex_column(graph, name)
    if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string()):
        return encode_labels(column)
    codes, values = _encode_python_values(column)
    labels = encode_labels(_to_label_array(values))
    label_codes = np.append(labels.codes, np.int32(-1))  # The last entry is for the code -1.
    return EncodedLabels(label_codes[codes], labels.values)


def read_attribute_label_lists(graph: NumberedGraph, name: str) -> pa.Array:
    """Return the vertex attribute `name` as lists of labels. A scalar becomes a list of one."""
    codes, values = _encode_python_values(_get_vertex_column(graph, name))
    label_lists = [value if isinstance(value, list) else [value] for value in values]
    flat_labels = _to_label_array([label for labels in label_lists for label in labels])
    offsets = np.cumsum([0, *map(len, label_lists)])
    return EncodedLabels(codes, pa.LargeListArray.from_arrays(offsets, flat_labels)).to_array()


def encode_labels(labels: pa.Array) -> EncodedLabels:
    """Dictionary-encode `labels` in sorted order, so that a smaller code is a smaller label."""
    values = labels.drop_null().unique().sort()
    codes = np.array(pc.index_in(labels, values).fill_null(-1), np.int32)
    return EncodedLabels(codes, values)


def _get_vertex_column(graph: NumberedGraph, name: str) -> pa.Array:
    """Return the vertex attribute `name`, or raise a UsageError if no vertex has it.

    `_id`, `_key` and `name` are derived from the ids if they have no loaded values.
    """
    column = graph.attributes.get(name)
    if column is not None and column.null_count < len(column):
        is_json = isinstance(column.type, pa.JsonType)
        if not is_json or pc.any(pc.not_equal(column.storage, "null")).as_py():
            return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if name == "_id" or graph.vertex_count == 0:
        return graph.ids
    if name in ("_key", "name"):
        return _extract_keys(graph.ids)
    raise UsageError(f"No vertex has the attribute {name!r}.", code=ErrorCode.MISSING_ATTRIBUTE)


def _extract_keys(ids: pa.Array) -> pa.Array:
    """Return `ids` without their `collection/` prefix."""
    if pa.types.is_integer(ids.type):
        return ids
    return pc.replace_substring_regex(ids, "^[^/]*/", "", max_replacements=1)


def _encode_python_values(column: pa.Array) -> tuple[Membership, list[Any]]:
    """Return an index, or -1, for each row of `column`, and the Python values that they index."""
    if pa.types.is_nested(column.type):
        return np.arange(len(column), dtype=np.int32), column.to_pylist()
    is_json = isinstance(column.type, pa.JsonType)
    encoded = (column.storage if is_json else column).dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1), np.int32)
    values = encoded.dictionary.to_pylist()
    if is_json:
        values = json.loads(f"[{','.join(values)}]")
    return codes, values


def _to_numbers(column: pa.Array, error_message: str) -> Scores:
    """Convert `column` to float64, or raise `error_message` if it has rows but no finite number."""
    if column.type == pa.float32():
        # Convert through the decimal representation, so that 0.1 equals a filter's 0.1.
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = np.array(column.to_numpy(zero_copy_only=False), np.float64)
    else:
        codes, values = _encode_python_values(column)
        numbers = np.array([*map(_to_float, values), math.nan])[codes]
    numbers[np.isinf(numbers)] = math.nan
    if len(numbers) and np.isnan(numbers).all():
        is_missing = column.null_count == len(column)
        code = ErrorCode.MISSING_ATTRIBUTE if is_missing else ErrorCode.INVALID_VALUE
        raise UsageError(error_message, code=code)
    return numbers


def _to_float(value: Any) -> float:
    """Return `value` as a float, or NaN if it cannot be converted."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def _to_label_array(values: list[Any]) -> pa.Array:
    """Return `values` as the first of int64, float64 and string that represents all of them."""
    values = [_normalise_float(value) for value in values]
    non_null_values = [value for value in values if value is not None]
    if all(
        type(value) is int and -_INT64_BOUND <= value < _INT64_BOUND for value in non_null_values
    ):
        return pa.array(values, pa.int64())
    if all(
        type(value) in (int, float) and abs(value) < _EXACT_FLOAT_BOUND for value in non_null_values
    ):
        return pa.array(values, pa.float64())
    strings = [None if value is None else _format_label(value) for value in values]
    return pa.array(strings, pa.large_string())


def _normalise_float(value: Any) -> Any:
    """Convert an integral float `value` to an int, as in JSON, and a non-finite one to None.

    Data frames use NaN for a missing value.
    """
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else value


def _format_label(value: Any) -> str:
    """Return `value` as a string, in JSON if it is a boolean, a list or a dict."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    return str(value)
