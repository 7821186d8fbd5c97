"""Opening of one file as an edge table or a vertex table."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.tables import columns
from athena_analytics.sources.files.tables.cells import COLUMNS_HINT
from athena_analytics.sources.files.tables.edge_columns import ENDPOINT_ROLES, reject_vertex_table
from athena_analytics.sources.files.tables.table import ParquetTable, Table, TableChunk
from athena_analytics.sources.files.tables.text_dialect import (
    HEADER_HINT,
    HEADER_HINTS,
    detect_dialect,
)
from athena_analytics.sources.files.tables.text_table import TextTable

PARQUET_MAGIC = "PAR1\x15"  # The format's magic number, and the first byte of a page header.

_PREFIX_BYTES = 1 << 16
_MAX_HEADER_CHARACTERS = 1000
_APOC_COLUMN_NAMES = {"_id", "_labels", "_start", "_end"}
_DEFAULT_ROLES = ("source", "target", "weight")  # Of the columns of a table without a header.
_KONECT_ROLES = (*_DEFAULT_ROLES, "time")
_KONECT_PREAMBLE_PATTERN = re.compile(r"%\s*(?P<type>sym|asym|bip)\b.*\n(%([ \t%].*)?\n)*")


def open_edge_table(file: File, selection: Selection, diagnostics: ReadDiagnostics) -> Table:
    """Open `file`, which is Parquet or delimited text, as an edge table."""
    if _is_parquet(file):
        return ParquetTable(file)
    prefix = read_text_prefix(file)
    if selection.header is not False and not selection.columns:
        first_line = prefix.lstrip()[:_MAX_HEADER_CHARACTERS].partition("\n")[0]
        first_cells = re.split(r"[\t;,|]", first_line.replace('"', ""))
        reject_vertex_table(file, first_cells, include_probable=not selection.header)

    find_id_columns = partial(_find_endpoint_indexes, selection)
    dialect = detect_dialect(file, selection, find_id_columns, diagnostics)
    diagnostics.input_summary.setdefault("delimiter", dialect.delimiter)
    diagnostics.input_summary.setdefault("header", dialect.has_header)
    diagnostics.input_summary.setdefault("encoding", file.encoding or "utf-8")
    column_count = len(dialect.column_names)
    if column_count == 1:
        raise InputError(
            f"{file}, line {dialect.skipped_lines + 1} has 1 column, but an edge needs at least 2.",
            Hint("specify the delimiter with {}", "delimiter"),
            code=ErrorCode.MALFORMED_FILE,
        )

    konect_preamble = _KONECT_PREAMBLE_PATTERN.match(prefix)
    if not dialect.has_header:
        if column_count:
            _reject_named_columns(file, selection)
        padded_count = max(column_count, len(_DEFAULT_ROLES), len(selection.columns))
        dialect = replace(dialect, column_names=("",) * padded_count)
        if konect_preamble:  # Skip it, so that it is not reported as comments.
            dialect = replace(dialect, skipped_lines=konect_preamble[0].count("\n"))
    table = TextTable(file, dialect)
    if konect_preamble:
        _apply_konect_type(table, konect_preamble["type"])
    elif not dialect.has_header and column_count:
        _warn_about_missing_header(table, column_count, selection, diagnostics)
    return table


def open_vertex_table(file: File, selection: Selection, diagnostics: ReadDiagnostics) -> Table:
    """Open `file`, which is Parquet or delimited text, as a vertex table."""
    if _is_parquet(file):
        return ParquetTable(file)
    find_id_columns = partial(_find_vertex_id_indexes, selection)
    dialect = detect_dialect(file, selection, find_id_columns, diagnostics)
    if not dialect.has_header and dialect.column_names and selection.header is None:
        cause = f"{file} has no known header, so its first two columns were read as id and name"
        diagnostics.add_warning(cause, *HEADER_HINTS)
    return TextTable(file, replace(dialect, column_names=dialect.column_names or ("",)))


def split_apoc_export(table: Table) -> tuple[Table, Table] | None:
    """Return the edge and vertex tables of `table`, or None if it is not an APOC CSV export."""
    lowercase_names = {name.lower() for name in table.column_names}
    if isinstance(table, TextTable) and lowercase_names >= _APOC_COLUMN_NAMES:
        return _ApocTable(table, is_edge_table=True), _ApocTable(table, is_edge_table=False)
    return None


def read_text_prefix(file: File) -> str:
    """Return the start of `file` for format detection, replacing any undecodable bytes."""
    with file.open_bytes() as stream:
        text = stream.read(_PREFIX_BYTES).decode(file.encoding or "utf-8", "replace")
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


class _ApocTable(Table):
    """The edges or the vertices of the APOC `export`, which has rows and columns for both."""

    row_unit = "line"

    def __init__(self, export: TextTable, *, is_edge_table: bool) -> None:
        self.file = export.file
        self._export = export
        self._is_edge_table = is_edge_table
        names = [name.lower() if name.startswith("_") else name for name in export.column_names]
        self._id_index = names.index("_id")
        # A property of both vertices and edges has two columns. That of the edges follows `_start`.
        first_edge_index = names.index("_start")
        name_counts = Counter(names)
        self.column_names = tuple(
            name if name_counts[name] == 1 or (index >= first_edge_index) == is_edge_table else ""
            for index, name in enumerate(names)
        )

    def read_chunks(self, diagnostics: ReadDiagnostics) -> Iterator[TableChunk]:
        for chunk in self._export.read_chunks(diagnostics):
            is_vertex = np.asarray(pc.not_equal(chunk.columns[self._id_index], ""))
            yield chunk.filter_rows(~is_vertex if self._is_edge_table else is_vertex)

    def estimate_row_count(self) -> int:
        return self._export.estimate_row_count()


def _is_parquet(file: File) -> bool:
    """Return whether `file` has Parquet's first bytes or its extension."""
    with file.open_bytes() as stream:
        has_magic = stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC.encode()
    return has_magic or ".parquet" in file.path.suffixes[-2:]


def _reject_named_columns(file: File, selection: Selection) -> None:
    """Raise `InputError` if `selection.columns` names columns, although `file` has no header."""
    if columns.get_named_columns(selection, *_DEFAULT_ROLES, "relation"):
        raise InputError(
            f"{file} has no header with the columns {', '.join(selection.columns)}.",
            Hint("check {}, or specify the columns by position", "columns"),
            HEADER_HINT,
            code=ErrorCode.MISSING_ATTRIBUTE,
        )


def _apply_konect_type(table: TextTable, network_type: str) -> None:
    """Set the direction, id spaces and roles that KONECT's `network_type` implies for `table`."""
    table.directions = frozenset([network_type == "asym"])
    if network_type == "bip":
        table.id_spaces = ("left", "right")
    if not table.has_header:
        roles = _KONECT_ROLES[: len(table.column_names)]
        table.declared_roles = {role: index for index, role in enumerate(roles)}


def _find_endpoint_indexes(selection: Selection, cells: Sequence[str]) -> Sequence[int]:
    """Return the indexes of the endpoint names in `cells`, from `selection` or the known ones."""
    requested_names = columns.get_named_columns(selection, *ENDPOINT_ROLES).values()
    if not requested_names:
        return next(iter(columns.find_endpoint_columns(cells)), ())
    indexes = []
    for name in requested_names:
        index = columns.find_column(cells, name)
        if index is None:
            return []
        indexes.append(index)
    return indexes


def _find_vertex_id_indexes(selection: Selection, cells: Sequence[str]) -> Sequence[int]:
    """Return the index in `cells` of the id column or else the name column, if there is one."""
    named_columns = columns.get_named_columns(selection, "id", "name")
    if "id" in named_columns:
        index = columns.find_column(cells, named_columns["id"])
    else:
        index = columns.find_id_column(cells)
        if index is None:
            index = columns.find_column(cells, named_columns.get("name", "name"))
    return [] if index is None else [index]


def _warn_about_missing_header(
    table: TextTable, column_count: int, selection: Selection, diagnostics: ReadDiagnostics
) -> None:
    """Warn about how the first row of `table` is read, unless `selection` fully specifies that."""
    hints = []
    is_explicit_pair = column_count == len(ENDPOINT_ROLES) and selection.header is False
    if not (selection.columns or is_explicit_pair):
        hints.append(COLUMNS_HINT)
    if selection.header is None:
        hints.extend(HEADER_HINTS)
    if not hints:
        return
    first_chunk = next(
        (chunk for chunk in table.read_chunks(ReadDiagnostics()) if len(chunk.row_numbers)), None
    )
    if first_chunk is None:
        return
    roles = columns.get_positional_columns(selection) or _DEFAULT_ROLES
    role_values = [
        f"{role} {format_excerpt(values[0])!r}"
        for role, values in zip(roles, first_chunk.columns[:column_count], strict=False)
        if role
    ]
    quotation = f" ({', '.join(role_values)})"
    line_number = first_chunk.row_numbers[0]
    cause = f"{table.file} has no header, so line {line_number} was read as an edge{quotation}"
    if column_count > len(roles):
        cause += ", and its remaining columns were ignored"
    diagnostics.add_warning(cause, *hints, quotation=quotation)
