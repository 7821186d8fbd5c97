"""Blobs: the immutable byte strings that a store keeps. A blob's key is its checksum."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, KeysView, Mapping
from compression import zstd

from athena_analytics.errors import AnalyticsError, CorruptDataError, ErrorCode
from athena_analytics.snapshot.manifest import compute_checksum

# Returns the blobs that exist among the given keys. Their contents are not verified.
type BlobReader = Callable[[Collection[str]], Mapping[str, bytes]]
# The keys of two copies of data that cannot be rebuilt if it is corrupt.
type Replicas = tuple[str, str]

_MAX_BUFFERED_BYTES = 8 << 20

REPAIRABLE_MESSAGE = "The stored result is damaged; the next run repairs it."
UNREPAIRABLE_MESSAGE = (
    "The stored result is damaged beyond repair; restore it from a backup, or delete it and run "
    "again, which assigns new topic ids."
)


class BlobSpool:
    """A buffer for new blobs until they are committed. It spills to a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BUFFERED_BYTES)  # noqa: SIM115 (see close)
        self.close = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._extents: dict[str, tuple[int, int]] = {}  # The offset and the size, by key.

    def write_blob(self, data: bytes) -> str:
        """Add `data` as a blob, and return its key."""
        key = compute_checksum(data)
        try:
            with self._lock:
                if key not in self._extents:
                    offset = self._file.seek(0, os.SEEK_END)
                    self._file.write(data)
                    self._file.flush()
                    self._extents[key] = offset, len(data)
        except OSError as error:
            raise AnalyticsError(
                f"Cannot write to the temporary directory: {error.strerror}; set TMPDIR to "
                "another directory.",
                code=ErrorCode.IO_ERROR,
            ) from None
        return key

    def write_replicas(self, data: bytes) -> Replicas:
        """Compress `data`, and add two copies. A different first byte gives each its own key."""
        compressed = zstd.compress(data)
        return self.write_blob(b"0" + compressed), self.write_blob(b"1" + compressed)

    def read_blobs(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return the blobs among `keys` that this spool contains."""
        blobs = {}
        with self._lock:
            for key in filter(self._extents.__contains__, keys):
                offset, size = self._extents[key]
                self._file.seek(offset)
                blobs[key] = self._file.read(size)
        return blobs

    def get_keys(self) -> KeysView[str]:
        """Return the keys of all blobs in this spool."""
        return self._extents.keys()


def read_replicas(read_blobs: BlobReader, replica_keys: Collection[Replicas]) -> list[bytes]:
    """Return the decompressed data of each of `replica_keys`, from its first intact copy.

    Raises:
        CorruptDataError: Both copies of one item are missing or corrupt.
    """
    primary_blobs = read_blobs([key for key, _ in replica_keys]) if replica_keys else {}
    contents = []
    for primary_key, backup_key in replica_keys:
        blob = primary_blobs.get(primary_key, b"")
        if compute_checksum(blob) != primary_key:
            blob = read_blobs([backup_key]).get(backup_key, b"")
            if compute_checksum(blob) != backup_key:
                raise CorruptDataError(UNREPAIRABLE_MESSAGE)
        contents.append(zstd.decompress(blob[1:]))
    return contents


def chain_readers(primary: BlobReader, fallback: BlobReader) -> BlobReader:
    """Return a reader that calls `fallback` for the keys that `primary` lacks."""

    def read_blobs(keys: Collection[str]) -> dict[str, bytes]:
        blobs = dict(primary(keys))
        if missing_keys := [key for key in keys if key not in blobs]:
            blobs.update(fallback(missing_keys))
        return blobs

    return read_blobs
