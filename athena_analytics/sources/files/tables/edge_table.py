"""Reading of a table with a row for each edge as `RawEdges`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, GENERIC_RELATION, ValueType
from athena_analytics.graph.statements import LIGHTRAG_SEPARATOR
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.sources import timestamps
from athena_analytics.sources.edge_filters import is_created_by
from athena_analytics.sources.edges import EdgeRole, RawEdges, get_expected_attribute_names
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import format_excerpt
from athena_analytics.sources.files.tables import cells, columns
from athena_analytics.sources.files.tables.edge_columns import (
    CONTEXT_FALLBACK_NAMES,
    ENDPOINT_ROLES,
    IS_DIRECTED_BY_GEPHI_TYPE,
    assign_edge_roles,
)
from athena_analytics.sources.files.tables.table import MAX_INSPECTED_COLUMNS, Table, TableChunk

# The normalised names of numeric columns that are not plausible weights.
_NON_WEIGHT_NAMES = {"", "id", "edgeid", "key", "networkxkey", "index", "unnamed0", "rank", "suid"}
_MAX_INSPECTED_ROWS = 1000  # The rows that are searched for an unused numeric column.
_CONTEXT_SEPARATOR = " | "
_CONTEXT_HINT = Hint("to read it, pass {}", "columns", "context=NAME")
_WEIGHT_HINT = Hint(
    "write the number with a decimal point only, or specify each column's role with {}", "columns"
)


class EdgeTable:
    """A `Table` of edges and the roles of its columns. Ids are read verbatim, as strings."""

    def __init__(self, table: Table, selection: Selection, diagnostics: ReadDiagnostics) -> None:
        self.table = table
        self._selection = selection
        # An unreadable column is an error for these roles, and is ignored for the others.
        self._required_roles = {"weight", *get_expected_attribute_names(selection)}
        if selection.relations:
            self._required_roles.add("relation")
        self._column_names, self._indexes = assign_edge_roles(table, selection, diagnostics)
        # By column index, whether dates such as 03/05/2026 start with the day.
        self._is_day_first: dict[int, bool | None] = {}
        endpoint_names = [table.column_names[self._indexes[role]] for role in ENDPOINT_ROLES]
        self.id_spaces = table.id_spaces or tuple(map(columns.get_id_space, endpoint_names))

        titles = {role: table.get_column_title(index) for role, index in self._indexes.items()}
        diagnostics.input_summary.setdefault("columns", titles)
        diagnostics.column_names.update(filter(None, self._column_names))
        diagnostics.directions |= table.directions

    @property
    def has_valid_at(self) -> bool:
        """Whether the table says from when each fact is true."""
        return "valid_at" in self._indexes

    def read_vertex_ids(self, diagnostics: ReadDiagnostics) -> Iterator[list[pa.Array]]:
        """Yield, for each chunk, the sources and the targets that `select_vertex_ids` keeps.

        A missing endpoint is null here. `read_raw_edges` rejects or marks its edge.
        """
        for chunk in self.table.read_chunks(diagnostics):
            created_times = None
            if self._selection.as_of and self._is_readable(chunk, "created"):
                created_times = self._read_creation_times(chunk)
            yield self.select_vertex_ids(
                self._read_endpoints(chunk, diagnostics, False), created_times
            )

    def select_vertex_ids(
        self, endpoints: list[pa.Array], created_times: pa.Array | None
    ) -> list[pa.Array]:
        """Return `endpoints` without the edges whose `created_times` are after `as_of`."""
        if self._selection.as_of is None or created_times is None:
            return endpoints
        is_created = is_created_by(created_times, self._selection.as_of)
        return [ids.filter(is_created) for ids in endpoints]

    def find_owner_columns(self, names: Iterable[str]) -> dict[str, int]:
        """Map each of `names` that has a column, other than an endpoint's, to its index."""
        endpoint_indexes = [self._indexes[role] for role in ENDPOINT_ROLES]
        return columns.find_owner_columns(self._column_names, names, endpoint_indexes)

    def read_raw_edges(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[RawEdges]:
        """Yield each non-empty chunk of edges with `attributes`, before any filter."""
        mark_invalid = diagnostics.edge_statistics.mark_excluded
        number_parsers = self._make_number_parsers(mark_invalid)
        owner_indexes = self.find_owner_columns(diagnostics.owner_attributes)
        attribute_indexes = {}
        for name in attributes:
            if name in diagnostics.owner_attributes:
                attribute_indexes[name] = owner_indexes.get(name)
            else:
                attribute_indexes[name] = columns.find_column(self._column_names, name)
        read_indexes = {
            index
            for index in (*self._indexes.values(), *attribute_indexes.values())
            if index is not None
        }
        positional_names = columns.get_positional_columns(self._selection)
        read_indexes.update(index for index, name in enumerate(positional_names) if not name)
        should_suggest_weight = "weight" not in self._indexes
        for chunk in self.table.read_chunks(diagnostics):
            if not len(chunk.row_numbers):
                continue
            if should_suggest_weight:
                should_suggest_weight = False
                used_indexes = {*self._indexes.values(), *owner_indexes.values()}
                self._suggest_weight_column(chunk, used_indexes, diagnostics)
            unread_names = self.table.find_unread_text(chunk, read_indexes)
            diagnostics.add_unread_text_warning(self.table.file, unread_names, _CONTEXT_HINT)
            diagnostics.directions |= self._read_directions(chunk)
            source, target = self._read_endpoints(chunk, diagnostics, not mark_invalid)
            role_columns = {
                role: self._read_role(chunk, role, number_parsers) for role in EDGE_ATTRIBUTES
            }
            json_columns = {
                name: _read_json_column(chunk, index, keep_strings=name in owner_indexes)
                for name, index in attribute_indexes.items()
            }
            yield RawEdges(
                source,
                target,
                partial(self._describe_value, chunk),
                attributes=json_columns,
                weight_hints=(_WEIGHT_HINT,),
                locate_row=partial(self.table.format_location, chunk),
                **role_columns,
            )

    def _make_number_parsers(self, mark_invalid: bool) -> dict[EdgeRole, cells.NumberColumnParser]:
        """Return a parser for each numeric role that has a column."""
        return {
            role: cells.NumberColumnParser(
                self.table,
                self._indexes[role],
                is_strict=role in self._required_roles,
                mark_invalid=mark_invalid,
            )
            for role, attribute in EDGE_ATTRIBUTES.items()
            if attribute.value_type is ValueType.NUMBER and role in self._indexes
        }

    def _read_endpoints(
        self, chunk: TableChunk, diagnostics: ReadDiagnostics, is_strict: bool
    ) -> list[pa.Array]:
        """Return the source and target ids of `chunk`. `is_strict` is as in `read_ids`."""
        endpoints = []
        for role, id_space in zip(ENDPOINT_ROLES, self.id_spaces, strict=True):
            index = self._indexes[role]
            ids = cells.read_ids(
                self.table, chunk, index, role, id_space, diagnostics, is_strict=is_strict
            )
            endpoints.append(ids)
        return endpoints

    def _is_readable(self, chunk: TableChunk, role: str) -> bool:
        """Return whether `role` has a column that is required or can be read as strings."""
        index = self._indexes.get(role)
        if index is None:
            return False
        return role in self._required_roles or cells.is_castable_to_string(chunk.columns[index])

    def _read_role(
        self,
        chunk: TableChunk,
        role: EdgeRole,
        number_parsers: Mapping[EdgeRole, cells.NumberColumnParser],
    ) -> pa.Array | None:
        """Return the column of `role` in `chunk` as `RawEdges` requires, or None if it has none."""
        if role == "context":
            return self._read_context(chunk)
        if not self._is_readable(chunk, role):
            return None
        if role == "relation":
            return self._read_relations(chunk)
        if role == "created":
            return self._read_creation_times(chunk)
        match EDGE_ATTRIBUTES[role].value_type:
            case ValueType.NUMBER:
                return number_parsers[role].parse_chunk(chunk)
            case ValueType.STRING:
                return cells.read_strings(self.table, chunk, self._indexes[role])
            case _:
                return self._read_timestamps(chunk, self._indexes[role])

    def _read_relations(self, chunk: TableChunk) -> pa.Array:
        """Return the relations in `chunk`, with the edge's own name in place of a generic one."""
        relations = cells.read_strings(self.table, chunk, self._indexes["relation"])
        if not self._is_readable(chunk, "relation_name"):
            return relations
        names = cells.read_strings(self.table, chunk, self._indexes["relation_name"])
        is_generic = pc.equal(relations, GENERIC_RELATION).fill_null(True)
        return pc.if_else(is_generic, pc.coalesce(names, relations), relations)

    def _read_creation_times(self, chunk: TableChunk) -> pa.Array:
        """Return each edge's unparsed `valid_at` in `chunk`, or else its creation time."""
        created_times = self._read_timestamps(chunk, self._indexes["created"])
        if not self._is_readable(chunk, "valid_at"):
            return created_times
        valid_times = self._read_timestamps(chunk, self._indexes["valid_at"])
        return pc.coalesce(valid_times.cast(TEXT), created_times.cast(TEXT))

    def _read_context(self, chunk: TableChunk) -> pa.Array | None:
        """Concatenate the non-null text columns of each edge in `chunk`, or return None."""
        string_columns = [
            cells.read_strings(self.table, chunk, self._indexes[role])
            for role in ("context", *CONTEXT_FALLBACK_NAMES)
            if self._is_readable(chunk, role)
        ]
        if not string_columns:
            return None
        separator = pa.scalar(_CONTEXT_SEPARATOR, TEXT)
        context, *other_columns = string_columns
        for strings in other_columns:
            concatenated = pc.binary_join_element_wise(context, strings, separator)
            context = pc.coalesce(concatenated, context, strings)
        return pc.replace_substring(context, LIGHTRAG_SEPARATOR, _CONTEXT_SEPARATOR)

    def _read_timestamps(self, chunk: TableChunk, column_index: int) -> pa.Array:
        """Return the unparsed times in `column_index`, with the whole column's day order."""
        values = chunk.columns[column_index]
        if pa.types.is_timestamp(values.type):
            return values
        strings = cells.read_strings(self.table, chunk, column_index)
        if not timestamps.has_year_last_dates(strings):
            return strings
        if column_index not in self._is_day_first:
            self._is_day_first[column_index] = timestamps.detect_day_first(
                cells.read_strings(self.table, other_chunk, column_index)
                for other_chunk in self.table.read_chunks(ReadDiagnostics())
            )
        return timestamps.move_year_first(strings, self._is_day_first[column_index])

    def _read_directions(self, chunk: TableChunk) -> frozenset[bool]:
        """Return, for the edges in `chunk`, the distinct values of whether each is directed."""
        if self.table.directions:
            return self.table.directions
        if "direction" not in self._indexes:
            return frozenset([True])
        strings = cells.read_strings(self.table, chunk, self._indexes["direction"])
        edge_types = pc.unique(strings).drop_null().to_pylist()
        return frozenset(IS_DIRECTED_BY_GEPHI_TYPE.get(name.lower(), True) for name in edge_types)

    def _suggest_weight_column(
        self, chunk: TableChunk, used_indexes: set[int], diagnostics: ReadDiagnostics
    ) -> None:
        """Warn about the first numeric column of `chunk` that is not in `used_indexes`."""
        for index, name in enumerate(self._column_names[:MAX_INSPECTED_COLUMNS]):
            if index in used_indexes or columns.normalize_name(name) in _NON_WEIGHT_NAMES:
                continue
            if cells.is_numeric(chunk.columns[index][:_MAX_INSPECTED_ROWS]):
                diagnostics.add_warning(
                    f"{self.table.file} has no weight column, so every edge has weight 1, but its"
                    f" column {format_excerpt(name)!r} is numeric",
                    Hint(
                        "to use it as the weight, pass {}",
                        "columns",
                        f"weight={format_excerpt(name)}",
                    ),
                )
                return

    def _describe_value(self, chunk: TableChunk, role: EdgeRole, row: int) -> str:
        """Format the location and the value of `role` in `row` of `chunk`."""
        index = self._indexes[role]
        if role == "created" and self.has_valid_at:
            valid_at_index = self._indexes["valid_at"]
            index = valid_at_index if chunk.columns[valid_at_index][row].as_py() else index
        name = format_excerpt(self._column_names[index])
        value = format_excerpt(chunk.columns[index][row])
        return f"{self.table.format_location(chunk, row)} has the {name} {value!r}"


def _read_json_column(
    chunk: TableChunk, column_index: int | None, *, keep_strings: bool
) -> pa.Array:
    """Return the column `column_index` of `chunk` as JSON, or nulls if `column_index` is None."""
    if column_index is None:
        return pa.nulls(len(chunk.row_numbers), pa.json_())
    return chunk.to_json_column(column_index, keep_strings=keep_strings)
