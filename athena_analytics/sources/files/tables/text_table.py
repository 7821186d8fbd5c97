"""The `Table` for a delimited text file."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial, reduce
from itertools import chain, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import MAX_RECORD_SIZE_TEXT, File
from athena_analytics.sources.files.tables.table import Table, TableChunk
from athena_analytics.sources.files.tables.text_dialect import TextDialect
from athena_analytics.sources.files.tables.text_lines import (
    BYTE_ORDER_MARK,
    WHITESPACE_DELIMITER,
    is_blank,
    is_comment,
    read_line,
    split_row,
)

_CHUNK_CHARACTERS = 1 << 21
_ARROW_BLOCK_BYTES = 1 << 30  # Larger than any chunk, so that Arrow does not split it.


class TextTable(Table):
    """A table of trimmed strings. A short row is padded, and a row that is too long is an error."""

    row_unit = "line"

    def __init__(self, file: File, dialect: TextDialect) -> None:
        self.file = file
        self.dialect = dialect
        self.column_names = dialect.column_names
        self.has_header = dialect.has_header

    def estimate_row_count(self) -> int:
        """Estimate the number of lines from samples of the file."""
        line_count = sum(
            max(content.count(b"\n"), content.count(b"\r")) * scale
            for content, scale in self.file.iter_samples()
        )
        return round(line_count)

    def read_chunks(self, diagnostics: ReadDiagnostics) -> Iterator[TableChunk]:
        """Yield the rows in chunks, and then warn in `diagnostics` about any comment lines."""
        comment_count = 0
        first_comment_number = 0
        with self.file.open_text() as stream:
            for _ in range(self.dialect.skipped_lines):
                stream.readline()
            line_number = self.dialect.skipped_lines + 1
            while text := stream.read(_CHUNK_CHARACTERS):
                partial_line = text[text.rfind("\n") + 1 :]
                text += read_line(self.file, stream, partial_line)
                if BYTE_ORDER_MARK in text:
                    text = re.sub(f"(?m)^{BYTE_ORDER_MARK}", "", text)
                if columns := self._parse_with_arrow(text):
                    row_count = len(columns[0])
                    chunk = TableChunk(columns, np.arange(line_number, line_number + row_count))
                    line_number += row_count
                else:
                    remaining_lines = iter(partial(read_line, self.file, stream), "")
                    chunk, comment_numbers, line_number = self._parse_line_by_line(
                        text, remaining_lines, line_number
                    )
                    comment_count += len(comment_numbers)
                    first_comment_number = first_comment_number or min(comment_numbers, default=0)
                self._reject_repeated_header(chunk)
                yield chunk
        if comment_count:
            count_text = "1 line" if comment_count == 1 else f"{comment_count:,} lines"
            diagnostics.add_skip_warning(
                f"{self.file} has {count_text} skipped as comments, starting at line"
                f" {first_comment_number}; quote an id that starts with # or %."
            )

    def _parse_with_arrow(self, text: str) -> list[pa.Array] | None:
        """Return the columns of `text`, or None unless each line is exactly one full row."""
        delimiter = self.dialect.delimiter
        first_line_end = text.find("\n") + 1 or len(text)
        width = text.count(delimiter, 0, first_line_end) + 1
        if not 2 <= width <= len(self.column_names) or _has_irregular_syntax(text, delimiter):
            return None
        names = [str(index) for index in range(width)]
        read_options = pyarrow.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=_ARROW_BLOCK_BYTES
        )
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text.encode()),
                read_options,
                pyarrow.csv.ParseOptions(delimiter=delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
            )
        except pa.ArrowInvalid:
            return None
        columns = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
        first_characters = pc.utf8_slice_codeunits(columns[0], 0, 1)
        may_be_blank_or_comment = pc.is_in(first_characters, pa.array(["", "#", "%"], TEXT))
        line_count = text.count("\n") + (not text.endswith("\n"))
        if may_be_blank_or_comment.true_count or len(table) != line_count:
            return None
        empty_column = pa.repeat(pa.scalar("", TEXT), len(table))
        return columns + [empty_column] * (len(self.column_names) - width)

    def _parse_line_by_line(
        self, text: str, remaining_lines: Iterator[str], first_line_number: int
    ) -> tuple[TableChunk, list[int], int]:
        """Parse `text` in Python. A quoted cell may continue in `remaining_lines`.

        Returns:
            The rows, the line numbers of the comments, and the number of the next line.
        """
        width = len(self.column_names)
        delimiter = self.dialect.delimiter
        lines = io.StringIO(text)
        line_numbers = count(first_line_number)
        # Consuming a continuation line also advances `lines` and `line_numbers` for the loop.
        continuation_lines = (
            line for line, _ in zip(chain(lines, remaining_lines), line_numbers, strict=False)
        )
        rows = []
        row_numbers = []
        comment_numbers = []
        for line, line_number in zip(lines, line_numbers, strict=False):
            if is_comment(line):
                comment_numbers.append(line_number)
                continue
            try:
                cells = split_row(line, delimiter, continuation_lines)
            except csv.Error:
                raise InputError(
                    f"{self.file}, line {line_number} has a quoted value that is not closed at the"
                    f" end of its cell or within {MAX_RECORD_SIZE_TEXT}; double each quote inside"
                    " a value.",
                    code=ErrorCode.MALFORMED_FILE,
                ) from None
            if not any(cells[1:]) and is_blank("".join(cells)):
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.file}, line {line_number} has {len(cells)} columns, but the table has"
                    f" {width}.",
                    Hint("quote a value that contains the delimiter, or set {}", "delimiter"),
                    code=ErrorCode.MALFORMED_FILE,
                )
            rows.append(cells[:width] + [""] * (width - len(cells)))
            row_numbers.append(line_number)
        columns = [pa.array([row[index] for row in rows], TEXT) for index in range(width)]
        chunk = TableChunk(columns, np.array(row_numbers, np.int64), may_span_lines='"' in text)
        return chunk, comment_numbers, next(line_numbers)

    def _reject_repeated_header(self, chunk: TableChunk) -> None:
        if not self.has_header or not pc.equal(chunk.columns[0], self.column_names[0]).true_count:
            return
        is_header = reduce(pc.and_, map(pc.equal, chunk.columns, self.column_names, strict=True))
        if is_header.true_count:
            location = self.format_location(chunk, pc.index(is_header, True).as_py())
            raise InputError(
                f"{location} repeats the header; remove that line.", code=ErrorCode.MALFORMED_FILE
            )


def _has_irregular_syntax(text: str, delimiter: str) -> bool:
    """Return whether `text` has spacing, comments or quotes that Arrow would parse differently."""
    if delimiter == WHITESPACE_DELIMITER and ("  " in text or "\t" in text or " # " in text):
        return True
    if '"' not in text:
        return False
    return text.count('"') % 2 == 1 or f'{delimiter} "' in text or '" ' in text
