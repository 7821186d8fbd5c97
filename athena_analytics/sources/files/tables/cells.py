"""Conversion of a table's cells to ids, strings and numbers."""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import format_excerpt
from athena_analytics.sources.files.tables.table import Table, TableChunk

COLUMNS_HINT = Hint("specify each column's role with {}", "columns")

_LIST_TYPES = (pa.ListType, pa.LargeListType)
_FLOAT_INTEGER_LIMIT = 2.0**53  # A float64 represents every integer below this exactly.
_NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# This does not match 1,234, whose comma could equally be a thousands separator.
_DECIMAL_COMMA_PATTERN = (
    r"^([-+]?(?:0|\d{4,})),(\d+)$|^([-+]?\d+),(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+)$"
)
# A number with one of the thousands separators `{0}`, and optionally a decimal mark in `{1}`.
_GROUPED_NUMBER_TEMPLATE = r"^[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+([{1}]\d+)?$"
# Within such a number, proof that its separator is not a decimal mark.
_UNAMBIGUOUS_GROUPING_PATTERN = r"[^-+\d.,]|[.,]\d+[.,]"
# Pairs of thousands separators and the decimal marks that are used with them.
_SEPARATOR_CONVENTIONS = ((",", "."), (".", ","), (" '\u2019\xa0\u202f", ".,"))


def read_strings(table: Table, chunk: TableChunk, column_index: int) -> pa.Array:
    """Return the column `column_index` of `chunk` as strings, with null for an empty cell."""
    values = chunk.columns[column_index]
    if isinstance(values.type, _LIST_TYPES) and is_castable_to_string(values):
        values = pc.binary_join(values.cast(pa.list_(TEXT)), pa.scalar(", ", TEXT))
    strings = _cast_to_strings(table, values, column_index)
    is_empty = pc.equal(strings, "")
    return pc.if_else(is_empty, None, strings) if is_empty.true_count else strings


def read_ids(
    table: Table,
    chunk: TableChunk,
    column_index: int,
    role: str,
    id_space: str,
    diagnostics: ReadDiagnostics,
    *,
    is_strict: bool = True,
) -> pa.Array:
    """Return the column `column_index` of `chunk` as string ids.

    Args:
        table: The table that `chunk` is from.
        chunk: The rows to read.
        column_index: The index of the id column.
        role: "id", "source" or "target", for messages.
        id_space: If not empty, it is prepended to each id with a slash.
        diagnostics: Receives a warning about an id that spans lines.
        is_strict: Whether an empty or invalid id raises `InputError`. Otherwise it is null.
    """

    def reject_ids(ids: pa.Array, is_invalid: pa.Array, violation: str) -> pa.Array:
        if not is_invalid.true_count:
            return ids
        if is_strict:
            row = pc.index(is_invalid, True).as_py()
            raise _make_invalid_id_error(table, chunk, row, violation)
        return pc.if_else(is_invalid, None, ids)

    ids = chunk.columns[column_index]
    if pa.types.is_floating(ids.type):
        # A data frame converts integers to floats, and a missing value to NaN.
        is_in_range = pc.less(pc.abs(ids), _FLOAT_INTEGER_LIMIT)
        is_integer = pc.and_(pc.equal(pc.floor(ids), ids), is_in_range)
        ids = reject_ids(ids, pc.invert(is_integer), "has an id that is not a string or an integer")
        ids = ids.cast(pa.int64())
    ids = _cast_to_strings(table, ids, column_index)
    ids = reject_ids(ids, pc.equal(ids, "").fill_null(True), f"has no {role}")
    if chunk.may_span_lines:
        _warn_about_multiline_ids(table, chunk, ids, diagnostics)
    if not id_space:
        return ids
    return pc.binary_join_element_wise(pa.scalar(id_space, TEXT), ids, pa.scalar("/", TEXT))


class _ParsedNumbers(NamedTuple):
    numbers: pa.Array
    valid_strings: pa.Array  # The text of each valid number, and null elsewhere.
    decimal_marks: str  # The marks that may occur in `valid_strings`.


class NumberColumnParser:
    """Parses the numbers of one column chunk by chunk, and checks that they share a decimal mark.

    Args:
        table: The table that has the column.
        column_index: The index of the column.
        is_strict: Whether a column with both decimal marks raises `InputError`.
        mark_invalid: With `is_strict`, whether the numbers with a decimal comma in such a column
            become NaN instead.
    """

    def __init__(
        self, table: Table, column_index: int, *, is_strict: bool, mark_invalid: bool = False
    ) -> None:
        self._table = table
        self._column_index = column_index
        self._is_strict = is_strict
        self._mark_invalid = mark_invalid
        # For each decimal mark, the first value that has it and that value's location.
        self._first_occurrences: dict[str, str] = {}

    def parse_chunk(self, chunk: TableChunk) -> pa.Array:
        """Return the column of `chunk` as floats: null if empty, and NaN if not a number."""
        values = chunk.columns[self._column_index]
        if _has_numeric_type(values):
            return values.cast(pa.float64(), safe=False)
        parsed = self._parse_strings(chunk)
        if self._is_strict and self._mark_invalid:
            has_comma = pc.match_substring(parsed.valid_strings, ",").fill_null(False)
            if has_comma.true_count and self._has_decimal_point:
                return pc.if_else(has_comma, math.nan, parsed.numbers)
            return parsed.numbers
        self._record_decimal_marks(chunk, parsed)
        if self._is_strict and len(self._first_occurrences) > 1:
            raise InputError(
                f"{self._table.file} has two decimal marks in one column"
                f" ({' and '.join(self._first_occurrences.values())}); write every number with a"
                " decimal point and no thousands separator.",
                code=ErrorCode.AMBIGUOUS_INPUT,
            )
        return parsed.numbers

    def _record_decimal_marks(self, chunk: TableChunk, parsed: _ParsedNumbers) -> None:
        for mark in parsed.decimal_marks:
            if mark in self._first_occurrences:
                continue
            has_mark = pc.match_substring(parsed.valid_strings, mark)
            if has_mark.true_count:
                row = pc.index(has_mark, True).as_py()
                value = format_excerpt(parsed.valid_strings[row])
                location = f"{self._table.row_unit} {chunk.row_numbers[row]}"
                self._first_occurrences[mark] = f"{value} in {location}"

    def _parse_strings(self, chunk: TableChunk) -> _ParsedNumbers:
        """Parse the column of `chunk` with Arrow's cast, or else allowing localised formats."""
        strings = read_strings(self._table, chunk, self._column_index)
        with suppress(pa.ArrowInvalid):
            return _ParsedNumbers(strings.cast(pa.float64()), strings, ".")
        strings = _remove_thousands_separators(pc.utf8_trim_whitespace(strings))
        normalized = pc.replace_substring_regex(strings, _DECIMAL_COMMA_PATTERN, r"\1\3.\2\4")
        is_valid = pc.match_substring_regex(normalized, _NUMBER_PATTERN)
        numbers = pc.utf8_ltrim(pc.if_else(is_valid, normalized, "nan"), "+").cast(pa.float64())
        return _ParsedNumbers(numbers, pc.if_else(is_valid, strings, None), ".,")

    @cached_property
    def _has_decimal_point(self) -> bool:
        """Whether any row has a decimal point, so that validity does not depend on row order."""
        return any(
            pc.match_substring(self._parse_strings(chunk).valid_strings, ".").true_count
            for chunk in self._table.read_chunks(ReadDiagnostics())
        )


def is_numeric(values: pa.Array) -> bool:
    """Return whether `values` has at least one number, and otherwise only empty cells."""
    if _has_numeric_type(values):
        return bool(values.null_count < len(values))
    if values.type != TEXT:
        return False
    nonempty = values.filter(pc.not_equal(values, ""))
    is_number = pc.match_substring_regex(nonempty, f"{_NUMBER_PATTERN}|{_DECIMAL_COMMA_PATTERN}")
    return bool(pc.all(is_number).as_py())


def is_castable_to_string(values: pa.Array) -> bool:
    """Return whether `values` can be read as strings. A list can if its entries can."""
    if pa.types.is_primitive(values.type):
        return True
    try:
        scalars = values.flatten() if isinstance(values.type, _LIST_TYPES) else values
        scalars.cast(TEXT)
    except pa.ArrowException:
        return False
    return True


def _has_numeric_type(values: pa.Array) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_floating(values.type))


def _remove_thousands_separators(strings: pa.Array) -> pa.Array:
    """Remove each separator from `strings` that a value such as 1,250.75 proves to be one."""
    for separators, decimal_marks in _SEPARATOR_CONVENTIONS:
        pattern = _GROUPED_NUMBER_TEMPLATE.format(separators, decimal_marks)
        is_grouped = pc.match_substring_regex(strings, pattern)
        grouped_strings = strings.filter(is_grouped)
        if pc.match_substring_regex(grouped_strings, _UNAMBIGUOUS_GROUPING_PATTERN).true_count:
            ungrouped_strings = pc.replace_substring_regex(strings, f"[{separators}]", "")
            strings = pc.if_else(is_grouped, ungrouped_strings, strings)
    return strings


def _cast_to_strings(table: Table, values: pa.Array, column_index: int) -> pa.Array:
    try:
        return values.cast(TEXT)
    except pa.ArrowException:
        raise InputError(
            f"The column {table.column_names[column_index]!r} of {table.file} has the type"
            f" {values.type}, which cannot be read as a string.",
            COLUMNS_HINT,
            code=ErrorCode.INVALID_VALUE,
        ) from None


def _warn_about_multiline_ids(
    table: Table, chunk: TableChunk, ids: pa.Array, diagnostics: ReadDiagnostics
) -> None:
    has_newline = pc.match_substring(ids, "\n")
    if has_newline.true_count:
        row = pc.index(has_newline, True).as_py()
        quotation = f" ({format_excerpt(ids[row])})"
        diagnostics.add_warning(
            f"{table.format_location(chunk, row)} has an id that spans lines{quotation};"
            " if these are separate rows, remove the unmatched quote.",
            key=f"multiline id {table.file}",
            quotation=quotation,
        )


def _make_invalid_id_error(table: Table, chunk: TableChunk, row: int, violation: str) -> InputError:
    """Return the error for the id in `row`. It has hints unless the format declares the roles."""
    cause = f"{table.format_location(chunk, row)} {violation}"
    if table.declared_roles:
        return InputError(f"{cause}; correct it.", code=ErrorCode.INVALID_VALUE)
    hints = (Hint("correct it, or check {}", "columns"), Hint("{}", "delimiter"))
    return InputError(cause, *hints, code=ErrorCode.INVALID_VALUE)
