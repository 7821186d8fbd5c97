"""File and directory operations on a location: a local `Path`, or an S3 or HDFS `Url`.

A location contains no credentials and no open resource, so it can be logged and pickled. Every I/O
error is raised as a `LocationError` with a one-sentence message.
"""

import io
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

lazy from pyarrow.fs import FileSelector

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.runtime.filesystems import s3
from athena_analytics.runtime.filesystems.failures import FILE_NOT_FOUND, ClassifiedError, Failure
from athena_analytics.runtime.filesystems.range_reader import RangeReader
from athena_analytics.runtime.urls import FILE_SYSTEM_SCHEMES
from athena_analytics.runtime.urls import Location as Location
from athena_analytics.runtime.urls import Url as Url
from athena_analytics.runtime.urls import parse_location as parse_location

_UPLOAD_CHUNK_BYTES = 32 << 20


class LocationError(InputError):
    """A file or directory cannot be read or written."""

    code = ErrorCode.IO_ERROR


class LocationNotFoundError(LocationError):
    """A file or directory does not exist."""

    code = ErrorCode.FILE_NOT_FOUND


class FileStatus(NamedTuple):
    """A file's `size` in bytes, and a `version` that changes when it is replaced or modified."""

    size: int
    version: tuple[object, ...]


def resolve_location(location: Location) -> Location:
    """Return the canonical form of `location`. A path becomes absolute, with symlinks resolved."""
    return location if isinstance(location, Url) else Path(os.path.realpath(location))


def get_file_status(location: Location) -> FileStatus | None:
    """Return the status of the file at `location`, or None for a path that is no regular file."""
    with translate_io_errors(location):
        if isinstance(location, Path):
            status = location.stat()
            if not stat.S_ISREG(status.st_mode):
                return None
            # The ctime detects a modification that preserved the mtime.
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            return FileStatus(status.st_size, version)
        client, path = get_file_system(location)
        with client.open_input_file(path) as file:
            # S3's mtime is in whole seconds, which is too coarse. HDFS's is in milliseconds.
            revision = file.metadata().get("ETag") or client.get_file_info(path).mtime_ns
            return FileStatus(file.size(), (file.size(), revision))


def is_directory(location: Location) -> bool:
    """Return whether `location` is a directory or an S3 prefix. An inaccessible path is neither."""
    if isinstance(location, Path):
        return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises where access is denied.)
    with translate_io_errors(location):
        client, path = get_file_system(location)
        return bool(client.get_file_info(path).type.name == "Directory")


def list_directory(directory: Location) -> list[str]:
    """Return the sorted names of the entries in `directory`."""
    with translate_io_errors(directory):
        if isinstance(directory, Path):
            return sorted(entry.name for entry in directory.iterdir())
        client, path = get_file_system(directory)
        return sorted({entry.base_name for entry in client.get_file_info(FileSelector(path))})


def open_input(location: Location) -> io.BufferedReader:
    """Open the file at `location` for reading and seeking. A remote file buffers at most 8 MB."""
    with translate_io_errors(location):
        if isinstance(location, Path):
            return location.open("rb")
        return io.BufferedReader(_open_remote_file(location))


@contextmanager
def open_output(location: Location) -> Iterator[BinaryIO]:
    """Open the file at `location` for sequential writing.

    An error may leave a partial file. `upload_file` is atomic.
    """
    with translate_io_errors(location, is_writing=True):
        if isinstance(location, Path):
            with location.open("wb") as file:
                yield file
        else:
            client, path = get_file_system(location)
            with client.open_output_stream(path, compression=None) as stream:
                yield stream


def upload_file(source: Path, destination: Url) -> None:
    """Copy the local file `source` to `destination` atomically."""
    # Arrow completes a multipart upload even after an error, so write to a temporary name first.
    temporary_url = destination.parent / f".writing-{secrets.token_hex(8)}"
    with translate_io_errors(destination, is_writing=True), source.open("rb") as file:
        client, temporary_path = get_file_system(temporary_url)
        try:
            with client.open_output_stream(temporary_path, compression=None) as stream:
                while chunk := file.read(_UPLOAD_CHUNK_BYTES):
                    stream.write(chunk)
                    stream.flush()  # Otherwise unsent parts accumulate in memory.
            _, destination_path = get_file_system(destination)
            client.move(temporary_path, destination_path)
        except BaseException:
            with suppress(LocationError), translate_io_errors(temporary_url):
                client.delete_file(temporary_path)
            raise


def make_directory(directory: Location) -> None:
    """Create `directory` and its parents. In S3 this does nothing, and never creates a bucket."""
    with translate_io_errors(directory, is_writing=True):
        if isinstance(directory, Path):
            directory.mkdir(parents=True, exist_ok=True)
        elif directory.scheme != "s3":
            client, path = get_file_system(directory)
            client.create_dir(path)


def remove_directory(directory: Location) -> None:
    """Remove `directory` recursively, and ignore all I/O errors."""
    if isinstance(directory, Path):
        shutil.rmtree(directory, ignore_errors=True)
        return
    with suppress(LocationError), translate_io_errors(directory, is_writing=True):
        client, path = get_file_system(directory)
        client.delete_dir(path)


def get_file_system(url: Url) -> tuple[Any, str]:
    """Return the `pyarrow.fs` file system of `url`, and the path of `url` in it.

    The file system raises its own exceptions, so use it only within `translate_io_errors`.
    """
    client, path = _import_scheme_module(url).get_client(url)
    return client, path


@contextmanager
def translate_io_errors(location: Location, *, is_writing: bool = False) -> Iterator[None]:
    """Convert an I/O error in the `with` block into a `LocationError` that names `location`.

    `is_writing` selects whether the message reports a failed write or a failed read.
    """
    try:
        yield
    except _get_error_types(location) as error:
        failure = _classify_error(location, error)
        summary = f"Cannot write {location}" if is_writing else f"{location} cannot be read"
        message = f"{summary}: {failure.reason}."
        if failure == FILE_NOT_FOUND or isinstance(error, NotADirectoryError):
            raise LocationNotFoundError(message) from None
        raise LocationError(message, code=failure.code) from None


def _get_error_types(location: Location) -> tuple[type[Exception], ...]:
    """Return the exception classes that report an I/O error at `location`."""
    if isinstance(location, Url) and location.scheme == "hdfs":
        return (OSError, *_import_scheme_module(location).get_error_types())
    return (OSError,)


def _classify_error(location: Location, error: Exception) -> Failure:
    """Return the code and the reason for `error`, which I/O at `location` raised."""
    if isinstance(error, ClassifiedError):
        return error.failure
    if isinstance(location, Url):
        failure: Failure | None = _import_scheme_module(location).classify_error(location, error)
        if failure:
            return failure
    if isinstance(error, FileNotFoundError):
        return FILE_NOT_FOUND
    code = ErrorCode.PERMISSION_DENIED if isinstance(error, PermissionError) else ErrorCode.IO_ERROR
    if isinstance(error, OSError) and error.errno:
        return Failure(code, os.strerror(error.errno))
    first_line = str(error).partition("\n")[0]
    return Failure(code, first_line.rstrip("."))


def _import_scheme_module(url: Url) -> Any:
    """Return the module `s3` or `hdfs` for `url`. The latter imports Arrow, so it loads late."""
    if url.scheme not in FILE_SYSTEM_SCHEMES:
        raise LocationError(
            f"{url} names a graph in a database, but a file or directory is required.",
            code=ErrorCode.UNSUPPORTED,
        )
    return import_module(f"{__name__}.{url.scheme}")


def _open_remote_file(url: Url) -> RangeReader:
    client, path = get_file_system(url)
    file = client.open_input_file(path)

    def read_range(byte_count: int, offset: int) -> bytes:
        with translate_io_errors(url):
            content = file.read_at(byte_count, offset)
            if not content:
                raise ClassifiedError(s3.CONNECTION_FAILED)
        return bytes(content)

    return RangeReader(int(file.size()), read_range, file.close)
