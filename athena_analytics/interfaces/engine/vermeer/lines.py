"""A parser for Vermeer's text files: each line has one or two ids, then optional properties."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.types import Counts
from athena_analytics.runtime.filesystems import Location
from athena_analytics.sources.files.streams import format_excerpt, open_text

_CHUNK_CHARACTERS = 1 << 21
_MAX_LINE_CHARACTERS = 1 << 20
# One of the comma-separated property values. A comma inside double quotes is part of the value.
_VALUE_PATTERN = r'(?:"[^"]*"|[^,"])*'


class _NumberFormat(NamedTuple):
    """The syntax and the max value of a numeric property type, and its name in messages."""

    pattern: str
    max_value: float
    type_name: str


_NUMBER_FORMATS = {
    pa.int32(): _NumberFormat(r"^[-+]?\d+$", 2**31 - 1, "int32"),
    pa.float32(): _NumberFormat(
        r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$", 3.4028235e38, "float32"
    ),
}


class PropertyField(NamedTuple):
    """A property's type, and its zero-based position among a line's comma-separated values."""

    data_type: pa.DataType
    position: int


class ParsedChunk(NamedTuple):
    """Consecutive lines of a file, as one column for each id and one for each property."""

    id_columns: list[pa.Array]
    property_columns: dict[str, pa.Array]


@dataclass(frozen=True)
class LineParser:
    """Parses lines that have `id_count` ids, each followed by `delimiter`, then `properties`.

    A `delimiter` of one space matches any run of whitespace.
    """

    id_count: int
    delimiter: str
    properties: dict[str, PropertyField]

    def parse_file(self, path: Location) -> Generator[ParsedChunk]:
        """Yield the lines of `path` in chunks, without blank lines and `# ` comments.

        Raises:
            InputError: A line is too long or malformed.
        """
        first_line_number = 1
        with open_text(path) as stream:
            while chunk := stream.read(_CHUNK_CHARACTERS):
                line_remainder = stream.readline(_MAX_LINE_CHARACTERS)
                if len(line_remainder) == _MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path} has a line longer than {_MAX_LINE_CHARACTERS:,} characters.",
                        code=ErrorCode.LIMIT_EXCEEDED,
                    )
                lines = pc.split_pattern(pa.array([chunk + line_remainder], TEXT), "\n").flatten()
                line_numbers = np.arange(first_line_number, first_line_number + len(lines))
                first_line_number += len(lines) - 1  # The last item follows the final newline.
                lines = pc.ascii_trim_whitespace(lines)
                is_data = pc.not_equal(lines, "")
                if "#" in chunk or "#" in line_remainder:
                    is_data = pc.and_not(is_data, pc.match_substring_regex(lines, r"^#(\s|$)"))
                line_numbers = line_numbers[is_data.to_numpy(zero_copy_only=False)]
                yield self._parse_lines(_NumberedLines(path, lines.filter(is_data), line_numbers))

    def _parse_lines(self, lines: _NumberedLines) -> ParsedChunk:
        if self.delimiter == " ":
            fields = pc.ascii_split_whitespace(lines.strings, max_splits=self.id_count)
        else:
            fields = pc.split_pattern(lines.strings, self.delimiter, max_splits=self.id_count)
        field_counts = pc.list_value_length(fields).to_numpy()
        missing_id_reason = f"an id is missing, with load.delimiter {self.delimiter!r}"
        lines.reject_invalid(pa.array(field_counts < self.id_count), missing_id_reason)
        line_offsets = fields.offsets.to_numpy()[:-1]
        field_values = pc.ascii_trim_whitespace(fields.values)
        id_columns = [field_values.take(line_offsets + i) for i in range(self.id_count)]
        for id_column in id_columns:
            lines.reject_invalid(pc.equal(id_column, ""), missing_id_reason)
        if not self.properties:
            return ParsedChunk(id_columns, {})

        property_offsets = pa.array(
            line_offsets + self.id_count, mask=field_counts <= self.id_count
        )
        property_lists = field_values.take(property_offsets)
        quote_counts = pc.count_substring(property_lists, '"')
        has_unclosed_quote = pc.equal(pc.bit_wise_and(quote_counts, 1), 1)
        lines.reject_invalid(has_unclosed_quote, "a quote is not closed")
        property_columns = {
            name: _parse_property(lines, property_lists, name, property_field)
            for name, property_field in self.properties.items()
        }
        return ParsedChunk(id_columns, property_columns)


@dataclass(frozen=True)
class _NumberedLines:
    """Lines of the file `path`, with their one-based line numbers."""

    path: Location
    strings: pa.Array
    line_numbers: Counts

    def reject_invalid(self, is_invalid: pa.Array, reason: str) -> None:
        """Raise an InputError with `reason` for the first line where `is_invalid` is true."""
        if is_invalid.true_count:
            row_index = pc.index(is_invalid, True).as_py()
            line = format_excerpt(self.strings[row_index].as_py())
            raise InputError(
                f"{self.path}, line {self.line_numbers[row_index]}: {reason}: {line!r}.",
                code=ErrorCode.MALFORMED_FILE,
            )


def _parse_property(
    lines: _NumberedLines, property_lists: pa.Array, name: str, property_field: PropertyField
) -> pa.Array:
    """Return the property `name` from each of the comma-separated `property_lists` of `lines`.

    A value is null if it is empty, or if its line has too few values.
    """
    pattern = f"^(?:{_VALUE_PATTERN},){{{property_field.position}}}(?P<value>{_VALUE_PATTERN})"
    matches = pc.extract_regex(property_lists, pattern)
    strings = pc.ascii_trim_whitespace(pc.struct_field(matches, 0))
    strings = pc.if_else(pc.equal(strings, ""), None, strings)
    if property_field.data_type == TEXT:
        return strings
    number_format = _NUMBER_FORMATS[property_field.data_type]
    reason = f"the property {format_excerpt(name)!r} is not a valid {number_format.type_name}"
    is_malformed = pc.invert(pc.match_substring_regex(strings, number_format.pattern))
    lines.reject_invalid(is_malformed, reason)
    numbers = pc.utf8_ltrim(strings, "+").cast(pa.float64())
    is_too_large = pc.greater(numbers, number_format.max_value)
    is_too_small = pc.less(numbers, -number_format.max_value - 1)
    lines.reject_invalid(pc.or_(is_too_large, is_too_small), reason)
    return numbers.cast(property_field.data_type)
