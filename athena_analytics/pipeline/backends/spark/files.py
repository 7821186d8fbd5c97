"""Read and write files in the staging directory, and cache remote ones on the local disk."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from athena_analytics.runtime import filesystems
from athena_analytics.runtime.filesystems import Location, Url

_MAX_CACHE_BYTES = 4 << 30  # Per machine and run. It is enforced between tasks.
_DOWNLOAD_CHUNK_BYTES = 8 << 20


@contextmanager
def create_file(location: Location) -> Iterator[pa.NativeFile]:
    """Yield a file to write, which appears at `location` atomically on exit.

    Atomicity is required because two attempts at the same task may run concurrently.
    """
    directory = location.parent if isinstance(location, Path) else _get_scratch_directory()
    temporary_path = directory / f"temporary-{secrets.token_hex(8)}"
    with filesystems.translate_io_errors(directory, is_writing=True):
        try:
            temporary_path.touch(0o666 if isinstance(location, Path) else 0o600)
            with pa.OSFile(str(temporary_path), "wb") as file:
                yield file
            if isinstance(location, Path):
                temporary_path.replace(location)
            else:
                filesystems.upload_file(temporary_path, location)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def open_file(location: Location, *, use_cache: bool = False) -> Iterator[pa.NativeFile]:
    """Open `location` for reading. A local file is memory-mapped, so unread pages cost no memory.

    If `use_cache`, a remote file is downloaded to the local disk once, and that copy is mapped.
    """
    with filesystems.translate_io_errors(location):
        if isinstance(location, Path):
            file = pa.memory_map(str(location))
        elif use_cache:
            file = _map_cached_file(location)
        else:
            client, path = filesystems.get_file_system(location)
            file = client.open_input_file(path)
        with file:
            yield file


def trim_cache(staging: Location) -> None:
    """Evict the oldest cached files of `staging` until they fit in `_MAX_CACHE_BYTES`."""
    with suppress(OSError):  # The cache may not exist, and another task may be trimming it too.
        cached_files = [
            (path, path.stat()) for path in _get_cache_directory(staging).glob("*.arrow")
        ]
        excess_bytes = sum(status.st_size for _, status in cached_files) - _MAX_CACHE_BYTES
        for path, status in sorted(cached_files, key=lambda item: item[1].st_mtime):
            if excess_bytes <= 0:
                break
            path.unlink()
            excess_bytes -= status.st_size


def remove_cache(staging: Location) -> None:
    """Remove all cached files of `staging` from this machine."""
    shutil.rmtree(_get_cache_directory(staging), ignore_errors=True)


def _map_cached_file(url: Url) -> pa.NativeFile:
    """Map the local copy of the shard at `url`. Shards are immutable, so a copy is never stale."""
    table_directory = url.parent
    cache_directory = _get_cache_directory(table_directory.parent)
    cached_path = cache_directory / f"{table_directory.name}-{url.name}"
    with suppress(FileNotFoundError):
        return pa.memory_map(str(cached_path))
    with filesystems.translate_io_errors(cache_directory, is_writing=True):
        cache_directory.mkdir(0o700, exist_ok=True)
    with create_file(cached_path) as local_file, filesystems.open_input(url) as remote_file:
        shutil.copyfileobj(remote_file, local_file, _DOWNLOAD_CHUNK_BYTES)
    return pa.memory_map(str(cached_path))


def _get_cache_directory(staging: Location) -> Path:
    return _get_scratch_directory() / f"{staging.name}-cache"


def _get_scratch_directory() -> Path:
    """Return a local temporary directory. On an executor, Spark removes it after the run."""
    spark_directory = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    return Path(spark_directory or tempfile.gettempdir())
