"""Reading of a table with a row for each vertex as `VERTICES` batches."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from athena_analytics.analysis.schemas import TEXT, format_attribute_column
from athena_analytics.graph.statements import STATEMENT_ATTRIBUTES, combine_statement_columns
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.community_ids import canonicalize_ids
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.ids import make_vertices_from_ids
from athena_analytics.sources.files.tables import cells, columns
from athena_analytics.sources.files.tables.edge_columns import require_column
from athena_analytics.sources.files.tables.table import Table

_DESCRIPTION_HINT = Hint("to read it, pass {}", "columns", "description=NAME")


class VertexTable:
    """A `Table` of vertices. Every column other than the id and the name is an attribute.

    Attributes:
        table: The underlying table.
        indexes: The column index of "id", and of "name" if there is one.
        is_id_explicit: Whether the `columns` setting names the id column.
        is_id_assumed: Whether no column was identified as the id, so that the first is used.
        id_space: The prefix of the ids, or an empty string.
    """

    def __init__(self, table: Table, selection: Selection, diagnostics: ReadDiagnostics) -> None:
        self.table = table
        named_columns = columns.get_named_columns(selection, "id", "name", "description")
        matched_indexes = {
            "id": columns.find_id_column(table.column_names),
            "name": columns.find_column(table.column_names, "name"),
        }
        self.indexes = {role: index for role, index in matched_indexes.items() if index is not None}
        self.indexes |= table.declared_roles
        self.indexes |= {role: require_column(table, name) for role, name in named_columns.items()}
        if not table.has_header and len(table.column_names) > 1:
            self.indexes.setdefault("name", 1)
        statement_indexes = [
            columns.find_column(table.column_names, name) for name in STATEMENT_ATTRIBUTES
        ]
        self._statement_indexes = [
            index
            for index in dict.fromkeys([*statement_indexes, self.indexes.get("description")])
            if index is not None
        ]
        self.is_id_explicit = "id" in named_columns
        self.is_id_assumed = "id" not in self.indexes
        if self.is_id_assumed:
            self.indexes["id"] = 0
            if table.has_header and self.indexes.get("name") != 0:
                diagnostics.add_warning(
                    f"In {table.file}, the first column, {table.get_column_title(0)!r}, was used as"
                    " the id",
                    Hint("specify another with {}", "columns", "id=NAME"),
                )
        self.id_space = columns.get_id_space(table.column_names[self.indexes["id"]])
        titles = {role: table.get_column_title(index) for role, index in self.indexes.items()}
        diagnostics.input_summary.setdefault("vertex_columns", titles)

    def find_owner_columns(self, names: Iterable[str]) -> dict[str, int]:
        """Map each of `names` that has a column, other than the id's, to its index."""
        candidates = [name for name in names if name != self.table.id_attribute]
        return columns.find_owner_columns(self.table.column_names, candidates, [self.indexes["id"]])

    def read_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows as `VERTICES` batches with `attributes`."""
        column_names = self.table.column_names
        owner_names = diagnostics.owner_attributes
        owner_indexes = self.find_owner_columns(owner_names.intersection(attributes))
        attribute_indexes = dict(owner_indexes)
        for name in attributes:
            index = None if name in owner_names else columns.find_column(column_names, name)
            if index is not None:
                attribute_indexes[name] = index

        read_indexes = {
            *self.indexes.values(),
            *attribute_indexes.values(),
            *self._statement_indexes,
        }
        if self.table.id_attribute in column_names:
            read_indexes.add(column_names.index(self.table.id_attribute))

        table = self.table.merge_duplicate_rows(owner_indexes.values())
        for chunk in table.read_chunks(diagnostics):
            unread_names = table.find_unread_text(chunk, read_indexes)
            diagnostics.add_unread_text_warning(table.file, unread_names, _DESCRIPTION_HINT)
            ids = cells.read_ids(table, chunk, self.indexes["id"], "id", self.id_space, diagnostics)
            default_batch = make_vertices_from_ids(ids, attributes)
            statement_columns = [
                chunk.to_json_column(index, keep_strings=True) for index in self._statement_indexes
            ]
            overrides = {"statements": combine_statement_columns(statement_columns, len(ids))}
            for name, index in attribute_indexes.items():
                values = chunk.to_json_column(index, keep_strings=name in owner_indexes)
                overrides[format_attribute_column(name)] = values
            if "name" in self.indexes:
                overrides["name"] = cells.read_strings(table, chunk, self.indexes["name"])
            if "community_id" in column_names:
                stored_ids = chunk.to_json_column(column_names.index("community_id"))
                overrides["community_id"] = canonicalize_ids(stored_ids.storage.cast(TEXT))
            arrays = [
                overrides.get(field.name, default_batch[field_index])
                for field_index, field in enumerate(default_batch.schema)
            ]
            yield pa.record_batch(arrays, default_batch.schema)
