"""Preparation of JSON for DuckDB, as seekable files without a record over `MAX_RECORD_BYTES`.

A pipe would be simpler, but DuckDB keeps everything that it has read from a pipe in memory.
"""

import gzip
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.runtime.parallel import read_items_ahead
from athena_analytics.sources.files.streams import (
    MAX_RECORD_BYTES,
    MAX_RECORD_SIZE_TEXT,
    File,
    find_record_start,
)
from athena_analytics.sources.files.surrogates import replace_in_chunks

CHUNK_BYTES = 1 << 20
_SEGMENT_BYTES = 8 << 20  # The target size of each temporary file that one thread parses.


def is_uncompressed_local_file(file: File, stream: BinaryIO) -> bool:
    """Return whether DuckDB may read `file`, which is open as `stream`, directly.

    A gzipped file is excluded, because DuckDB would not verify its checksum.
    """
    return isinstance(file.location, Path) and not isinstance(stream, gzip.GzipFile)


@contextmanager
def open_json_array(file: File, stream: BinaryIO, *, repair: bool) -> Iterator[BinaryIO]:
    """Validate the JSON array in `stream`, and yield it as a seekable local file.

    An array cannot be split, so a compressed or remote one is copied to a temporary file. The
    closing bracket is checked here, because DuckDB accepts an array truncated after a comma. With
    `repair`, unpaired surrogates are replaced in a copy.
    """
    is_local = is_uncompressed_local_file(file, stream) and not repair
    chunks = _enforce_record_limit(file, read_chunks(stream), b"}")
    last_byte = b""
    with stream if is_local else tempfile.TemporaryFile() as local_file:
        for chunk in replace_in_chunks(chunks) if repair else chunks:
            last_byte = chunk.rstrip()[-1:] or last_byte
            if not is_local:
                local_file.write(chunk)
        if last_byte != b"]":
            raise InputError(
                f"{file} is truncated: its JSON array has no closing bracket; export it again.",
                code=ErrorCode.MALFORMED_FILE,
            )
        local_file.seek(0)
        yield local_file


def read_line_chunks(file: File, stream: BinaryIO, byte_range: range | None) -> Iterator[bytes]:
    """Yield the `byte_range` of `stream`, or all of it, in chunks that each end with a newline."""
    stream.seek(byte_range.start if byte_range else 0)
    chunks = read_chunks(stream, len(byte_range) if byte_range else sys.maxsize)
    partial_line = b""
    for chunk in _enforce_record_limit(file, chunks, b"\n"):
        lines_end = chunk.rfind(b"\n") + 1
        if lines_end:
            yield partial_line + memoryview(chunk)[:lines_end]
            partial_line = b""
        partial_line += chunk[lines_end:]
    yield partial_line + b"\n"


def parse_segments[T](
    line_chunks: Iterator[bytes], parse: Callable[[BinaryIO], T], thread_count: int
) -> Iterator[T]:
    """Concatenate `line_chunks` into temporary files, and yield `parse` of each file in order.

    Up to `thread_count` files are parsed concurrently.
    """

    def parse_and_close(segment: BinaryIO) -> T:
        with segment:
            return parse(segment)

    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(thread_count, thread_name_prefix="parser") as pool:
        segments = _write_segments(line_chunks)
        with read_items_ahead(
            pool.submit(parse_and_close, segment) for segment in segments
        ) as futures:
            for future in futures:
                pending.append(future)
                while pending and (pending[0].done() or len(pending) >= thread_count):
                    yield pending.popleft().result()
        yield from (future.result() for future in pending)


def validate_line_lengths(file: File, stream: BinaryIO) -> None:
    """Raise `InputError` if the seekable `stream` has a line over `MAX_RECORD_BYTES`.

    Only one offset is probed per `MAX_RECORD_BYTES`. DuckDB's own check is insufficient, because
    it accepts lines of up to twice its limit.
    """
    line_start = 0
    while (probe_offset := line_start + MAX_RECORD_BYTES + 1) <= file.size:
        next_line_start = find_record_start(stream, probe_offset, b"\n")
        if next_line_start == line_start:
            raise make_record_too_long_error(file)
        line_start = next_line_start


def read_chunks(stream: BinaryIO, max_bytes: int = sys.maxsize) -> Iterator[bytes]:
    """Yield up to `max_bytes` of `stream`, in chunks of at most `CHUNK_BYTES`."""
    remaining_bytes = max_bytes
    while chunk := stream.read(min(remaining_bytes, CHUNK_BYTES)):
        remaining_bytes -= len(chunk)
        yield chunk


def make_record_too_long_error(file: File) -> InputError:
    """Return the error for a record of `file` that exceeds `MAX_RECORD_BYTES`."""
    return InputError(
        f"{file} has a line or document that exceeds the limit of {MAX_RECORD_SIZE_TEXT};"
        " export it without its large attributes.",
        code=ErrorCode.LIMIT_EXCEEDED,
    )


def _write_segments(chunks: Iterator[bytes]) -> Iterator[BinaryIO]:
    """Yield `chunks` as rewound temporary files of about `_SEGMENT_BYTES` each."""
    prefix = b""
    for first_chunk in chunks:
        segment = _create_temporary_file()
        try:
            segment.writelines([prefix, first_chunk])
            while segment.tell() < _SEGMENT_BYTES and (chunk := next(chunks, b"")):
                segment.write(chunk)
            segment.seek(0)
        except BaseException:
            segment.close()
            raise
        yield segment
        prefix = b"\n"  # A byte order mark is valid only at the start of the first segment.


def _create_temporary_file() -> BinaryIO:
    """Return an anonymous file, which on Linux is in memory to avoid disk I/O."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("segment"), "r+b")
    return tempfile.TemporaryFile()


def _enforce_record_limit(file: File, chunks: Iterator[bytes], separator: bytes) -> Iterator[bytes]:
    """Yield `chunks`, raising `InputError` after `MAX_RECORD_BYTES` without a `separator`."""
    record_bytes = 0
    for chunk in chunks:
        separator_index = chunk.find(separator)
        record_bytes += len(chunk) if separator_index < 0 else separator_index
        if record_bytes > MAX_RECORD_BYTES:
            raise make_record_too_long_error(file)
        if separator_index >= 0:
            record_bytes = len(chunk) - chunk.rfind(separator) - 1
        yield chunk
