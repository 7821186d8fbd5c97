"""A seekable stream over a remote file, which buffers one byte range at a time."""

import io
import os
from collections.abc import Callable
from typing import Any

_MIN_REQUEST_BYTES = 64 << 10
_MAX_REQUEST_BYTES = 8 << 20
_READ_AHEAD_GROWTH = 4


class RangeReader(io.RawIOBase):
    """Reads a remote file with range requests, which grow while the access is sequential.

    Large ranges minimise the requests of a scan, and small ones the transfer of a random read.

    Args:
        size: The size of the file in bytes.
        read_range: Called as `read_range(byte_count, offset)`. It returns at least one byte.
        close_file: Closes the remote file.
    """

    def __init__(
        self, size: int, read_range: Callable[[int, int], bytes], close_file: Callable[[], None]
    ) -> None:
        self._size = size
        self._read_range = read_range
        self._close_file = close_file
        self._position = 0
        self._buffer = memoryview(b"")
        self._buffer_offset = 0  # The offset of `_buffer` in the file.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._buffer_offset < len(self._buffer):
            self._fill_buffer(len(buffer))
        start = self._position - self._buffer_offset
        chunk = self._buffer[start : start + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)

    def close(self) -> None:
        self._buffer = memoryview(b"")
        self._close_file()
        super().close()

    def _fill_buffer(self, requested_bytes: int) -> None:
        """Refill the buffer from the current position, for a read of `requested_bytes`."""
        is_sequential = self._position == self._buffer_offset + len(self._buffer)
        read_ahead_bytes = _READ_AHEAD_GROWTH * len(self._buffer) if is_sequential else 0
        byte_count = max(requested_bytes, read_ahead_bytes, _MIN_REQUEST_BYTES)
        content = self._read_range(min(byte_count, _MAX_REQUEST_BYTES), self._position)
        self._buffer = memoryview(content)
        self._buffer_offset = self._position
