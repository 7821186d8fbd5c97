"""Streaming DuckDB queries over one file of JSON Lines or one JSON array."""

import codecs
import gzip
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice, pairwise
from typing import BinaryIO, Literal, NamedTuple

import duckdb
import pyarrow as pa

from athena_analytics.errors import AnalyticsError, ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.runtime.duckdb_connection import (
    is_out_of_memory,
    open_shared_duckdb,
    quote_sql_string,
)
from athena_analytics.sources.files.arangodb_export.json_input import (
    CHUNK_BYTES,
    is_uncompressed_local_file,
    make_record_too_long_error,
    open_json_array,
    parse_segments,
    read_chunks,
    read_line_chunks,
    validate_line_lengths,
)
from athena_analytics.sources.files.reader import SMALL_BATCH_ROWS, resize_batches
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.surrogates import replace_unpaired_surrogates

# Each thread allocates large buffers, and the consumer cannot keep up with more threads.
_MAX_THREADS = 6
# With a smaller buffer, threads that parse ahead block until the next batch in order is ready.
_STREAMING_BUFFER_MB_PER_THREAD = 32
_BLANK_LINE_BYTES = codecs.BOM_UTF8 + b" \t\r\n"


class _ParserError(Exception):
    """Wraps a DuckDB error, so that `File.open_bytes` does not report it as an I/O error."""


class JsonField(NamedTuple):
    """The key path of a value in each record, and whether to read it as a string or as JSON."""

    path: tuple[str, ...]
    sql_type: Literal["VARCHAR", "JSON"]


def scan_json(
    file: File,
    fields: Mapping[str, JsonField],
    select_list: str,
    thread_count: int,
    byte_range: range | None = None,
) -> Generator[pa.RecordBatch]:
    """Yield the result of `select_list` with one row for each record of `file`, in file order.

    Args:
        file: JSON Lines or one JSON array.
        fields: The values to extract, by SQL alias. A null or absent value is NULL.
        select_list: The SQL expressions to select, over the aliases in `fields`.
        thread_count: The maximum number of parser threads.
        byte_range: A range from `split_into_byte_ranges`, or None for the whole file.
    """
    first_chunk = read_first_chunk(file)
    if not first_chunk:
        return
    if not first_chunk.startswith((b"[", b"{")):
        raise InputError(
            f"{file} does not start with a JSON object or array in UTF-8; export it again.",
            code=ErrorCode.MALFORMED_FILE,
        )
    is_array = first_chunk.startswith(b"[")
    json_format = "array" if is_array else "newline_delimited"
    thread_count = min(thread_count, _MAX_THREADS)

    def query_file(local_file: BinaryIO, query_threads: int) -> Iterator[pa.RecordBatch]:
        # DuckDB would expand wildcards in a file name, so it reads the file descriptor instead.
        read_arguments = f"'/dev/fd/{local_file.fileno()}', format = '{json_format}'"
        query = f"SELECT {select_list} FROM ({_build_field_query(read_arguments, fields)})"
        buffer_mb = _STREAMING_BUFFER_MB_PER_THREAD * query_threads
        with open_shared_duckdb(query_threads) as connection:
            connection.execute(f"SET streaming_buffer_size = '{buffer_mb}MB'")
            try:
                with connection.sql(query).to_arrow_reader(SMALL_BATCH_ROWS) as batches:
                    yield from resize_batches(batches)
            except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
                raise _ParserError from error

    def query_segment(segment: BinaryIO) -> list[pa.RecordBatch]:
        return list(query_file(segment, 1))

    row_offset = 0  # The number of rows in the segments that have been yielded.

    def query_stream(*, repair: bool) -> Generator[pa.RecordBatch]:
        nonlocal row_offset
        row_offset = 0
        with file.open_bytes() as stream:
            if is_array:
                with open_json_array(file, stream, repair=repair) as local_file:
                    yield from query_file(local_file, thread_count)
            elif is_uncompressed_local_file(file, stream) and not (byte_range or repair):
                validate_line_lengths(file, stream)
                yield from query_file(stream, thread_count)
            else:
                line_chunks = read_line_chunks(file, stream, byte_range)
                if repair:
                    line_chunks = map(replace_unpaired_surrogates, line_chunks)
                for batches in parse_segments(line_chunks, query_segment, thread_count):
                    row_offset += sum(map(len, batches))
                    yield from batches

    # DuckDB rejects an unpaired surrogate. Repairing costs a copy, so it starts only at the first.
    yielded_count = 0
    for repair in (False, True):
        skipped_count = yielded_count
        try:
            with closing(query_stream(repair=repair)) as batches:
                for batch in batches:
                    if skipped_count < len(batch):
                        yielded_count += len(batch) - skipped_count
                        yield batch[skipped_count:]
                    skipped_count = max(skipped_count - len(batch), 0)
            return
        except _ParserError as error:
            if repair or "surrogate" not in str(error.__cause__):
                cause = error.__cause__
                raise _translate_duckdb_error(file, byte_range, cause, row_offset) from None


def read_first_chunk(file: File) -> bytes:
    """Return the first chunk of `file`, after any byte order mark and whitespace."""
    with file.open_bytes() as stream:
        chunk = stream.read(CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
        while chunk.isspace():
            chunk = stream.read(CHUNK_BYTES)
        return chunk.lstrip()


def is_json_array(file: File) -> bool:
    """Return whether `file` is one JSON array, as opposed to JSON Lines."""
    return read_first_chunk(file).startswith(b"[")


def split_into_byte_ranges(file: File, part_bytes: int) -> list[range]:
    """Split `file` at line ends into ranges of about `part_bytes`.

    Return no ranges if `file` is gzipped or is not JSON Lines.
    """
    with file.open_bytes() as stream:
        if isinstance(stream, gzip.GzipFile) or not read_first_chunk(file).startswith(b"{"):
            return []
        validate_line_lengths(file, stream)
        boundaries = [0]
        while boundaries[-1] < file.size:
            stream.seek(boundaries[-1] + part_bytes)
            stream.readline()
            boundaries.append(min(stream.tell(), file.size))
    return [range(start, stop) for start, stop in pairwise(boundaries)]


def format_row_location(file: File, byte_range: range | None, row_index: int) -> str:
    """Format `file` and the line or document number of the record `row_index` in `byte_range`."""
    if not is_json_array(file):
        with file.open_bytes() as stream:
            preceding_chunks = read_chunks(stream, byte_range.start if byte_range else 0)
            first_line_number = 1 + sum(chunk.count(b"\n") for chunk in preceding_chunks)
            record_line_numbers = (
                line_number
                for line_number, line in enumerate(stream, first_line_number)
                if line.strip(_BLANK_LINE_BYTES)
            )
            line_number = next(islice(record_line_numbers, row_index, None), None)
        if line_number is not None:
            return f"{file}, line {line_number}"
    return f"{file}, document {row_index + 1}"


def _build_field_query(read_arguments: str, fields: Mapping[str, JsonField]) -> str:
    """Return a query with a column for each of `fields`, from the file in `read_arguments`."""
    # Named columns are faster, but must be at the top level and differ in more than case.
    top_level_names = {path[0].lower() for path, _ in fields.values() if len(path) == 1}
    if len(top_level_names) == len(fields):
        column_types = ", ".join(
            f"{quote_sql_string(path[0])}: '{sql_type}'" for path, sql_type in fields.values()
        )
        return (
            f"SELECT * FROM read_json({read_arguments}, records = true,"
            f" columns = {{{column_types}}}) AS documents({', '.join(fields)})"
        )
    pointers = ", ".join(quote_sql_string(_to_json_pointer(path)) for path, _ in fields.values())
    expressions = []
    for number, (alias, field) in enumerate(fields.items(), 1):
        if field.sql_type == "JSON":
            expressions.append(f"nullif(extracted[{number}], 'null') AS {alias}")
        else:
            expressions.append(f"extracted[{number}] ->> '$' AS {alias}")
    subquery = (
        f"SELECT json_extract(json, [{pointers}]) AS extracted"
        f" FROM read_json_objects({read_arguments})"
    )
    return f"SELECT {', '.join(expressions)} FROM ({subquery})"


def _to_json_pointer(path: tuple[str, ...]) -> str:
    """Return the JSON Pointer (RFC 6901) of the keys in `path`."""
    return "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in path)


def _translate_duckdb_error(
    file: File, byte_range: range | None, error: object, row_offset: int
) -> AnalyticsError:
    """Convert DuckDB's `error`, whose record numbers start after `row_offset` rows."""
    if is_out_of_memory(error):
        return AnalyticsError(
            f"There is not enough memory to read {file}.",
            Hint("raise the process's memory limit, or lower {}", "threads"),
            code=ErrorCode.OUT_OF_MEMORY,
        )
    message = str(error)
    if "maximum_object_size" in message:
        return make_record_too_long_error(file)
    match = re.search(r"in (?:line|record/value) (?P<number>\d+): (?P<detail>.*)", message)
    if not match:
        cause = f"{file} is not valid JSON: {format_excerpt(message.splitlines()[0])}"
    elif "Malformed JSON" in message:
        # DuckDB counts records from 1, not lines, and counts one too many after a syntax error.
        row_index = row_offset + max(0, int(match["number"]) - 2)
        location = format_row_location(file, byte_range, row_index)
        detail = match["detail"].split(". ")[0].rstrip(". ")
        cause = f"{location} is truncated or not valid JSON: {detail}"
    else:
        location = format_row_location(file, byte_range, row_offset + int(match["number"]) - 1)
        if "duplicate key" in match["detail"]:
            cause = f"{location} has a duplicate key"
        else:
            cause = f"{location} is not a JSON object"
    return InputError(f"{cause}; correct it, or export it again.", code=ErrorCode.MALFORMED_FILE)
