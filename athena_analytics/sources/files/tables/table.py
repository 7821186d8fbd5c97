"""The `Table` interface, and its implementations for Arrow and Parquet."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.types import Counts, Mask
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.reader import SMALL_BATCH_ROWS, resize_batches
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.unread_text import column_contains_prose

MAX_INSPECTED_COLUMNS = 100  # The columns that are searched for unused numbers and text.
_MAX_SEARCHED_ROWS = 2000
_JSON_NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class TableChunk:
    """Some rows of a table, as an array for each column."""

    columns: Sequence[pa.Array]
    row_numbers: Counts  # For messages, in the table's `row_unit`.
    may_span_lines: bool = False  # Whether a quoted cell of a text file may contain a newline.

    def filter_rows(self, mask: Mask) -> Self:
        """Return the rows for which `mask` is true."""
        columns = [column.filter(mask) for column in self.columns]
        return replace(self, columns=columns, row_numbers=self.row_numbers[mask])

    def to_json_column(self, column_index: int, *, keep_strings: bool = False) -> pa.Array:
        """Return the column `column_index` as JSON, with null for an empty cell.

        A string in the syntax of a JSON number becomes a number, except with `keep_strings`.
        """
        values = self.columns[column_index]
        encode_cell = partial(_encode_cell, keep_strings=keep_strings)
        if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
            strings = pa.array(map(encode_cell, values.to_pylist()), pa.string())
        else:
            encoded = values.dictionary_encode()
            distinct_strings = map(encode_cell, encoded.dictionary.to_pylist())
            strings = pa.array(distinct_strings, pa.string()).take(encoded.indices)
        return pa.json_().wrap_array(strings)

    def contains_prose(self, column_index: int) -> bool:
        """Return whether the first rows of the column `column_index` have prose."""
        return column_contains_prose(self.columns[column_index][:_MAX_SEARCHED_ROWS])


class Table(ABC):
    """A table in a file. It holds no open resource, and can be read repeatedly.

    Attributes:
        file: The file that contains the table.
        column_names: The name of each column, or "" where the file has none.
        row_unit: What `TableChunk.row_numbers` counts, such as "row" or "line".
        has_header: Whether the file names its columns.
        declared_roles: The column index of each role that the format itself declares. If there
            are any, all other columns are optional.
        id_spaces: The prefixes of source and target ids, if the format numbers them separately.
        directions: The directions that the format declares, as in `ReadDiagnostics`.
        id_attribute: The name of a further column that also holds the vertices' ids.
    """

    file: File
    column_names: tuple[str, ...]
    row_unit = "row"
    has_header = True
    declared_roles: Mapping[str, int] = {}
    id_spaces: tuple[str, str] | None = None
    directions: frozenset[bool] = frozenset()
    id_attribute: str | None = None

    @abstractmethod
    def read_chunks(self, diagnostics: ReadDiagnostics) -> Iterator[TableChunk]:
        """Yield the rows in chunks of bounded size, adding any warnings to `diagnostics`."""

    @abstractmethod
    def estimate_row_count(self) -> int:
        """Return the number of rows, or an estimate if counting is expensive."""

    def merge_duplicate_rows(self, owner_indexes: Collection[int]) -> Table:
        """Merge the rows with equal ids and `owner_indexes` columns, if the format allows that."""
        return self

    def find_unread_text(self, chunk: TableChunk, read_indexes: Collection[int]) -> list[str]:
        """Return the titles of the columns of `chunk` with prose, except for `read_indexes`."""
        return [
            self.get_column_title(index)
            for index in range(min(len(self.column_names), MAX_INSPECTED_COLUMNS))
            if index not in read_indexes and chunk.contains_prose(index)
        ]

    def get_column_title(self, column_index: int) -> str:
        """Return the name of `column_index` for the run record, or its number if it has none."""
        return format_excerpt(self.column_names[column_index]) or f"column {column_index + 1}"

    def format_location(self, chunk: TableChunk, row: int) -> str:
        """Format the file and the row number of the index `row` in `chunk`, for a message."""
        return f"{self.file}, {self.row_unit} {chunk.row_numbers[row]}"


class ArrowTable(Table):
    """A table whose `content` has already been parsed from `file`."""

    def __init__(self, file: File, content: pa.Table) -> None:
        self.file = file
        self.column_names = tuple(content.column_names)
        self._content = content

    def read_chunks(self, diagnostics: ReadDiagnostics) -> Iterator[TableChunk]:
        """Yield the rows in chunks, numbered from 1."""
        return _to_chunks(self._content.to_batches())

    def estimate_row_count(self) -> int:
        """Return the exact number of rows."""
        return len(self._content)


class ParquetTable(Table):
    """A table in the Parquet `file`."""

    def __init__(self, file: File) -> None:
        self.file = file
        with self._open_parquet() as parquet_file:
            self.column_names = tuple(parquet_file.schema_arrow.names)
            self._row_count = int(parquet_file.metadata.num_rows)

    def read_chunks(self, diagnostics: ReadDiagnostics) -> Iterator[TableChunk]:
        """Yield the rows in chunks, numbered from 1, verifying any page checksums."""
        with self._open_parquet() as parquet_file:
            yield from _to_chunks(parquet_file.iter_batches(SMALL_BATCH_ROWS, use_threads=False))

    def estimate_row_count(self) -> int:
        """Return the exact number of rows, from the file's metadata."""
        return self._row_count

    @contextmanager
    def _open_parquet(self) -> Iterator[ParquetFile]:
        """Open the file, converting Arrow's errors within the block to `InputError`."""
        with self.file.open_bytes() as stream:
            try:
                yield ParquetFile(stream, page_checksum_verification=True)
            except MemoryError:  # Arrow's is also an ArrowException, but the file is not corrupt.
                raise
            except pa.ArrowException, OSError:
                raise InputError(
                    f"{self.file} is truncated, corrupt or not Parquet; write it again.",
                    code=ErrorCode.MALFORMED_FILE,
                ) from None


def to_json(value: object) -> str | None:
    """Return `value` as JSON, or None if it is None or a non-finite float."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return json.dumps(value, ensure_ascii=False, default=str)


def _encode_cell(value: object, *, keep_strings: bool) -> str | None:
    """Return the cell `value` as JSON, as `TableChunk.to_json_column` specifies."""
    if isinstance(value, str):
        if not value:
            return None
        if not keep_strings and _JSON_NUMBER_PATTERN.fullmatch(value):
            return value
    return to_json(value)


def _to_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[TableChunk]:
    """Yield `batches` as chunks of bounded size, with rows numbered from 1."""
    first_number = 1
    for batch in resize_batches(batches):
        yield TableChunk(batch.columns, np.arange(first_number, first_number + len(batch)))
        first_number += len(batch)
