"""Convert graphs from and to columns, data frames, matrices and NetworkX.

User input is validated here, because kernels do no checks.
"""

import json
from collections.abc import Mapping, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import networkx as nx
lazy from scipy import sparse

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Scores

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def from_columns(
    source: Any,
    target: Any,
    weight: Any,
    vertices: Any,
    attributes: Mapping[str, Any],
    directed: bool,
    edge_attributes: Mapping[str, Any] | None = None,
) -> NumberedGraph:
    """Build the graph that has an edge from each `source[i]` to `target[i]`.

    Args:
        source: The source id of each edge. Ids are all strings or all 64-bit integers.
        target: The target id of each edge.
        weight: The weight of each edge, or None if every weight is 1.
        vertices: Unique ids to include even if they have no edge, or None.
        attributes: Vertex attributes by name, each aligned with `vertices`.
        directed: Whether the edges are directed.
        edge_attributes: Edge attributes by name. One that cannot be converted is omitted.

    Raises:
        InputError: An id or a weight is invalid, or the lengths do not match.
    """
    source_ids = _convert_ids(source, "source")
    target_ids = _convert_ids(target, "target")
    vertex_ids = _convert_ids([] if vertices is None else vertices, "vertices")
    _validate_same_length("target", target_ids, "source", source_ids)
    id_columns = (source_ids, target_ids, vertex_ids)
    id_types = {column.type for column in id_columns if len(column)}
    if len(id_types) > 1:
        raise InputError(
            "Some ids are strings and some are integers; convert them to one type.",
            code=ErrorCode.INVALID_VALUE,
        )
    id_type = id_types.pop() if id_types else pa.int64()

    encoded = pa.concat_arrays([column.cast(id_type) for column in id_columns]).dictionary_encode()
    id_order = pc.sort_indices(encoded.dictionary).to_numpy()
    position_by_code = np.empty(len(id_order), np.int32)
    position_by_code[id_order] = np.arange(len(id_order))
    edge_count = len(source_ids)
    source_positions, target_positions, vertex_positions = np.split(
        position_by_code[encoded.indices.to_numpy()], [edge_count, 2 * edge_count]
    )

    # The index in `vertices` of each vertex, or -1 for one that is only an endpoint.
    attribute_rows = np.full(len(id_order), -1)
    row_indexes = np.arange(len(vertex_positions))
    attribute_rows[vertex_positions] = row_indexes
    duplicate_rows = np.flatnonzero(attribute_rows[vertex_positions] != row_indexes)
    if len(duplicate_rows):
        raise InputError(
            f"vertices contains {vertex_ids[duplicate_rows[0]].as_py()!r} more than once.",
            code=ErrorCode.DUPLICATE_VERTEX,
        )
    attribute_columns = {}
    for name, values in attributes.items():
        column = _convert_attribute(values, name)
        _validate_same_length(f"Attribute {name!r}", column, "vertices", vertex_ids)
        attribute_columns[str(name)] = column.take(
            pa.array(attribute_rows, mask=attribute_rows < 0)
        )
    weights = None if weight is None else _convert_weights(weight, source_ids, target_ids)
    return NumberedGraph(
        encoded.dictionary.take(id_order),
        source_positions,
        target_positions,
        weights,
        directed=bool(directed),
        attributes=attribute_columns,
        edge_attributes=_convert_edge_attributes(edge_attributes or {}, edge_count),
    )


def from_frames(
    edges: Any, source: str, target: str, weight: str | None, vertices: Any, directed: bool
) -> NumberedGraph:
    """Build a graph from the columns `source`, `target` and `weight` of the data frame `edges`.

    If `weight` is "weight", that column is optional. `vertices` is None, or a data frame with the
    column `_id` or `id`. The other columns of both frames become attributes.
    """
    edge_column_names = _get_column_names(edges)
    if weight == "weight" and weight not in edge_column_names:
        weight = None
    vertex_ids = None
    attributes = {}
    if vertices is not None:
        names = _get_column_names(vertices)
        id_name = "id" if "id" in names and "_id" not in names else "_id"
        vertex_ids = _get_column(vertices, id_name)
        attributes = {name: _get_column(vertices, name) for name in names if name != id_name}
    source_ids = _get_column(edges, source)
    target_ids = _get_column(edges, target)
    weights = None if weight is None else _get_column(edges, weight)
    edge_attributes = {
        name: edges[name]
        for name in edge_column_names
        if name not in (source, target, weight, "weight") and edge_column_names.count(name) == 1
    }
    return from_columns(
        source_ids, target_ids, weights, vertex_ids, attributes, directed, edge_attributes
    )


def from_networkx(graph: Any, weight: str | None) -> NumberedGraph:
    """Copy the NetworkX `graph` and its attributes, with weights from the attribute `weight`.

    If `weight` is "weight", that attribute is optional.
    """
    if not hasattr(graph, "is_multigraph"):
        raise InputError(
            f"Expected a NetworkX graph, not {type(graph).__name__}.",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    try:
        vertex_ids = _convert_ids(list(graph), "nodes")
    except InputError:
        raise InputError(
            "Nodes must be all strings or all 64-bit integers; try nx.relabel_nodes(graph, str).",
            code=ErrorCode.INVALID_VALUE,
        ) from None
    edges = list(graph.edges(data=True))
    source_ids = [edge[0] for edge in edges]
    target_ids = [edge[1] for edge in edges]
    edge_data = [edge[2] for edge in edges]
    weights = [data.get(weight) for data in edge_data]
    if weight not in (None, "weight") and edges and all(value is None for value in weights):
        raise InputError(f"No edge has the attribute {weight!r}.", code=ErrorCode.MISSING_ATTRIBUTE)
    node_data = list(graph.nodes.values())
    attributes = {name: [data.get(name) for data in node_data] for name in set().union(*node_data)}
    edge_attributes = {
        name: [data.get(name) for data in edge_data]
        for name in set().union(*edge_data) - {weight, "weight"}
    }
    return from_columns(
        source_ids,
        target_ids,
        weights,
        vertex_ids,
        attributes,
        graph.is_directed(),
        edge_attributes,
    )


def from_matrix(matrix: Any, ids: Any, directed: bool) -> NumberedGraph:
    """Build the graph with an edge from `ids[i]` to `ids[j]` for each nonzero `matrix[i, j]`.

    If `ids` is None, the ids are the row indexes. Unless `directed`, two equal entries `[i, j]` and
    `[j, i]` become one edge.
    """
    try:
        csr = sparse.csr_array(matrix, copy=True)
    except _CONVERSION_ERRORS as error:
        raise InputError(
            f"matrix must be a matrix of numbers: {error}.", code=ErrorCode.INVALID_ARGUMENT
        ) from None
    vertex_count = csr.shape[0]
    if csr.shape != (vertex_count, vertex_count):
        raise InputError(
            f"matrix must be square, but its shape is {csr.shape}.",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    vertex_ids = _convert_ids(np.arange(vertex_count) if ids is None else ids, "ids")
    _validate_same_length("ids", vertex_ids, "the matrix", range(vertex_count))
    csr.sum_duplicates()
    csr.eliminate_zeros()
    coo = csr.tocoo()
    rows = coo.row
    columns = coo.col
    weights = coo.data
    if not directed and len(weights):
        is_edge = (rows <= columns) | (csr[columns, rows] != weights)
        rows = rows[is_edge]
        columns = columns[is_edge]
        weights = weights[is_edge]
    return from_columns(
        vertex_ids.take(rows), vertex_ids.take(columns), weights, vertex_ids, {}, directed
    )


def to_networkx(graph: NumberedGraph) -> Any:
    """Copy `graph` and its attributes to NetworkX, as a multigraph if it has parallel edges."""
    endpoints = np.column_stack([graph.source, graph.target])
    pairs = endpoints if graph.directed else np.sort(endpoints)
    has_parallel_edges = len(np.unique(pairs, axis=0)) < graph.edge_count
    if has_parallel_edges:
        graph_class = nx.MultiDiGraph if graph.directed else nx.MultiGraph
    else:
        graph_class = nx.DiGraph if graph.directed else nx.Graph
    networkx_graph = graph_class()
    ids = graph.ids.to_pylist()
    networkx_graph.add_nodes_from(zip(ids, _to_records(graph.attributes, len(ids)), strict=True))
    weights = np.ones(graph.edge_count) if graph.weight is None else graph.weight
    edge_columns = {**graph.edge_attributes, "weight": pa.array(weights)}
    edge_data = _to_records(edge_columns, graph.edge_count)
    networkx_graph.add_edges_from(
        (ids[u], ids[v], data) for (u, v), data in zip(endpoints.tolist(), edge_data, strict=True)
    )
    return networkx_graph


def to_python_values(column: pa.Array) -> list[Any]:
    """Return the values of `column` as Python objects. A JSON column is parsed."""
    values: list[Any] = column.to_pylist()
    if isinstance(column.type, pa.JsonType):
        return [json.loads(value or "null") for value in values]
    return values


def encode_json_column(values: list[Any]) -> pa.Array:
    """Return a JSON column with the encoding of each of `values`."""
    return pa.array([_encode_json(value) for value in values], pa.json_(pa.large_string()))


def _to_records(columns: Mapping[str, pa.Array], row_count: int) -> list[dict[str, Any]]:
    """Return one dict per row of `columns`, without the null values."""
    records: list[dict[str, Any]] = [{} for _ in range(row_count)]
    for name, column in columns.items():
        for record, value in zip(records, to_python_values(column), strict=True):
            if value is not None:
                record[name] = value
    return records


def _convert_edge_attributes(attributes: Mapping[str, Any], edge_count: int) -> dict[str, pa.Array]:
    """Copy the `attributes` that have `edge_count` values. Others are omitted without an error."""
    columns = {}
    for name, values in attributes.items():
        with suppress(InputError, *_CONVERSION_ERRORS):
            column = _convert_attribute(values, name)
            if len(column) == edge_count:
                columns[str(name)] = pa.concat_arrays([column])
    return columns


def _get_column_names(frame: Any) -> list[str]:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return list(frame.column_names)
    if isinstance(frame, Mapping):
        return list(frame)
    if not hasattr(frame, "columns"):
        raise InputError(
            f"Expected a data frame, not {type(frame).__name__}.", code=ErrorCode.INVALID_ARGUMENT
        )
    return list(frame.columns)


def _get_column(frame: Any, name: str) -> Any:
    names = _get_column_names(frame)
    if names.count(name) != 1:
        raise InputError(
            f"The data frame must have exactly one column {name!r}; its columns are {names}.",
            code=ErrorCode.MISSING_ATTRIBUTE,
        )
    return frame[name]


def _convert_ids(values: Any, parameter_name: str) -> pa.Array:
    """Return `values` as 64-bit integers or strings. Errors name `parameter_name`.

    Integral floats, such as those from `np.loadtxt`, become integers.
    """
    requirement = (
        f"{parameter_name} must be a sequence of ids that are all strings or all 64-bit integers"
    )
    try:
        column = _to_arrow(values)
        if column.null_count:
            null_index = pc.index(column.is_null(), True).as_py()
            raise InputError(
                f"{parameter_name} has a null id at position {null_index}.",
                code=ErrorCode.INVALID_VALUE,
            )
        if column.type in _STRING_TYPES:
            return column.cast(pa.large_string())
        if len(column) == 0:
            return pa.array([], pa.int64())
        if pa.types.is_floating(column.type) and np.spacing(np.abs(column).max()) > 1:
            raise ValueError("floats this large cannot represent consecutive integers")
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column.cast(pa.int64())
    except _CONVERSION_ERRORS as error:
        raise InputError(
            f"{requirement}: {str(error).rstrip('.')}.", code=ErrorCode.INVALID_VALUE
        ) from None
    raise InputError(f"{requirement}, not {column.type}.", code=ErrorCode.INVALID_VALUE)


def _convert_weights(values: Any, source_ids: pa.Array, target_ids: pa.Array) -> Scores | None:
    """Return `values` as validated weights, with 1 for a null, or None if every weight is 1."""
    try:
        column = _to_arrow(values).cast(pa.float64(), safe=False).fill_null(1)
    except _CONVERSION_ERRORS as error:
        raise InputError(
            f"weight must be a sequence of numbers: {error}.", code=ErrorCode.INVALID_VALUE
        ) from None
    _validate_same_length("weight", column, "source", source_ids)
    weights = np.array(column, np.float64)
    invalid_edges = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(invalid_edges):
        edge = invalid_edges[0]
        raise InputError(
            f"The edge from {source_ids[edge].as_py()!r} to {target_ids[edge].as_py()!r} has "
            f"weight {weights[edge]}; weights must be finite and not negative.",
            code=ErrorCode.INVALID_VALUE,
        )
    return None if (weights == 1).all() else weights


def _convert_attribute(values: Any, name: str) -> pa.Array:
    """Return the `values` of attribute `name` as a column. Mixed types become a JSON column."""
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
        raise InputError(
            f"Attribute {name!r} must be a sequence, in the order of vertices.",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    try:
        column = _to_arrow(values)
        if pa.types.is_nested(column.type):  # Polars nests string views, which `take` rejects.
            column = pa.array(column.to_pylist())
    except _CONVERSION_ERRORS:
        return encode_json_column(list(values))
    return column.cast(pa.large_string()) if column.type in _STRING_TYPES else column


def _encode_json(value: Any) -> str:
    """Encode `value` as JSON. NumPy values use `tolist`, and other unsupported types use `str`."""
    return json.dumps(
        value,
        skipkeys=True,
        default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item),
    )


def _to_arrow(values: Any) -> pa.Array:
    """Return `values` as one Arrow array without dictionary encoding, with null for NaN."""
    if isinstance(values, str | Mapping | set):
        raise TypeError(f"got a {type(values).__name__}")
    if hasattr(values, "__arrow_c_stream__"):
        values = pa.chunked_array(values)
    elif not isinstance(values, pa.Array):
        values = pa.array(values, from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        dictionary = values.dictionary
        if dictionary.type in _STRING_TYPES:
            dictionary = dictionary.cast(pa.large_string())
        values = dictionary.take(values.indices)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    return values


def _validate_same_length(name: str, values: Sized, reference_name: str, reference: Sized) -> None:
    if len(values) != len(reference):
        raise InputError(
            f"{name} has length {len(values):,}, but {reference_name} has length "
            f"{len(reference):,}.",
            code=ErrorCode.INVALID_ARGUMENT,
        )
