"""The `Reader` for a graph in edge tables and vertex tables."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, format_attribute_column, get_column_array
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.scope_batch import replace_column
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.ids import (
    DistinctIdAccumulator,
    estimate_edge_list_size,
    make_vertices_from_ids,
)
from athena_analytics.sources.files.reader import Reader, ReaderParts, resize_batches
from athena_analytics.sources.files.streams import format_excerpt
from athena_analytics.sources.files.tables import cells, columns
from athena_analytics.sources.files.tables.edge_table import EdgeTable
from athena_analytics.sources.files.tables.table import Table
from athena_analytics.sources.files.tables.vertex_table import VertexTable
from athena_analytics.sources.source import GraphSize

_ID_COLUMN_HINT = Hint("specify the column that the edges refer to with {}", "columns", "id=NAME")


class TableReader(Reader):
    """Reads `edge_tables` and `vertex_tables`. Every endpoint is a vertex, even if not listed."""

    def __init__(
        self,
        edge_tables: Sequence[Table],
        vertex_tables: Sequence[Table],
        selection: Selection,
        diagnostics: ReadDiagnostics,
    ) -> None:
        self.files = [table.file for table in (*edge_tables, *vertex_tables)]
        self._selection = selection
        self._edge_tables = [EdgeTable(table, selection, diagnostics) for table in edge_tables]
        self._vertex_tables = [
            VertexTable(table, selection, diagnostics) for table in vertex_tables
        ]
        self._drop_single_id_space()

    def estimate_size(self) -> GraphSize:
        """Estimate the size from the first edges and from all rows of the vertex tables."""
        implied_size = estimate_edge_list_size(
            self._read_vertex_ids(ReadDiagnostics()),
            lambda: sum(edges.table.estimate_row_count() for edges in self._edge_tables),
        )
        listed_count = 0
        listed_bytes = 0
        for batch in self._read_listed_vertices((), ReadDiagnostics()):
            listed_count += len(batch)
            for column_name in ("_id", "name", "statements"):
                listed_bytes += pc.sum(pc.binary_length(batch[column_name])).as_py() or 0
        vertex_count = max(implied_size.vertex_count, listed_count)
        text_bytes = max(implied_size.text_bytes, listed_bytes)
        return GraphSize(vertex_count, implied_size.edge_count, text_bytes)

    def read_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the listed vertices with `attributes`, then the endpoints that are not listed.

        No vertex is known until all edges have been read. Empty batches are yielded meanwhile, so
        that the caller can cancel.
        """
        empty_batch = make_vertices_from_ids(pa.array([], TEXT), attributes)
        id_accumulator = DistinctIdAccumulator()
        for endpoints in self._read_vertex_ids(diagnostics):
            for ids in endpoints:
                id_accumulator.add_ids(ids)
            yield empty_batch
        listed_batches = [empty_batch]
        for batch in self._read_listed_vertices(attributes, diagnostics):
            listed_batches.append(batch)
            yield empty_batch

        endpoint_ids = id_accumulator.to_array().drop_null()
        vertices = pa.Table.from_batches(listed_batches)
        if len(vertices):
            owner_names = self._find_owners(diagnostics.owner_attributes.intersection(attributes))
            vertices = self._resolve_vertex_ids(vertices, endpoint_ids, owner_names, diagnostics)
            vertices = self._backdate_endpoints(vertices, endpoint_ids)
            is_listed = pc.is_in(endpoint_ids, get_column_array(vertices, "_id"))
            endpoint_ids = endpoint_ids.filter(pc.invert(is_listed))
            yield from resize_batches(vertices.to_batches())
        if self._vertex_tables and len(endpoint_ids):
            quotation = f", such as {format_excerpt(endpoint_ids[0])!r}"
            diagnostics.add_warning(
                f"{self._vertex_tables[0].table.file} does not list {len(endpoint_ids):,} of the"
                f" endpoints{quotation}, which were added as vertices without a name",
                _ID_COLUMN_HINT,
                quotation=quotation,
            )
        yield from resize_batches([make_vertices_from_ids(endpoint_ids, attributes)])

    def read_edges(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the selected edges of each edge table in turn, with `attributes`."""
        for edge_table in self._edge_tables:
            for raw_edges in edge_table.read_raw_edges(attributes, diagnostics):
                yield diagnostics.select_edges(raw_edges, self._selection)

    def find_owner_attributes(self, names: Sequence[str], diagnostics: ReadDiagnostics) -> set[str]:
        """Return those of `names` that have a column other than an id or an endpoint."""
        if len(self._vertex_tables) == 1:
            self._correct_assumed_id(self._vertex_tables[0], names, diagnostics)
        return self._find_owners(names)

    def split_graph(self, part_bytes: int) -> ReaderParts | None:
        """Return the edge tables as one part, or None if there is a vertex table.

        Listed vertices must be matched with the endpoints in a single process.
        """
        if self._vertex_tables:
            return None
        return ReaderParts([], [self._read_edges_and_endpoints], has_implicit_vertices=True)

    def _drop_single_id_space(self) -> None:
        """Read ids without a prefix if all tables share one id space, where none can collide."""
        edge_spaces = {space for table in self._edge_tables for space in table.id_spaces}
        vertex_spaces = {table.id_space for table in self._vertex_tables}
        named_spaces = (edge_spaces | vertex_spaces) - {""}
        if len(edge_spaces) == len(named_spaces) == 1:
            for edge_table in self._edge_tables:
                edge_table.id_spaces = ("", "")
            for vertex_table in self._vertex_tables:
                vertex_table.id_space = ""

    def _find_owners(self, names: Collection[str]) -> set[str]:
        tables: list[EdgeTable | VertexTable] = [*self._edge_tables, *self._vertex_tables]
        return {name for table in tables for name in table.find_owner_columns(names)}

    def _correct_assumed_id(
        self, vertex_table: VertexTable, owner_names: Sequence[str], diagnostics: ReadDiagnostics
    ) -> None:
        """Use the name as the id if the assumed id column is an owner that no edge refers to."""
        table = vertex_table.table
        id_index = vertex_table.indexes["id"]
        name_index = vertex_table.indexes.get("name", id_index)
        if not vertex_table.is_id_assumed or name_index == id_index:
            return
        owner_indexes = columns.find_owner_columns(table.column_names, owner_names, ())
        if (
            id_index in owner_indexes.values()
            and not self._has_endpoint_in_column(table, id_index)
            and self._has_endpoint_in_column(table, name_index)
        ):
            _report_name_as_id(vertex_table, diagnostics)
            vertex_table.indexes["id"] = name_index

    def _has_endpoint_in_column(self, table: Table, column_index: int) -> bool:
        """Return whether some edge's endpoint occurs in the column `column_index` of `table`."""
        string_chunks = [
            cells.read_strings(table, chunk, column_index)
            for chunk in table.read_chunks(ReadDiagnostics())
        ]
        values = pc.unique(pa.chunked_array(string_chunks, TEXT)).drop_null()
        return any(
            pc.is_in(ids, values).true_count
            for endpoints in self._read_vertex_ids(ReadDiagnostics())
            for ids in endpoints
        )

    def _read_vertex_ids(self, diagnostics: ReadDiagnostics) -> Iterator[list[pa.Array]]:
        """Yield the sources and the targets of each chunk of each edge table."""
        for edge_table in self._edge_tables:
            yield from edge_table.read_vertex_ids(diagnostics)

    def _read_listed_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        for vertex_table in self._vertex_tables:
            yield from vertex_table.read_vertices(attributes, diagnostics)

    def _read_edges_and_endpoints(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield each `EDGES` batch, and a `VERTICES` batch of its endpoints if it was filtered."""
        for edge_table in self._edge_tables:
            for raw_edges in edge_table.read_raw_edges(attributes, diagnostics):
                edges = diagnostics.select_edges(raw_edges, self._selection)
                yield edges
                if len(edges) < len(raw_edges.source):
                    endpoints = edge_table.select_vertex_ids(
                        [raw_edges.source, raw_edges.target], raw_edges.columns.get("created")
                    )
                    yield make_vertices_from_ids(pc.unique(pa.chunked_array(endpoints)), ())

    def _backdate_endpoints(self, vertices: pa.Table, endpoint_ids: pa.Array) -> pa.Table:
        """Return `vertices` without a creation time for `endpoint_ids`, if edges have `valid_at`.

        A fact that was valid at `as_of` needs its entities, although they were ingested later.
        """
        name = format_attribute_column(self._selection.created_attribute)
        has_valid_at = any(table.has_valid_at for table in self._edge_tables)
        if not (self._selection.as_of and has_valid_at and name in vertices.column_names):
            return vertices
        is_endpoint = pc.is_in(get_column_array(vertices, "_id"), endpoint_ids)
        times = pc.if_else(is_endpoint, None, get_column_array(vertices, name).storage)
        return replace_column(vertices, name, pa.json_().wrap_array(times))

    def _resolve_vertex_ids(
        self,
        vertices: pa.Table,
        endpoint_ids: pa.Array,
        owner_names: set[str],
        diagnostics: ReadDiagnostics,
    ) -> pa.Table:
        """Return `vertices` with the ids or the names as `_id`, whichever match `endpoint_ids`.

        GraphRAG's relationships refer to an entity by its title, although it also has an id.

        Raises:
            InputError: Neither matches, or an id is duplicated. With `owner_names`, the caller
                checks for duplicates in each scope instead.
        """
        first_table = self._vertex_tables[0]
        file = first_table.table.file
        if len(endpoint_ids) and not _has_any_value(vertices["_id"], endpoint_ids):
            if not first_table.is_id_explicit and _has_any_value(vertices["name"], endpoint_ids):
                return _use_names_as_ids(first_table, vertices, owner_names, diagnostics)
            if file != self._edge_tables[0].table.file:
                raise InputError(
                    f"{file} lists none of the endpoints, "
                    f"such as {format_excerpt(endpoint_ids[0])!r}.",
                    _ID_COLUMN_HINT,
                )
        if owner_names:
            return vertices
        distinct_ids, frequencies = pc.value_counts(vertices["_id"]).flatten()
        if len(distinct_ids) < len(vertices):
            duplicate_id = format_excerpt(distinct_ids.filter(pc.greater(frequencies, 1))[0])
            raise InputError(
                f"In {file}, the id {duplicate_id!r} occurs more than once; remove the duplicates.",
                code=ErrorCode.DUPLICATE_VERTEX,
            )
        return vertices


def _has_any_value(values: pa.ChunkedArray, candidates: pa.Array) -> bool:
    """Return whether any of `values` is in `candidates`."""
    return bool(pc.any(pc.is_in(values, candidates)).as_py())


def _report_name_as_id(vertex_table: VertexTable, diagnostics: ReadDiagnostics) -> None:
    """Record in `diagnostics` that the name column of `vertex_table` is used as the id."""
    table = vertex_table.table
    title = table.get_column_title(vertex_table.indexes["name"])
    diagnostics.input_summary["vertex_columns"] = {"id": title, "name": title}
    is_graphrag_table = "human_readable_id" in table.column_names
    if not is_graphrag_table:
        cause = f"In {table.file}, no id matches an endpoint, so {title!r} was used as the id"
        diagnostics.add_warning(cause, _ID_COLUMN_HINT)


def _use_names_as_ids(
    vertex_table: VertexTable,
    vertices: pa.Table,
    owner_names: set[str],
    diagnostics: ReadDiagnostics,
) -> pa.Table:
    """Return the first row of `vertices` for each name and owner, with its name as `_id`."""
    _report_name_as_id(vertex_table, diagnostics)
    names = get_column_array(vertices, "name")
    key_columns = {"name": names}
    for column_name in map(format_attribute_column, owner_names):
        key_columns[column_name] = get_column_array(vertices, column_name).storage
    keys = pa.table(key_columns | {"index": np.arange(len(vertices))}).filter(names.is_valid())
    first_indexes = keys.group_by(list(key_columns)).aggregate([("index", "min")])["index_min"]
    unique_vertices = vertices.set_column(0, "_id", names).take(np.sort(first_indexes))
    skipped_count = len(vertices) - len(unique_vertices)
    if skipped_count:
        table = vertex_table.table
        title = table.get_column_title(vertex_table.indexes["name"])
        diagnostics.add_warning(
            f"In {table.file}, rows with an empty or duplicate {title!r} were skipped:"
            f" {skipped_count:,}",
            _ID_COLUMN_HINT,
        )
    return unique_vertices
