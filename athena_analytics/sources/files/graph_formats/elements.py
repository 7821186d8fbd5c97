"""The vertices and edges that a parser produces, and their presentation as tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.statements import STATEMENT_ATTRIBUTES
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.reader import SMALL_BATCH_ROWS
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables.columns import find_owner_columns
from athena_analytics.sources.files.tables.table import Table, TableChunk, to_json
from athena_analytics.sources.files.unread_text import contains_prose

_CHUNK_ROWS = 4 * SMALL_BATCH_ROWS

# The edge table, and the vertex table if the file lists vertices.
type ParsedTables = tuple[Table, Table | None]


class GraphElement(NamedTuple):
    """A parsed vertex or edge."""

    ids: tuple[object, ...]  # A vertex's id, or an edge's source and target.
    attributes: dict[str, Any]
    row_number: int  # Its line number, or else its one-based position.


def make_owner_predicate(diagnostics: ReadDiagnostics) -> Callable[[str], bool]:
    """Return a predicate for the names that match one of `diagnostics.owner_attributes`."""
    return cache(lambda name: bool(find_owner_columns([name], diagnostics.owner_attributes, ())))


def build_tables(
    file: File,
    vertices: list[GraphElement] | None,
    edges: list[GraphElement],
    directions: Iterable[bool],
    *,
    row_unit: str | None = "line",
    vertex_attribute_names: Iterable[str] = (),
    id_attribute: str | None = None,
    allow_duplicates: bool = False,
) -> ParsedTables:
    """Return the tables of `edges` and `vertices`.

    Args:
        file: The parsed file, for messages.
        vertices: The vertices, or None if the file does not list them.
        edges: The edges.
        directions: Contains True if some edge is directed, and False if some edge is undirected.
        row_unit: What the elements' `row_number` counts, or None for "edge" and "node".
        vertex_attribute_names: Attributes that get a column even if no vertex has them.
        id_attribute: The attribute from which the vertices' ids were taken.
        allow_duplicates: Whether to merge vertices with equal id and owner. Later attributes
            override earlier ones, but statements accumulate.
    """
    edge_table = _ElementTable(file, ("source", "target"), edges, row_unit or "edge", ())
    edge_table.directions = frozenset(directions)
    if vertices is None:
        return edge_table, None
    vertex_table = _ElementTable(
        file, ("id",), vertices, row_unit or "node", vertex_attribute_names
    )
    vertex_table.id_attribute = id_attribute
    vertex_table.allow_duplicates = allow_duplicates
    return edge_table, vertex_table


class _ElementTable(Table):
    """A table of `elements`, with a column for each of `id_roles` and then for each attribute."""

    allow_duplicates = False

    def __init__(
        self,
        file: File,
        id_roles: Sequence[str],
        elements: list[GraphElement],
        row_unit: str,
        extra_names: Iterable[str],
    ) -> None:
        self.file = file
        self.row_unit = row_unit
        self.declared_roles = {role: index for index, role in enumerate(id_roles)}
        attribute_names = dict.fromkeys(name for element in elements for name in element.attributes)
        attribute_names |= dict.fromkeys(extra_names)
        self.column_names = ("",) * len(id_roles) + tuple(attribute_names)
        self._elements = elements

    def read_chunks(self, diagnostics: ReadDiagnostics) -> Iterator[TableChunk]:
        for start in range(0, len(self._elements), _CHUNK_ROWS):
            elements = self._elements[start : start + _CHUNK_ROWS]
            row_numbers = np.array([element.row_number for element in elements])
            yield _ElementChunk(_LazyColumns(self, elements), row_numbers)

    def estimate_row_count(self) -> int:
        return len(self._elements)

    def merge_duplicate_rows(self, owner_indexes: Collection[int]) -> Table:
        if not self.allow_duplicates:
            return self
        owner_names = [self.column_names[index] for index in owner_indexes]
        elements_by_key: dict[tuple[str | None, ...], GraphElement] = {}
        for element in self._elements:
            owners = (_to_string(element.attributes.get(name)) or None for name in owner_names)
            key = (str(element.ids), *owners)
            first = elements_by_key.setdefault(key, element)
            if first is not element:
                merged_attributes = first.attributes | element.attributes
                for name in STATEMENT_ATTRIBUTES:
                    if name in first.attributes and name in element.attributes:
                        merged_attributes[name] = _to_list(first.attributes[name])
                        merged_attributes[name] += _to_list(element.attributes[name])
                elements_by_key[key] = first._replace(attributes=merged_attributes)
        merged_table = copy(self)
        merged_table._elements = list(elements_by_key.values())
        return merged_table

    def get_column_title(self, column_index: int) -> str:
        if column_index < len(self.declared_roles):
            return list(self.declared_roles)[column_index]
        return super().get_column_title(column_index)


class _LazyColumns(Sequence[pa.Array]):
    """The string columns of `elements`, built on access because most attributes are never read."""

    def __init__(self, table: Table, elements: list[GraphElement]) -> None:
        self._table = table
        self._elements = elements

    def __len__(self) -> int:
        return len(self._table.column_names)

    def __getitem__(self, column_index: Any) -> Any:
        return self.build_column(column_index, _to_string, TEXT)

    def iterate_values(self, column_index: int) -> Iterator[object]:
        """Yield each element's value in the column `column_index`, as the parser produced it."""
        if column_index < len(self._table.declared_roles):
            return (element.ids[column_index] for element in self._elements)
        name = self._table.column_names[column_index]
        return (element.attributes.get(name) for element in self._elements)

    def build_column(
        self,
        column_index: int,
        format_value: Callable[[object], str | None],
        arrow_type: pa.DataType,
    ) -> pa.Array:
        """Return an array of `arrow_type` with `format_value` of each value in `column_index`."""
        values = self.iterate_values(column_index)
        try:
            return pa.array([format_value(value) for value in values], arrow_type)
        except UnicodeError:
            raise InputError(
                f"{self._table.file} has an escape sequence that is not a Unicode character;"
                " correct it.",
                code=ErrorCode.INVALID_ENCODING,
            ) from None


@dataclass(frozen=True)
class _ElementChunk(TableChunk):
    columns: _LazyColumns

    def contains_prose(self, column_index: int) -> bool:
        """Return whether any value of the column `column_index` has prose."""
        return any(map(contains_prose, self.columns.iterate_values(column_index)))

    def to_json_column(self, column_index: int, *, keep_strings: bool = False) -> pa.Array:
        """Return the column `column_index` as JSON, with the types that the file declares."""
        return pa.json_().wrap_array(self.columns.build_column(column_index, to_json, pa.string()))


def _to_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list) else [value]


def _to_string(value: object) -> str | None:
    """Format `value` as a cell. A list of strings is comma-separated, and None stays None."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        return ", ".join(value)
    return str(value) if isinstance(value, float) else to_json(value)
