"""The `Source` for a `NumberedGraph` that is already in memory."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import BATCH_ROWS, TEXT, VERTICES, format_attribute_column
from athena_analytics.errors import AnalyticsError
from athena_analytics.graph.convert import encode_json_column, to_python_values
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType, resolve_input_names
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.statements import STATEMENT_ATTRIBUTES, combine_statement_columns
from athena_analytics.hints import format_as_keyword
from athena_analytics.settings.selection import Selection
from athena_analytics.sources import timestamps
from athena_analytics.sources.edges import (
    EdgeRole,
    EdgeStatistics,
    RawEdges,
    select_edges,
    select_vertices,
)
from athena_analytics.sources.source import GraphSize, Source, SourceReport

_MAX_QUOTED_VALUE_LENGTH = 100
_NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class MemorySource(Source):
    """Reads `graph` with its ids as strings, so that it has the same communities as its file."""

    def __init__(self, graph: NumberedGraph, selection: Selection) -> None:
        self.selection = selection
        self._graph = graph
        self._statistics = EdgeStatistics()
        self._ids = graph.ids.cast(TEXT)
        self._names = _to_strings(graph.attributes.get("name", pa.nulls(len(self._ids))))
        self._input_names = resolve_input_names(selection)
        # The weights are not among `graph.edge_attributes`, so `iter_edges` adds them.
        self._edge_columns = {
            role: _convert_column(graph.edge_attributes[name], EDGE_ATTRIBUTES[role].value_type)
            for role, name in self._input_names.items()
            if role != "weight" and name in graph.edge_attributes
        }

    def estimate_graph_size(self) -> GraphSize:
        """Return the graph's exact size."""
        text_bytes = self._ids.nbytes + self._names.nbytes
        return GraphSize(self._graph.vertex_count, self._graph.edge_count, text_bytes)

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the selected vertices with `attributes`, in one batch."""
        return select_vertices(self._read_all_vertices, attributes, self.selection)

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield the selected edges with `attributes`, in batches of `BATCH_ROWS` input rows."""
        graph = self._graph
        self._statistics.start_pass(mark_excluded=mark_excluded)
        null_column = pa.nulls(graph.edge_count)
        columns = dict(self._edge_columns)
        if graph.weight is not None:
            columns["weight"] = pa.array(graph.weight)
        available = {"weight": columns.get("weight", null_column), **graph.edge_attributes}
        requested = {name: available.get(name, null_column) for name in attributes}
        for start in range(0, graph.edge_count, BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            raw_edges = RawEdges(
                self._ids.take(graph.source[rows]),
                self._ids.take(graph.target[rows]),
                partial(self._describe_value, start),
                attributes={name: _encode_json(column[rows]) for name, column in requested.items()},
                **{role: column[rows] for role, column in columns.items()},
            )
            try:
                yield select_edges(raw_edges, self.selection, self._statistics)
            except AnalyticsError as error:
                raise error.set_hint_formatter(format_as_keyword) from None

    def find_owner_attributes(self, names: Sequence[str]) -> set[str]:
        """Return those of `names` for which some vertex or edge has a value."""
        columns = [*self._graph.attributes.items(), *self._graph.edge_attributes.items()]
        return {name for name, column in columns if column.null_count < len(column)} & set(names)

    @property
    def is_directed(self) -> bool:
        """Whether the graph's edges are directed."""
        return self._graph.directed

    def build_report(self, part_diagnostics: Iterable[Any] = ()) -> SourceReport:
        """Return the edge counts and the warnings, whose hints name Python keywords."""
        list_attribute_names = self._graph.edge_attributes.keys
        warnings = self._statistics.build_warnings(
            self.selection, list_attribute_names, format_as_keyword
        )
        return SourceReport(warnings, self._statistics.counts.to_record_fields())

    def _read_all_vertices(self, attributes: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield one `VERTICES` batch with `attributes` and without stored results."""
        vertex_count = len(self._ids)
        community_ids = pa.nulls(vertex_count, TEXT)
        is_bridge = np.zeros(vertex_count, np.bool_)
        bridge_scores = np.zeros(vertex_count, np.int32)
        statement_columns = [
            _encode_json(column)
            for name, column in self._graph.attributes.items()
            if name in STATEMENT_ATTRIBUTES
        ]
        statements = combine_statement_columns(statement_columns, vertex_count)
        columns = [self._ids, self._names, community_ids, is_bridge, bridge_scores, statements]
        batch = pa.record_batch(columns, schema=VERTICES)
        for name in attributes:
            values = _encode_json(self._graph.attributes.get(name, pa.nulls(vertex_count)))
            batch = batch.append_column(format_attribute_column(name), values)
        yield batch

    def _describe_value(self, batch_start: int, role: EdgeRole, row: int) -> str:
        """Format the endpoints and the value of `role` of the edge at `batch_start + row`."""
        graph = self._graph
        edge = batch_start + row
        name = self._input_names[role]
        source = graph.ids[graph.source[edge]].as_py()
        target = graph.ids[graph.target[edge]].as_py()
        [value] = to_python_values(graph.edge_attributes[name][edge : edge + 1])
        value_text = str(value)[:_MAX_QUOTED_VALUE_LENGTH]
        return f"The edge from {source!r} to {target!r} has the {name} {value_text!r}"


def _encode_json(column: pa.Array) -> pa.Array:
    """Convert `column` to `pa.json_()`, with null for a missing value."""
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.json_())
    if column.type == TEXT or pa.types.is_integer(column.type):
        encoded = column.dictionary_encode()
        strings = encode_json_column(encoded.dictionary.to_pylist()).storage.take(encoded.indices)
    else:
        strings = encode_json_column(to_python_values(column)).storage
        strings = pc.if_else(pc.equal(strings, "null"), None, strings)
    return strings.cast(pa.string()).cast(pa.json_())


def _convert_column(column: pa.Array, value_type: ValueType) -> pa.Array:
    """Convert `column` to the form that `RawEdges` requires for `value_type`."""
    match value_type:
        case ValueType.NUMBER:
            return _to_numbers(column)
        case ValueType.STRING:
            return _to_strings(column)
        case _:
            return _to_raw_timestamps(column)


def _to_strings(column: pa.Array) -> pa.Array:
    """Format each value of `column` as a string, keeping nulls."""
    if column.type == TEXT or pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
        return column.cast(TEXT)
    strings = [None if value is None else str(value) for value in to_python_values(column)]
    return pa.array(strings, TEXT)


def _to_raw_timestamps(column: pa.Array) -> pa.Array:
    """Convert `column` to a type that `parse_timestamps` accepts, resolving its day order."""
    if pa.types.is_timestamp(column.type) or pa.types.is_floating(column.type):
        return column
    is_nested = pa.types.is_nested(column.type)
    strings = _to_strings(column) if is_nested else timestamps.cast_to_strings(column)
    if timestamps.has_year_last_dates(strings):
        return timestamps.move_year_first(strings, timestamps.detect_day_first([strings]))
    return strings


def _to_numbers(column: pa.Array) -> pa.Array:
    """Convert `column` to float64, with NaN for a value that is not a number."""
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    strings = _to_strings(column)
    is_number = pc.match_substring_regex(strings, _NUMBER_PATTERN)
    return pc.if_else(is_number, strings, pa.scalar("nan", TEXT)).cast(pa.float64())
