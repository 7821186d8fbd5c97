"""Decompressed streams of a graph's files, which fail if a file changes while it is read."""

import gzip
import io
import os
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Self, TextIO, cast

import xxhash

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.runtime.filesystems import (
    Location,
    LocationNotFoundError,
    get_file_status,
    open_input,
    translate_io_errors,
)
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.runtime.progress import Progress

MAX_RECORD_BYTES = 1 << 24  # The limit on one line, row or document.
MAX_RECORD_SIZE_TEXT = f"{MAX_RECORD_BYTES >> 20} MB"

_GZIP_MAGIC = b"\x1f\x8b"
# Small enough to stay in the CPU cache between reading and hashing.
_HASH_CHUNK_BYTES = 1 << 18
_HASH_TASK_BYTES = 64 * _HASH_CHUNK_BYTES
_SAMPLE_WINDOW_COUNT = 64
_WINDOW_BYTES = 1 << 14
_GZIP_SAMPLE_BYTES = 1 << 24
_MAX_READ_AHEAD_BYTES = 512
_MAX_EXCERPT_LENGTH = 60
_ELLIPSIS = "..."


@dataclass(frozen=True)
class File:
    """One version of a file. Reading fails once the file has been replaced or modified.

    It holds no open resource, so it can be pickled and read in another process.
    """

    path: Location  # As the user specified it, for messages.
    location: Location  # The absolute path or URL.
    version: tuple[object, ...]
    size: int
    encoding: str | None = None

    @classmethod
    def from_path(cls, path: Location, encoding: str | None = None) -> Self:
        """Return the current version of the file at `path`, whose text is in `encoding`."""
        status = get_file_status(path)
        if status is None:
            raise InputError(
                f"{path} is not a regular file, but the input is read more than once;"
                " save it to a file first.",
                code=ErrorCode.UNSUPPORTED,
            )
        return cls(path, path.absolute(), status.version, status.size, encoding)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        """The last component of `path`."""
        return self.path.name

    def verify_unchanged(self) -> None:
        """Raise `InputError` if the file has been deleted or no longer has this `version`."""
        try:
            status = get_file_status(self.location)
        except LocationNotFoundError:
            status = None
        if status is None or status.version != self.version:
            raise make_input_changed_error(self.path) from None

    @contextmanager
    def open_bytes(self) -> Iterator[BinaryIO]:
        """Open the content, decompressed if it is gzipped. A read error raises `InputError`.

        If the file has changed, that error replaces any other, which the change may have caused.
        """
        self.verify_unchanged()
        try:
            with (
                translate_io_errors(self.path),
                _translate_decoding_errors(self.path, self.encoding),
                open_input(self.location) as stream,
            ):
                if stream.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                    with gzip.GzipFile(fileobj=stream) as decompressed:
                        yield cast(BinaryIO, decompressed)
                else:
                    yield stream
        except Exception:
            self.verify_unchanged()
            raise
        self.verify_unchanged()

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Open the content as text with universal newlines, without a UTF-8 byte order mark."""
        encoding = "utf-8-sig" if self.encoding in (None, "utf-8") else self.encoding
        with self.open_bytes() as stream, io.TextIOWrapper(stream, encoding) as text_stream:
            yield text_stream

    def compute_digest(self, progress: Progress) -> str:
        """Return the XXH3 digest of a local file's stored bytes, hashing ranges in parallel."""
        with self.open_bytes() as stream:

            def hash_range(start: int, stop: int, _thread: int) -> bytes:
                progress("looking for changes", start, self.size)
                hasher = xxhash.xxh3_128()
                for offset in range(start, stop, _HASH_CHUNK_BYTES):
                    hasher.update(os.pread(stream.fileno(), _HASH_CHUNK_BYTES, offset))
                return hasher.digest()

            range_digests = run_ranges(hash_range, self.size, _HASH_TASK_BYTES)
        return xxhash.xxh3_128_hexdigest(b"".join(range_digests))

    def iter_samples(self, separator: bytes = b"\n") -> Iterator[tuple[bytes, float]]:
        """Yield samples of the content, each with the factor that scales its counts to the file.

        A sample is extended to the nearest `separator` on each side, so that long records are
        counted in full.
        """
        with self.open_bytes() as stream:
            if isinstance(stream, gzip.GzipFile):
                # A gzip stream has no random access, so only its start is sampled.
                compressed = cast(BinaryIO, stream.fileobj)
                limited = cast(BinaryIO, _ReadAheadLimiter(compressed))
                with gzip.GzipFile(fileobj=limited) as decompressed:
                    content = decompressed.read(_GZIP_SAMPLE_BYTES)
                    yield content, self.size / compressed.tell()
                return
            if self.size <= _SAMPLE_WINDOW_COUNT * _WINDOW_BYTES:
                yield stream.read(), 1.0
                return
            offsets = [self.size * i // _SAMPLE_WINDOW_COUNT for i in range(_SAMPLE_WINDOW_COUNT)]
            while offsets:
                start = stream.seek(find_record_start(stream, offsets[0], separator))
                content = stream.read(offsets[0] - start + _WINDOW_BYTES)
                content += _read_rest_of_record(stream, separator)
                # A long sample also represents the later offsets that it contains.
                window_count = max(1, bisect_left(offsets, start + len(content)))
                represented_bytes = window_count * self.size / _SAMPLE_WINDOW_COUNT
                yield content, represented_bytes / max(len(content), 1)
                del offsets[:window_count]


def make_input_changed_error(path: Location) -> InputError:
    """Return the error for a file or directory `path` that changed while it was being read."""
    return InputError(
        f"{path} changed while it was being read; run again once it is complete.",
        code=ErrorCode.INPUT_CHANGED,
    )


def find_record_start(stream: BinaryIO, offset: int, separator: bytes) -> int:
    """Return the offset after the last `separator` before `offset` in `stream`.

    The search stops `MAX_RECORD_BYTES + 1` before `offset`, and then returns that position.
    """
    min_offset = max(0, offset - MAX_RECORD_BYTES - 1)
    while offset > min_offset:
        window_start = stream.seek(max(min_offset, offset - _WINDOW_BYTES))
        separator_index = stream.read(offset - window_start).rfind(separator)
        if separator_index >= 0:
            return window_start + separator_index + 1
        offset = window_start
    return min_offset


@contextmanager
def open_text(path: Location) -> Iterator[TextIO]:
    """Open the current version of `path` as UTF-8, for a caller that has no encoding setting."""
    with File.from_path(path).open_text() as stream:
        try:
            yield stream
        except UnicodeError:
            message = f"{path} is not UTF-8 text; save it as UTF-8."
            raise InputError(message, code=ErrorCode.INVALID_ENCODING) from None


def sample_file_lines(path: Location) -> tuple[bytes, float]:
    """Return a sample of whole lines of `path`, and the ratio of the content's size to its size."""
    samples = list(File.from_path(path).iter_samples())
    sampled_content = b"".join(content for content, _ in samples)
    total_bytes = sum(len(content) * scale for content, scale in samples)
    return sampled_content, total_bytes / max(len(sampled_content), 1)


def format_excerpt(value: object) -> str:
    """Format `value` for a message, as one printable line of at most 60 characters."""
    prefix = str(value)[: _MAX_EXCERPT_LENGTH + 1]
    text = "".join(character if character.isprintable() else "?" for character in prefix)
    if len(text) <= _MAX_EXCERPT_LENGTH:
        return text
    return text[: _MAX_EXCERPT_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS


class _ReadAheadLimiter:
    """Limits gzip's read-ahead, so that the offset of `stream` measures the consumed input."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        return self._stream.read(min(size, _MAX_READ_AHEAD_BYTES))


def _read_rest_of_record(stream: BinaryIO, separator: bytes) -> bytes:
    """Return the bytes of `stream` through the next `separator`, at most `MAX_RECORD_BYTES`."""
    chunks = []
    for _ in range(MAX_RECORD_BYTES // _WINDOW_BYTES):
        content, terminator, _remainder = stream.read(_WINDOW_BYTES).partition(separator)
        chunks += [content, terminator]
        if terminator or not content:
            break
    return b"".join(chunks)


@contextmanager
def _translate_decoding_errors(path: Location, encoding: str | None) -> Iterator[None]:
    """Convert gzip and Unicode errors from reading `path` to `InputError`."""
    try:
        yield
    except EOFError:
        message = f"{path} is truncated: its gzip stream is incomplete; copy it again."
        raise InputError(message, code=ErrorCode.MALFORMED_FILE) from None
    except gzip.BadGzipFile, zlib.error:
        message = f"{path} is corrupt: its gzip stream or checksum is invalid; copy it again."
        raise InputError(message, code=ErrorCode.MALFORMED_FILE) from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {(encoding or 'utf-8').upper()} text.",
            Hint("save it as UTF-8, or specify its encoding with {}", "encoding"),
            code=ErrorCode.INVALID_ENCODING,
        ) from None
