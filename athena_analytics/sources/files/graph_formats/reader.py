"""The `Reader` for formats that are parsed entirely in memory, and the estimate of their size."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass

import pyarrow as pa

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.graph_formats.elements import ParsedTables
from athena_analytics.sources.files.reader import Reader, resize_batches
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables.reader import TableReader
from athena_analytics.sources.source import GraphSize

_TEXT_BYTES_PER_VERTEX = 40  # The assumed size of a vertex's id and name.


@dataclass(frozen=True)
class Parser:
    """The functions that parse a format into tables, and that estimate the cost of doing so."""

    parse: Callable[[File, ReadDiagnostics], ParsedTables]
    estimate_size: Callable[[File], GraphSize]
    other_files: tuple[File, ...] = ()  # Those that `parse` reads besides its argument.


class InMemoryReader(Reader):
    """Parses `file` with `parser` on first use, and frees the result once the edges are read."""

    def __init__(self, parser: Parser, file: File, selection: Selection) -> None:
        self.files = [file, *parser.other_files]
        self._parser = parser
        self._selection = selection
        self._table_reader: TableReader | None = None
        self._parsed_owner_attributes = frozenset[str]()  # Those in effect for `_table_reader`.

    def estimate_size(self) -> GraphSize:
        """Estimate the graph's size and the parser's memory, without parsing the file."""
        sizes = (astuple(self._parser.estimate_size(file)) for file in self.files)
        return GraphSize(*map(sum, zip(*sizes, strict=True)))

    def read_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the parsed vertices with `attributes`."""
        yield from self._get_table_reader(diagnostics).read_vertices(attributes, diagnostics)

    def read_edges(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the selected edges with `attributes`, then free the parsed graph."""
        batches = self._get_table_reader(diagnostics).read_edges(attributes, diagnostics)
        yield from resize_batches(batches)
        self._table_reader = None

    def find_owner_attributes(self, names: Sequence[str], diagnostics: ReadDiagnostics) -> set[str]:
        """Return those of `names` that a parsed vertex or edge has, other than as an id."""
        return self._get_table_reader(diagnostics).find_owner_attributes(names, diagnostics)

    def _get_table_reader(self, diagnostics: ReadDiagnostics) -> TableReader:
        """Return the reader of the parsed tables, parsing again if the owner attributes changed."""
        is_stale = self._parsed_owner_attributes != diagnostics.owner_attributes
        if self._table_reader is not None and not is_stale:
            return self._table_reader
        self._table_reader = None  # Free the previous tables before parsing.
        self._parsed_owner_attributes = diagnostics.owner_attributes
        file = self.files[0]
        try:
            edge_table, vertex_table = self._parser.parse(file, diagnostics)
        except RecursionError:
            message = f"{file} is nested more deeply than the parser's recursion limit; flatten it."
            raise InputError(message, code=ErrorCode.LIMIT_EXCEEDED) from None
        vertex_tables = [] if vertex_table is None else [vertex_table]
        self._table_reader = TableReader([edge_table], vertex_tables, self._selection, diagnostics)
        return self._table_reader


def make_size_estimator(
    vertex_pattern: bytes, edge_pattern: bytes, *, bytes_per_element: int, bytes_per_input_byte: int
) -> Callable[[File], GraphSize]:
    """Return a function that estimates a file's graph by counting patterns in samples of it.

    Args:
        vertex_pattern: A regular expression that matches about once per vertex.
        edge_pattern: A regular expression that matches about once per edge.
        bytes_per_element: The parser's memory for each vertex or edge.
        bytes_per_input_byte: The parser's memory for each byte of the decompressed file.
    """

    def estimate_size(file: File) -> GraphSize:
        vertex_count = 0.0
        edge_count = 0.0
        content_bytes = 0.0
        for content, scale in file.iter_samples():
            ascii_content = content.replace(b"\0", b"")  # So that the patterns also match UTF-16.
            vertex_count += scale * _count_matches(vertex_pattern, ascii_content)
            edge_count += scale * _count_matches(edge_pattern, ascii_content)
            content_bytes += scale * len(content)
        element_count = round(vertex_count) + round(edge_count)
        text_bytes = min(round(content_bytes), _TEXT_BYTES_PER_VERTEX * round(vertex_count))
        reader_bytes = bytes_per_element * element_count
        reader_bytes += bytes_per_input_byte * round(content_bytes)
        return GraphSize(round(vertex_count), round(edge_count), text_bytes, reader_bytes)

    return estimate_size


def _count_matches(pattern: bytes, content: bytes) -> int:
    return sum(1 for _ in re.finditer(pattern, content))
