"""The parser for Matrix Market files. Each entry is an edge from its row to its column."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
lazy from scipy.io import mminfo, mmread
lazy from scipy.sparse import coo_array

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.graph_formats.elements import ParsedTables
from athena_analytics.sources.files.graph_formats.reader import Parser
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.tables.table import ArrowTable
from athena_analytics.sources.source import GraphSize

_MAX_HEADER_CHARACTERS = 1 << 20
_TEXT_BYTES_PER_VERTEX = 8
# The parser's memory for each entry or vertex, and for each byte of the file.
_BYTES_PER_ELEMENT = 60
_BYTES_PER_INPUT_BYTE = 2


def _parse_matrix(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Parse `file`. Ids start at 1, and a non-square matrix has separate row and column ids."""
    content = _read_content(file)
    with _translate_parser_errors(file):
        row_count, column_count, _, _, value_type, symmetry = mminfo(io.BytesIO(content))
        if value_type == "complex":
            raise InputError(
                f"{file} has complex values, which are unsupported; save a matrix of real weights.",
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )
        matrix = coo_array(mmread(io.BytesIO(content), spmatrix=False))
    is_undirected = symmetry in ("symmetric", "hermitian")
    # SciPy mirrors a symmetric matrix, which would duplicate each edge.
    entries = matrix.row >= matrix.col if is_undirected else slice(None)
    edge_columns = {
        "source": matrix.row[entries] + 1,
        "target": matrix.col[entries] + 1,
        "weight": matrix.data[entries],
    }
    edge_table = ArrowTable(file, pa.table(edge_columns))
    edge_table.row_unit = "entry"
    edge_table.declared_roles = {"source": 0, "target": 1}
    edge_table.directions = frozenset([not is_undirected])
    if row_count == column_count:
        ids = pa.array(np.arange(1, row_count + 1))
    else:
        edge_table.id_spaces = ("row", "column")
        id_counts = zip(edge_table.id_spaces, (row_count, column_count), strict=True)
        ids = pa.array(
            f"{id_space}/{number}"
            for id_space, id_count in id_counts
            for number in range(1, id_count + 1)
        )
    return edge_table, ArrowTable(file, pa.table({"id": ids}))


def _estimate_size(file: File) -> GraphSize:
    """Return the size in the header of `file`, where a few bytes can declare any vertex count."""
    with _translate_parser_errors(file):
        header = _read_content(file, _MAX_HEADER_CHARACTERS)
        row_count, column_count, entry_count, *_ = mminfo(io.BytesIO(header))
    vertex_count = row_count if row_count == column_count else row_count + column_count
    content_bytes = sum(len(content) * scale for content, scale in file.iter_samples())
    reader_bytes = round(_BYTES_PER_INPUT_BYTE * content_bytes)
    reader_bytes += _BYTES_PER_ELEMENT * (entry_count + vertex_count)
    return GraphSize(vertex_count, entry_count, _TEXT_BYTES_PER_VERTEX * vertex_count, reader_bytes)


def _read_content(file: File, max_characters: int = -1) -> bytes:
    """Return up to `max_characters` of `file` as UTF-8, stripped and with a final newline."""
    with file.open_text() as stream:
        return (stream.read(max_characters).strip() + "\n").encode()


@contextmanager
def _translate_parser_errors(file: File) -> Iterator[None]:
    """Convert SciPy's errors from parsing `file` to `InputError`."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        reason = format_excerpt(error).rstrip(".")
        raise InputError(
            f"{file} is truncated or not valid Matrix Market: {reason}; correct it.",
            code=ErrorCode.MALFORMED_FILE,
        ) from None


MATRIX_MARKET = Parser(_parse_matrix, _estimate_size)
