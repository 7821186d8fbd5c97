"""Unpacked copies of large partitions, which readers memory-map and share.

A copy is a directory with one file for each table or index. A file's name ends in its checksum, so
a file that was truncated or overwritten is detected and rewritten.
"""

import errno
import glob
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from pathlib import Path

import xxhash
lazy import pyarrow as pa

lazy from athena_analytics.runtime.code_digest import compute_versioned_digest
lazy from athena_analytics.snapshot.batches import (
    get_table_schema,
    read_stream_batches,
    write_batch,
)

# A copy must leave this much disk space for the next run, which can write the whole result twice.
_RESERVED_RESULT_COUNT = 3
_RESERVED_EXTRA_BYTES = 8 << 20


class UnpackedCopy:
    """One partition's files in `directory`. It always leaves `reserved_bytes` of the disk free."""

    def __init__(self, directory: Path, reserved_bytes: int) -> None:
        self._directory = directory
        self._reserved_bytes = reserved_bytes
        self._signatures: dict[Path, tuple[int, int]] = {}

    def load_table(
        self, name: str, build_batches: Callable[[], Iterable[pa.RecordBatch]]
    ) -> pa.Table:
        """Memory-map the table `name`, writing it from `build_batches` if it is missing or corrupt.

        Raises:
            OSError: The file cannot be read or written, or would use the reserved space.
        """
        path = self._find_intact_file(name) or self._write_file(name, build_batches())
        self._signatures[path] = _get_file_signature(path)
        with pa.memory_map(str(path)) as file:
            return pa.Table.from_batches(read_stream_batches(file, name), get_table_schema(name))

    def is_unmodified(self) -> bool:
        """Return whether every mapped file has the size and change time that it had when loaded."""
        signatures = list(self._signatures.items())  # Another thread may add to the dictionary.
        with suppress(OSError):
            return all(_get_file_signature(path) == expected for path, expected in signatures)
        return False

    def _find_intact_file(self, name: str) -> Path | None:
        """Return the file of the table `name` that matches its checksum, deleting corrupt ones."""
        for path in self._directory.glob(f"{glob.escape(name)}@*"):
            if path.name == f"{name}@{_compute_file_checksum(path)}":
                return path
            path.unlink(missing_ok=True)
        return None

    def _write_file(self, name: str, batches: Iterable[pa.RecordBatch]) -> Path:
        with tempfile.TemporaryDirectory(dir=self._directory) as temporary_directory:
            temporary_path = Path(temporary_directory, name)
            with pa.OSFile(str(temporary_path), "wb") as file:
                for batch in batches:
                    free_bytes = shutil.disk_usage(temporary_directory).free
                    if free_bytes - batch.nbytes < self._reserved_bytes:
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                    write_batch(file, name, batch, compress=False)
            final_path = self._directory / f"{name}@{_compute_file_checksum(temporary_path)}"
            return temporary_path.replace(final_path)


class DiskCache:
    """The unpacked copies of one operating-system user.

    Args:
        directory: Contains the copies. It is used only if no other user has access to it.
        get_stored_bytes: Returns the size of the stored result, from which the reserve follows.
    """

    def __init__(self, directory: Path, get_stored_bytes: Callable[[], int]) -> None:
        self._directory = directory
        self._get_stored_bytes = get_stored_bytes

    def open_copy(self, digest: str) -> UnpackedCopy | None:
        """Return the copy of the partition with `digest`, or None if the cache is not usable."""
        # Another release may build different indexes, so each release has its own copy.
        copy_directory = self._directory / f"{digest}-{compute_versioned_digest(digest).hex()}"
        with suppress(OSError):
            self._directory.mkdir(0o700, exist_ok=True)
            if self._is_private():
                for stale_directory in {*self._directory.glob(f"{digest}-*")} - {copy_directory}:
                    shutil.rmtree(stale_directory, ignore_errors=True)
                copy_directory.mkdir(exist_ok=True)
                return UnpackedCopy(copy_directory, self._get_reserved_bytes())
        return None

    def is_empty(self) -> bool:
        """Return whether the cache's directory is absent, as it is when there is no copy."""
        return not self._directory.exists()

    def retain_copies(self, digests: Set[str]) -> None:
        """Remove the copy of each partition not in `digests`, since it may contain erased data."""
        with suppress(OSError):
            if self._is_private():
                for path in self._directory.iterdir():
                    if path.name.partition("-")[0] not in digests:
                        shutil.rmtree(path, ignore_errors=True)
                self._directory.rmdir()  # This succeeds only if the directory is empty.

    def release_disk_space(self) -> bool:
        """Remove all copies if the free space is below the reserve. Return whether it was."""
        with suppress(OSError):
            if shutil.disk_usage(self._directory).free < self._get_reserved_bytes():
                self.retain_copies(set())
                return True
        return False

    def _get_reserved_bytes(self) -> int:
        return _RESERVED_EXTRA_BYTES + _RESERVED_RESULT_COUNT * self._get_stored_bytes()

    def _is_private(self) -> bool:
        status = self._directory.lstat()
        return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def _get_file_signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_ctime_ns


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
