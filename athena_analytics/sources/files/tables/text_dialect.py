"""Detection of a delimited text file's delimiter, header and first data row.

Explicit settings override detection. A line that may be an edge is never dropped silently: it
causes an error or a warning.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, dropwhile, islice

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.tables.columns import normalize_name
from athena_analytics.sources.files.tables.text_lines import (
    MAX_COLUMNS,
    WHITESPACE_DELIMITER,
    is_blank,
    is_comment,
    read_line,
    split_row,
)
from athena_analytics.sources.files.tables.unsupported_layouts import (
    NUMBER_PATTERN,
    reject_unsupported_layouts,
)

# Returns the indexes of the id columns if its argument is a header, and otherwise none.
type IdColumnFinder = Callable[[Sequence[str]], Sequence[int]]
type _RowsByLine = dict[int, list[str]]  # The cells of each row, by line number.

HEADER_HINT = Hint("declare the first row a header with {}", "header", True)
HEADER_HINTS = (HEADER_HINT, Hint("a data row with {}", "header", False))

_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE_DELIMITER)  # In order of preference.
_MAX_SAMPLE_LINES = 1000
_MAX_SAMPLE_CHARACTERS = 1 << 22
_MAX_COMMENT_CHARACTERS = _MAX_SAMPLE_CHARACTERS // _MAX_SAMPLE_LINES
_MAX_HEADER_SEARCH_LINES = 30
# The parts of a very long line that are inspected.
_LONG_LINE_PREFIX_CHARACTERS = _MAX_SAMPLE_CHARACTERS // 16
_LONG_LINE_SUFFIX_CHARACTERS = 1000
_HORIZONTAL_RULE_PATTERN = re.compile(r"(?=.*(--|==))[-=+|:;,\s]*+")
# Two ids and a weight, separated by spaces, in which any comma is a decimal mark.
_SPACE_SEPARATED_EDGE_PATTERN = re.compile(r"[^\s,]++ [^\s,]++ \d++(,\d++)?\s*+")


@dataclass(frozen=True)
class TextDialect:
    """The parameters with which a delimited text file is read."""

    delimiter: str
    column_names: tuple[str, ...]  # Empty strings if there is no header.
    skipped_lines: int  # The number of lines before the first data row.
    has_header: bool


@dataclass
class _LineSample:
    """The first data lines of `file` and the comments among them, each by line number."""

    file: File
    lines: dict[int, str] = field(default_factory=dict)
    comments: dict[int, str] = field(default_factory=dict)
    _rows_by_delimiter: dict[str, _RowsByLine] = field(default_factory=dict)

    def get_rows(self, delimiter: str) -> _RowsByLine:
        """Return the cells of each of `lines` when split at `delimiter`."""
        if delimiter not in self._rows_by_delimiter:
            self._rows_by_delimiter[delimiter] = {
                line_number: _split_leniently(line, delimiter)
                for line_number, line in self.lines.items()
            }
        return self._rows_by_delimiter[delimiter]


def detect_dialect(
    file: File, selection: Selection, find_id_columns: IdColumnFinder, diagnostics: ReadDiagnostics
) -> TextDialect:
    """Return the dialect of `file`.

    A header that `find_id_columns` recognises determines it. Otherwise it follows from `selection`
    and from the shape of the first rows.

    Raises:
        InputError: The first row is ambiguous, or the file is not a supported table.
    """
    sample = _read_sample(file)
    if selection.header is not False:
        dialect = _find_known_header(sample, selection, find_id_columns, diagnostics)
        if dialect is not None:
            return dialect
    return _infer_dialect_from_shape(sample, selection, find_id_columns, diagnostics)


def _read_sample(file: File) -> _LineSample:
    """Read lines of `file` up to `_MAX_SAMPLE_LINES` or `_MAX_SAMPLE_CHARACTERS` of data."""
    sample = _LineSample(file)
    character_count = 0
    with file.open_text() as stream:
        for line_number in count(1):
            line = read_line(file, stream)
            if "\0" in line[:2]:
                # This is UTF-16 decoded as UTF-8. `File.open_text` converts the error.
                raise UnicodeError
            if is_comment(line):
                sample.comments[line_number] = line[:_MAX_COMMENT_CHARACTERS]
                sample.comments.pop(line_number - _MAX_SAMPLE_LINES, None)
            elif not is_blank(line):
                sample.lines[line_number] = line
                character_count += len(line)
            is_full = (
                len(sample.lines) == _MAX_SAMPLE_LINES or character_count > _MAX_SAMPLE_CHARACTERS
            )
            if not line or is_full:
                break
    return sample


def _find_known_header(
    sample: _LineSample,
    selection: Selection,
    find_id_columns: IdColumnFinder,
    diagnostics: ReadDiagnostics,
) -> TextDialect | None:
    """Return the dialect of the first header in `sample` that `find_id_columns` recognises."""
    delimiters = (selection.delimiter,) if selection.delimiter else _DELIMITERS
    for line_number, line in islice(sample.lines.items(), _MAX_HEADER_SEARCH_LINES):
        for delimiter in delimiters:
            id_indexes = find_id_columns(_split_leniently(line, delimiter))
            if not (id_indexes and _is_header(sample, line_number, delimiter)):
                continue
            rows = sample.get_rows(delimiter)
            if not selection.header and not selection.columns:
                _validate_header(sample.file, rows, line_number, id_indexes, diagnostics)
            _validate_titles(sample.file, rows, line_number, id_indexes, diagnostics)
            return _make_header_dialect(sample, line_number, delimiter)
    return None


def _infer_dialect_from_shape(
    sample: _LineSample,
    selection: Selection,
    find_id_columns: IdColumnFinder,
    diagnostics: ReadDiagnostics,
) -> TextDialect:
    """Return the dialect of a `sample` whose data lines include no recognised header."""
    file = sample.file
    delimiter = selection.delimiter
    if not delimiter:
        delimiter = _detect_delimiter(list((sample.lines or sample.comments).values()))
    rows = sample.get_rows(delimiter)
    multi_cell_rows = [row for row in rows.values() if len(row) > 1]
    column_count = _find_most_common_width(multi_cell_rows or rows.values())
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{file} exceeds the limit of {MAX_COLUMNS:,} columns; write one row on each line.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )

    # Leading lines of one cell are titles. A declared header must have the full width.
    min_width = column_count if selection.header else min(column_count, 2)
    body = dict(dropwhile(lambda entry: len(entry[1]) < min_width, rows.items()))
    first_line_number = min(body, default=0)
    if selection.header is not False:
        names = _find_commented_header(sample, first_line_number, column_count, find_id_columns)
        if names is not None:
            return TextDialect(delimiter, tuple(names), first_line_number - 1, has_header=True)
    if not selection.columns:
        reject_unsupported_layouts(file, [row for row in body.values() if row])
    title_line_numbers = [line_number for line_number in rows if line_number < first_line_number]
    for line_number in title_line_numbers:
        _warn_about_title(file, line_number, rows[line_number], diagnostics)

    if selection.header and body:
        return _make_header_dialect(sample, first_line_number, delimiter)
    if selection.header is None and len(body) > 1 and _is_possible_header(*body.values()):
        first_line = format_excerpt(sample.lines[first_line_number].strip())
        raise InputError(
            f"{file}, line {first_line_number} ({first_line}) may be a title, a header or an edge.",
            *HEADER_HINTS,
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    skipped_lines = max(title_line_numbers, default=0)
    return TextDialect(delimiter, ("",) * column_count, skipped_lines, has_header=False)


def _find_commented_header(
    sample: _LineSample, first_line_number: int, column_count: int, find_id_columns: IdColumnFinder
) -> list[str] | None:
    """Return the names in the last comment before `first_line_number` that is a known header."""
    line_numbers = [number for number in sample.comments if number < first_line_number]
    for line_number in sorted(line_numbers, reverse=True)[:_MAX_HEADER_SEARCH_LINES]:
        text = sample.comments[line_number].lstrip("#% \t")
        for delimiter in _DELIMITERS:
            names = _split_leniently(text, delimiter)
            if len(names) == column_count and find_id_columns(names):
                return names
    return None


def _split_leniently(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line` for detection, without trailing empty cells.

    Syntax errors are ignored here, and reported when the rows are read.
    """
    # The middle of a very long line is slow to split, and hardly affects its shape.
    if len(line) >= _MAX_SAMPLE_CHARACTERS:
        line = line[:_LONG_LINE_PREFIX_CHARACTERS] + line[-_LONG_LINE_SUFFIX_CHARACTERS:]
    try:
        cells = split_row(line, delimiter)
    except csv.Error:
        cells = split_row(line.replace('"', ""), delimiter)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_most_common_width(rows: Iterable[list[str]]) -> int:
    """Return the most frequent length of `rows`, preferring the larger in a tie, or 0."""
    frequencies = Counter(map(len, rows))
    return max(frequencies, key=lambda width: (frequencies[width], width), default=0)


def _detect_delimiter(lines: list[str]) -> str:
    """Return the first of `_DELIMITERS` that splits at least half of `lines`.

    Whitespace is tried last, because ids may contain spaces.
    """
    if all(_SPACE_SEPARATED_EDGE_PATTERN.fullmatch(line) for line in lines):
        return WHITESPACE_DELIMITER
    for delimiter in _DELIMITERS:
        split_count = sum(len(_split_leniently(line, delimiter)) > 1 for line in lines)
        if 2 * split_count >= len(lines):
            return delimiter
    return WHITESPACE_DELIMITER


def _make_header_dialect(sample: _LineSample, header_number: int, delimiter: str) -> TextDialect:
    """Return the dialect with the header in line `header_number`, skipping a rule below it."""
    names = tuple(sample.get_rows(delimiter)[header_number])
    has_rule = _HORIZONTAL_RULE_PATTERN.fullmatch(sample.lines.get(header_number + 1, ""))
    skipped_lines = header_number + 1 if has_rule else header_number
    return TextDialect(delimiter, names, skipped_lines, has_header=True)


def _is_header(sample: _LineSample, line_number: int, delimiter: str) -> bool:
    """Return whether the rows after `line_number` have the shape that it has as a header.

    This excludes a title such as "Links from source to target".
    """
    rows = sample.get_rows(delimiter)
    header = rows[line_number]
    body_rows = [row for number, row in rows.items() if number > line_number]
    body_lines = [line for number, line in sample.lines.items() if number > line_number]
    if not body_rows:
        return len(header) > 1 or not re.search("[;,|]", header[0])
    if len(header) == 1:
        return _detect_delimiter(body_lines) == WHITESPACE_DELIMITER
    if delimiter == WHITESPACE_DELIMITER:
        is_split = any(len(row) > 1 for row in body_rows)
        return is_split and len(header) - 1 <= _find_most_common_width(body_rows) <= len(header)
    if not any(delimiter in line for line in body_lines):
        return False
    next_row = body_rows[0]
    is_next_row_header = [normalize_name(cell) for cell in next_row[:2]] == ["source", "target"]
    return next_row == header or not is_next_row_header


def _validate_header(
    file: File,
    rows: _RowsByLine,
    header_number: int,
    id_indexes: Sequence[int],
    diagnostics: ReadDiagnostics,
) -> None:
    """Reject a header that may be an edge, and warn about one whose names are ordinary words."""
    header = rows[header_number]
    source_name = header[id_indexes[0]]
    normalized_name = normalize_name(source_name)
    is_unambiguous = normalized_name.startswith("source") or source_name.startswith((":", "_"))
    if len(id_indexes) < 2 or is_unambiguous:
        return
    has_number = any(NUMBER_PATTERN.fullmatch(cell) for cell in header[2:])
    is_repeated = header in list(rows.values())[1:]
    body_ids = _collect_body_ids(rows, header_number, id_indexes)
    has_name_used_as_id = any(header[index] in body_ids for index in id_indexes)
    if has_number or (has_name_used_as_id and not is_repeated):
        raise InputError(
            f"{file}, line {header_number} may be a header or an edge.",
            *HEADER_HINTS,
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    if not normalized_name.startswith(("from", "src")):
        quotation = f" ({format_excerpt(' '.join(header))})"
        cause = f"{file}, line {header_number}{quotation} was read as the header"
        diagnostics.add_warning(cause, *HEADER_HINTS, quotation=quotation)


def _validate_titles(
    file: File,
    rows: _RowsByLine,
    header_number: int,
    id_indexes: Sequence[int],
    diagnostics: ReadDiagnostics,
) -> None:
    """Reject an edge before line `header_number`, and warn about any other row that is as wide."""
    for line_number, row in rows.items():
        if line_number >= header_number or len(row) <= max(1, *id_indexes):
            continue
        row_ids = {row[index] for index in id_indexes} - {""}
        shares_id = row_ids & _collect_body_ids(rows, header_number, id_indexes)
        if shares_id and len(row) <= len(rows[header_number]):
            raise InputError(
                f"{file}, line {line_number} appears to be an edge, but precedes the header in"
                f" line {header_number}.",
                Hint("move it down, or read every line as an edge with {}", "header", False),
                code=ErrorCode.AMBIGUOUS_INPUT,
            )
        _warn_about_title(file, line_number, row, diagnostics)


def _collect_body_ids(rows: _RowsByLine, header_number: int, id_indexes: Sequence[int]) -> set[str]:
    """Return the cells at `id_indexes` of the `rows` after line `header_number`."""
    return {
        row[index]
        for line_number, row in rows.items()
        if line_number > header_number
        for index in id_indexes
        if index < len(row)
    }


def _is_possible_header(first_row: list[str], *other_rows: list[str]) -> bool:
    """Return whether `first_row` has no number or id, and `other_rows` have a numeric column."""
    if any(map(NUMBER_PATTERN.fullmatch, first_row)):
        return False
    first_ids = set(first_row[:2])
    if any(first_ids.intersection(row[:2]) for row in other_rows):
        return False
    for index in range(len(first_row)):
        cells = [row[index] for row in other_rows if index < len(row)]
        if cells and all(map(NUMBER_PATTERN.fullmatch, cells)):
            return True
    return False


def _warn_about_title(
    file: File, line_number: int, cells: list[str], diagnostics: ReadDiagnostics
) -> None:
    quotation = f" ({format_excerpt(' '.join(cells))})"
    diagnostics.add_skip_warning(
        f"{file}, line {line_number}{quotation} was skipped as a title",
        Hint("if it is a row, check {}", "delimiter"),
        key=f"title {file}",
        quotation=quotation,
    )
